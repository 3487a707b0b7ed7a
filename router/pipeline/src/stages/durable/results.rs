//! Results that are found by a call's id: reading them, and keeping one that is too long to give whole.

use std::time::Duration;

use skillway_callstore::{About, Snapshot, Standing};
use tokio::time::Instant;

use super::{MAX_WAITERS, new_ticket};
use crate::call::{Checkpoint, unguessable_id};
use crate::identity::Caller;
use crate::outcome::{Answer, Code, Executed, Failure, Outcome, meta_mut};
use crate::stages::store::{Polling, ask_store};
use crate::stages::{Pipeline, pending, stored_answer};

/// The longest that one request waits for a result.
pub const MAX_WAIT: Duration = Duration::from_secs(60);
/// How long a request waits for the fleet to act on a denial, an expiry or a cancellation.
pub(in crate::stages) const TIME_TO_STOP: Duration = Duration::from_secs(3);

pub struct CallResult {
    /// What the call would have answered, or `call_pending`.
    pub outcome: Outcome,
    pub about: About,
    pub ended_ms: Option<i64>,
}

fn not_found() -> Failure {
    let detail = "you have no stored call with this id. Only calls that were pending, unanswered or cut short are stored by their id, and only for a time";
    Failure::new(Code::CallNotFound, detail).executed(Executed::Unknown)
}

pub(super) fn cannot_be_read(cause: &str) -> Failure {
    Failure::overloaded(format!("the call's record cannot be read: {cause}"))
        .hint("Do not start the call again. Wait a moment, then ask for its result again.")
        .executed(Executed::Unknown)
}

impl Pipeline {
    /// Waits for up to `wait` if the call has not ended.
    pub async fn result(
        &self,
        caller: &Caller,
        call_id: &str,
        wait: Duration,
    ) -> Result<CallResult, Failure> {
        let mut record = self.read_own_call(caller, call_id).await?;
        let mut until = Instant::now() + wait.min(MAX_WAIT);
        if self.expire_if_due(&record).await {
            until = until.max(Instant::now() + TIME_TO_STOP);
        }
        record = self.wait_while(record, |standing| standing.goes_on(), until).await?;
        let is_owner = record.about().is_some_and(|about| about.caller == caller.name)
            && record.owner() == caller.owner;
        if is_owner
            && !record.standing().goes_on()
            && let Some(notice) = self.store.notice_of(call_id)
        {
            self.take_notice(&notice).await;
        }
        self.result_in(&record)
    }

    pub(super) fn result_in(&self, record: &Snapshot) -> Result<CallResult, Failure> {
        Ok(CallResult {
            outcome: self.outcome_in(record),
            about: record.about().cloned().ok_or_else(not_found)?,
            ended_ms: record.ended_ms(),
        })
    }

    /// Only its owner, with the right to call its skill, or an admin. Others learn nothing.
    pub(super) async fn read_own_call(
        &self,
        caller: &Caller,
        call_id: &str,
    ) -> Result<Snapshot, Failure> {
        let record = self.read_existing_call(call_id).await?;
        let about = record.about().ok_or_else(not_found)?;
        if caller.admin {
            return Ok(record);
        }
        if about.caller != caller.name || record.owner() != caller.owner {
            return Err(not_found());
        }
        let is_allowed = match self.skill(&about.skill) {
            Some(skill) => self.may_call_any_version(caller, &skill),
            None => skillway_contracts::SkillId::parse(&about.skill)
                .is_ok_and(|id| caller.may_name(&id)),
        };
        if !is_allowed {
            return Err(caller
                .denied(format_args!("call {} any more", about.skill))
                .executed(Executed::Unknown));
        }
        Ok(record)
    }

    pub(in crate::stages) async fn read_existing_call(
        &self,
        call_id: &str,
    ) -> Result<Snapshot, Failure> {
        ask_store(self.read_call(call_id), None)
            .await
            .map_err(cannot_be_read)?
            .ok_or_else(not_found)
    }

    /// Returns the record as it was last seen.
    pub(in crate::stages) async fn wait_while(
        &self,
        mut record: Snapshot,
        goes_on: impl Fn(&Standing) -> bool,
        until: Instant,
    ) -> Result<Snapshot, Failure> {
        if !goes_on(&record.standing()) || Instant::now() >= until {
            return Ok(record);
        }
        let _waiter = self.durable_calls.waiters.try_acquire().map_err(|_| {
            cannot_be_read(&format!("{MAX_WAITERS} requests are waiting for results"))
        })?;
        let mut polling = Polling::until(until);
        // A drain does not wait for these. Their callers ask another router.
        while goes_on(&record.standing()) && !self.work.is_closed() && polling.pause().await {
            if let Ok(Some(newer)) = ask_store(self.read_call(record.call_id()), None).await {
                record = newer;
            }
        }
        Ok(record)
    }

    /// For a repeat of the open call `call_id`: its answer, or that it is pending.
    pub(in crate::stages) async fn join(&self, call_id: &str, patience: Instant) -> Outcome {
        let record = self.read_existing_call(call_id).await?;
        let record =
            self.wait_while(record, |it| matches!(it, Standing::Running), patience).await?;
        let mut outcome = self.outcome_in(&record);
        // An error that invites another try is no replay, since that try would run.
        if !outcome.as_ref().is_err_and(Failure::may_be_repeated) {
            meta_mut(&mut outcome).replayed = true;
        }
        outcome
    }

    pub(in crate::stages) fn outcome_in(&self, record: &Snapshot) -> Outcome {
        let call_id = record.call_id();
        let skill = record.about().map_or("", |about| &about.skill);
        let mut failure = match record.standing() {
            Standing::Ended(Some(answer)) => return stored_answer::decode(answer),
            Standing::Ended(None) => Failure::new(
                Code::TooLarge,
                "the call has ended, but there was no room to keep its answer",
            )
            .hint("It did run. Tell the user that its answer was too large to keep.")
            .executed(Executed::Yes),
            Standing::Lost => {
                Failure::outcome_unknown("the call's router was lost before it had an answer")
            }
            Standing::Running => pending::running(call_id, skill),
            Standing::Waiting(_) => {
                let checkpoint = record.progress().and_then(Checkpoint::parse).unwrap_or_default();
                match checkpoint.approvals.last() {
                    Some(approval) => {
                        pending::awaiting(call_id, skill, approval, checkpoint.executed())
                    }
                    None => pending::running(call_id, skill),
                }
            }
        };
        failure.meta.call_id = call_id.into();
        Err(failure)
    }

    /// Stores an answer of `skill` that is too long to be given whole. Returns the id that finds it.
    pub async fn keep_result(
        &self,
        caller: &Caller,
        skill: &str,
        answer: &Answer,
    ) -> Option<String> {
        // A replay has the id of a call that may have been for another skill, with this one as its step.
        let can_keep_its_id =
            !answer.meta.replayed && crate::call::is_unguessable(&answer.meta.call_id);
        let call_id = if can_keep_its_id { answer.meta.call_id.clone() } else { unguessable_id() };
        let ticket = new_ticket(&call_id, caller, skill, Duration::ZERO);
        self.store_at_once(&ticket, &stored_answer::encode(&Ok(answer.clone())))
            .await
            .then_some(call_id)
    }
}
