//! `Idempotency-Key`: at most one execution across all routers.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use skillway_contracts::json::{digest, sha256};
use skillway_registry::{Claim, Ticket};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::Pipeline;
use super::target::{SkillRequest, Target};
use crate::call::Call;
use crate::outcome::{Answer, Code, Content, Executed, Failure, Meta, Outcome};

/// The longest that a caller waits for the registry, before the call and again after it.
pub(super) const REGISTRY_PATIENCE: Duration = Duration::from_secs(4);
/// How long settling a key is retried in the background.
const SETTLE_WITHIN: Duration = Duration::from_secs(120);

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

pub(super) fn unknown(detail: &str) -> Failure {
    Failure::new(Code::OutcomeUnknown, detail).executed(Executed::Unknown)
}

impl Pipeline {
    pub(super) async fn once(
        self: &Arc<Self>,
        call: &Call,
        key: &str,
        request: &SkillRequest<'_>,
        target: Target,
        deadline: Instant,
    ) -> Outcome {
        let scoped = sha256(&[
            call.caller.name.as_bytes(),
            target.skill.id.as_str().as_bytes(),
            key.as_bytes(),
        ]);
        let arguments = digest(&target.arguments)
            .map_err(|error| Failure::new(Code::InvalidParameters, error.to_string()))?;
        let ticket = Ticket::new(
            &scoped,
            &call.id(),
            &arguments,
            deadline.saturating_duration_since(Instant::now()),
        );

        let patience = deadline.min(Instant::now() + REGISTRY_PATIENCE);
        match timeout_at(patience, self.claims.claim(&ticket)).await {
            Ok(Ok(Claim::Won)) => {}
            Ok(Ok(taken)) => return repeat(taken),
            _ => {
                tokio::spawn(self.clone().settle(ticket, None));
                let detail = "the registry is away, so the Idempotency-Key cannot be claimed";
                return Err(Failure::overloaded(detail)
                    .hint("Nothing ran. Wait a moment, then call again with the same key."));
            }
        }

        let is_retry_safe = target.effect.is_retry_safe();
        let mut outcome =
            self.claims.hold(&ticket, self.conclude(call, request, target, deadline)).await;
        let stored = match &mut outcome {
            // A flow that got no further can be continued with the same token.
            Err(failure)
                if failure.resume_token.is_some()
                    && failure.resume_token == call.options.resume =>
            {
                None
            }
            // These invite another try, which the same key should then be good for. A token beside it
            // would be a second way to the same write.
            Err(failure)
                if failure.executed == Executed::No || (is_retry_safe && failure.retryable) =>
            {
                failure.resume_token = failure.resume_token.take().and(call.options.resume.clone());
                None
            }
            Err(failure) => {
                call.describe(&mut failure.meta);
                Some(Stored::Error(failure.clone()))
            }
            Ok(Answer { result, content, meta }) => {
                call.describe(meta);
                Some(Stored::Ok {
                    result: serde_json::from_slice(result).unwrap_or_default(),
                    content: content.clone(),
                    meta: meta.clone().into(),
                })
            }
        };
        // Waited for, so that a repeat right after this answer finds it.
        let settling = tokio::spawn(
            self.clone()
                .settle(ticket, stored.map(|stored| to_raw_value(&stored).unwrap_or_default())),
        );
        let _ = timeout(REGISTRY_PATIENCE, settling).await;
        outcome
    }

    /// Stores the answer, or with none frees the key.
    async fn settle(self: Arc<Self>, ticket: Ticket, answer: Option<Box<RawValue>>) {
        // During a long outage these would pile up without end. A key left unsettled is safe: it reads as unknown.
        let slot = self.unsettled.try_acquire();
        let until = Instant::now() + SETTLE_WITHIN;
        loop {
            let outcome = match &answer {
                Some(answer) => self.claims.finish(&ticket, answer).await,
                None => self.claims.release(&ticket).await,
            };
            if outcome.is_ok() || slot.is_err() || Instant::now() > until {
                return;
            }
            sleep(Duration::from_secs(1)).await;
        }
    }
}

/// The answer to a call whose key someone has claimed before.
fn repeat(claim: Claim) -> Outcome {
    let conflict = |detail: &str| Failure::new(Code::IdempotencyConflict, detail);
    let replayed = |meta: &Meta| Meta { replayed: true, ..meta.clone() };
    Err(match claim {
        Claim::Answered(stored) => match serde_json::from_str(stored.get()) {
            Ok(Stored::Ok { result, content, meta }) => {
                return Ok(Answer { result: Bytes::copy_from_slice(result.get().as_bytes()), content, meta: replayed(&meta) });
            }
            Ok(Stored::Error(mut failure)) => {
                failure.meta = replayed(&failure.meta);
                failure
            }
            Err(_) => unknown("the first call with this key has ended, but this router cannot read its answer"),
        },
        Claim::Mismatch => conflict("this Idempotency-Key was used with other arguments"),
        Claim::Running => conflict("the first call with this Idempotency-Key is still running")
            .hint("Wait, then call again with the same key to get its answer.")
            .executed(Executed::Unknown)
            .retry_after(Duration::from_millis(500)),
        Claim::AnswerDropped => conflict("the first call with this Idempotency-Key has run, but its answer was too large to keep")
            .hint("It did run, so do not repeat it under a new key.")
            .executed(Executed::Yes),
        Claim::Full => Failure::overloaded("the registry holds as many idempotency keys as it may"),
        _ => unknown("the router that took the first call with this Idempotency-Key was lost before it had an answer"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// These are the bytes that users have stored. Add to them; never edit them.
    #[test]
    fn stored_answers_of_format_1_replay() {
        let replay =
            |text: &str| repeat(Claim::Answered(RawValue::from_string(text.into()).unwrap()));
        let answer = replay(r#"{"ok":{"result":{"id":123456789012345678901234567890},"meta":{"call_id":"c","path":"healthy"}}}"#).unwrap();
        assert_eq!(
            (&answer.result[..], answer.meta.replayed),
            (&br#"{"id":123456789012345678901234567890}"#[..], true)
        );
        let error = r#"{"error":{"error":"sold_out","detail":"d","hint":"h","retryable":false,"executed":"yes","problems":[],"meta":{}}}"#;
        assert_eq!(replay(error).unwrap_err().error, Code::Own("sold_out".into()));
    }
}
