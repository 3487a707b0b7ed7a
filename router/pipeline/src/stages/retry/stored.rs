//! The attempts of a stored call. Each write is on record before it is sent, so that a router which takes
//! the call over can ask the worker what became of it. A durable call does the same for its other
//! attempts, so that long work is not done twice.

use std::sync::Arc;
use std::time::Duration;

use serde_json::value::RawValue;
use skillway_callstore::Ticket;
use skillway_proto::v1::InvokeResponse;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::RetryLoop;
use super::interpret::Ending;
use crate::call::{Checkpoint, Obstacle, Orphan, SentAttempt};
use crate::effects::Execution;
use crate::fleet::Replica;
use crate::outcome::{Code, Failure, Outcome};
use crate::stages::store::{STORE_AGAIN_AFTER, ask_store};
use crate::transport::LinkError;

const ASK_WORKER_AGAIN_AFTER: Duration = Duration::from_millis(250);
/// A worker that cannot cancel an attempt would answer only at its end.
const CANCEL_PATIENCE: Duration = Duration::from_millis(500);

/// Why a worker gave no answer to a lost router's attempt.
#[derive(PartialEq)]
enum Silence {
    /// It does not know, is gone, or has no such method.
    ForGood,
    /// It is still at it, or its reply was lost.
    ForNow,
}

