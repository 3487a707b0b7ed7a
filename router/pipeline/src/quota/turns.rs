//! One router's turns at one quota: evenly spaced, and first come first served.
//!
//! A turn is not booked ahead, as a token bucket would, because the share may shrink before it is due.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

/// Timers are late by about this much, and fast quotas may make up for it.
const CATCH_UP: Duration = Duration::from_millis(5);
const MAX_WAITING: u64 = 10_000;
/// The longest pause that is worked out, which keeps a tiny share from overflowing it.
const LONGEST_PAUSE: Duration = Duration::from_secs(86_400);

#[derive(Default)]
pub(super) struct Turns {
    pace: Mutex<Pace>,
    share_changed: Notify,
    /// Held by the call whose turn is next.
    head_of_line: tokio::sync::Mutex<()>,
    waiting: AtomicU64,
    asked: AtomicU64,
    refused: AtomicU64,
}

#[derive(Default)]
struct Pace {
    /// Of the whole quota, from 0 to 1.
    share: f64,
    last_turn: Option<Instant>,
}

struct Waiting<'a>(&'a AtomicU64);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

fn time_for(turns: f64, per_second: f64) -> Duration {
    Duration::try_from_secs_f64(turns / per_second)
        .map_or(LONGEST_PAUSE, |time| time.min(LONGEST_PAUSE))
}

impl Pace {
    /// Takes a turn, or says how long it is until the next.
    fn take(&mut self, per_second: f64, now: Instant) -> Result<(), Duration> {
        if self.share == 0.0 {
            return Err(LONGEST_PAUSE);
        }
        let due = self.last_turn.map_or(now, |last| last + time_for(1.0, per_second * self.share));
        if due > now {
            return Err(due - now);
        }
        self.last_turn = Some(due + (now - due).saturating_sub(CATCH_UP));
        Ok(())
    }
}

impl Turns {
    /// Returns whether it got one. `per_second` is the whole quota's.
    pub(super) async fn wait(&self, per_second: f64, max_wait: Duration) -> bool {
        self.asked.fetch_add(1, Relaxed);
        let ahead = self.waiting.fetch_add(1, Relaxed);
        let _waiting = Waiting(&self.waiting);
        // By the whole quota, since this router's share may grow meanwhile.
        let has_a_chance = ahead < MAX_WAITING && time_for(ahead as f64, per_second) <= max_wait;
        let has_turn = has_a_chance && timeout(max_wait, self.next_turn(per_second)).await.is_ok();
        if !has_turn {
            self.refused.fetch_add(1, Relaxed);
        }
        has_turn
    }

    async fn next_turn(&self, per_second: f64) {
        let _head = self.head_of_line.lock().await;
        loop {
            let share_changed = self.share_changed.notified();
            let Err(pause) = self.pace.lock().take(per_second, Instant::now()) else { return };
            let _ = timeout(pause, share_changed).await;
        }
    }

    pub(super) fn take_if_free(&self, per_second: f64) -> bool {
        self.waiting.load(Relaxed) == 0 && self.pace.lock().take(per_second, Instant::now()).is_ok()
    }

    /// About how long it is until those who wait, and one more, have had their turns.
    pub(super) fn backlog(&self, per_second: f64) -> Duration {
        time_for(self.waiting.load(Relaxed) as f64 + 1.0, per_second).max(Duration::from_millis(1))
    }

    pub(super) fn share(&self) -> f64 {
        self.pace.lock().share
    }

    pub(super) fn set_share(&self, share: f64) {
        self.pace.lock().share = share;
        self.share_changed.notify_waiters();
    }

    /// The turns that were asked for since the last time, and those that are still waited for.
    pub(super) fn take_demand(&self) -> u64 {
        self.asked.swap(0, Relaxed).max(self.waiting.load(Relaxed))
    }

    pub(super) fn refused(&self) -> u64 {
        self.refused.load(Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn turns_are_spaced_by_the_share_and_a_hopeless_wait_is_refused_at_once() {
        let turns = Turns::default();
        turns.set_share(0.5);
        let start = Instant::now();
        let ask = async || {
            (turns.wait(10.0, Duration::from_millis(450)).await, start.elapsed().as_millis())
        };
        let expected = [
            (true, 0),
            (true, 200),
            (true, 400),
            (false, 450),
            (false, 450),
            (false, 450),
            (false, 0),
        ];
        assert_eq!(join_all((0..7).map(|_| ask())).await, expected);
    }
}
