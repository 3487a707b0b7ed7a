//! Ends a failed call with what it has done, and lets a flow go on from its failed step.
//!
//! The results so far stay in the call store, beside the idempotency keys and under the same limits. The
//! caller holds only a random token for them, so there is nothing for it to alter.

use std::time::Duration;

use skillway_callstore::{Claim, Finished, Ticket};
use skillway_contracts::json::{digest, sha256};
use skillway_contracts::model::Effect;
use skillway_contracts::{Selector, SkillId};
use tokio::time::timeout;

use super::target::{SkillRequest, Target};
use super::{Pipeline, STORE_PATIENCE, ask_store};
use crate::call::{Call, CallState, Checkpoint, unguessable_id};
use crate::effects::Action;
use crate::outcome::{Code, Executed, Failure, Outcome};

/// Whether going on would skip some work, and would skip every write that may have run.
pub(super) fn can_be_resumed(state: &CallState) -> bool {
    let results = &state.flow.results;
    let would_be_skipped = |action: &Action| results.keys().any(|step| action.is_under(step));
    let mut writes = state.effects.actions().filter(|action| action.may_have_written());
    !results.is_empty() && writes.all(would_be_skipped)
}

/// A token is good only for the same caller, flow and arguments.
fn ticket(call: &Call, flow: &SkillId, token: &str, arguments: &[u8], holder: &str) -> Ticket {
    let hidden = serde_json::json!(call.caller.inject).to_string();
    let key =
        sha256(&["flow", &call.caller.name, &hidden, flow.as_str(), token].map(str::as_bytes));
    Ticket::new(
        &key,
        holder,
        call.caller.as_owner(),
        &digest(arguments).unwrap_or_default(),
        Duration::ZERO,
    )
}

impl Pipeline {
    /// Runs the caller's own request.
    pub(super) async fn run_resumable(
        &self,
        call: &Call,
        request: &SkillRequest<'_>,
        target: Target,
    ) -> Outcome {
        let skill = target.skill.clone();
        let is_resumable = target.is_flow() && target.effect != Effect::Read;
        let steps_inherited = call.state().flow.results.len();
        let deadline = target.deadline_of(call);

        let outcome = self.run_with_fallbacks(call, request, target, deadline).await;
        let mut failure = match outcome {
            Ok(answer) => return Ok(answer),
            Err(failure) => call.effects_under("").apply_to(failure),
        };
        if is_resumable {
            let token = self.token_for(call, request, &skill.id, steps_inherited, &failure);
            failure.resume_token = Box::pin(token).await;
        }
        if failure.resume_token.is_some() && call.effects_under("").may_have_written() {
            failure.hint =
                "Earlier steps took effect, so do not start it again. To go on from the \
                failed step, send the same call with resume_token as X-Skill-Resume."
                    .into();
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
            if state.stored.orphan.is_some() {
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
            if failure.failed_step.is_none() || !can_be_resumed(&state) {
                return None;
            }
            Checkpoint::of(&state)
        };
        let saving = self.save_checkpoint(call, flow, &request.arguments, &checkpoint);
        timeout(STORE_PATIENCE, saving).await.ok().flatten()
    }

    /// Returns its token, if it could be kept.
    async fn save_checkpoint(
        &self,
        call: &Call,
        flow: &SkillId,
        arguments: &[u8],
        checkpoint: &Checkpoint,
    ) -> Option<String> {
        let token = unguessable_id()?;
        let own = ticket(call, flow, &token, arguments, &call.id());
        let Claim::Won = self.store.claim(&own).await.ok()? else { return None };
        let finished = self.store.finish(&own, &checkpoint.to_json()).await.ok()?;
        (finished == Finished::Kept).then_some(token)
    }

    /// Gives the call what the one with this token had done, and returns the version that did it.
    pub(super) async fn load_checkpoint(
        &self,
        call: &Call,
        flow: &SkillId,
        token: &str,
        arguments: &[u8],
    ) -> Result<Selector, Failure> {
        let ticket = ticket(call, flow, token, arguments, "");
        let Ok(found) = ask_store(self.store.find(&ticket), None).await else {
            let detail = "the store is away, so the flow's progress cannot be read";
            return Err(Failure::overloaded(detail));
        };
        let unknown_token = || {
            let detail = "X-Skill-Resume is not a token of this flow, or it has expired";
            Failure::new(Code::InvalidParameters, detail)
                .hint("Its completed steps still stand. Check them before you start it again.")
        };
        let checkpoint: Checkpoint = match found {
            Some(Claim::Answered(stored)) => {
                serde_json::from_str(stored.get()).map_err(|_| unknown_token())?
            }
            Some(Claim::Mismatch) => {
                let detail = "a flow can be continued only with the arguments that it began with";
                return Err(Failure::new(Code::InvalidParameters, detail)
                    .hint("Send the same arguments as in the call that failed."));
            }
            _ => return Err(unknown_token()),
        };
        let version = checkpoint.version.parse().map_err(|_| unknown_token())?;
        checkpoint.restore(&mut call.state());
        Ok(Selector::Exact(version))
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
        serde_json::from_str::<Checkpoint>(stored).unwrap().restore(&mut state);
        assert_eq!(state.flow.results["/charge"].get(), r#"{"id":7}"#);
        assert!(state.effects.under("/charge").may_have_written());
        assert!(can_be_resumed(&state));
    }
}
