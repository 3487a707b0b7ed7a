//! A circuit breaker. failsafe holds the state and the backoff; this adds the single trial, and
//! ignores results from before the last change of state.

use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use failsafe::{FailurePolicy, Instrument, StateMachine};
use schemars::JsonSchema;
use serde::Serialize;
use tokio::time::Instant;

/// While nothing else can serve, an open breaker lets a trial through this often.
const FORCED_TRIAL_EVERY: Duration = Duration::from_millis(500);
/// And a trial that hangs holds up the next for no longer than this.
const TRIAL_PATIENCE: Duration = Duration::from_secs(1);
/// Besides a run of faults, this many among the last 32 calls open it.
const FAULTS_IN_WINDOW: u32 = 20;

#[derive(Clone, Copy, Debug)]
pub struct BreakerSettings {
    pub consecutive_faults: u32,
    pub open: Duration,
    pub max_open: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum BreakerState {
    Closed,
    Open,
    HalfOpen,
}

struct Policy {
    settings: BreakerSettings,
    run: u32,
    /// One bit for each recent call, set for a fault.
    window: u32,
    next_open: Duration,
}

impl FailurePolicy for Policy {
    fn record_success(&mut self) {
        self.run = 0;
        self.window <<= 1;
    }

    fn mark_dead_on_failure(&mut self) -> Option<Duration> {
        self.run = self.run.saturating_add(1);
        self.window = self.window << 1 | 1;
        // An operator who allows a longer run than the window does means it.
        let too_many =
            self.window.count_ones() >= FAULTS_IN_WINDOW.max(self.settings.consecutive_faults);
        (self.run >= self.settings.consecutive_faults || too_many).then(|| {
            let longer = (self.next_open * 2).min(self.settings.max_open.max(self.settings.open));
            std::mem::replace(&mut self.next_open, longer)
        })
    }

    fn revived(&mut self) {
        self.run = 0;
        self.window = 0;
        self.next_open = self.settings.open;
    }
}

/// failsafe has no getter for its state, only these callbacks.
#[derive(Clone, Default)]
struct Observer(Arc<AtomicU8>);

impl Instrument for Observer {
    fn on_call_rejected(&self) {}
    fn on_closed(&self) {
        self.0.store(0, Relaxed);
    }
    fn on_open(&self) {
        self.0.store(1, Relaxed);
    }
    fn on_half_open(&self) {
        self.0.store(2, Relaxed);
    }
}

pub(super) struct Breaker {
    machine: StateMachine<Policy, Observer>,
    observer: Observer,
    /// Counts openings and closings. A pass from an earlier epoch says nothing about the present.
    epoch: u64,
    trials_out: u32,
    /// When it opened, or last let a trial through.
    last_trial: Instant,
}

/// Leave to make one call. Hand it back to [`Breaker::settle`].
#[derive(Clone, Copy, Debug)]
pub(super) struct Pass {
    epoch: u64,
    is_trial: bool,
}

impl Breaker {
    pub(super) fn new(settings: BreakerSettings, now: Instant) -> Self {
        let observer = Observer::default();
        let machine = StateMachine::new(
            Policy { settings, run: 0, window: 0, next_open: settings.open },
            observer.clone(),
        );
        Self { machine, observer, epoch: 0, trials_out: 0, last_trial: now }
    }

    pub(super) fn state(&self) -> BreakerState {
        match self.observer.0.load(Relaxed) {
            0 => BreakerState::Closed,
            // Asking is what moves the machine on from open.
            _ if self.machine.is_call_permitted() => BreakerState::HalfOpen,
            _ => BreakerState::Open,
        }
    }

    /// `last_resort` says that every other instance is out too.
    pub(super) fn would_admit(&self, last_resort: bool, now: Instant) -> bool {
        let wait = if self.trials_out == 0 { FORCED_TRIAL_EVERY } else { TRIAL_PATIENCE };
        match self.state() {
            BreakerState::Closed => true,
            BreakerState::HalfOpen if self.trials_out == 0 => true,
            _ => last_resort && now >= self.last_trial + wait,
        }
    }

    pub(super) fn admit(&mut self, last_resort: bool, now: Instant) -> Option<Pass> {
        self.would_admit(last_resort, now).then(|| {
            let is_trial = self.state() != BreakerState::Closed;
            if is_trial {
                self.trials_out += 1;
                self.last_trial = now;
            }
            Pass { epoch: self.epoch, is_trial }
        })
    }

    /// `succeeded` is `None` when the call proved nothing. Returns the new state if it opened or closed.
    pub(super) fn settle(
        &mut self,
        pass: Pass,
        succeeded: Option<bool>,
        now: Instant,
    ) -> Option<BreakerState> {
        self.trials_out -= u32::from(pass.is_trial);
        let was_closed = self.state() == BreakerState::Closed;
        let succeeded = succeeded.filter(|_| pass.epoch == self.epoch)?;
        if !succeeded {
            self.machine.on_error();
        } else if pass.is_trial {
            self.machine.reset();
        } else {
            self.machine.on_success();
        }
        let state = self.state();
        (was_closed != (state == BreakerState::Closed)).then(|| {
            self.epoch += 1;
            self.last_trial = now;
            state
        })
    }

    #[cfg(test)]
    pub(super) fn trials_out(&self) -> u32 {
        self.trials_out
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn breaker(now: Instant) -> Breaker {
        Breaker::new(
            BreakerSettings { consecutive_faults: 3, open: 10 * SECOND, max_open: 15 * SECOND },
            now,
        )
    }

    fn call(breaker: &mut Breaker, succeeded: bool, now: Instant) {
        let pass = breaker.admit(false, now).expect("admitted");
        breaker.settle(pass, Some(succeeded), now);
    }

    #[test]
    fn half_open_admits_one_trial_and_a_stale_success_closes_nothing() {
        failsafe::clock::freeze(|clock| {
            let now = Instant::now();
            let mut breaker = breaker(now);
            let early = breaker.admit(false, now).unwrap();
            for _ in 0..3 {
                call(&mut breaker, false, now);
            }
            assert!(breaker.admit(false, now).is_none());

            clock.advance(11 * SECOND);
            breaker.settle(early, Some(true), now);
            assert_eq!(breaker.state(), BreakerState::HalfOpen);
            let trial = breaker.admit(false, now).unwrap();
            assert!(breaker.admit(true, now).is_none());
            breaker.settle(trial, None, now);

            call(&mut breaker, false, now);
            clock.advance(11 * SECOND);
            assert_eq!(breaker.state(), BreakerState::Open, "the second wait is longer");
            clock.advance(5 * SECOND);
            call(&mut breaker, true, now);
            assert_eq!(breaker.state(), BreakerState::Closed);
        });
    }

    #[test]
    fn as_a_last_resort_it_is_tried_every_second_even_if_a_trial_hangs() {
        let now = Instant::now();
        let mut breaker = breaker(now);
        for _ in 0..3 {
            call(&mut breaker, false, now);
        }
        assert!(breaker.admit(true, now).is_none());
        let _hanging = breaker.admit(true, now + SECOND / 2).unwrap();
        assert!(breaker.admit(true, now + SECOND).is_none());
        let trial = breaker.admit(true, now + SECOND * 3 / 2).unwrap();
        assert_eq!(breaker.settle(trial, Some(true), now), Some(BreakerState::Closed));
    }

    #[test]
    fn mostly_failing_opens_it_without_a_run() {
        let now = Instant::now();
        let mut breaker = breaker(now);
        for n in 1..30 {
            call(&mut breaker, n % 3 == 0, now);
        }
        assert_eq!(breaker.state(), BreakerState::Open);
    }
}
