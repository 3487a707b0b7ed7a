//! What a call is told when another has its key, and has no answer for it.

use std::time::Duration;

use skillway_callstore::{Claim, FirstCall, Resource};

use super::key::{Key, Source};
use crate::outcome::{Code, Executed, Failure, Outcome};
use crate::stages::{store, stored_answer};

fn conflict(detail: impl Into<String>) -> Failure {
    Failure::new(Code::IdempotencyConflict, detail)
}

/// A model that is told "done" would tell its user so.
fn how_it_failed(failure: &Failure) -> String {
    if failure.undone_steps.is_some() || failure.error == Code::IdempotencyConflict {
        "failed after some steps, which it set about undoing".into()
    } else {
        format!("ended as {}, though it may have taken effect", failure.error.name())
    }
}

impl Key {
    /// The call that has this key, in words.
    fn holder(&self, first: &FirstCall) -> String {
        match &self.source {
            Source::Header { .. } => "the first call with this Idempotency-Key".into(),
            Source::Derived { made_of, .. } if first.id.is_empty() => {
                format!("the first call with the same {made_of}")
            }
            Source::Derived { made_of, .. } => {
                format!("call {}, with the same {made_of},", first.id)
            }
        }
    }

    pub(super) fn answer_to_repeat(&self, claim: Claim, first: &FirstCall) -> Outcome {
        Err(match claim {
            Claim::Answered(stored) => return stored_answer::replay(&stored),
            Claim::Mismatch => self.mismatch(first),
            Claim::Running | Claim::Following(_) | Claim::Won | Claim::TakenOver { .. } => {
                self.still_running(first)
            }
            Claim::AnswerDropped => conflict(format!(
                "{} has run, but there was no room to keep its answer",
                self.holder(first)
            ))
            .hint("It did run, so do not repeat it under a new key.")
            .executed(Executed::Yes),
            Claim::Full(shortage) => store::is_full(&shortage, Resource::Keys.name()),
            Claim::Abandoned => self.router_lost(),
        })
    }

    fn mismatch(&self, first: &FirstCall) -> Failure {
        let Source::Derived { made_of, .. } = &self.source else {
            return conflict("this Idempotency-Key was used with other arguments");
        };
        let holder = self.holder(first);
        let detail = if !first.has_same_owner {
            format!("someone else has already made a call with the same {made_of}")
        } else if !first.is_done {
            format!("{holder} has other arguments, and has not ended yet")
        } else if let Some(Err(failure)) = first.answer.as_deref().map(stored_answer::decode) {
            format!("{holder} had other arguments, and {}", how_it_failed(&failure))
        } else {
            format!("{holder} was already done, with other arguments")
        };
        conflict(detail).hint(format!(
            "This call did not run. Do not change {made_of} to get past this. Tell the user that there is an earlier one."
        ))
    }

    pub(super) fn still_running(&self, first: &FirstCall) -> Failure {
        let same = if self.is_derived() { "arguments" } else { "key" };
        conflict(format!("{} is still running", self.holder(first)))
            .hint(format!("Wait, then call again with the same {same} to get its answer."))
            .executed(Executed::Unknown)
            .retry_after(Duration::from_millis(500))
    }

    pub(super) fn awaits_approval(&self, first: &FirstCall) -> Failure {
        conflict(format!("{} waits for a person's approval", self.holder(first)))
            .hint("Do not ask for it a second time. Tell the user that it is waiting.")
    }

    pub(super) fn router_lost(&self) -> Failure {
        let first_call = self.holder(&FirstCall::default());
        Failure::outcome_unknown(&format!(
            "the router that took {first_call} was lost before it had an answer"
        ))
    }
}

/// What a key says in place of its answer, since a replay would claim that the work still stands.
pub(super) fn undone(call_id: &str) -> Failure {
    let mut failure = conflict(format!("call {call_id} did this as a step, and then failed and set about undoing it"))
        .hint("It is not done again for the same order. Tell the user that an earlier try failed halfway, and that a person should check whether it was taken back.");
    failure.meta.call_id = call_id.into();
    failure
}
