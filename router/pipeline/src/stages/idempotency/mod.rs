//! Idempotency keys: at most one execution for each, across all routers, even if one of them dies.
//!
//! A key covers one request with all that lies under it. A call may hold several at once: the one that its
//! caller sent, those derived for its own skill, and those derived for the step that is running.

mod claim;
mod conflicts;
mod key;
mod undone;

use std::sync::Arc;

use claim::{Claimant, Claimed};
pub(super) use key::Key;
use key::Source;
use serde_json::value::RawValue;
use skillway_callstore::{Claim, FirstCall, Ticket};
use skillway_contracts::json::{digest, sha256};
use skillway_contracts::model::Effect;
use tokio::time::Instant;

use super::resume::can_be_resumed;
use super::store::{Settlement, ask_store, cannot_be_stored};
use super::target::{SkillRequest, Target};
use super::{Pipeline, stored_answer};
use crate::call::{Call, Checkpoint, HeldKey, Obstacle, SpentKey};
use crate::effects::{Action, Execution};
use crate::outcome::{Answer, Code, Executed, Failure, Outcome, Path, meta_mut};
use crate::table::Skill;

/// One key, for as long as a call holds it.
struct Holding<'a> {
    pipeline: &'a Pipeline,
    call: &'a Call,
    request: &'a SkillRequest<'a>,
    key: &'a Key,
    ticket: Ticket,
    /// The call that had sent a write under this key before its router was lost.
    inherited_from: Option<String>,
    /// That write's id, if the call was not an earlier run of this one.
    foreign_attempt: Option<String>,
}

impl Pipeline {
    pub(super) async fn run_under_callers_key(
        &self,
        call: &Call,
        sent_key: &str,
        request: SkillRequest<'_>,
        skill: Arc<Skill>,
    ) -> Outcome {
        call.mark_as_stored();
        // A durable call's own record has all that its token had.
        if let Some(token) = call.options.resume.as_ref().filter(|_| call.durable().is_none()) {
            self.load_checkpoint(call, &skill.id, token, &request.arguments).await?;
        }
        let as_sent = digest(&request.arguments).unwrap_or_else(|_| sha256(&[&request.arguments]));
        let mut key = Key {
            digest: call.caller.private_digest(&[&call.named_id(), sent_key]),
            arguments: String::new(),
            source: Source::Header { as_sent },
        };
        let mut target = match self.choose_version(call, &request, skill.clone()) {
            Ok(target) => target,
            Err(refusal) => return self.replay_or_refuse(call, &skill, &key, refusal).await,
        };
        key.arguments = digest(&target.arguments)
            .map_err(|error| Failure::new(Code::InvalidParameters, error.to_string()))?;
        let deadline = target.deadline_of(call);
        self.run_under_key(call, &request, &mut target, &key, &[], deadline).await
    }

    /// A call that today's version refuses may have been answered by yesterday's.
    async fn replay_or_refuse(
        &self,
        call: &Call,
        skill: &Skill,
        key: &Key,
        refusal: Failure,
    ) -> Outcome {
        if refusal.error == Code::PermissionDenied
            || !self.may_call_any_version(&call.caller, skill)
            || call.durable().is_some()
        {
            return Err(refusal);
        }
        let ticket = key.ticket(call, Instant::now());
        match ask_store(self.store.find(&ticket), None).await.map_err(cannot_be_stored)? {
            None | Some(Claim::Mismatch) => Err(refusal),
            Some(Claim::Following(holder)) => self.join(&holder, Instant::now()).await,
            Some(claim) => key.answer_to_repeat(claim, &ticket.first_call()),
        }
    }