impl RetryLoop<'_> {
    /// Returns the attempt's id, which is empty if it need not be stored. After an error it must not be sent.
    pub(super) async fn store_attempt(&self, replica: &Replica) -> Result<String, Failure> {
        self.pipeline.check_may_start(self.call, self.request.step, &self.target.skill.id)?;
        if self.call.state().stored.may_only_recall {
            return Err(Failure::overloaded(
                "an earlier call with this key did not run, and this one has no approval",
            ));
        }
        let attempt = SentAttempt {
            attempt_id: self.call.unique_name(),
            instance: replica.instance.address.clone(),
            step: self.request.step.into(),
            skill: replica.skill.to_string(),
            version: self.target.route.version.number.clone(),
        };
        let records = self.records_of(&attempt);
        if records.is_empty() {
            return Ok(String::new());
        }
        for (ticket, progress) in records {
            ticket.extend(self.deadline.saturating_duration_since(Instant::now()));
            self.save(&ticket, progress).await?;
        }
        let stored = &mut self.call.state().stored;
        stored.obstacle = None;
        if self.target.counts_as_write() {
            stored.last_attempt.clone_from(&attempt.attempt_id);
        }
        Ok(attempt.attempt_id)
    }

    /// What each record must say before `attempt` is sent. The innermost key comes first, so that it never
    /// knows less than those around it.
    fn records_of(&self, attempt: &SentAttempt) -> Vec<(Ticket, Box<RawValue>)> {
        let state = self.call.state();
        let own_record = state.stored.durable.as_ref().map(|durable| &durable.ticket);
        let mut records = Vec::new();
        if self.target.counts_as_write() {
            for key in state.stored.keys.iter().rev() {
                key.ticket.note_attempt(&attempt.attempt_id);
                records.push((
                    &key.ticket,
                    Checkpoint::under(&state, &key.step).sending(attempt, &key.step),
                ));
            }
            records.extend(
                own_record.map(|ticket| (ticket, Checkpoint::whole(&state).sending(attempt, ""))),
            );
        } else if let Some(ticket) = own_record {
            let mut checkpoint = Checkpoint::whole(&state);
            checkpoint.repeatable = Some(attempt.clone());
            records.push((ticket, checkpoint));
        }
        let max_bytes = self.pipeline.store.max_answer_bytes();
        records
            .into_iter()
            .map(|(ticket, it)| (ticket.clone(), it.into_json_within(max_bytes)))
            .collect()
    }

    async fn save(&self, ticket: &Ticket, progress: Box<RawValue>) -> Result<(), Failure> {
        // A call that has written cannot simply be made again, so it sits out a short outage.
        let has_written = self.call.effects_under("").may_have_written();
        let time_left = self.deadline.saturating_duration_since(Instant::now());
        let try_until = Instant::now() + if has_written { time_left / 2 } else { Duration::ZERO };
        loop {
            let saving = self.pipeline.store.save_progress(ticket, progress.clone());
            let (obstacle, failure) =
                match ask_store(saving, self.call.deadline_for_store(self.deadline)).await {
                    Ok(true) => return Ok(()),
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

    /// Stands for the attempt that another router made. `None` if the request is to be sent afresh.
    pub(super) async fn recall(&self) -> Option<Outcome> {
        let orphan = self.call.state().stored.orphan.clone();
        if let Some(orphan) = orphan {
            return self.recall_write(orphan.write).await;
        }
        let repeatable =
            self.call.state().stored.repeatable.take_if(|it| it.step == self.request.step)?;
        let replica = self.replica_of(&repeatable)?;
        let answer = tokio::select! {
            biased;
            answer = self.ask_worker(replica, &repeatable) => answer,
            stop = self.cancellation(replica, repeatable.attempt_id.clone()) => return Some(Err(stop)),
        };
        match answer.map(|answer| self.take_as_attempt(answer, replica)) {
            Ok(Ending::Answered(outcome)) => Some(outcome),
            Ok(_) => None,
            Err(_) => {
                let index = self.note_attempt(replica);
                self.call.state().effects.attempts[index].action.execution = Execution::InDoubt;
                None
            }
        }
    }

    /// Any request but the orphan's own is failed unsent, which leads the call through its fallbacks to it.
    async fn recall_write(&self, write: SentAttempt) -> Option<Outcome> {
        let unanswered =
            || Some(Err(Failure::new(Code::Unavailable, "the call's first router was lost")));
        let Some(replica) = self.replica_of(&write) else { return unanswered() };
        let answer = match self.ask_worker(replica, &write).await {
            Ok(answer) => answer,
            Err(silence) => {
                let is_worth_asking_again = silence == Silence::ForNow;
                self.call.state().stored.orphan = Some(Orphan { write, is_worth_asking_again });
                return unanswered();
            }
        };
        self.call.state().stored.orphan = None;
        match self.take_as_attempt(answer, replica) {
            Ending::Answered(outcome) => Some(outcome),
            Ending::Failed { failure, .. } => Some(Err(failure)),
            Ending::Skipped { .. } => None,
        }
    }

    /// `None` unless the attempt was for this very request.
    fn replica_of(&self, sent: &SentAttempt) -> Option<&Arc<Replica>> {
        let was_sent_here = sent.step == self.request.step
            && sent.skill == self.target.skill.id.as_str()
            && sent.version == self.target.route.version.number;
        self.replicas()
            .iter()
            .find(|replica| was_sent_here && replica.instance.address == sent.instance)
    }

    async fn ask_worker(
        &self,
        replica: &Replica,
        sent: &SentAttempt,
    ) -> Result<InvokeResponse, Silence> {
        loop {
            match timeout_at(self.deadline, replica.instance.link.recall(&sent.attempt_id)).await {
                Ok(Ok(Some(answer))) => return Ok(answer),
                Ok(
                    Ok(None)
                    | Err(
                        LinkError::Unreachable(_)
                        | LinkError::Status(..)
                        | LinkError::TooLarge(_)
                        | LinkError::ReplyTooLarge,
                    ),
                ) => {
                    return Err(Silence::ForGood);
                }
                // No repeat will come to ask again for a durable call.
                Ok(Err(_)) if self.call.durable().is_some() && Instant::now() < self.deadline => {
                    sleep(ASK_WORKER_AGAIN_AFTER).await;
                }
                Ok(Err(LinkError::NeverSent(_) | LinkError::Broken(_) | LinkError::NoRoom))
                | Err(_) => {
                    return Err(Silence::ForNow);
                }
            }
        }
    }

    fn take_as_attempt(&self, answer: InvokeResponse, replica: &Replica) -> Ending {
        let index = self.note_attempt(replica);
        let mut finding = self.interpret_answer(answer, replica, Duration::ZERO);
        finding.detail = "the answer to a lost router's attempt".into();
        self.close_record(index, &mut finding);
        if let Ending::Answered(Err(failure)) | Ending::Failed { failure, .. } = &mut finding.ending
        {
            failure.meta = self.meta_of(replica);
        }
        finding.ending
    }

    /// Completes if the call is cancelled.
    pub(super) async fn stopped(&self) -> Failure {
        if let Some(mut durable) = self.call.durable() {
            let _ = durable.cancellation.wait_for(Option::is_some).await;
        }
        let stop = self.call.state().stored.reason_to_stop(self.request.step);
        let Some(stop) = stop else { return std::future::pending().await };
        stop
    }

    /// The same during an attempt. A stored one outlives its request, so the worker is told.
    pub(super) async fn cancellation(&self, replica: &Arc<Replica>, attempt_id: String) -> Failure {
        let stop = self.stopped().await;
        let instance = replica.instance.clone();
        tokio::spawn(timeout(
            CANCEL_PATIENCE,
            async move { instance.link.cancel(&attempt_id).await },
        ));
        stop
    }
}
