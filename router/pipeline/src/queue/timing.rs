//! How long a call would have to wait, and how long it can.

use std::time::Duration;

use tokio::time::Instant;

const SHORTEST_RETRY_AFTER: Duration = Duration::from_millis(100);
const UNKNOWN_RETRY_AFTER: Duration = Duration::from_secs(1);

/// How fast a line moves. It is all zero until an instance has answered.
#[derive(Clone, Copy, Default)]
pub(crate) struct Pace {
    pub(crate) latency: Duration,
    pub(crate) per_second: f64,
}

impl Pace {
    pub(super) fn time_for(self, calls: usize) -> Duration {
        Duration::try_from_secs_f64(calls as f64 / self.per_second).unwrap_or_default()
    }

    /// By then, the calls that were in the way have started.
    pub(super) fn retry_after(self, calls_before: usize) -> Duration {
        if self.latency.is_zero() {
            return UNKNOWN_RETRY_AFTER;
        }
        self.time_for(calls_before).max(self.latency).max(SHORTEST_RETRY_AFTER)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct WaitBudget {
    pub(crate) from: Instant,
    pub(crate) deadline: Instant,
    pub(crate) max_wait: Duration,
}

impl WaitBudget {
    /// A write that starts too late has an unknown outcome, so the time that is kept is generous: three times
    /// the latency if that leaves some to wait in, and at least a fifth of all.
    pub(super) fn latest_start(self, pace: Pace) -> Instant {
        let time_left = self.deadline.saturating_duration_since(self.from);
        let spare = time_left.saturating_sub(pace.latency);
        let wait = spare - (2 * pace.latency).min(spare / 2);
        self.from + wait.min(time_left / 5 * 4).min(self.max_wait)
    }
}
