//! The writes of a stored call. Each is on record before it is sent, so that a router which takes the
//! call over can ask the worker what became of it.

use std::time::Duration;

use skillway_callstore::Ticket;
use tokio::time::{Instant, sleep, timeout_at};

use super::RetryLoop;
use super::interpret::{Ending, meta_of};
use crate::call::{Checkpoint, Obstacle, Orphan, SentWrite};
use crate::fleet::Replica;
use crate::outcome::{Code, Failure};
use crate::stages::{STORE_AGAIN_AFTER, ask_store};
use crate::transport::LinkError;

impl RetryLoop<'_> {
    /// The ticket of the call, if this attempt has to be stored.
    pub(super) fn ticket_for_write(&self) -> Option<Ticket> {
        self.target.counts_as_write().then(|| self.call.state().stored.ticket.clone())?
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
        if checkpoint.result_bytes() > self.pipeline.store.max_answer_bytes() {
            // No other router can then finish the flow, but none will send this write again either.
            checkpoint.results.clear();
        }
        let progress = checkpoint.to_json();

        // A call that has written cannot simply be made again, so it sits out a short outage.
        let has_written = self.call.effects_under("").may_have_written();
        let time_left = self.deadline.saturating_duration_since(Instant::now());
        let try_until = Instant::now() + if has_written { time_left / 2 } else { Duration::ZERO };
        loop {
            let saving = self.pipeline.store.save_progress(ticket, progress.clone());
            let (obstacle, failure) = match ask_store(saving, Some(self.deadline)).await {
                Ok(true) => return Ok(attempt_id),
                Ok(false) => (
                    Obstacle::RecordIsLost,
                    Failure::new(
                        Code::IdempotencyConflict,
                        "another router has taken this call over",
                    ),
                ),
                Err(_) if Instant::now() + STORE_AGAIN_AFTER < try_until => {
                    sleep(STORE_AGAIN_AFTER).await;
                    continue;
                }
                Err(cause) => (
                    Obstacle::StoreIsAway,
                    Failure::overloaded(format!(
                        "the write was not sent, since it cannot be stored: {cause}"
                    )),
                ),
            };
            self.call.state().stored.obstacle = Some(obstacle);
            return Err(failure);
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

        let asking = replica.instance.link.recall(&orphan.attempt_id);
        let answer = match timeout_at(self.deadline, asking).await {
            Ok(Ok(Some(answer))) => answer,
            // The worker does not know, is gone, or has no such method.
            Ok(
                Ok(None)
                | Err(LinkError::Unreachable(_) | LinkError::Status(..) | LinkError::TooLarge(_)),
            ) => return unanswered(),
            Ok(Err(LinkError::NeverSent(_) | LinkError::Broken(_) | LinkError::NoRoom))
            | Err(_) => {
                self.call.state().stored.orphan =
                    Some(Orphan { write: orphan.clone(), is_worth_asking_again: true });
                return unanswered();
            }
        };
        self.call.state().stored.orphan = None;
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
