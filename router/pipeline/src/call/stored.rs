//! What a call with records in the store knows about them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};
use skillway_callstore::{Ticket, Waiting};
use skillway_contracts::Version;
use skillway_contracts::json::{digest_by_value, sha256};
use tokio::sync::{OwnedSemaphorePermit, watch};
use tokio::time::Instant;

use super::approval::Approval;
use super::flow_progress::is_undo;
use super::{Call, CallState};
use crate::effects::relative_path;
use crate::outcome::{Code, Decision, Failure};

#[derive(Default)]
pub(crate) struct StoredCall {
    /// Outermost first.
    pub(crate) keys: Vec<HeldKey>,
    pub(crate) durable: Option<Durable>,
    /// The call goes on from the progress that another one stored.
    pub(crate) is_carried_on: bool,
    /// The id that its record has, if that is fixed or is an earlier call's.
    pub(crate) adopted_id: Option<String>,
    pub(crate) orphan: Option<Orphan>,
    /// A lost router's attempt that is safe to repeat, and so is only worth asking about.
    pub(crate) repeatable: Option<SentAttempt>,
    /// The id of the last write that was stored.
    pub(crate) last_attempt: String,
    /// Why an attempt was last held back.
    pub(crate) obstacle: Option<Obstacle>,
    /// Oldest first.
    pub(crate) approvals: Vec<Approval>,
    /// This run has stopped, to wait for the last of them.
    pub(crate) waiting: Option<Waiting>,
    pub(crate) cancelled_by: Option<String>,
    pub(crate) has_lost_its_caller: bool,
    /// It may finish an orphan, but has no approval to send anything itself.
    pub(crate) may_only_recall: bool,
    /// Held from when [`Call::record`] is opened until it is settled.
    pub(crate) record_slot: Option<Arc<OwnedSemaphorePermit>>,
    names_used: u32,
}

#[derive(Clone)]
pub(crate) struct HeldKey {
    pub(crate) ticket: Ticket,
    /// The request that it was claimed for. Its record holds what was done under that step.
    pub(crate) step: String,
}

/// A call whose request is in its record, so that the fleet sees it to its end.
#[derive(Clone)]
pub(crate) struct Durable {
    pub(crate) ticket: Ticket,
    /// Gets the name of whoever cancels it.
    pub(crate) cancellation: watch::Receiver<Option<String>>,
}

/// All that is needed to ask a worker what became of an attempt.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SentAttempt {
    pub(crate) attempt_id: String,
    pub(crate) instance: String,
    pub(crate) step: String,
    pub(crate) skill: String,
    pub(crate) version: Version,
}

/// The write that a lost router was sending, until its worker has said what became of it. Nothing else
/// may be sent meanwhile.
#[derive(Clone)]
pub(crate) struct Orphan {
    pub(crate) write: SentAttempt,
    /// The worker was still at it, or its reply was lost.
    pub(crate) is_worth_asking_again: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Obstacle {
    StoreIsAway,
    /// Another router has taken one of this call's records over.
    RecordIsLost,
}

impl StoredCall {
    pub(crate) fn decisions(&self) -> Vec<Decision> {
        self.approvals.iter().filter_map(|approval| approval.decision.clone()).collect()
    }

    pub(crate) fn has_orphan_under(&self, step: &str) -> bool {
        self.orphan.as_ref().is_some_and(|orphan| relative_path(&orphan.write.step, step).is_some())
    }

    /// Whether a repeat of the whole call would be known by a key.
    pub(crate) fn has_own_key(&self) -> bool {
        self.keys.iter().any(|key| key.step.is_empty())
    }

