//! Ends a failed call with what it has done, and lets a flow go on from its failed step.
//!
//! The results so far stay in the call store, beside the idempotency keys and under the same limits. The
//! caller holds only a random token for them, so there is nothing for it to alter.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use skillway_callstore::{Claim, Ticket};
use skillway_contracts::SkillId;
use skillway_contracts::json::{digest, sha256};
use skillway_contracts::model::Effect;
use tokio::time::Instant;

use super::Pipeline;
use super::store::ask_store;
use super::target::{SkillRequest, Target};
use crate::call::{Call, CallState, Checkpoint, unguessable_id};
use crate::effects::Action;
use crate::identity::Caller;
use crate::outcome::{Code, Executed, Failure, HOW_TO_RESUME, Outcome};

/// The call that a token continues. It is kept for a model, which can send nothing but the token.
#[derive(Serialize, Deserialize)]
struct Resumable {
    skill: String,
    arguments: Box<RawValue>,
}

fn resumable_ticket(caller: &Caller, token: &str, holder: &str) -> Ticket {
    let key = sha256(&["resumable", &caller.name, &caller.owner, token].map(str::as_bytes));
    Ticket::new(&key, holder, caller.as_owner(), "", Duration::ZERO)
}

fn unknown_token() -> Failure {
    Failure::new(
        Code::InvalidParameters,
        "X-Skill-Resume is not a token of this flow, or it has expired",
    )
    .hint("Check that the token is as the error gave it. If it is, the completed steps still stand: check them before you start it again.")
}

fn store_is_away() -> Failure {
    Failure::overloaded("the store is away, so the flow's progress cannot be read")
}

/// Whether going on would skip some work, and would skip every write that may have run.
pub(super) fn can_be_resumed(state: &CallState) -> bool {
    let results = &state.flow.results;
    let would_be_skipped = |action: &Action| results.keys().any(|step| action.is_under(step));
    let mut writes = state.effects.actions().filter(|action| action.may_have_written());
    !results.is_empty() && writes.all(would_be_skipped)
}

/// A token is good only for the same caller, user, flow and arguments.
fn ticket(call: &Call, flow: &SkillId, token: &str, arguments: &[u8], holder: &str) -> Ticket {
    let hidden = serde_json::json!(call.caller.inject).to_string();
    let mut parts = vec!["flow", &call.caller.name, &hidden, flow.as_str(), token];
    parts.extend(call.caller.user.as_deref());
    let key = sha256(&Vec::from_iter(parts.into_iter().map(str::as_bytes)));
    Ticket::new(
        &key,
        holder,
        call.caller.as_owner(),
        &digest(arguments).unwrap_or_default(),
        Duration::ZERO,
    )
}

impl Pipeline {
    /// It adds nothing to a step or a fallback.
    pub(super) async fn run_resumable(
        &self,
        call: &Call,
        request: &SkillRequest<'_>,
        target: &mut Target,
        deadline: Instant,
    ) -> Outcome {
        let is_resumable = target.is_flow() && target.effect != Effect::Read;
        let steps_inherited = if is_resumable { call.state().flow.results.len() } else { 0 };

        let mut failure = match self.run_with_fallbacks(call, request, target, deadline).await {
            Err(failure) if request.is_the_callers() && !failure.is_pending() => {
                call.effects_under("").apply_to(failure)
            }
            outcome => return outcome,
        };
        // A token would be a way past whoever denied or cancelled it.
        if is_resumable && failure.error != Code::CallDenied {
            let token = self.token_for(call, request, &target.skill.id, steps_inherited, &failure);
            failure.resume_token = Box::pin(token).await;
        }
        if failure.resume_token.is_some() && call.effects_under("").may_have_written() {
            failure.hint =
                format!("Earlier steps took effect, so do not start it again.{HOW_TO_RESUME}");
        } else if failure.error == Code::CallDenied
            && failure.undone_steps.is_none()
            && failure.executed != Executed::No
        {
            failure.hint = "Do not start it again. Tell the user that it was stopped halfway, and that its completed steps still stand.".into();
        }
        Err(failure)
    }

