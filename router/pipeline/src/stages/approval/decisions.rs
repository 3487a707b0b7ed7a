//! Listing the approvals that are wanted, and answering them.
//!
//! Approving, denying, withdrawing and expiry all end in [`Pipeline::end_wait`], which is one
//! compare-and-swap on the call's record. So exactly one of them counts.

use skillway_callstore::{Snapshot, Standing, Waiting};
use tokio::time::Instant;

use crate::call::{Approval, Checkpoint, StoredRequest, unguessable_id};
use crate::clock::now_ms;
use crate::identity::Caller;
use crate::outcome::{Code, Decision, Failure, Verdict};
use crate::stages::Pipeline;
use crate::stages::durable::TIME_TO_STOP;
use crate::stages::store::ask_store;

pub const MAX_NOTE_CHARACTERS: usize = 1000;

/// All that an approver is shown.
pub struct WantedApproval {
    pub waiting: Waiting,
    pub approval: Approval,
    /// The skill that the caller called. It is another if a step or a fallback needs the approval.
    pub called: String,
    pub session: Option<String>,
    pub intent: Option<String>,
}

pub enum AnswerError {
    Refused(Failure),
    /// The approval has been answered, withdrawn or has expired, or was never wanted.
    NotWanted(&'static str),
}

impl From<Failure> for AnswerError {
    fn from(failure: Failure) -> Self {
        Self::Refused(failure)
    }
}

/// The error says what `caller` lacks.
pub fn may_answer(caller: &Caller, waiting: &Waiting) -> Result<(), Failure> {
    let deny = |what: &str| Err(caller.denied(what).hint("Someone else has to answer it."));
    if caller.is_anonymous() {
        // An open router cannot tell callers apart, so whoever may administer it approves.
        return if caller.admin { Ok(()) } else { deny("answer approvals") };
    }
    if caller.name == waiting.caller {
        return deny("answer the approval of its own call");
    }
    let subject = caller.name.split_once('/').map_or(&*caller.name, |(_, subject)| subject);
    let identities = [Some(&*caller.name), Some(subject), caller.user.as_deref()];
    if waiting.user.is_some() && identities.contains(&waiting.user.as_deref()) {
        return deny("answer the approval of a call that was made for the same user");
    }
    if let Some(scope) = waiting.scopes.iter().find(|scope| !caller.scopes.contains(scope)) {
        return deny(&format!("answer this approval without the scope {scope}"));
    }
    if waiting.needs_admin && !caller.admin {
        return deny("answer this approval, which is for an admin");
    }
    Ok(())
}

fn store_is_away(cause: &str) -> Failure {
    Failure::overloaded(format!("approvals cannot be reached: {cause}"))
        .hint("Once it is back, list them again: an answer may have been stored.")
}

impl Pipeline {
    /// The whole fleet's, oldest first.
    pub async fn waiting_calls(&self) -> Result<Vec<Waiting>, Failure> {
        let mut waiting =
            ask_store(self.store.waiting_calls(), None).await.map_err(store_is_away)?;
        waiting.retain(|it| it.until_ms > now_ms());
        Ok(waiting)
    }

    /// `None` if that approval is not wanted now.
    pub async fn wanted_approval(
        &self,
        waiting: &Waiting,
    ) -> Result<Option<WantedApproval>, Failure> {
        let record =
            ask_store(self.read_call(&waiting.call_id), None).await.map_err(store_is_away)?;
        let describe = |record: Snapshot| {
            let Standing::Waiting(stored) = record.standing() else { return None };
            let request: StoredRequest = serde_json::from_str(record.request()?.get()).ok()?;
            let approval = Checkpoint::parse(record.progress()?)?.approvals.pop()?;
            (stored.number == waiting.number).then_some(WantedApproval {
                waiting: stored.clone(),
                approval,
                called: record.about()?.skill.clone(),
                session: request.session,
                intent: request.intent,
            })
        };
        Ok(record.and_then(describe))
    }

    /// With a `number`, it answers only that one of the call's approvals.
    pub async fn answer_approval(
        &self,
        caller: &Caller,
        call_id: &str,
        number: Option<usize>,
        verdict: Verdict,
        note: &str,
    ) -> Result<Waiting, AnswerError> {
        const TOO_LATE: &str = "this call is not waiting for that approval: it has been answered or withdrawn, or has expired";
        let record = ask_store(self.read_call(call_id), None).await.map_err(store_is_away)?;
        let record = record.ok_or_else(|| {
            Failure::new(Code::CallNotFound, "no call with this id waits for approval")
                .hint("List the approvals again.")
        })?;
        let Standing::Waiting(waiting) = record.standing() else {
            return Err(AnswerError::NotWanted(TOO_LATE));
        };
        let waiting = waiting.clone();
        may_answer(caller, &waiting)?;
        if waiting.until_ms <= now_ms() {
            return Err(AnswerError::NotWanted("this approval has expired"));
        }
        let is_meant = number.is_none_or(|number| number == waiting.number);
        if !is_meant
            || !self
                .end_wait(&record, verdict, &caller.display_name(), note)
                .await
                .map_err(store_is_away)?
        {
            return Err(AnswerError::NotWanted(TOO_LATE));
        }
        if verdict != Verdict::Approved
            && let Ok(record) = self.read_existing_call(call_id).await
        {
            // So that nobody who asks next is told that a denied call is running.
            let _ = self
                .wait_while(
                    record,
                    |it| matches!(it, Standing::Running),
                    Instant::now() + TIME_TO_STOP,
                )
                .await;
        }
        Ok(waiting)
    }

    /// Returns whether the record's approval has expired.
    pub(in crate::stages) async fn expire_if_due(&self, record: &Snapshot) -> bool {
        let is_due = matches!(record.standing(), Standing::Waiting(it) if it.until_ms <= now_ms());
        if is_due {
            // If this fails, it is due at the next look too.
            let _ = self.end_wait(record, Verdict::Expired, "", "").await;
        }
        is_due
    }

    /// False if something else has ended the wait first.
    pub(in crate::stages) async fn end_wait(
        &self,
        record: &Snapshot,
        verdict: Verdict,
        by: &str,
        note: &str,
    ) -> Result<bool, &'static str> {
        const UNREADABLE: &str = "this router cannot read the call's record";
        let mut checkpoint = record.progress().and_then(Checkpoint::parse).ok_or(UNREADABLE)?;
        let approval = checkpoint.approvals.last_mut().ok_or(UNREADABLE)?;
        let skill = approval.skill.clone();
        approval.arguments = None;
        approval.decision = Some(Decision {
            skill: skill.clone(),
            verdict,
            by: by.into(),
            time: jiff::Timestamp::from_millisecond(now_ms()).unwrap_or_default(),
            note: note.into(),
        });
        let holder = unguessable_id();
        let has_ended =
            ask_store(self.store.end_wait(record, &holder, checkpoint.to_json()), None).await?;
        if has_ended {
            tracing::info!(call = %record.call_id(), %skill, verdict = verdict.name(), by, "an approval was answered");
            self.waiting.send_modify(|all| all.retain(|it| it.call_id != record.call_id()));
            self.look_at_open_calls();
        }
        Ok(has_ended)
    }
}