    /// Claims `key`, goes on to the `inner` keys, and then stores the answer or frees the key.
    pub(super) async fn run_under_key(
        &self,
        call: &Call,
        request: &SkillRequest<'_>,
        target: &mut Target,
        key: &Key,
        inner: &[Key],
        deadline: Instant,
    ) -> Outcome {
        let slot = self.take_slot()?;
        call.mark_as_stored();
        let has_orphan_elsewhere = {
            let stored = &call.state().stored;
            stored.orphan.is_some() && !stored.has_orphan_under(request.step)
        };
        if has_orphan_elsewhere {
            return Err(Failure::new(Code::Unavailable, "the call's first router was lost"));
        }
        let claimant =
            Claimant { pipeline: self, call, request, target, key, slot: &slot, deadline };
        let (ticket, claimed) = claimant.claim().await?;
        let mut holding = Holding {
            pipeline: self,
            call,
            request,
            key,
            ticket,
            inherited_from: None,
            foreign_attempt: None,
        };
        match claimed {
            Claimed::Answered(outcome) => return outcome,
            Claimed::Fresh => {}
            Claimed::Inherited { progress: None, .. } => {
                note_unrecorded_changes(call, request, target)
            }
            Claimed::Inherited { first_call, progress: Some(progress) } => {
                if !holding.inherit(first_call, &progress, target) {
                    self.settle(holding.ticket, Settlement::Withdraw, slot).await;
                    return Err(key.router_lost());
                }
            }
        }

        let ticket = holding.ticket.clone();
        call.state()
            .stored
            .keys
            .push(HeldKey { ticket: ticket.clone(), step: request.step.into() });
        let mut outcome = self.store.hold(&ticket, holding.run(target, inner, deadline)).await;
        call.state().stored.keys.pop();

        let Some(settlement) = holding.settlement(&mut outcome) else { return outcome };
        if !self.settle(ticket, settlement, slot).await
            && let Err(failure) = &mut outcome
            && failure.resume_token.take().is_some()
        {
            // Another router may carry the call on, and a token would be a second way to the same writes.
            failure.hint =
                format!("Do not start it again. Send {} for its outcome.", holding.a_repeat());
        }
        outcome
    }
}

