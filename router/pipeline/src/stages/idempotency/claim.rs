//! Getting hold of a key, or else the answer of the call that has it.

use serde_json::value::RawValue;
use skillway_callstore::{Claim, Standing, Ticket};
use tokio::time::Instant;

use super::key::Key;
use crate::call::{Call, Checkpoint, Obstacle, SpentKey};
use crate::effects::{Action, Execution};
use crate::outcome::{Failure, Outcome};
use crate::stages::store::{Polling, Settlement, Slot, ask_store, cannot_be_stored};
use crate::stages::target::{SkillRequest, Target};
use crate::stages::{Pipeline, stored_answer};

pub(super) enum Claimed {
    /// The request is this call's to run, from its own state.
    Fresh,
    /// The same, from what a lost router had stored. With no progress, that one sent no write.
    Inherited { first_call: String, progress: Option<Box<RawValue>> },
    /// Nothing is to run.
    Answered(Outcome),
}

pub(super) struct Claimant<'a> {
    pub(super) pipeline: &'a Pipeline,
    pub(super) call: &'a Call,
    pub(super) request: &'a SkillRequest<'a>,
    pub(super) target: &'a Target,
    pub(super) key: &'a Key,
    pub(super) slot: &'a Slot,
    pub(super) deadline: Instant,
}

impl Claimant<'_> {
    /// Waits for a call that is still running, unless the caller sent the key and can ask again.
    pub(super) async fn claim(&self) -> Result<(Ticket, Claimed), Failure> {
        let mut polling = Polling::until(self.deadline);
        loop {
            let ticket = self.new_ticket();
            let claimed = self.try_once(&ticket).await.map_err(|cause| {
                self.call.state().stored.obstacle = Some(Obstacle::StoreIsAway);
                cannot_be_stored(cause)
            })?;
            if let Some(claimed) = claimed {
                return Ok((ticket, claimed));
            }
            if !polling.pause().await
                || Instant::now() >= self.deadline
                || self.is_wanted_by_nobody()
            {
                return Err(self.key.still_running(&ticket.first_call()));
            }
        }
    }

    /// A repeat whose caller has left too must not run if the first call frees the key.
    fn is_wanted_by_nobody(&self) -> bool {
        let stored = &self.call.state().stored;
        self.request.is_the_callers() && stored.has_lost_its_caller && stored.durable.is_none()
    }

    fn new_ticket(&self) -> Ticket {
        let ticket = self.key.ticket(self.call, self.deadline);
        if self.call.durable().is_some() {
            ticket.follow(&self.call.id());
        }
        let state = self.call.state();
        if self.key.is_derived() && state.has_sent_write_under(self.request.step) {
            let checkpoint = Checkpoint::under(&state, self.request.step);
            ticket.start_from(checkpoint.into_json_within(self.pipeline.store.max_answer_bytes()));
            ticket.note_attempt(&state.stored.last_attempt);
        }
        ticket
    }

    /// `None` if it is worth another try.
    async fn try_once(&self, ticket: &Ticket) -> Result<Option<Claimed>, &'static str> {
        let claiming = self.pipeline.store.claim(ticket);
        let claim = self
            .pipeline
            .or_withdraw(claiming, ticket, self.slot, self.call.deadline_for_store(self.deadline))
            .await?;
        Ok(match claim {
            Claim::Won => Some(Claimed::Fresh),
            Claim::TakenOver { first_call, progress } => {
                Some(Claimed::Inherited { first_call, progress })
            }
            Claim::Following(holder) => return self.follow(ticket, &holder).await,
            Claim::Answered(answer) => return self.replay(ticket, &answer).await,
            Claim::Mismatch if self.free_if_left_behind(ticket).await? => None,
            Claim::Running if self.key.is_derived() || self.call.durable().is_some() => None,
            taken => {
                Some(Claimed::Answered(self.key.answer_to_repeat(taken, &ticket.first_call())))
            }
        })
    }

    async fn take_over(&self, ticket: &Ticket) -> Result<Option<Claim>, &'static str> {
        let taking = self.pipeline.store.take_over(ticket);
        self.pipeline
            .or_withdraw(taking, ticket, self.slot, self.call.deadline_for_store(self.deadline))
            .await
    }

    /// Frees a key that is tied to a durable call which has ended without writing under it.
    async fn free_if_left_behind(&self, ticket: &Ticket) -> Result<bool, &'static str> {
        let first = ticket.first_call();
        if !first.is_durable || first.is_done || !first.last_attempt.is_empty() {
            return Ok(false);
        }
        let record = ask_store(self.pipeline.read_call(&first.id), None).await?;
        if record.is_some_and(|it| it.standing().goes_on()) {
            return Ok(false);
        }
        if self.take_over(ticket).await?.is_some() {
            self.pipeline.settle(ticket.clone(), Settlement::Release, self.slot.clone()).await;
        }
        Ok(true)
    }

    /// For a key that the durable call `holder` has.
    async fn follow(&self, ticket: &Ticket, holder: &str) -> Result<Option<Claimed>, &'static str> {
        let is_durable = self.call.durable().is_some();
        if is_durable && holder == self.call.id() {
            // Nothing is sent before the call's own record has it, so that record knows best.
            return Ok(self.take_over(ticket).await?.map(|_| Claimed::Fresh));
        }
        let record =
            ask_store(self.pipeline.read_call(holder), self.call.deadline_for_store(self.deadline))
                .await?;
        let Some(record) = record.filter(|it| it.standing().goes_on()) else {
            return Ok(self.take_over(ticket).await?.map(|claim| match claim {
                Claim::TakenOver { first_call, progress } => {
                    Claimed::Inherited { first_call, progress }
                }
                _ => Claimed::Fresh,
            }));
        };
        let is_the_same_call = self.request.is_the_callers()
            && record.about().is_some_and(|about| about.skill == self.target.skill.id.as_str());
        if is_the_same_call && !is_durable {
            let patience = self.target.patience_of(self.call, self.deadline);
            return Ok(Some(Claimed::Answered(self.pipeline.join(holder, patience).await)));
        }
        let is_waiting = matches!(record.standing(), Standing::Waiting(_));
        Ok(is_waiting
            .then(|| Claimed::Answered(Err(self.key.awaits_approval(&ticket.first_call())))))
    }

    /// For a key that has an answer, which may be that of an earlier run of this very call.
    async fn replay(
        &self,
        ticket: &Ticket,
        answer: &RawValue,
    ) -> Result<Option<Claimed>, &'static str> {
        let step = self.request.step;
        let mut outcome = stored_answer::replay(answer);
        let last_attempt = ticket.first_call().last_attempt;
        let is_own = {
            let state = self.call.state();
            self.key.is_derived()
                && state.has_sent_write_under(step)
                && state.stored.last_attempt == last_attempt
        };
        if is_own && outcome.is_err() {
            // This is how a resume token gets past the failure that it came with.
            return Ok(self.take_over(ticket).await?.map(|_| Claimed::Fresh));
        }
        let mut state = self.call.state();
        if state.stored.has_orphan_under(step) {
            state.stored.orphan = None;
        }
        if let Ok(answer) = &mut outcome {
            let key_use = state.flow.key_uses.entry(step.into()).or_default();
            key_use.is_replay = !is_own;
            if is_own {
                key_use.keys.push(SpentKey { digest: self.key.digest.clone(), last_attempt });
                answer.meta.replayed = false;
                state.effects.inherited.push(Action {
                    step: step.into(),
                    effect: self.target.effect,
                    counts_as_write: true,
                    execution: Execution::Completed,
                });
            }
        }
        Ok(Some(Claimed::Answered(outcome)))
    }
}
