//! Counts of calls, by a fixed set of outcomes, so that no caller or skill can add a label.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::latency::{BOUNDS_MS, Latency, bucket};
use crate::outcome::{Code, Outcome, Path};

/// Calls that named no known skill, or were refused before they could.
pub static UNROUTED: Meter = Meter::new();

/// The faults come last.
pub const OUTCOMES: [&str; 21] = [
    "healthy",
    "degraded",
    "fallback",
    "cancelled",
    "skill_error",
    "invalid_parameters",
    "unauthenticated",
    "permission_denied",
    "rate_limited",
    "skill_not_found",
    "version_not_found",
    "idempotency_conflict",
    "too_large",
    "call_pending",
    "call_denied",
    "skill_disabled",
    "execution_failed",
    "invalid_result",
    "outcome_unknown",
    "unavailable",
    "timeout",
];
const FIRST_FAULT: usize = 16;

/// Takes no room until it has counted something.
#[derive(Default)]
pub struct Meter(OnceLock<Box<Counts>>);

#[derive(Default)]
struct Counts {
    outcomes: [AtomicU64; OUTCOMES.len()],
    buckets: [AtomicU64; BOUNDS_MS.len() + 1],
    micros: AtomicU64,
    slow: AtomicU64,
    mismatched: AtomicU64,
}

#[derive(Clone, Default)]
pub struct Reading {
    pub outcomes: [u64; OUTCOMES.len()],
    pub micros: u64,
    pub latency: Latency,
    /// Calls that took longer than the promised p95.
    pub slow: u64,
    /// Results that were passed on although they did not fit.
    pub mismatched: u64,
}

impl Meter {
    pub const fn new() -> Self {
        Self(OnceLock::new())
    }

    /// Returns the label that the call was counted under.
    pub fn record(
        &self,
        outcome: Option<&Outcome>,
        took: Duration,
        promised: Option<Duration>,
    ) -> &'static str {
        let label = match outcome {
            None => "cancelled",
            Some(Ok(answer)) => answer.meta.path.map_or("healthy", Path::name),
            Some(Err(failure)) if matches!(failure.error, Code::Own(_)) => "skill_error",
            Some(Err(failure)) => failure.error.name(),
        };
        let index = OUTCOMES.iter().position(|known| *known == label).unwrap_or(FIRST_FAULT);
        let counts = self.0.get_or_init(Box::default);
        counts.outcomes[index].fetch_add(1, Relaxed);
        counts.buckets[bucket(took)].fetch_add(1, Relaxed);
        counts.micros.fetch_add(took.as_micros() as u64, Relaxed);
        if promised.is_some_and(|promised| took > promised) {
            counts.slow.fetch_add(1, Relaxed);
        }
        if let Some(Ok(answer)) = outcome
            && !answer.meta.mismatches.is_empty()
        {
            counts.mismatched.fetch_add(1, Relaxed);
        }
        OUTCOMES[index]
    }

    pub fn read(&self) -> Option<Reading> {
        let Counts { outcomes, buckets, micros, slow, mismatched } = &**self.0.get()?;
        let load = |count: &AtomicU64| count.load(Relaxed);
        Some(Reading {
            outcomes: outcomes.each_ref().map(load),
            latency: Latency(buckets.iter().map(load).collect()),
            micros: load(micros),
            slow: load(slow),
            mismatched: load(mismatched),
        })
    }
}

impl Reading {
    pub fn calls(&self) -> u64 {
        self.outcomes.iter().sum()
    }

    pub fn faults(&self) -> u64 {
        self.outcomes[FIRST_FAULT..].iter().sum()
    }

    pub fn since(&self, earlier: &Self) -> Self {
        let before = earlier.latency.0.iter().chain(std::iter::repeat(&0));
        Self {
            outcomes: std::array::from_fn(|index| {
                self.outcomes[index].saturating_sub(earlier.outcomes[index])
            }),
            latency: Latency(
                self.latency
                    .0
                    .iter()
                    .zip(before)
                    .map(|(now, then)| now.saturating_sub(*then))
                    .collect(),
            ),
            micros: self.micros.saturating_sub(earlier.micros),
            slow: self.slow.saturating_sub(earlier.slow),
            mismatched: self.mismatched.saturating_sub(earlier.mismatched),
        }
    }
}
