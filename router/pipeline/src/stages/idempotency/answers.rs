//! What is stored of a keyed call's outcome, and what a repeat is told.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use skillway_callstore::{Claim, Shortage};

use crate::call::Call;
use crate::outcome::{Answer, Code, Content, Executed, Failure, Meta, Outcome};

/// An answer as the store keeps it.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Stored {
    Ok {
        result: Box<RawValue>,
        #[serde(default)]
        content: Content,
        meta: Box<Meta>,
    },
    Error(Failure),
}

/// An error that invites another try is never stored, since that try would only get the same error.
pub(super) fn may_be_repeated(call: &Call, outcome: &Outcome) -> bool {
    let Err(failure) = outcome else { return false };
    let keeps_its_token =
        failure.resume_token.is_some() && failure.resume_token == call.options.resume;
    failure.may_be_repeated() || keeps_its_token
}

pub(super) fn answer_to_store(outcome: &Outcome) -> Box<RawValue> {
    let stored = match outcome.clone() {
        Ok(Answer { result, content, meta }) => Stored::Ok {
            result: serde_json::from_slice(&result).unwrap_or_default(),
            content,
            meta: meta.into(),
        },
        Err(failure) => Stored::Error(failure),
    };
    to_raw_value(&stored).unwrap_or_default()
}

/// The answer to a call whose key someone has claimed before.
pub(super) fn answer_to_repeat(claim: Claim) -> Outcome {
    let conflict = |detail: &str| Failure::new(Code::IdempotencyConflict, detail);
    Err(match claim {
        Claim::Answered(stored) => return replay(&stored),
        Claim::Mismatch => conflict("this Idempotency-Key was used with other arguments"),
        Claim::Running | Claim::Won | Claim::TakenOver { .. } => still_running(),
        Claim::AnswerDropped => {
            let detail = "the first call with this Idempotency-Key has run, but there was no room to keep its answer";
            conflict(detail)
                .hint("It did run, so do not repeat it under a new key.")
                .executed(Executed::Yes)
        }
        Claim::Full(shortage) => no_room(&shortage),
        Claim::Abandoned => router_lost(),
    })
}

pub(super) fn still_running() -> Failure {
    Failure::new(
        Code::IdempotencyConflict,
        "the first call with this Idempotency-Key is still running",
    )
    .hint("Wait, then call again with the same key to get its answer.")
    .executed(Executed::Unknown)
    .retry_after(Duration::from_millis(500))
}

pub(super) fn router_lost() -> Failure {
    Failure::outcome_unknown(
        "the router that took the first call with this Idempotency-Key was lost before it had an answer",
    )
}

fn no_room(shortage: &Shortage) -> Failure {
    let Shortage { caller, held, room_in } = shortage;
    let seconds = room_in.as_secs() + 1;
    let (code, whose) = match caller {
        Some(caller) => (Code::RateLimited, format!("{caller}'s share of the idempotency keys")),
        None => (Code::Unavailable, "the fleet's store of idempotency keys".into()),
    };
    Failure::new(code, format!("{whose} is full, at {held}, and has room again in {seconds} s"))
        .hint(
            "Nothing ran. Wait for retry_after_ms, or tell the user that this cannot be done now.",
        )
        .retry_after(*room_in)
}

pub(super) fn store_is_away(cause: &str) -> Failure {
    Failure::overloaded(format!("the call cannot be stored under its Idempotency-Key: {cause}"))
        .hint("Nothing ran. Wait a moment, then call again with the same key.")
}

fn replay(stored: &RawValue) -> Outcome {
    match serde_json::from_str(stored.get()) {
        Ok(Stored::Ok { result, content, meta }) => Ok(Answer {
            result: Bytes::copy_from_slice(result.get().as_bytes()),
            content,
            meta: Meta { replayed: true, ..*meta },
        }),
        Ok(Stored::Error(mut failure)) => {
            failure.meta.replayed = true;
            if failure.retryable {
                failure.hint =
                    "This key will always get this answer. A new try needs a new key.".into();
            }
            failure.forbid_retry();
            Err(failure)
        }
        Err(_) => Err(Failure::outcome_unknown(
            "the first call with this key has ended, but this router cannot read its answer",
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// These are the bytes that users have stored. Add to them; never edit them.
    #[test]
    fn stored_answers_of_format_1_replay() {
        let replay_of = |text: &str| {
            answer_to_repeat(Claim::Answered(RawValue::from_string(text.into()).unwrap()))
        };
        let answer = replay_of(r#"{"ok":{"result":{"id":123456789012345678901234567890},"meta":{"call_id":"c","path":"healthy"}}}"#).unwrap();
        assert_eq!(
            (&answer.result[..], answer.meta.replayed),
            (&br#"{"id":123456789012345678901234567890}"#[..], true)
        );
        let error = r#"{"error":{"error":"sold_out","detail":"d","hint":"h","retryable":false,"executed":"yes","problems":[],"meta":{}}}"#;
        assert_eq!(replay_of(error).unwrap_err().error, Code::Own("sold_out".into()));
    }

    #[test]
    fn a_stored_error_is_never_replayed_as_one_to_retry() {
        let stored = r#"{"error":{"error":"unavailable","detail":"d","hint":"Wait a moment, then call again.","retryable":true,"retry_after_ms":1000,"executed":"yes","problems":[],"meta":{}}}"#;
        let failure = replay(&RawValue::from_string(stored.into()).unwrap()).unwrap_err();
        assert_eq!(failure.error, Code::ExecutionFailed);
        assert_eq!((failure.retryable, failure.retry_after_ms), (false, None));
        assert!(!failure.hint.contains("call again."));
    }
}
