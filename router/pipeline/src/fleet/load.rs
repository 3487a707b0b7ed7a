//! How busy, quick and reliable one replica has been.

use std::time::Duration;

use tokio::time::Instant;

const SMOOTHING: f64 = 0.25;
const WARM_UP: Duration = Duration::from_secs(10);
const COLD_WEIGHT: f64 = 0.2;
/// A promise is judged on this many calls, and is broken when a tenth of them take twice as long.
const PROMISE_WINDOW: u32 = 40;

#[derive(Clone, Copy, Debug)]
pub(super) struct Load {
    pub(super) in_flight: u32,
    /// Smoothed, in seconds. Faults do not count, or failing fast would look like being fast.
    pub(super) latency: Option<f64>,
    pub(super) fault_rate: f64,
    pub(super) cold_at: Instant,
    pub(super) breaks_promise: bool,
    timed: u32,
    late: u32,
}

impl Load {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            in_flight: 0,
            latency: None,
            fault_rate: 0.0,
            cold_at: now,
            breaks_promise: false,
            timed: 0,
            late: 0,
        }
    }

    /// The share of its fair traffic that it should get: a fifth when new or just recovered, rising to all.
    pub(super) fn warmth(&self, now: Instant) -> f64 {
        let progress = now.saturating_duration_since(self.cold_at).div_duration_f64(WARM_UP);
        COLD_WEIGHT + (1.0 - COLD_WEIGHT) * progress.min(1.0)
    }

    pub(super) fn record_health(&mut self, faulted: bool) {
        self.fault_rate += SMOOTHING * (f64::from(u8::from(faulted)) - self.fault_rate);
    }

    pub(super) fn record_latency(&mut self, took: Duration) {
        let took = took.as_secs_f64();
        self.latency =
            Some(self.latency.map_or(took, |latency| latency + SMOOTHING * (took - latency)));
    }

    /// For a call that did not finish, and so would have taken at least this long.
    pub(super) fn record_at_least(&mut self, took: Duration) {
        if self.latency.is_none_or(|latency| took.as_secs_f64() > latency) {
            self.record_latency(took);
        }
    }

    /// True when this call shows the promised p95 to be newly broken.
    pub(super) fn judge(&mut self, took: Duration, promised_p95: Duration) -> bool {
        self.timed += 1;
        self.late += u32::from(took > 2 * promised_p95);
        let is_broken = self.late * 10 >= PROMISE_WINDOW;
        if !is_broken && self.timed < PROMISE_WINDOW {
            return false;
        }
        self.timed = 0;
        self.late = 0;
        !std::mem::replace(&mut self.breaks_promise, is_broken) && is_broken
    }
}