impl Holding<'_> {
    /// False if `progress` cannot be read.
    fn inherit(&mut self, first_call: String, progress: &RawValue, target: &Target) -> bool {
        let Some(checkpoint) = Checkpoint::parse(progress) else { return false };
        let mut state = self.call.state();
        let is_foreign = checkpoint.last_attempt != state.stored.last_attempt;
        self.foreign_attempt = is_foreign.then(|| checkpoint.last_attempt.clone());
        self.inherited_from = Some(first_call);
        checkpoint.restore_under(&mut state, self.request.step);
        state.stored.is_carried_on = true;
        drop(state);
        note_unrecorded_changes(self.call, self.request, target);
        true
    }

    /// An inherited write is not sent again: its worker is asked for the answer.
    async fn run(&self, target: &mut Target, inner: &[Key], deadline: Instant) -> Outcome {
        let Self { pipeline, call, request, .. } = *self;
        if self.inherited_from.is_some() {
            *target = pipeline
                .choose_version(call, request, target.skill.clone())
                .map_err(|refusal| call.effects_under(request.step).apply_to(refusal))?;
        }
        if self.key.is_derived() {
            pipeline.run_under_keys(call, request, target, inner, deadline).await
        } else {
            // Only now is it known which version's keys are to be derived.
            pipeline.apply_guards(call, request, target, deadline).await
        }
    }

    fn a_repeat(&self) -> &'static str {
        if self.key.is_derived() { "the same call" } else { "the same call with the same key" }
    }

    fn checkpoint(&self) -> Checkpoint {
        Checkpoint::under(&self.call.state(), self.request.step)
    }

    /// `None` if the key stays with this call, for a later run of it.
    fn settlement(&self, outcome: &mut Outcome) -> Option<Settlement> {
        let max_bytes = self.pipeline.store.max_answer_bytes();
        if self.pipeline.is_left_for_later(self.call, outcome) {
            return None;
        }
        if let Some(failure) = self.reason_to_withdraw() {
            *outcome = Err(failure);
            let would_lose_a_write = self.key.is_derived()
                && self.inherited_from.is_none()
                && self.call.state().has_sent_write_under(self.request.step);
            return Some(if would_lose_a_write {
                Settlement::Suspend(self.checkpoint().into_json_within(max_bytes))
            } else {
                Settlement::Withdraw
            });
        }
        if let Err(failure) = outcome {
            if self.is_freed_by(failure) {
                return Some(Settlement::Release);
            }
            if self.is_only_held_back(failure) && self.checkpoint().fits(max_bytes) {
                failure.hint = format!(
                    "Earlier steps took effect, so do not start it again. Wait a moment, then send {} to finish it.",
                    self.a_repeat()
                );
                return Some(Settlement::Suspend(self.checkpoint().to_json()));
            }
        }
        if outcome.as_ref().is_ok_and(|answer| self.is_stopgap(answer)) {
            return Some(Settlement::Release);
        }
        Some(Settlement::Finish(self.answer_to_store(outcome)))
    }

    /// A fallback's answer that changed nothing must not be replayed once the skill is back.
    fn is_stopgap(&self, answer: &Answer) -> bool {
        self.key.is_derived()
            && answer.meta.path == Some(Path::Fallback)
            && !answer.meta.replayed
            && self.call.effects_under(self.request.step).changes == Executed::No
    }

    /// What the caller is told if this call cannot say how the work ended. It is not stored, since a later
    /// repeat may learn more.
    fn reason_to_withdraw(&self) -> Option<Failure> {
        let still_running = || self.key.still_running(&FirstCall::default());
        let stored = &self.call.state().stored;
        match &stored.orphan {
            Some(orphan) if orphan.is_worth_asking_again => Some(still_running()),
            Some(_) => Some(self.key.router_lost()),
            None => (stored.obstacle == Some(Obstacle::RecordIsLost)).then(still_running),
        }
    }

    /// An error that invites another try is never stored, since that try would only get the same error.
    fn is_freed_by(&self, failure: &Failure) -> bool {
        if self.key.is_derived() {
            return !self.call.effects_under(self.request.step).may_have_written();
        }
        let keeps_its_token =
            failure.resume_token.is_some() && failure.resume_token == self.call.options.resume;
        failure.may_be_repeated() || keeps_its_token
    }

    /// Whether it is a flow which only an outage of the store has stopped, and which has no token to go on by.
    fn is_only_held_back(&self, failure: &Failure) -> bool {
        let state = self.call.state();
        state.stored.obstacle == Some(Obstacle::StoreIsAway)
            && failure.resume_token.is_none()
            && can_be_resumed(&state)
    }

    fn answer_to_store(&self, outcome: &mut Outcome) -> Box<RawValue> {
        let Self { call, request, .. } = *self;
        let meta = meta_mut(outcome);
        if !meta.replayed {
            call.describe(meta);
        }
        let is_anothers_work = request.is_the_callers()
            || self.foreign_attempt.as_ref() == Some(&call.state().stored.last_attempt);
        if let Some(first_call) = self.inherited_from.as_ref().filter(|_| is_anothers_work) {
            meta.call_id.clone_from(first_call);
            meta.replayed = true;
            if request.is_the_callers() {
                call.state().stored.adopted_id.get_or_insert_with(|| first_call.clone());
            }
        }
        if request.is_the_callers() {
            return stored_answer::encode(outcome);
        }
        if let Ok(answer) = outcome {
            let mut state = call.state();
            let key_use = state.flow.key_uses.entry(request.step.into()).or_default();
            key_use.is_replay = answer.meta.replayed;
            key_use.keys.push(SpentKey {
                digest: self.key.digest.clone(),
                last_attempt: self.ticket.last_attempt(),
            });
        }
        // A direct call may get it, so it must say by itself what it has done.
        let effects = call.effects_under(request.step);
        stored_answer::encode(&outcome.clone().map_err(|failure| effects.apply_to(failure)))
    }
}

/// Only writes are stored before they are sent, so the first router may have run an `idempotent` skill.
fn note_unrecorded_changes(call: &Call, request: &SkillRequest, target: &Target) {
    if target.effect == Effect::Idempotent || (target.is_flow() && target.effect == Effect::Write) {
        call.state().effects.inherited.push(Action {
            // No step has this name, so it bears only on what the whole request reports.
            step: format!("{}/(first router)", request.step),
            effect: Effect::Idempotent,
            counts_as_write: false,
            execution: Execution::InDoubt,
        });
    }
}
