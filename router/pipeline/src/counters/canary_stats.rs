//! What routers see of a canary beside its stable version, and of a shadow.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use skillway_contracts::drift::{Answer, Drift};
use skillway_registry::Canary;

use crate::counters::Latency;
use crate::effects::AttemptRecord;
use crate::outcome::{Code, Outcome};

/// Past this many changes of share, the oldest step is forgotten.
const MAX_STEPS: usize = 24;
/// The callers that a router tells apart in one step of one skill.
const MAX_CALLERS: usize = 32;
/// Stands for all the rest.
pub const OTHER_CALLERS: &str = "";

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Tally {
    pub bad: u64,
    pub of: u64,
}

impl Tally {
    pub fn note(&mut self, is_bad: bool) {
        self.add(Self { bad: is_bad.into(), of: 1 });
    }

    pub fn add(&mut self, other: Self) {
        self.bad += other.bad;
        self.of += other.of;
    }

    pub fn rate(self) -> f64 {
        self.bad as f64 / self.of.max(1) as f64
    }
}

/// One version's record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct VersionStats {
    pub faults: Tally,
    pub invalid_results: Tally,
    pub bad_arguments: Tally,
    pub wrong_skill: Tally,
    pub task_failed: Tally,
    pub latency: Latency,
}

impl VersionStats {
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
        let is_fault =
            has(&["fault", "broken", "timeout", "rescued"]) || error.is_some_and(Code::is_fault);
        self.invalid_results.note(is_invalid);
        self.faults.note(is_fault && !is_invalid);
        if outcome.is_ok() {
            self.latency.note(took);
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.faults.add(other.faults);
        self.invalid_results.add(other.invalid_results);
        self.bad_arguments.add(other.bad_arguments);
        self.wrong_skill.add(other.wrong_skill);
        self.task_failed.add(other.task_failed);
        self.latency.add(&other.latency);
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sides {
    pub stable: VersionStats,
    pub canary: VersionStats,
}

impl Sides {
    fn side(&mut self, is_canary: bool) -> &mut VersionStats {
        if is_canary { &mut self.canary } else { &mut self.stable }
    }

    pub fn add(&mut self, other: &Self) {
        self.stable.add(&other.stable);
        self.canary.add(&other.canary);
    }
}

/// Steps are kept apart: an outage during a large share would otherwise look like the canary's doing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Step {
    #[serde(flatten)]
    pub all: Sides,
    /// The same calls, by who made them. A router of release 445ce4d does not say.
    pub by_caller: BTreeMap<String, Sides>,
}

impl Step {
    pub fn add(&mut self, other: &Self) {
        self.all.add(&other.all);
        if other.by_caller.is_empty() {
            self.by_caller.entry(OTHER_CALLERS.into()).or_default().add(&other.all);
        }
        for (caller, sides) in &other.by_caller {
            self.by_caller.entry(caller.clone()).or_default().add(sides);
        }
    }
}

/// One router's counts since a trial began, or all routers'. They only grow, so a router that dies
/// takes only its last second with it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Evidence {
    pub since_ms: i64,
    /// By when each began.
    pub steps: BTreeMap<i64, Step>,
    /// More than one caller has used the skill lately, in this trial or before it.
    pub has_several_callers: bool,
    pub shadow_since_ms: i64,
    pub drift: Drift,
}

impl Evidence {
    pub fn note(
        &mut self,
        step_since_ms: i64,
        caller: &str,
        is_canary: bool,
        note: impl Fn(&mut VersionStats),
    ) {
        let step = self.steps.entry(step_since_ms).or_default();
        note(step.all.side(is_canary));
        let is_told_apart =
            step.by_caller.len() < MAX_CALLERS || step.by_caller.contains_key(caller);
        let caller = if is_told_apart { caller } else { OTHER_CALLERS };
        note(step.by_caller.entry(caller.into()).or_default().side(is_canary));
        if self.steps.len() > MAX_STEPS {
            self.steps.pop_first();
        }
    }
}

#[derive(Default)]
pub struct CanaryStats(pub Mutex<Option<Box<Evidence>>>);

impl CanaryStats {
    /// Lets `count` add to the evidence about `trial`, unless a later one has begun.
    pub(crate) fn during(&self, trial: &Canary, count: impl FnOnce(&mut Evidence)) {
        let mut evidence = self.0.lock();
        let evidence = evidence.get_or_insert_default();
        if trial.since_ms > evidence.since_ms {
            evidence.since_ms = trial.since_ms;
            evidence.steps = BTreeMap::new();
            evidence.has_several_callers = false;
        }
        if trial.since_ms == evidence.since_ms {
            count(evidence);
        }
    }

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
            evidence.shadow_since_ms = since_ms;
            evidence.drift = Drift::default();
        }
        if since_ms == evidence.shadow_since_ms {
            evidence.drift.merge(&found);
        }
    }

    pub fn seen_here(&self) -> Option<Evidence> {
        self.0.lock().as_deref().cloned()
    }
}
