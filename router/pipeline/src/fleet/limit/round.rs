//! The calls on which one change of the limit is decided.

use std::time::Duration;

use tokio::time::Instant;

const FEWEST_CALLS: u32 = 8;
const ENOUGH_CALLS: u32 = 24;
/// After so many seconds, the fewest will do.
const LONG_ENOUGH: f64 = 1.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum SampleKind {
    /// With a result. A skill's own errors often come at once, and would make it look fast.
    Answered,
    TimedOut,
    /// Its caller allowed it less than a fair time.
    CutShort,
}

/// How long one attempt took.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sample {
    pub(crate) kind: SampleKind,
    pub(crate) took: Duration,
    /// What the contract allows it.
    pub(crate) timeout: Duration,
}

#[derive(Clone, Copy)]
pub(super) struct Round {
    began: Instant,
    /// In seconds, up to its latest call.
    lasted: f64,
    /// The [`Self::span`] of the round before.
    earlier_span: f64,
    calls: u32,
    timeouts: u32,
    total_seconds: f64,
    total_squared_seconds: f64,
    pub(super) most_in_flight: u32,
    pub(super) timeout: Duration,
    pub(super) has_reached_limit: bool,
}

impl Round {
    pub(super) fn first(began: Instant) -> Self {
        Self {
            began,
            lasted: 0.0,
            earlier_span: 0.0,
            calls: 0,
            timeouts: 0,
            total_seconds: 0.0,
            total_squared_seconds: 0.0,
            most_in_flight: 0,
            timeout: Duration::ZERO,
            has_reached_limit: false,
        }
    }

    pub(super) fn next(&self, began: Instant) -> Self {
        Self { earlier_span: self.span(), ..Self::first(began) }
    }

    pub(super) fn add(&mut self, sample: Sample, in_flight: u32, now: Instant) {
        if self.calls == 0 {
            // Idle time says nothing about throughput.
            self.began = self.began.max(now.checked_sub(sample.took).unwrap_or(now));
        }
        self.lasted = (now - self.began).as_secs_f64();
        self.calls += 1;
        self.timeouts += u32::from(sample.kind == SampleKind::TimedOut);
        self.total_seconds += sample.took.as_secs_f64();
        self.total_squared_seconds += sample.took.as_secs_f64().powi(2);
        self.most_in_flight = self.most_in_flight.max(in_flight);
        self.timeout = sample.timeout;
    }

    /// How long the calls take that hold the places. Where a few calls are slow, that is far more than the mean.
    fn span(&self) -> f64 {
        self.total_squared_seconds / self.total_seconds.max(1e-6)
    }

    /// It usually lasts for as long as the slow calls do, so that it holds more than the quick ones.
    pub(super) fn is_over(&self, is_urgent: bool) -> bool {
        let has_enough = self.calls >= ENOUGH_CALLS || self.lasted >= LONG_ENOUGH;
        let is_typical = has_enough && self.lasted >= self.span().max(self.earlier_span);
        self.calls >= FEWEST_CALLS && (is_urgent || is_typical)
    }

    /// The mean, in seconds.
    pub(super) fn latency(&self) -> f64 {
        (self.total_seconds / f64::from(self.calls.max(1))).max(1e-6)
    }

    /// How far luck alone may have moved the mean: two standard errors.
    pub(super) fn margin(&self) -> f64 {
        let calls = f64::from(self.calls.max(1));
        let variance = (self.total_squared_seconds / calls - self.latency().powi(2)).max(0.0);
        2.0 * (variance / calls).sqrt()
    }

    pub(super) fn per_second(&self) -> f64 {
        f64::from(self.calls) / self.lasted.max(self.latency())
    }

    pub(super) fn has_timeouts(&self) -> bool {
        self.timeouts > 0
    }

    pub(super) fn has_mostly_timed_out(&self) -> bool {
        2 * self.timeouts > self.calls
    }
}
