//! `Idempotency-Key`: at most one execution across all routers, even if one of them dies.

mod answers;

use std::sync::Arc;
use std::time::Duration;

use answers::{
    answer_to_repeat, answer_to_store, may_be_repeated, router_lost, still_running, store_is_away,
};
use serde_json::value::RawValue;
use skillway_callstore::{Claim, Finished, Ticket};
use skillway_contracts::Selector;
use skillway_contracts::json::{digest, sha256};
use skillway_contracts::model::Effect;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, sleep, timeout};

use super::resume::can_be_resumed;
use super::target::{SkillRequest, Target};
use super::{Pipeline, STORE_AGAIN_AFTER, STORE_PATIENCE, ask_store};
use crate::call::{Call, Checkpoint, Obstacle};
use crate::effects::{Action, Execution};
use crate::outcome::{Code, Failure, Outcome, meta_mut};
use crate::table::Skill;

/// Keyed calls outlive their connections, so they have a limit of their own. One counts until the
/// store has its answer or has freed its key, so that no outage leaves a key unsettled.
pub(super) const MAX_KEYED_CALLS: usize = 4096;

/// What is to become of a call's record.
enum Settlement {
    Finish(Box<RawValue>),
    /// A repeat is to carry the call on from this progress.
    Suspend(Box<RawValue>),
    /// The key is free for another try.
    Release,
    /// The record is to be as this call found it.
    Withdraw,
}

impl Pipeline {
    pub(super) async fn run_once_per_key(
        self: &Arc<Self>,
        call: &Call,
        key: &str,
        request: SkillRequest<'_>,
        skill: Arc<Skill>,
    ) -> Outcome {
        let slot = self.keyed_calls.clone().try_acquire_owned().map_err(|_| {
            Failure::overloaded(format!(
                "{MAX_KEYED_CALLS} calls with an Idempotency-Key are running or wait for the store"
            ))
        })?;
        let resumed_version = match &call.options.resume {
            Some(token) => {
                Some(self.load_checkpoint(call, &skill.id, token, &request.arguments).await?)
            }
            None => None,
        };
        let request =
            SkillRequest { version: resumed_version.as_ref().or(request.version), ..request };
        let key = sha256(&[&call.caller.name, skill.id.as_str(), key].map(str::as_bytes));
        let as_sent = digest(&request.arguments).unwrap_or_else(|_| sha256(&[&request.arguments]));
        let ticket_for = |as_checked: &str, time_left| {
            Ticket::new(&key, &call.id(), call.caller.as_owner(), as_checked, time_left)
                .sent_as(&as_sent)
        };

        let target = match self.choose_version(call, &request, skill.clone()) {
            Ok(target) => target,
            Err(refusal) => {
                return self
                    .replay_or_refuse(call, &skill, ticket_for("", Duration::ZERO), refusal)
                    .await;
            }
        };
        let as_checked = digest(&target.arguments)
            .map_err(|error| Failure::new(Code::InvalidParameters, error.to_string()))?;
        let deadline = target.deadline_of(call);
        let ticket = ticket_for(&as_checked, deadline.saturating_duration_since(Instant::now()));

        let claim = match ask_store(self.store.claim(&ticket), Some(deadline)).await {
            Ok(claim @ (Claim::Won | Claim::TakenOver { .. })) => claim,
            Ok(taken) => return answer_to_repeat(taken),
            Err(cause) => {
                self.settling.spawn(self.clone().settle(ticket, Settlement::Withdraw, slot));
                return Err(store_is_away(cause));
            }
        };
        call.state().stored.ticket = Some(ticket.clone());
        let (mut outcome, settlement) =
            self.store.hold(&ticket, self.run_claimed(call, request, target, claim)).await;

        // Waited for, so that a repeat right after this answer finds it.
        let settling = self.settling.spawn(self.clone().settle(ticket, settlement, slot));
        let is_settled = matches!(timeout(STORE_PATIENCE, settling).await, Ok(Ok(true)));
        if !is_settled
            && let Err(failure) = &mut outcome
            && failure.resume_token.take().is_some()
        {
            // Another router may carry the call on, and a token would be a second way to the same writes.
            failure.hint =
                "Do not start it again. Send the same call with the same key for its outcome."
                    .into();
        }
        outcome
    }

