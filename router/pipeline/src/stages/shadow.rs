//! Copies of answered calls, sent to a version that is not released, to see how its answers differ.

use std::sync::Arc;

use bytes::Bytes;
use skillway_contracts::model::Effect;
use skillway_contracts::{Selector, Version, drift};
use tokio::time::Instant;

use super::Pipeline;
use super::target::SkillRequest;
use crate::call::Call;
use crate::outcome::{Code, Meta, Outcome, Path};

/// Past this many, a call is not copied.
pub(super) const MAX_AT_ONCE: usize = 16;

/// `None` for what an outage or a stand-in gave, which says nothing about the version's meaning.
fn comparable(outcome: &Outcome) -> Option<drift::Answer> {
    match outcome {
        Ok(answer) => {
            let is_whole =
                matches!(answer.meta, Meta { path: Some(Path::Healthy), fallback_used: false, .. });
            serde_json::from_slice(&answer.result).ok().filter(|_| is_whole).map(Ok)
        }
        Err(failure) => matches!(
            failure.error,
            Code::Own(_) | Code::InvalidParameters | Code::InvalidResult | Code::ExecutionFailed
        )
        .then(|| Err(failure.error.name().into())),
    }
}

impl Pipeline {
    /// Returns at once: the copies are sent after the caller has its answer.
    pub(super) fn shadow(self: &Arc<Self>, call: &Call, outcome: &Outcome) -> Option<()> {
        let state = call.state();
        let (skill, old) = state.skill.as_ref().zip(state.version.as_ref())?;
        let shadow = skill.release.as_ref()?.shadow.as_ref()?;
        let is_chosen = old.number == *skill.stable() && fastrand::u8(..100) < shadow.percent;
        let has_run =
            outcome.as_ref().err().is_none_or(|failure| matches!(failure.error, Code::Own(_)));
        let slot =
            (is_chosen && has_run).then(|| self.shadows.clone().try_acquire_owned().ok())??;

        let pipeline = self.clone();
        let skill = skill.clone();
        let first = outcome.clone();
        let versions = [old.number.clone(), shadow.version.clone()];
        let since_ms = shadow.since_ms;
        let arguments = state.checked_arguments.clone()?;
        let caller = call.caller.clone();
        tokio::spawn(async move {
            let _slot = slot;
            let first = comparable(&first)?;
            let copy = Call::unrecorded(skill.id.as_str(), caller);
            let [again, new] =
                versions.map(|version| pipeline.repeat(&copy, version, arguments.clone()));
            // The old version goes last, so that whatever changes meanwhile counts as noise.
            let new = comparable(&new.await)?;
            let again = comparable(&again.await)?;
            skill.counters.canary_stats.observe_drift(since_ms, &first, &again, &new);
            Some(())
        });
        Some(())
    }

    async fn repeat(&self, call: &Call, version: Version, arguments: Bytes) -> Outcome {
        let version = Some(&Selector::Exact(version));
        let is_fallback = true;
        let is_in_flow = false;
        let max_effect = Effect::Read;
        let request = SkillRequest {
            skill: &call.skill,
            version,
            required: &[],
            arguments,
            is_fallback,
            is_in_flow,
            depth: 1,
            step: "",
            max_effect,
        };
        let target = self.target(call, &request)?;
        let deadline = Instant::now() + target.compiled.timeout;
        call.state().flow = Default::default();
        self.run_version(call, &request, &target, deadline).await
    }
}
