//! A skill's canary: the draw, which calls are part of its trial, and counting them.

use skillway_contracts::Selector;
use skillway_contracts::json::sha256;
use skillway_registry::Label;

use super::{Draw, Placement, Skill};
use crate::counters::canary_stats::VersionStats;

impl Skill {
    /// All skills of a deployment give the same answer.
    pub fn is_on_canary(&self, placement: Placement) -> bool {
        let Some(canary) = self.canary() else { return false };
        if let Some(build) = self.flows_build(placement) {
            return *build == canary.version;
        }
        // The percentage is left out, so raising it only adds sessions.
        let falls_in_share = |seed: &[u8]| {
            let released =
                self.deployment.as_ref().map_or(self.id.as_str(), |deployment| &deployment.name);
            let hash = sha256(&[seed, released.as_bytes(), canary.version.as_str().as_bytes()]);
            u32::from_str_radix(&hash[..8], 16).is_ok_and(|lot| lot % 100 < canary.percent.into())
        };
        match placement.draw {
            Draw::Stable => false,
            Draw::Either => canary.percent > 0,
            Draw::BySession(session) => falls_in_share(session.as_bytes()),
            Draw::ByCall(lot) => falls_in_share(&lot.to_be_bytes()),
        }
    }

    /// Whether chance alone decides which side takes this call, which is what makes them comparable.
    pub fn is_in_trial(&self, selector: Option<&Selector>, placement: Placement) -> bool {
        self.canary().is_some_and(|canary| {
            self.labelled(&canary.version, selector).is_some_and(|version| version.is_running())
                && self.stable_within(selector).is_some()
                && self.grace_of(placement.caller, None).is_none()
                && placement.pinned_build.is_none_or(|build| !self.knows_build(build))
        })
    }

    /// Counts something that `caller` has met on one side.
    pub fn observe(&self, is_canary: bool, caller: &str, note: impl Fn(&mut VersionStats)) {
        let Some(canary) = self.canary() else { return };
        let has_several_callers = self.counters.usage.has_several_callers();
        self.counters.canary_stats.during(canary, |evidence| {
            evidence.has_several_callers |= has_several_callers;
            evidence.note(canary.step_since_ms, caller, is_canary, note);
        });
    }

    /// Names this trial, and a side of it.
    pub fn trial_tag(&self, is_canary: bool) -> String {
        let since_ms = self.canary().map_or(0, |canary| canary.since_ms);
        sha256(&[self.id.as_str().as_bytes(), &since_ms.to_be_bytes(), &[is_canary.into()]])[..10]
            .into()
    }

    pub(crate) fn is_canary(&self, label: &Label) -> bool {
        self.canary().is_some_and(|canary| canary.version == *label)
    }
}
