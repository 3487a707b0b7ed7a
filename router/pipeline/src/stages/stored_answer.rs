//! An outcome as the store keeps it.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use skillway_contracts::GUARD_ERRORS;

use crate::outcome::{Answer, Code, Content, Failure, Meta, Outcome, meta_mut};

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
    /// One of [`GUARD_ERRORS`], from the router. Under `Error` such a code is the skill's own.
    Stopped(Failure),
}

fn is_guard_error(code: &Code) -> bool {
    !matches!(code, Code::Own(_)) && GUARD_ERRORS.contains(&code.name())
}

pub(super) fn encode(outcome: &Outcome) -> Box<RawValue> {
    let stored = match outcome.clone() {
        Ok(Answer { result, content, meta }) => Stored::Ok {
            result: serde_json::from_slice(&result).unwrap_or_default(),
            content,
            meta,
        },
        Err(failure) if is_guard_error(&failure.error) => Stored::Stopped(failure),
        Err(failure) => Stored::Error(failure),
    };
    to_raw_value(&stored).unwrap_or_default()
}

pub(super) fn decode(stored: &RawValue) -> Outcome {
    match serde_json::from_str(stored.get()) {
        Ok(Stored::Ok { result, content, meta }) => {
            Ok(Answer { result: Bytes::copy_from_slice(result.get().as_bytes()), content, meta })
        }
        Ok(Stored::Error(mut failure)) => {
            if is_guard_error(&failure.error) {
                failure.error = Code::Own(failure.error.name().into());
            }
            Err(failure)
        }
        Ok(Stored::Stopped(failure)) => Err(failure),
        Err(_) => Err(Failure::outcome_unknown(
            "the call has ended, but this router cannot read its answer",
        )),
    }
}

/// What a repeat gets from a key, which would give it nothing else on another try.
pub(super) fn replay(stored: &RawValue) -> Outcome {
    let mut outcome = decode(stored);
    meta_mut(&mut outcome).replayed = true;
    if let Err(failure) = &mut outcome {
        if failure.retryable {
            failure.hint =
                "This key will always get this answer. A new try needs a new key.".into();
        }
        failure.forbid_retry();
    }
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;

    /// These are the bytes that users have stored. Add to them; never edit them.
    #[test]
    fn stored_answers_of_format_1_replay() {
        let replay_of = |text: &str| replay(&RawValue::from_string(text.into()).unwrap());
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

    #[test]
    fn a_skills_own_code_stays_its_own_although_the_router_has_one_of_that_name() {
        for code in [Code::CallDenied, Code::Own("call_denied".into())] {
            let stored = encode(&Err(Failure::new(code.clone(), "no")));
            assert_eq!(decode(&stored).unwrap_err().error, code);
        }
    }
}
