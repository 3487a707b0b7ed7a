//! A call's place on a replica, and what the replica learns when it is given back.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::Replica;
use crate::fleet::BreakerState;
use crate::fleet::breaker::Pass;
use crate::fleet::fault::Fault;
use crate::fleet::limit::{Sample, SampleKind};

/// What an attempt showed about its replica.
pub enum Verdict {
    /// It gave a good result, this long after the request was sent.
    Served {
        took: Duration,
        promised_p95: Option<Duration>,
    },
    /// It gave a proper answer that is not a result.
    Answered,
    Faulted(Fault),
    /// It refused the call, for no reason that its health gives.
    Busy,
    /// Nothing, except that it had not answered yet.
    Abandoned,
    /// Nothing at all.
    Unused,
}

/// A place on a replica. Dropping it gives the place back, so that cancellation cannot leak one.
pub struct Permit {
    pub replica: Arc<Replica>,
    /// It was chosen knowing that it is degraded.
    pub accepts_degraded: bool,
    pub verdict: Verdict,
    pub(crate) sample: Option<Sample>,
    pub(super) pass: Pass,
    pub(super) taken_at: Instant,
}

impl Drop for Permit {
    fn drop(&mut self) {
        let now = Instant::now();
        let Replica { skill, version, build, instance, state, .. } = &*self.replica;
        let mut state = state.lock();
        let in_flight = state.load.in_flight;
        state.load.in_flight -= 1;
        let mut is_overload = false;
        if let Some(sample) = self.sample {
            state.limit.record(sample, in_flight, now);
            is_overload = sample.kind == SampleKind::TimedOut
                && state.limit.explains_timeout(self.taken_at, sample.timeout);
        }
        let mut newly_slow = false;
        let succeeded = match &mut self.verdict {
            Verdict::Served { took, promised_p95 } => {
                state.load.record_latency(*took);
                newly_slow = promised_p95.is_some_and(|promised| state.load.judge(*took, promised));
                Some(true)
            }
            Verdict::Answered => Some(true),
            Verdict::Busy => {
                state.limit.note_refusal(in_flight - 1, now);
                None
            }
            Verdict::Faulted(_) if is_overload => None,
            Verdict::Faulted(fault) => {
                state.last_fault = Some(fault.clone());
                Some(false)
            }
            Verdict::Abandoned => {
                state.load.record_at_least(now - self.taken_at);
                None
            }
            Verdict::Unused => None,
        };
        if let Some(succeeded) = succeeded {
            state.load.record_health(!succeeded);
            if succeeded {
                state.last_answer_at = Some(now);
            } else {
                state.last_fault_at = Some(now);
            }
        }
        let moved = state.breaker.settle(self.pass, succeeded, now);
        if moved == Some(BreakerState::Closed) {
            state.load.cold_at = now;
            state.load.fault_rate = 0.0;
            state.limit.forget(now);
        }
        if newly_slow {
            // The next call asks the worker how it is.
            state.confirmed_at = None;
        }
        let fault = moved.map(|_| state.last_fault());
        drop(state);

        let instance = &instance.address;
        let build = build.as_ref().map(|build| build.id.as_str());
        match moved.zip(fault) {
            Some((BreakerState::Closed, _)) => {
                tracing::info!(%skill, %version, build, %instance, "the breaker closed")
            }
            Some((_, fault)) => tracing::warn!(
                %skill, %version, build, %instance, %fault, "the breaker opened"
            ),
            None if newly_slow => tracing::warn!(
                %skill, %version, build, %instance, "a skill takes over twice its promised p95"
            ),
            None => {}
        }
    }
}
