//! `Idempotency-Key`: at most one execution across all routers.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use skillway_contracts::json::{digest, sha256};
use skillway_registry::{Claim, Ticket};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::target::SkillRequest;
use super::{Pipeline, REGISTRY_PATIENCE};
use crate::call::Call;
use crate::outcome::{Answer, Code, Content, Executed, Failure, Meta, Outcome};
use crate::table::Skill;

/// Keyed calls outlive their connections, so they have a limit of their own. One counts until the
/// registry has its answer or has freed its key, so that no outage leaves a key unsettled.
pub(super) const MAX_KEYED_CALLS: usize = 4096;
const SETTLE_AGAIN_AFTER: Duration = Duration::from_millis(250);

/// An answer as the registry keeps it.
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
                "{MAX_KEYED_CALLS} calls with an Idempotency-Key are running or wait for the registry"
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
        let as_sent = digest_as_sent(&request);

        let target = match self.choose_version(call, &request, skill.clone()) {
            Ok(target) => target,
            Err(refusal) => {
                return self.replay_or_refuse(call, &skill, &key, &as_sent, refusal).await;
            }
        };
        let as_checked = digest(&target.arguments)
            .map_err(|error| Failure::new(Code::InvalidParameters, error.to_string()))?;
        let deadline = target.deadline_of(call);
        let time_left = deadline.saturating_duration_since(Instant::now());
        let ticket = Ticket::new(&key, &call.id(), &as_checked, time_left)
            .sent_as(&as_sent)
            .owned_by(&call.caller.owner);

        let patience = deadline.min(Instant::now() + REGISTRY_PATIENCE);
        match timeout_at(patience, self.claims.claim(&ticket)).await {
            Ok(Ok(Claim::Won)) => {}
            Ok(Ok(taken)) => return answer_to_repeat(taken),
            Ok(Err(_)) | Err(_) => {
                self.settling.spawn(self.clone().settle(ticket, None, slot));
                return Err(registry_is_away());
            }
        }
        let mut outcome =
            self.claims.hold(&ticket, self.run_resumable(call, &request, target)).await;
        let answer = answer_to_store(call, &mut outcome);
        let settling = self.settling.spawn(self.clone().settle(ticket, answer, slot));
        // Waited for, so that a repeat right after this answer finds it.
        let _ = timeout(REGISTRY_PATIENCE, settling).await;
        outcome
    }

    /// A call that today's version refuses may have been answered by yesterday's.
    async fn replay_or_refuse(
        &self,
        call: &Call,
        skill: &Skill,
        key: &str,
        as_sent: &str,
        refusal: Failure,
    ) -> Outcome {
        if refusal.error == Code::PermissionDenied
            || !self.may_call_any_version(&call.caller, skill)
        {
            return Err(refusal);
        }
        let ticket = Ticket::new(key, &call.id(), "", Duration::ZERO)
            .sent_as(as_sent)
            .owned_by(&call.caller.owner);
        match timeout(REGISTRY_PATIENCE, self.claims.find(&ticket)).await {
            Ok(Ok(None | Some(Claim::Mismatch))) => Err(refusal),
            Ok(Ok(Some(first))) => answer_to_repeat(first),
            Ok(Err(_)) | Err(_) => Err(registry_is_away()),
        }
    }

    /// For a drain: waits until the registry has every answer, and has freed every key that it should.
    pub async fn settled(&self) {
        self.settling.close();
        self.settling.wait().await;
    }

    /// Stores the answer, or with none frees the key, however long the registry takes.
    async fn settle(
        self: Arc<Self>,
        ticket: Ticket,
        answer: Option<Box<RawValue>>,
        _slot: OwnedSemaphorePermit,
    ) {
        loop {
            let settled = match &answer {
                Some(answer) => self.claims.finish(&ticket, answer).await,
                None => self.claims.release(&ticket).await,
            };
            if settled.is_ok() {
                return;
            }
            sleep(SETTLE_AGAIN_AFTER).await;
        }
    }
}

/// The same for every version of the skill.
fn digest_as_sent(request: &SkillRequest) -> String {
    digest(&request.arguments).unwrap_or_else(|_| sha256(&[&request.arguments]))
}

fn registry_is_away() -> Failure {
    Failure::overloaded("the registry is away, so the Idempotency-Key cannot be claimed")
        .hint("Nothing ran. Wait a moment, then call again with the same key.")
}

/// `None` if the key is to be freed. An error that invites another try is never stored, since that
/// try would only get the same error.
fn answer_to_store(call: &Call, outcome: &mut Outcome) -> Option<Box<RawValue>> {
    let stored = match outcome {
        Ok(Answer { result, content, meta }) => {
            call.describe(meta);
            Stored::Ok {
                result: serde_json::from_slice(result).unwrap_or_default(),
                content: content.clone(),
                meta: meta.clone().into(),
            }
        }
        Err(failure) => {
            let keeps_its_token =
                failure.resume_token.is_some() && failure.resume_token == call.options.resume;
            if failure.may_be_repeated() || keeps_its_token {
                return None;
            }
            call.describe(&mut failure.meta);
            Stored::Error(failure.clone())
        }
    };
    Some(to_raw_value(&stored).unwrap_or_default())
}

/// The answer to a call whose key someone has claimed before.
fn answer_to_repeat(claim: Claim) -> Outcome {
    let conflict = |detail: &str| Failure::new(Code::IdempotencyConflict, detail);
    Err(match claim {
        Claim::Answered(stored) => return replay(&stored),
        Claim::Mismatch => conflict("this Idempotency-Key was used with other arguments"),
        Claim::Running => conflict("the first call with this Idempotency-Key is still running")
            .hint("Wait, then call again with the same key to get its answer.")
            .executed(Executed::Unknown)
            .retry_after(Duration::from_millis(500)),
        Claim::AnswerDropped => {
            let detail = "the first call with this Idempotency-Key has run, but its answer was too large to keep";
            conflict(detail)
                .hint("It did run, so do not repeat it under a new key.")
                .executed(Executed::Yes)
        }
        Claim::Full => Failure::overloaded("the registry holds as many idempotency keys as it may"),
        _ => Failure::outcome_unknown(
            "the router that took the first call with this Idempotency-Key was lost before it had an answer",
        ),
    })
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
