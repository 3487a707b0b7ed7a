//! Requests that are no calls: what the router asks a worker in order to make a list.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use skillway_contracts::model::Effect;
use tokio::time::Instant;

use super::Pipeline;
use super::target::SkillRequest;
use crate::call::{Call, CallOptions};
use crate::identity::Caller;
use crate::outcome::Outcome;

impl Pipeline {
    /// Asks a `read` skill under `caller`'s rights and the off switch. It meets no guard or rate limit, and
    /// shows in no log or count.
    pub async fn call_unrecorded(
        &self,
        caller: Arc<Caller>,
        session: Option<String>,
        skill: &str,
        arguments: Bytes,
        timeout: Duration,
    ) -> Outcome {
        let mut call = Call::unrecorded(skill, caller);
        call.arguments = arguments;
        call.options = CallOptions { session, ..CallOptions::default() };
        let request =
            SkillRequest { depth: 1, max_effect: Effect::Read, ..SkillRequest::of(&call) };
        let target = self.resolve(&call, &request)?;
        target.skill.check_enabled()?;
        self.run_version(&call, &request, &target, Instant::now() + timeout).await
    }
}
