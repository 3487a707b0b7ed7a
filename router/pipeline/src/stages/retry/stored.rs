//! The writes of a stored call. Each is on record before it is sent, so that a router which takes the
//! call over can ask the worker what became of it.

use std::time::Duration;

use serde_json::value::to_raw_value;
use skillway_callstore::Ticket;
use tokio::time::{Instant, timeout_at};

use super::RetryLoop;
use super::interpret::{Ending, meta_of};
use crate::call::{Checkpoint, SentWrite};
use crate::fleet::Replica;
use crate::outcome::{Code, Failure};
use crate::stages::STORE_PATIENCE;

impl RetryLoop<'_> {
    /// The ticket of the call, if this attempt has to be stored.
    pub(super) fn ticket_for_write(&self) -> Option<Ticket> {
        self.target.counts_as_write().then(|| self.call.state().ticket.clone())?
    }

    /// Returns the attempt's id. After an error the write must not be sent.
    pub(super) async fn store_attempt(
        &self,
        ticket: &Ticket,
        replica: &Replica,
        index: usize,
    ) -> Result<String, Failure> {
        let attempt_id = format!("{}.{index}", self.call.id());
        let mut checkpoint = Checkpoint::of(&self.call.state());
        checkpoint.sending = Some(SentWrite {
            attempt_id: attempt_id.clone(),
            instance: replica.instance.address.clone(),
            step: self.request.step.into(),
            skill: replica.skill.to_string(),
            version: self.target.route.version.number.clone(),
        });
        let store = &self.pipeline.store;
        let result_bytes: usize =
            checkpoint.results.values().map(|result| result.get().len()).sum();
        if result_bytes > store.max_answer_bytes() {
            // No other router can then finish the flow, but none will send this write again either.
            checkpoint.results.clear();
        }
        let not_stored = |cause: String| {
            Failure::overloaded(format!(
                "the write was not sent, since it cannot be stored: {cause}"
            ))
        };
        let progress = to_raw_value(&checkpoint).map_err(|error| not_stored(error.to_string()))?;
        let give_up = self.deadline.min(Instant::now() + STORE_PATIENCE);
        match timeout_at(give_up, store.save_progress(ticket, progress)).await {
            Ok(Ok(true)) => Ok(attempt_id),
            Ok(Ok(false)) => {
                self.call.state().has_lost_record = true;
                Err(Failure::new(
                    Code::IdempotencyConflict,
                    "another router has taken this call over",
                ))
            }
            Ok(Err(error)) => Err(not_stored(error.summary().into())),
            Err(_) => Err(not_stored("the store gave no answer in time".into())),
        }
    }

    /// Stands for the attempt that another router made. Any other request is failed unsent, which leads
    /// the call through its fallbacks to the one that was sent.
    pub(super) async fn recall(&self, orphan: &SentWrite) -> Ending {
        let unanswered = || {
            let failure = Failure::new(Code::Unavailable, "the call's first router was lost");
            Ending::Failed { failure, at_once: true }
        };
        let was_sent_here = orphan.step == self.request.step
            && orphan.skill == self.target.skill.id.as_str()
            && orphan.version == self.target.route.version.number;
        let replica =
            self.replicas().iter().find(|replica| replica.instance.address == orphan.instance);
        let Some(replica) = replica.filter(|_| was_sent_here) else { return unanswered() };

        let answer =
            match timeout_at(self.deadline, replica.instance.link.recall(&orphan.attempt_id)).await
            {
                Ok(Ok(Some(answer))) => answer,
                Ok(Ok(None) | Err(_)) => return unanswered(),
                Err(_) => {
                    self.call.state().is_orphan_running = true;
                    return unanswered();
                }
            };
        self.call.state().orphan = None;
        let index = self.open_record(replica);
        let mut finding = self.interpret_answer(answer, replica, Duration::ZERO);
        finding.detail = "the answer to a lost router's attempt".into();
        self.close_record(index, &mut finding);
        if let Ending::Answered(Err(failure)) | Ending::Failed { failure, .. } = &mut finding.ending
        {
            failure.meta = meta_of(replica);
        }
        finding.ending
    }
}
