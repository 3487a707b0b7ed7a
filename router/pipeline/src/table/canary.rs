//! A skill's canary: which calls are part of its trial, and counting them.

use std::collections::BTreeMap;

use skillway_contracts::json::sha256;
use skillway_contracts::{Selector, Version};
use skillway_registry::Canary;

use super::Skill;
use crate::counters::canary_stats::{MAX_STEPS, VersionStats};
use crate::identity::Caller;

impl Skill {
    pub fn canary(&self) -> Option<&Canary> {
        self.release.as_ref()?.canary.as_ref()
    }

    /// Whether chance alone decides which side takes this call, which is what makes them comparable.
    pub fn is_in_trial(&self, caller: &Caller, selector: Option<&Selector>) -> bool {
        self.canary().is_some_and(|canary| {
            selector.is_none_or(|it| it.matches(&canary.version) && it.matches(self.stable()))
                && self.version(&canary.version).is_some_and(|version| version.is_live())
                && self.grace_of(&caller.name).is_none()
        })
    }

    pub fn observe(&self, version: &Version, note: impl FnOnce(&mut VersionStats)) {
        let Some(canary) = self.canary() else { return };
        let mut evidence = self.counters.canary_stats.0.lock();
        let evidence = evidence.get_or_insert_default();
        if canary.since_ms > evidence.since_ms {
            evidence.since_ms = canary.since_ms;
            evidence.steps = BTreeMap::new();
        }
        if canary.since_ms == evidence.since_ms {
            let step = evidence.steps.entry(canary.step_since_ms).or_default();
            note(if *version == canary.version { &mut step.canary } else { &mut step.stable });
            if evidence.steps.len() > MAX_STEPS {
                evidence.steps.pop_first();
            }
        }
    }

    /// Names this trial and the side that `version` is on.
    pub fn trial_tag(&self, version: &Version) -> String {
        let since_ms = self.canary().map_or(0, |canary| canary.since_ms);
        let is_canary = self.canary().is_some_and(|canary| canary.version == *version);
        sha256(&[self.id.as_str().as_bytes(), &since_ms.to_be_bytes(), &[is_canary.into()]])[..10]
            .into()
    }
}
