//! What routers see of a canary beside its stable version, and of a shadow.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use skillway_contracts::drift::{Answer, Drift};
use skillway_contracts::json::sha256;
use skillway_contracts::{Selector, Version};
use skillway_registry::{Canary, Error, Registry, Shelf};

use crate::call::{AttemptRecord, Code, Outcome};
use crate::identity::Caller;
use crate::observe::Latency;
use crate::table::Skill;

/// Past this many changes of share, the oldest step is forgotten.
const MAX_STEPS: usize = 24;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tally {
    pub(crate) bad: u64,
    pub(crate) of: u64,
}

impl Tally {
    pub(crate) fn note(&mut self, is_bad: bool) {
        self.add(Self { bad: is_bad.into(), of: 1 });
    }

    pub(crate) fn add(&mut self, other: Self) {
        (self.bad, self.of) = (self.bad + other.bad, self.of + other.of);
    }

    pub(crate) fn rate(self) -> f64 {
        self.bad as f64 / self.of.max(1) as f64
    }
}

/// One version's record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Side {
    pub(crate) faults: Tally,
    pub(crate) invalid_results: Tally,
    pub(crate) bad_arguments: Tally,
    pub(crate) wrong_skill: Tally,
    pub(crate) task_failed: Tally,
    pub(crate) latency: Latency,
}

impl Side {
    /// A fault counts even if a retry hid it.
    pub(crate) fn note_call(
        &mut self,
        attempts: &[AttemptRecord],
        outcome: &Outcome,
        took: Duration,
    ) {
        let has =
            |labels: &[&str]| attempts.iter().any(|attempt| labels.contains(&attempt.outcome));
        let error = outcome.as_ref().err().map(|failure| &failure.error);
        let is_invalid = has(&["invalid_result"]) || error == Some(&Code::InvalidResult);
        let is_fault = has(&["fault", "broken", "timeout", "rescued"])
            || error.is_some_and(|code| code.is_outage() || *code == Code::OutcomeUnknown);
        self.invalid_results.note(is_invalid);
        self.faults.note(is_fault && !is_invalid);
        if outcome.is_ok() {
            self.latency.note(took);
        }
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.faults.add(other.faults);
        self.invalid_results.add(other.invalid_results);
        self.bad_arguments.add(other.bad_arguments);
        self.wrong_skill.add(other.wrong_skill);
        self.task_failed.add(other.task_failed);
        self.latency.add(&other.latency);
    }
}

/// Steps are kept apart: an outage during a large share would otherwise look like the canary's doing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Step {
    pub(crate) stable: Side,
    pub(crate) canary: Side,
}

/// One router's counts since a trial began, or all routers'. They only grow, so a router that dies
/// takes only its last second with it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Evidence {
    since_ms: i64,
    /// By when each began.
    pub(crate) steps: BTreeMap<i64, Step>,
    shadow_since_ms: i64,
    pub(crate) drift: Drift,
}

#[derive(Default)]
pub(crate) struct Trials(Mutex<Option<Box<Evidence>>>);

impl Trials {
    pub(crate) fn observe_drift(
        &self,
        since_ms: i64,
        old: &Answer,
        old_again: &Answer,
        new: &Answer,
    ) {
        let mut found = Drift::default();
        found.observe(old, old_again, new);
        let mut evidence = self.0.lock();
        let evidence = evidence.get_or_insert_default();
        if since_ms > evidence.shadow_since_ms {
            (evidence.shadow_since_ms, evidence.drift) = (since_ms, Drift::default());
        }
        if since_ms == evidence.shadow_since_ms {
            evidence.drift.merge(&found);
        }
    }

    pub(crate) fn seen_here(&self) -> Option<Evidence> {
        self.0.lock().as_deref().cloned()
    }
}

pub(super) fn shelf(registry: &Registry) -> Shelf<'_, Evidence> {
    registry.shelf("trials")
}

impl Skill {
    pub(crate) fn canary(&self) -> Option<&Canary> {
        self.release.as_ref()?.canary.as_ref()
    }

    /// Whether chance alone decides which side takes this call, which is what makes them comparable.
    pub(crate) fn is_trying(&self, caller: &Caller, selector: Option<&Selector>) -> bool {
        self.canary().is_some_and(|canary| {
            selector.is_none_or(|it| it.matches(&canary.version) && it.matches(self.stable()))
                && self.version(&canary.version).is_some_and(|version| version.is_live())
                && self.grace_of(&caller.name).is_none()
        })
    }

    pub(crate) fn observe(&self, version: &Version, note: impl FnOnce(&mut Side)) {
        let Some(canary) = self.canary() else { return };
        let mut evidence = self.limits.trials.0.lock();
        let evidence = evidence.get_or_insert_default();
        if canary.since_ms > evidence.since_ms {
            (evidence.since_ms, evidence.steps) = (canary.since_ms, BTreeMap::new());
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
    pub(crate) fn trial_tag(&self, version: &Version) -> String {
        let (since_ms, is_canary) =
            self.canary().map_or((0, false), |it| (it.since_ms, it.version == *version));
        sha256(&[self.id.as_str().as_bytes(), &since_ms.to_be_bytes(), &[is_canary.into()]])[..10]
            .into()
    }

    /// All routers' evidence about the trials that are on now, and the routers whose records are about none.
    pub(crate) async fn evidence(
        &self,
        registry: &Registry,
        router: &str,
    ) -> Result<(Evidence, Vec<String>), Error> {
        let mut records = shelf(registry).under(self.id.as_str()).await?;
        records.extend(self.limits.trials.seen_here().map(|own| (router.to_owned(), own)));
        let shadow = self.release.as_ref().and_then(|release| release.shadow.as_ref());
        let [canary, shadow] = [self.canary(), shadow].map(|trial| trial.map(|it| it.since_ms));
        let (mut all, mut stale) = (Evidence::default(), Vec::new());
        for (router, record) in records {
            let (of_canary, of_shadow) =
                (canary == Some(record.since_ms), shadow == Some(record.shadow_since_ms));
            for (since_ms, step) in record.steps.iter().filter(|_| of_canary) {
                let sum = all.steps.entry(*since_ms).or_default();
                sum.stable.add(&step.stable);
                sum.canary.add(&step.canary);
            }
            if of_shadow {
                all.drift.merge(&record.drift);
            }
            // A record can also be ahead of this router's table.
            if !of_canary
                && !of_shadow
                && Some(record.since_ms.max(record.shadow_since_ms)) < canary.max(shadow)
            {
                stale.push(router);
            }
        }
        Ok((all, stale))
    }
}