    async fn token_for(
        &self,
        call: &Call,
        request: &SkillRequest<'_>,
        flow: &SkillId,
        steps_inherited: usize,
        failure: &Failure,
    ) -> Option<String> {
        let checkpoint = {
            let state = call.state();
            // The fleet carries such a call on, and a token would be a second way to the same writes.
            let goes_on_later = state.stored.durable.is_some() && state.stored.obstacle.is_some();
            if state.stored.orphan.is_some() || !state.flow.undoing.is_empty() || goes_on_later {
                return None;
            }
            let got_no_further = !state.stored.is_carried_on
                && state.flow.results.len() == steps_inherited
                && state.effects.since(0).writes_started == Executed::No;
            // A token beside a key that is good for another try would be a second way to the same write.
            let frees_key = call.options.idempotency_key.is_some() && failure.may_be_repeated();
            if got_no_further || frees_key {
                return call.options.resume.clone();
            }
            if failure.failed_step.is_none()
                || state.has_failed_in_fallback
                || !can_be_resumed(&state)
            {
                return None;
            }
            Checkpoint::under(&state, "")
        };
        let token = unguessable_id();
        let own = ticket(call, flow, &token, &request.arguments, &call.id());
        if !self.store_at_once(&own, &checkpoint.to_json()).await {
            return None;
        }
        if call.door == "mcp" {
            let arguments = serde_json::from_slice(&request.arguments).unwrap_or_default();
            let resumable = to_raw_value(&Resumable { skill: flow.to_string(), arguments }).ok()?;
            self.store_at_once(&resumable_ticket(&call.caller, &token, &call.id()), &resumable)
                .await;
        }
        Some(token)
    }

    /// The skill and the arguments of the call, made over MCP, whose error had this token.
    pub async fn call_to_resume(
        &self,
        caller: &Caller,
        token: &str,
    ) -> Result<(String, Bytes), Failure> {
        let ticket = resumable_ticket(caller, token, "");
        let found = ask_store(self.store.find(&ticket), None).await.map_err(|_| store_is_away())?;
        let Some(Claim::Answered(stored)) = found else {
            let mut failure = unknown_token();
            failure.detail = "this resume_token is not one of yours, or it has expired".into();
            return Err(failure);
        };
        let Resumable { skill, arguments } =
            serde_json::from_str(stored.get()).map_err(|_| unknown_token())?;
        Ok((skill, arguments.get().to_owned().into()))
    }

    /// Gives the call what the one with this token had done.
    pub(super) async fn load_checkpoint(
        &self,
        call: &Call,
        flow: &SkillId,
        token: &str,
        arguments: &[u8],
    ) -> Result<(), Failure> {
        let ticket = ticket(call, flow, token, arguments, "");
        let checkpoint =
            match ask_store(self.store.find(&ticket), None).await.map_err(|_| store_is_away())? {
                Some(Claim::Answered(stored)) => {
                    Checkpoint::parse(&stored).ok_or_else(unknown_token)?
                }
                Some(Claim::Mismatch) => {
                    let detail =
                        "a flow can be continued only with the arguments that it began with";
                    return Err(Failure::new(Code::InvalidParameters, detail)
                        .hint("Send the same arguments as in the call that failed."));
                }
                _ => return Err(unknown_token()),
            };
        checkpoint.restore_under(&mut call.state(), "");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// These are the bytes that users have stored. Add to them; never edit them.
    #[test]
    fn a_checkpoint_of_format_1_keeps_its_writes() {
        let stored = r#"{"version":"1.0.0","contracts":{"":"d"},"results":{"/charge":{"id":7}},"meta":{"path":"healthy"},"writes":["/charge"],"is_in_doubt":false}"#;
        let mut state = CallState::default();
        serde_json::from_str::<Checkpoint>(stored).unwrap().restore_under(&mut state, "");
        assert_eq!(state.pinned_version("").unwrap().to_string(), "1.0.0");
        assert_eq!(state.flow.results["/charge"].get(), r#"{"id":7}"#);
        assert!(state.effects.under("/charge").may_have_written());
        assert!(can_be_resumed(&state));
    }
}
