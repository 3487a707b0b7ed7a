//! Continuing a failed flow from its failed step.
//!
//! The results so far stay in the registry, beside the idempotency keys and under the same limits. The
//! caller holds only a random token for them, so there is nothing for it to alter.

use std::time::Duration;

use serde_json::value::to_raw_value;
use skillway_contracts::Selector;
use skillway_contracts::json::{digest, sha256};
use skillway_registry::{Claim, Ticket};
use tokio::time::timeout;

use super::Pipeline;
use super::idempotency::REGISTRY_PATIENCE;
use super::target::SkillRequest;
use crate::call::{Call, FlowProgress};
use crate::outcome::{Code, Failure};

impl Pipeline {
    /// A token is good only for the same caller, flow and arguments.
    fn ticket(
        &self,
        call: &Call,
        token: &str,
        arguments: &[u8],
        holder: &str,
    ) -> Result<Ticket, Failure> {
        let skill = self.find(&call.caller, &call.skill)?;
        let inject = serde_json::json!(call.caller.inject).to_string();
        let key = sha256(
            &["flow", &call.caller.name, &inject, skill.id.as_str(), token].map(str::as_bytes),
        );
        Ok(Ticket::new(&key, holder, &digest(arguments).unwrap_or_default(), Duration::ZERO))
    }

    /// Puts the stored progress in the call's trail, and returns the version that made it.
    pub(super) async fn load_progress(
        &self,
        call: &Call,
        token: &str,
        arguments: &[u8],
    ) -> Result<Selector, Failure> {
        let ticket = self.ticket(call, token, arguments, "")?;
        let Ok(Ok(found)) = timeout(REGISTRY_PATIENCE, self.claims.find(&ticket)).await else {
            return Err(Failure::overloaded(
                "the registry is away, so the flow's progress cannot be read",
            ));
        };
        let progress: Option<FlowProgress> = match found {
            Some(Claim::Answered(stored)) => serde_json::from_str(stored.get()).ok(),
            Some(Claim::Mismatch) => {
                let failure = Failure::new(
                    Code::InvalidParameters,
                    "a flow can be continued only with the arguments that it began with",
                );
                return Err(failure.hint("Send the same arguments as in the call that failed."));
            }
            _ => None,
        };
        let Some((version, progress)) =
            progress.and_then(|progress| Some((progress.version.parse().ok()?, progress)))
        else {
            let failure = Failure::new(
                Code::InvalidParameters,
                "X-Skill-Resume is not a token of this flow, or it has expired",
            );
            return Err(failure
                .hint("Its completed steps still stand. Check them before you start it again."));
        };
        call.state().flow = progress;
        Ok(Selector::Exact(version))
    }

    /// Adds a token to a flow's failure, if going on from there is safe and the progress can be kept.
    pub(super) async fn offer_to_resume(
        &self,
        call: &Call,
        request: &SkillRequest<'_>,
        done_before: usize,
        mut failure: Failure,
    ) -> Failure {
        let progress = call.state().flow.clone();
        if progress.is_in_doubt
            || progress.results.is_empty()
            || progress.version.is_empty()
            || failure.failed_step.is_none()
        {
            return failure;
        }
        failure.resume_token = match call
            .options
            .resume
            .clone()
            .filter(|_| progress.results.len() == done_before && !progress.has_tried_a_write)
        {
            Some(same) => Some(same),
            None => {
                timeout(REGISTRY_PATIENCE, self.save(call, request, &progress)).await.ok().flatten()
            }
        };
        if failure.resume_token.is_some() && !progress.writes.is_empty() {
            failure = failure.hint("Earlier steps took effect, so do not start it again. To go on from the failed step, send the same call with resume_token as X-Skill-Resume.");
        }
        failure
    }

    async fn save(
        &self,
        call: &Call,
        request: &SkillRequest<'_>,
        progress: &FlowProgress,
    ) -> Option<String> {
        let token = format!("{:016x}{:016x}", getrandom::u64().ok()?, getrandom::u64().ok()?);
        let ticket = self.ticket(call, &token, &request.arguments, &call.id()).ok()?;
        let Claim::Won = self.claims.claim(&ticket).await.ok()? else { return None };
        self.claims.finish(&ticket, &to_raw_value(progress).ok()?).await.ok()?;
        // Progress that is too large is dropped without an error, and a token must not promise it.
        let kept = self
            .claims
            .find(&self.ticket(call, &token, &request.arguments, "").ok()?)
            .await
            .ok()?;
        matches!(kept, Some(Claim::Answered(_))).then_some(token)
    }
}
