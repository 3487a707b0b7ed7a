//! Copies of answered calls, sent to a version that is not released, to see how its answers differ.

use std::sync::Arc;

use skillway_contracts::model::Effect;
use skillway_contracts::{Selector, Version, drift};
use tokio::time::Instant;

use super::Pipeline;
use super::target::SkillRequest;
use crate::call::{Call, FlowProgress};
use crate::outcome::{Code, Meta, Outcome, Path};
use crate::table::Skill;

/// Past this many, a call is not copied.
pub(super) const MAX_AT_ONCE: usize = 16;

/// `None` for what an outage or a stand-in gave, which says nothing about the version's meaning.
fn comparable(outcome: &Outcome) -> Option<drift::Answer> {
    match outcome {
        Ok(answer) => {
            let is_whole = matches!(
                *answer.meta,
                Meta { path: Some(Path::Healthy), fallback_used: false, .. }
            );
            serde_json::from_slice(&answer.result).ok().filter(|_| is_whole).map(Ok)
        }
        Err(failure) => matches!(
            failure.error,
            Code::Own(_) | Code::InvalidParameters | Code::InvalidResult | Code::ExecutionFailed
        )
        .then(|| Err(failure.error.name().into())),
    }
}

/// One answered call, and the two versions that it is to be repeated on.
struct Comparison {
    skill: Arc<Skill>,
    call: Arc<Call>,
    stable: Version,
    shadow: Version,
    shadow_since_ms: i64,
    first_outcome: Outcome,
}

impl Comparison {
    /// `None` unless the call is one of the share that is copied.
    fn of(call: &Call, outcome: &Outcome) -> Option<Self> {
        let state = call.state();
        let skill = state.skill.as_ref()?;
        let shadow = skill.routing_release()?.shadow.as_ref()?;
        let answered_by = &state.version.as_ref()?.number;
        let was_answered =
            outcome.as_ref().err().is_none_or(|failure| matches!(failure.error, Code::Own(_)));
        let is_chosen = was_answered
            && !call.is_stored()
            && !skill.has_guards
            && answered_by == skill.stable()
            && fastrand::u8(..100) < shadow.percent;
        if !is_chosen {
            return None;
        }
        let mut copy = Call::unrecorded(skill.id.as_str(), call.caller.clone());
        copy.arguments = state.checked_arguments.clone()?;
        Some(Self {
            skill: skill.clone(),
            call: copy.into(),
            stable: answered_by.clone(),
            shadow: shadow.version.version()?.clone(),
            shadow_since_ms: shadow.since_ms,
            first_outcome: outcome.clone(),
        })
    }

    async fn run(&self, pipeline: &Pipeline) {
        let result_bytes = self.first_outcome.as_ref().map_or(0, |answer| answer.result.len());
        self.call.offload.if_large(result_bytes.max(self.call.arguments.len())).await;
        let Some(first) = comparable(&self.first_outcome) else { return };
        let Some(new) = comparable(&self.repeat_on(&self.shadow, pipeline).await) else { return };
        // The old version goes last, so that whatever changes meanwhile counts as noise.
        let Some(again) = comparable(&self.repeat_on(&self.stable, pipeline).await) else { return };
        self.skill.counters.canary_stats.observe_drift(self.shadow_since_ms, &first, &again, &new);
    }

    async fn repeat_on(&self, version: &Version, pipeline: &Pipeline) -> Outcome {
        let version = Selector::Exact(version.clone());
        let request = SkillRequest {
            version: Some(&version),
            is_fallback: true,
            depth: 1,
            max_effect: Effect::Read,
            ..SkillRequest::of(&self.call)
        };
        let target = pipeline.resolve(&self.call, &request)?;
        target.skill.check_enabled()?;
        let deadline = Instant::now() + target.compiled.timeout;
        self.call.state().flow = FlowProgress::default();
        pipeline.run_version(&self.call, &request, &target, deadline).await
    }
}

impl Pipeline {
    /// Returns at once: the copies are sent after the caller has its answer.
    pub(super) fn send_shadow_copies(self: &Arc<Self>, call: &Call, outcome: &Outcome) {
        let Some(comparison) = Comparison::of(call, outcome) else { return };
        let Ok(slot) = self.shadow_calls.clone().try_acquire_owned() else { return };
        let pipeline = self.clone();
        let copy = comparison.call.clone();
        let comparing = async move {
            let _slot = slot;
            comparison.run(&pipeline).await;
        };
        tokio::spawn(skillway_offload::follow(Box::pin(comparing), copy));
    }
}
