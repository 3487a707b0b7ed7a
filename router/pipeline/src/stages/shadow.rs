//! Copies of answered calls, sent to a version that is not released, to see how its answers differ.

use std::sync::Arc;

use bytes::Bytes;
use skillway_contracts::model::Effect;
use skillway_contracts::{Selector, Version, drift};
use tokio::time::Instant;

use super::Pipeline;
use super::target::Ask;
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
        let trail = call.trail();
        let (skill, old) = trail.skill.as_ref().zip(trail.version.as_ref())?;
        let shadow = skill.release.as_ref()?.shadow.as_ref()?;
        let is_chosen = old.number == *skill.stable() && fastrand::u8(..100) < shadow.percent;
        let has_run =
            outcome.as_ref().err().is_none_or(|failure| matches!(failure.error, Code::Own(_)));
        let slot =
            (is_chosen && has_run).then(|| self.shadows.clone().try_acquire_owned().ok())??;

        let (pipeline, skill, first) = (self.clone(), skill.clone(), outcome.clone());
        let (versions, since_ms) = ([old.number.clone(), shadow.version.clone()], shadow.since_ms);
        let (arguments, caller) = (trail.checked_arguments.clone()?, call.caller.clone());
        tokio::spawn(async move {
            let (_slot, first) = (slot, comparable(&first)?);
            let copy = Call::unrecorded(skill.id.as_str(), caller);
            let [again, new] =
                versions.map(|version| pipeline.repeat(&copy, version, arguments.clone()));
            // The old version goes last, so that whatever changes meanwhile counts as noise.
            let (new, again) = (comparable(&new.await)?, comparable(&again.await)?);
            skill.limits.trials.observe_drift(since_ms, &first, &again, &new);
            Some(())
        });
        Some(())
    }

    async fn repeat(&self, call: &Call, version: Version, arguments: Bytes) -> Outcome {
        let version = Some(&Selector::Exact(version));
        let (is_fallback, is_in_flow, max_effect) = (true, false, Effect::Read);
        let ask = Ask {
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
        let target = self.target(call, &ask)?;
        let deadline = Instant::now() + target.terms.timeout;
        call.trail().flow = Default::default();
        self.run_version(call, &ask, &target, deadline).await
    }
}
