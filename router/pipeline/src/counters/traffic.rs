//! What has become of a skill's calls since they were last collected, for the console.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::outcome::{Outcome, Path};

#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CallCounts {
    /// All of them. The other counts are parts of this.
    pub calls: u64,
    /// Those that ended in an outage or an unknown outcome.
    pub faults: u64,
    /// Those that the skill's fallback chain answered.
    pub fallbacks: u64,
    /// Those that a degraded instance or a backup endpoint answered.
    pub degraded: u64,
}

impl CallCounts {
    pub fn add(&mut self, other: &Self) {
        self.calls += other.calls;
        self.faults += other.faults;
        self.fallbacks += other.fallbacks;
        self.degraded += other.degraded;
    }
}

/// Each call adds to one counter, so that it costs one atomic operation. A version's meter would not do: it lacks
/// flows' steps and fallbacks, and goes when its version does.
#[derive(Default)]
pub struct TrafficCounter {
    faults: AtomicU64,
    fallbacks: AtomicU64,
    degraded: AtomicU64,
    others: AtomicU64,
}

impl TrafficCounter {
    pub(crate) fn count(&self, outcome: Option<&Outcome>) {
        let counter = match outcome {
            Some(Ok(answer)) if answer.meta.path == Some(Path::Fallback) => &self.fallbacks,
            Some(Ok(answer)) if answer.meta.path == Some(Path::Degraded) => &self.degraded,
            Some(Err(failure)) if failure.error.is_fault() => &self.faults,
            // It is counted when it ends.
            Some(Err(failure)) if failure.is_pending() => return,
            _ => &self.others,
        };
        counter.fetch_add(1, Relaxed);
    }

    pub fn take(&self) -> CallCounts {
        let faults = self.faults.swap(0, Relaxed);
        let fallbacks = self.fallbacks.swap(0, Relaxed);
        let degraded = self.degraded.swap(0, Relaxed);
        let calls = faults + fallbacks + degraded + self.others.swap(0, Relaxed);
        CallCounts { calls, faults, fallbacks, degraded }
    }
}
