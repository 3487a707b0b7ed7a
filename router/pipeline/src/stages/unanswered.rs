//! Answers that nobody got.
//!
//! When the caller of a write with no key leaves, the write runs on and its answer is stored. The next
//! identical call gets that answer, in place of a second write.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join};
use skillway_callstore::{Notice, Standing};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use super::store::{Polling, STORE_AGAIN_AFTER, ask_store, cannot_be_stored};
use super::target::Target;
use super::{Pipeline, pending};
use crate::call::{Call, unguessable_id};
use crate::clock::now_ms;
use crate::outcome::{Failure, Outcome, meta_mut};

/// From the end of the call.
const KEEP_FOR: Duration = Duration::from_secs(600);
/// How long past a call's deadline its record may still turn up.
const RECORD_DUE_AFTER_MS: i64 = 10_000;

/// What the repeat of an unanswered call has found.
enum Found {
    NotYet,
    /// The call wrote nothing, or ended too long ago.
    NothingToReplay,
    Answer(Box<Outcome>),
}

fn is_worth_replaying(outcome: &Outcome) -> bool {
    !outcome.as_ref().is_err_and(|failure| failure.may_be_repeated() && !failure.is_pending())
}

impl Call {
    /// For a call with no key, which is stored if its caller leaves or its result is long.
    pub(super) fn prepare_to_be_stored(&self, target: &Target, deadline: Instant) {
        if target.counts_as_write() {
            let mut state = self.state();
            state.make_id_unguessable();
            state.unkeyed_write_until = Some(deadline);
        } else if target.route.version.published.max_result_bytes().is_some() {
            self.state().make_id_unguessable();
        }
    }
}

impl Pipeline {
    pub(super) fn go_on_without_caller(
        self: &Arc<Self>,
        call: &Arc<Call>,
        running: BoxFuture<'static, Outcome>,
    ) {
        let Some(deadline) = call.state().unkeyed_write_until.take() else {
            self.work.spawn(running);
            return;
        };
        let time_left = deadline.saturating_duration_since(Instant::now());
        // In whole minutes, so that records can share a lease.
        let lifetime = KEEP_FOR + Duration::from_secs(60 * time_left.as_secs().div_ceil(60));
        match self.store.note_unanswered(&call.identity(), &call.id(), time_left, lifetime) {
            Some(notice) => {
                let keeping =
                    self.clone().keep_answer(call.clone(), running, notice, deadline, lifetime);
                self.work.spawn(keeping);
            }
            None => {
                tracing::warn!(call = %call.id(), "too many writes are unanswered, so a repeat of this one would run again");
                self.work.spawn(running);
            }
        }
    }

    /// A gRPC caller hangs up at the deadline, just as its write is given up on.
    pub(super) fn keep_if_too_late(self: &Arc<Self>, call: &Arc<Call>, outcome: &Outcome) {
        if call.options.hangs_up_after.is_some_and(|timeout| call.started.elapsed() >= timeout)
            && call.effects_under("").may_have_written()
        {
            let mut outcome = outcome.clone();
            call.describe(meta_mut(&mut outcome));
            self.go_on_without_caller(call, std::future::ready(outcome).boxed());
        }
    }

    async fn keep_answer(
        self: Arc<Self>,
        call: Arc<Call>,
        running: BoxFuture<'static, Outcome>,
        notice: Notice,
        deadline: Instant,
        lifetime: Duration,
    ) {
        let skill = call.skill_id();
        let opening = async {
            while let Err(failure) = self.open_record(&call, &skill, deadline, lifetime).await {
                // A repeat is then told that the outcome is unknown.
                let is_hopeless = failure
                    .retry_after_ms
                    .is_some_and(|pause| u128::from(pause) > KEEP_FOR.as_millis());
                if is_hopeless || Instant::now() > deadline + KEEP_FOR {
                    return;
                }
                sleep(STORE_AGAIN_AFTER).await;
            }
        };
        let keeping = async {
            let ((), outcome) = join(opening, running).await;
            if !is_worth_replaying(&self.settle_record(&call, outcome).await) {
                self.store.use_up(&notice, &unguessable_id()).await;
            }
        };
        join(self.store.publish(&notice, lifetime), keeping).await;
    }

    /// `None` if the call repeats no unanswered one, and so has to run.
    pub(super) async fn replay_unanswered(
        &self,
        call: &Call,
        target: &Target,
        patience: Instant,
    ) -> Option<Outcome> {
        if !target.counts_as_write() || !self.store.has_unanswered_calls() {
            return None;
        }
        let identity = call.identity();
        let mut polling = Polling::until(patience);
        // A notice is taken only with its answer in hand, so a repeat that leaves too changes nothing.
        loop {
            let notice = self.store.unanswered_call(&identity)?;
            match self.look_for_answer(&notice).await {
                Err(failure) => return Some(Err(failure)),
                Ok(Found::NotYet) if polling.pause().await => {}
                Ok(Found::NotYet) => {
                    return Some(Err(pending::running(&notice.call_id, &call.skill_id())));
                }
                Ok(Found::NothingToReplay) => {
                    _ = self.store.use_up(&notice, &unguessable_id()).await
                }
                Ok(Found::Answer(mut outcome)) => {
                    if self.take_notice(&notice).await {
                        let meta = meta_mut(&mut outcome);
                        meta.call_id = notice.call_id;
                        meta.replayed = true;
                        return Some(*outcome);
                    }
                }
            }
        }
    }

    /// Whether this call is the one that gets the answer. If it is dropped meanwhile, the next one is.
    pub(super) async fn take_notice(&self, notice: &Notice) -> bool {
        let (tell, told) = oneshot::channel();
        let store = self.store.clone();
        let notice = notice.clone();
        self.settling.spawn(async move {
            let taker = unguessable_id();
            if tell.send(store.use_up(&notice, &taker).await) == Err(true) {
                store.put_back(&notice, &taker).await;
            }
        });
        told.await.unwrap_or(true)
    }

    async fn look_for_answer(&self, notice: &Notice) -> Result<Found, Failure> {
        let record =
            ask_store(self.read_call(&notice.call_id), None).await.map_err(cannot_be_stored)?;
        let Some(record) = record else {
            let detail =
                "an identical call was sent, and neither its caller nor the store got its answer";
            let is_overdue = now_ms() > notice.deadline_ms + RECORD_DUE_AFTER_MS;
            return Ok(if is_overdue {
                Found::Answer(Err(Failure::outcome_unknown(detail)).into())
            } else {
                Found::NotYet
            });
        };
        if matches!(record.standing(), Standing::Running) {
            return Ok(Found::NotYet);
        }
        let outcome = self.outcome_in(&record);
        let is_stale = record
            .ended_ms()
            .is_some_and(|ended_ms| now_ms() - ended_ms > KEEP_FOR.as_millis() as i64);
        Ok(if is_worth_replaying(&outcome) && !is_stale {
            Found::Answer(outcome.into())
        } else {
            Found::NothingToReplay
        })
    }
}
