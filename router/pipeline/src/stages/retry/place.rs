//! Finds a place on an instance for the next attempt, and waits in the skill's queue if there is none.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, timeout_at};

use super::{RetryLoop, Tries};
use crate::call::is_undo;
use crate::fleet::{Choice, Need, Permit, Replica};
use crate::outcome::Failure;
use crate::queue::{Cause, FairnessKey, LineKey, Pace, Refusal, WaitBudget, Waiter};

/// For a call that stable or a fallback could answer.
const MAX_WAIT_WITH_ALTERNATIVE: Duration = Duration::from_secs(2);

impl RetryLoop<'_> {
    /// `None` if no instance could take the call, however long it waited.
    pub(super) async fn find_place(&self, tries: &mut Tries) -> Result<Option<Permit>, Failure> {
        let chosen = self.pick_or_wait(tries).await?;
        if chosen.is_some() || std::mem::replace(&mut tries.has_asked_around, true) {
            return Ok(chosen);
        }
        // Before giving up on old news, ask. A silent worker would only waste the caller's time.
        let version = self.latest_version();
        let stale = version
            .replicas
            .iter()
            .filter(|replica| !replica.instance.is_silent() && !replica.is_fresh());
        let _ = timeout_at(self.deadline, join_all(stale.take(4).map(Replica::handshake))).await;
        self.pick_or_wait(tries).await
    }

    fn need<'n>(&'n self, tries: &'n Tries) -> Need<'n> {
        Need {
            required: &self.required,
            tried: &tries.tried,
            barred: &tries.full,
            can_wait: true,
            timeout: Some(self.target.compiled.timeout),
        }
    }

    fn pick_among_latest(&self, need: &Need) -> Choice {
        Replica::pick(&self.latest_version().replicas, need, &mut fastrand::Rng::new())
    }

    async fn pick_or_wait(&self, tries: &Tries) -> Result<Option<Permit>, Failure> {
        if self.target.skill.counters.queue.length() == 0 {
            let need = self.need(tries);
            let choice = if tries.is_first() {
                Replica::pick(self.replicas(), &need, &mut fastrand::Rng::new())
            } else {
                self.pick_among_latest(&need)
            };
            if !matches!(choice, Choice::Full) {
                return Ok(choice.permit());
            }
        }
        Box::pin(self.wait_for_place(tries)).await
    }

    /// A hedge is not worth a wait, or another call's place.
    pub(super) fn free_place(&self, tries: &Tries, barred: &[Arc<Replica>]) -> Option<Permit> {
        if self.target.skill.counters.queue.length() > 0 {
            return None;
        }
        self.pick_among_latest(&Need { barred, can_wait: false, ..self.need(tries) }).permit()
    }

    async fn wait_for_place(&self, tries: &Tries) -> Result<Option<Permit>, Failure> {
        let need = self.need(tries);
        let waiter = self.as_waiter(tries);
        let queue = &self.target.skill.counters.queue;
        let waited = tokio::select! {
            biased;
            waited = queue.wait(&waiter, || self.pick_among_latest(&need), || self.pace()) => waited,
            stop = self.stopped() => return Err(stop),
        };
        waited.or_else(|refusal| {
            self.pick_degraded(&need).map(Some).ok_or_else(|| self.refuse(&refusal))
        })
    }

    /// For a call that cannot wait for a healthy instance. A place that has just come free on one is the queue's.
    fn pick_degraded(&self, need: &Need) -> Option<Permit> {
        let version = self.latest_version();
        let is_healthy = |replica: &&Arc<Replica>| replica.suits(false, &self.required).is_ok();
        let healthy: Vec<_> = version.replicas.iter().filter(is_healthy).cloned().collect();
        if healthy.is_empty() || healthy.len() == version.replicas.len() {
            return None;
        }
        self.pick_among_latest(&Need { barred: &healthy, can_wait: false, ..*need }).permit()
    }

    fn as_waiter(&self, tries: &Tries) -> Waiter {
        let caller = &self.call.caller;
        // A caller that names its users or sessions must not multiply its turns.
        let member = if caller.is_anonymous() {
            self.call.options.session.clone()
        } else {
            caller.user.clone().filter(|_| caller.is_an_end_user())
        };
        let is_admitted = is_undo(self.request.step) || self.call.was_admitted(self.request.step);
        let has_alternative =
            !is_admitted && (self.has_stored_fallback() || self.another_could_serve());
        Waiter {
            fairness_key: FairnessKey { caller: caller.name.clone(), member },
            line_key: LineKey {
                version: self.target.route.version.to_string(),
                required: self.required.clone(),
                is_retry: !tries.tried.is_empty(),
            },
            came_at: self.call.started,
            is_admitted,
            bytes: self.target.arguments.len(),
            budget: WaitBudget {
                from: Instant::now(),
                deadline: self.deadline,
                max_wait: if has_alternative { MAX_WAIT_WITH_ALTERNATIVE } else { Duration::MAX },
            },
        }
    }

    /// An instance that has not answered yet is taken to be as fast as the others.
    fn pace(&self) -> Pace {
        let version = self.latest_version();
        let usable: Vec<_> =
            version.replicas.iter().filter(|replica| replica.could_serve(&self.required)).collect();
        let speeds: Vec<_> = usable.iter().filter_map(|replica| replica.speed()).collect();
        let known = speeds.len().max(1) as f64;
        let latency = speeds.iter().map(|speed| speed.latency_seconds).sum::<f64>() / known;
        let per_second = speeds.iter().map(|speed| speed.per_second).sum::<f64>() / known;
        Pace {
            latency: Duration::from_secs_f64(latency),
            per_second: per_second * usable.len() as f64,
        }
    }

    fn refuse(&self, refusal: &Refusal) -> Failure {
        let skill = &self.target.skill;
        skill.counters.queue.note_refusal(&self.call.caller.name, refusal.cause);
        let why = if refusal.cause == Cause::QueueFull {
            "too many calls wait already"
        } else {
            "this call could not have started in time to finish"
        };
        Failure::overloaded(format!("{} is overloaded, and {why}", skill.id))
            .hint("Wait for retry_after_ms, then call again, with fewer calls at once.")
            .retry_after(refusal.retry_after)
    }
}