    /// Why `step` must not start. Undos go on, unless it is their own approval that was refused.
    pub(crate) fn reason_to_stop(&mut self, step: &str) -> Option<Failure> {
        let concerns_step = |approval: &&Approval| !is_undo(step) || approval.step == step;
        if let Some(refusal) =
            self.approvals.iter().filter(concerns_step).find_map(Approval::refusal)
        {
            return Some(refusal);
        }
        if self.cancelled_by.is_none() {
            self.cancelled_by = self.durable.as_ref()?.cancellation.borrow().clone();
        }
        let by = self.cancelled_by.as_ref().filter(|_| !is_undo(step))?;
        Some(Failure::new(Code::CallDenied, format!("{by} cancelled the call")))
    }
}

impl CallState {
    /// Whether an earlier run's write for `step` may have taken effect, or this one's has.
    pub(crate) fn has_sent_write_under(&self, step: &str) -> bool {
        self.stored.has_orphan_under(step) || self.effects.under(step).may_have_written()
    }

    /// The attempt at `step` whose answer an earlier run did not get.
    pub(crate) fn attempt_to_recall(&self, step: &str) -> Option<&SentAttempt> {
        let orphan = self.stored.orphan.iter().map(|orphan| &orphan.write);
        orphan.chain(&self.stored.repeatable).find(|sent| sent.step == step)
    }

    /// The version that `step` must go to, since an earlier run began it or had it approved there.
    pub(crate) fn pinned_version(&self, step: &str) -> Option<Version> {
        let sent_to = self.attempt_to_recall(step).map(|sent| &sent.version);
        let asked_for =
            self.stored.approvals.iter().rfind(|it| it.step == step).map(|it| &it.version);
        sent_to.or(self.flow.versions.get(step)).or(asked_for).cloned()
    }
}

impl Call {
    pub(crate) fn is_stored(&self) -> bool {
        self.is_stored.load(Relaxed)
    }

    pub(crate) fn mark_as_stored(&self) {
        self.state().make_id_unguessable();
        self.is_stored.store(true, Relaxed);
    }

    pub(crate) fn durable(&self) -> Option<Durable> {
        self.is_stored().then(|| self.state().stored.durable.clone())?
    }

    /// For a holder of a record, or an attempt. No other has it, in any run of any call.
    pub(crate) fn unique_name(&self) -> String {
        let mut state = self.state();
        state.stored.names_used += 1;
        format!("{}.{}", state.id, state.stored.names_used)
    }

    /// The id of the skill that it names, once that is known.
    pub(crate) fn skill_id(&self) -> String {
        self.state().skill.as_ref().map_or_else(|| self.skill.clone(), |skill| skill.id.to_string())
    }

    /// The same, or the former id that the caller has used. A repeat has this one too, even across a rename.
    pub(crate) fn named_id(&self) -> String {
        let former_id = self.state().former_id.as_ref().map(ToString::to_string);
        former_id.unwrap_or_else(|| self.skill_id())
    }

    /// The same for calls that have one owner, skill and arguments.
    pub(crate) fn identity(&self) -> String {
        let arguments = self.state().checked_arguments.clone().unwrap_or_default();
        let arguments = digest_by_value(&arguments).unwrap_or_default();
        sha256(
            &[&self.caller.name, &self.caller.owner, &self.named_id(), &arguments]
                .map(|it| it.as_bytes()),
        )
    }

    /// A durable call's deadline starts afresh at each run. If it cut waits for the store short, a call with
    /// too little time would pass for one that an outage holds back, and be carried on for ever.
    pub(crate) fn deadline_for_store(&self, deadline: Instant) -> Option<Instant> {
        self.durable().is_none().then_some(deadline)
    }

    pub(crate) fn was_admitted(&self, step: &str) -> bool {
        let state = self.state();
        state.stored.orphan.is_some()
            || (state.stored.durable.is_some() && state.flow.has_begun_under(step))
    }

    /// Limits protect skills, and neither asking what became of an orphan nor carrying a flow on adds a call.
    pub(crate) fn waive_if_admitted<T>(
        &self,
        step: &str,
        limit: Result<T, Failure>,
    ) -> Result<Option<T>, Failure> {
        match limit {
            Err(_) if self.was_admitted(step) => Ok(None),
            limit => limit.map(Some),
        }
    }
}