    async fn run_claimed(
        &self,
        call: &Call,
        request: SkillRequest<'_>,
        target: Target,
        claim: Claim,
    ) -> (Outcome, Settlement) {
        let mut first_call = None;
        let mut outcome = match claim {
            Claim::TakenOver { first_call: id, progress: Some(progress) } => {
                let Ok(checkpoint) = serde_json::from_str(progress.get()) else {
                    return (Err(router_lost()), Settlement::Withdraw);
                };
                first_call = Some(id);
                self.carry_on(call, request, target, checkpoint).await
            }
            Claim::TakenOver { progress: None, .. } => {
                note_unrecorded_changes(call, &target);
                self.run_resumable(call, &request, target).await
            }
            _ => self.run_resumable(call, &request, target).await,
        };
        if let Some(failure) = reason_to_withdraw(call) {
            return (Err(failure), Settlement::Withdraw);
        }
        call.describe(meta_mut(&mut outcome));
        if may_be_repeated(call, &outcome) {
            return (outcome, Settlement::Release);
        }
        if let Err(failure) = &mut outcome
            && let Some(progress) = self.progress_to_suspend(call, failure)
        {
            failure.hint = "Earlier steps took effect, so do not start it again. Wait a moment, then send the same call with the same key to finish it.".into();
            return (outcome, Settlement::Suspend(progress));
        }
        if let Some(first_call) = first_call {
            let meta = meta_mut(&mut outcome);
            meta.call_id.clone_from(&first_call);
            meta.replayed = true;
            call.state().stored.adopted_id = Some(first_call);
        }
        let answer = answer_to_store(&outcome);
        (outcome, Settlement::Finish(answer))
    }

    /// That of a flow which only an outage of the store has stopped, and which has no token to go on by.
    fn progress_to_suspend(&self, call: &Call, failure: &Failure) -> Option<Box<RawValue>> {
        let state = call.state();
        let is_held_back = state.stored.obstacle == Some(Obstacle::StoreIsAway);
        if !is_held_back || failure.resume_token.is_some() || !can_be_resumed(&state) {
            return None;
        }
        let checkpoint = Checkpoint::of(&state);
        (checkpoint.result_bytes() <= self.store.max_answer_bytes()).then(|| checkpoint.to_json())
    }

    /// Runs a call again from where its first router had got to. The write that it was sending is not
    /// sent again: its worker is asked for the answer.
    async fn carry_on(
        &self,
        call: &Call,
        request: SkillRequest<'_>,
        target: Target,
        checkpoint: Checkpoint,
    ) -> Outcome {
        let flow_version = checkpoint.version.parse().ok().map(Selector::Exact);
        checkpoint.restore(&mut call.state());
        call.state().stored.is_carried_on = true;
        note_unrecorded_changes(call, &target);
        let request =
            SkillRequest { version: flow_version.as_ref().or(request.version), ..request };
        let target = self
            .choose_version(call, &request, target.skill)
            .map_err(|refusal| call.effects_under("").apply_to(refusal))?;
        self.run_resumable(call, &request, target).await
    }

    /// A call that today's version refuses may have been answered by yesterday's.
    async fn replay_or_refuse(
        &self,
        call: &Call,
        skill: &Skill,
        ticket: Ticket,
        refusal: Failure,
    ) -> Outcome {
        if refusal.error == Code::PermissionDenied
            || !self.may_call_any_version(&call.caller, skill)
        {
            return Err(refusal);
        }
        match ask_store(self.store.find(&ticket), None).await.map_err(store_is_away)? {
            None | Some(Claim::Mismatch) => Err(refusal),
            Some(first) => answer_to_repeat(first),
        }
    }

    /// For a drain: waits until the store has every answer, and has freed every key that it should.
    pub async fn settled(&self) {
        self.settling.close();
        self.settling.wait().await;
    }

    /// Tries for as long as the store takes. False if another router has taken the call over.
    async fn settle(
        self: Arc<Self>,
        ticket: Ticket,
        settlement: Settlement,
        _slot: OwnedSemaphorePermit,
    ) -> bool {
        loop {
            let settled = match &settlement {
                Settlement::Finish(answer) => {
                    self.store.finish(&ticket, answer).await.map(|it| it != Finished::KeyLost)
                }
                Settlement::Suspend(progress) => {
                    self.store.suspend(&ticket, progress.clone()).await.map(|()| true)
                }
                Settlement::Release => self.store.release(&ticket).await.map(|()| true),
                Settlement::Withdraw => self.store.withdraw(&ticket).await.map(|()| true),
            };
            match settled {
                Ok(is_ours) => return is_ours,
                Err(_) => sleep(STORE_AGAIN_AFTER).await,
            }
        }
    }
}

/// What the caller is told if this call cannot say how the work ended. It is not stored, since a later
/// repeat may learn more.
fn reason_to_withdraw(call: &Call) -> Option<Failure> {
    let stored = &call.state().stored;
    match &stored.orphan {
        Some(orphan) if orphan.is_worth_asking_again => Some(still_running()),
        Some(_) => Some(router_lost()),
        None => (stored.obstacle == Some(Obstacle::RecordIsLost)).then(still_running),
    }
}

/// Only writes are stored before they are sent, so the first router may have run an `idempotent` skill.
fn note_unrecorded_changes(call: &Call, target: &Target) {
    if target.effect == Effect::Idempotent || (target.is_flow() && target.effect == Effect::Write) {
        call.state().effects.inherited.push(Action {
            // No step has this name, so it bears only on what the whole call reports.
            step: "/(first router)".into(),
            effect: Effect::Idempotent,
            counts_as_write: false,
            execution: Execution::InDoubt,
        });
    }
}
