//! Sees every durable call to its end: one that was approved, that has expired, or whose router is gone.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use skillway_callstore::{Claim, Snapshot, Ticket};
use tokio::time::{sleep, timeout};

use crate::call::{Call, CallLog, Checkpoint, StoredRequest, is_undo};
use crate::clock::now_ms;
use crate::outcome::{Executed, Failure};
use crate::stages::Pipeline;
use crate::stages::store::ask_store;

const LOOK_EVERY: Duration = Duration::from_secs(1);
/// However much news there is.
const LEAST_PAUSE: Duration = Duration::from_millis(20);
const LOOK_AT_WAITING_EVERY: Duration = Duration::from_secs(2);
const TAKE_OVERS_AT_ONCE: usize = 16;
/// The longest from a take-over to the first attempt, which then stores a deadline of its own.
const FIRST_ATTEMPT_WITHIN: Duration = Duration::from_secs(60);

impl Pipeline {
    /// It never completes. The calls that it runs go to `log`.
    pub async fn keep_carrying_on(self: Arc<Self>, log: Option<CallLog>) {
        self.routing.loaded().await;
        let taking_over = async {
            loop {
                // A router that is draining leaves them to the others.
                if !self.work.is_closed() {
                    self.take_over_abandoned_calls(&log).await;
                }
                self.pass_on_cancellations().await;
                sleep(LEAST_PAUSE).await;
                let _ = timeout(LOOK_EVERY, self.durable_calls.has_news.notified()).await;
            }
        };
        let expiring = async {
            loop {
                self.expire_approvals().await;
                sleep(LOOK_AT_WAITING_EVERY).await;
            }
        };
        tokio::join!(biased; taking_over, expiring);
    }

    async fn expire_approvals(&self) {
        // The store's own check-in reports the trouble that would make this fail.
        let Ok(waiting) = ask_store(self.store.waiting_calls(), None).await else { return };
        let (expired, waiting): (Vec<_>, Vec<_>) =
            waiting.into_iter().partition(|it| it.until_ms <= now_ms());
        self.waiting.send_replace(waiting);
        for call in expired {
            if let Ok(Some(record)) = ask_store(self.read_call(&call.call_id), None).await {
                self.expire_if_due(&record).await;
            }
        }
    }

    async fn take_over_abandoned_calls(self: &Arc<Self>, log: &Option<CallLog>) {
        let keys = ask_store(self.store.abandoned_calls(), None).await.unwrap_or_default();
        let take_over = async |key: String| {
            if let Ok(Some(record)) = ask_store(self.store.read(&key), None).await
                && record.needs_a_router()
                && let Some(call) = self.take_over(record, log).await
            {
                let call = Arc::new(call);
                let running = Box::pin(self.clone().answer_and_record(call.clone()));
                self.work.spawn(skillway_offload::follow(running, call));
            }
        };
        stream::iter(keys).for_each_concurrent(TAKE_OVERS_AT_ONCE, take_over).await;
    }

    /// `None` if the call is left to another router, such as one of the release that stored it.
    async fn take_over(&self, record: Snapshot, log: &Option<CallLog>) -> Option<Call> {
        let slot = self.take_slot().ok()?;
        let request: StoredRequest = serde_json::from_str(record.request()?.get()).ok()?;
        let checkpoint = Checkpoint::parse(record.progress()?)?;
        let config = self.configs.borrow().clone();
        let mut call = request.into_call(record.call_id(), &config)?;
        let ticket: Ticket = self.store.ticket_for(
            record,
            &call.unique_name(),
            call.caller.as_owner(),
            FIRST_ATTEMPT_WITHIN,
        );
        let taken = self.or_withdraw(self.store.take_over(&ticket), &ticket, &slot, None).await;
        let Ok(Some(Claim::TakenOver { .. })) = taken else { return None };

        call.start_recording(log.clone());
        checkpoint.restore_whole(&mut call.state());
        call.state().stored.record_slot = Some(slot);
        self.run_here(&call, &ticket);
        let _ = call.record.set(ticket);
        self.pass_on_cancellation_of(&call.id()).await;
        Some(call)
    }
}

/// A later run may be refused before it comes to where the earlier one stopped. Its error must still say
/// what the call has done, and why it was stopped.
pub(super) fn as_final(call: &Call, failure: Failure) -> Failure {
    let mut state = call.state();
    if state.stored.orphan.is_some() {
        return Failure::outcome_unknown(
            "the call's router was lost, and the worker cannot say what became of its write",
        );
    }
    if failure.completed_steps.is_some() || failure.meta.replayed {
        return failure;
    }
    let has_run = state.effects.attempts.iter().any(|attempt| attempt.counted);
    let stop = state.stored.reason_to_stop("").filter(|_| !has_run);
    let mut failure = state.effects.under("").apply_to(stop.unwrap_or(failure));
    let own_step = |path: &String| {
        path.strip_prefix('/').filter(|id| !id.contains('/') && !is_undo(id)).map(String::from)
    };
    let completed: Vec<String> = state.flow.results.keys().filter_map(own_step).collect();
    if !completed.is_empty() && failure.executed != Executed::No {
        failure.hint = format!(
            "Do not start it again. Tell the user that it stopped halfway, and that a person has to check these steps: {}.",
            completed.join(", ")
        );
        failure.completed_steps = Some(completed);
    }
    failure
}
