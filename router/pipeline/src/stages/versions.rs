//! Moves a request that one version has failed to another: from a canary to stable, or to the version
//! that has taken over in a rolling deploy.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::Pipeline;
use super::choose::off_the_canary;
use super::flow::changed_since_resumed;
use super::retry::RetryLoop;
use super::target::{SkillRequest, Target, cannot_enforce};
use crate::call::Call;
use crate::outcome::{Answer, Code, Failure, Outcome};
use crate::table::{Skill, SkillVersion};

/// A canary, then stable, then the version that took over from it meanwhile.
const MAX_VERSIONS_TRIED: usize = 3;
/// The longest that a call waits for the table to learn what a worker has already said.
const TABLE_PATIENCE: Duration = Duration::from_secs(1);

impl Pipeline {
    /// Leaves in `target` the version that was tried last.
    pub(super) async fn run_across_versions(
        &self,
        call: &Call,
        request: &SkillRequest<'_>,
        target: &mut Target,
        deadline: Instant,
    ) -> Outcome {
        call.waive_if_admitted(request.step, self.check_rate_limit(call, &target.skill))?;
        let mut tried = Vec::new();
        loop {
            let failure = match self.run_and_count_for_canary(call, request, target, deadline).await
            {
                Ok(mut answer) => {
                    self.cache.complete(call, target, &mut answer);
                    if let Some(reason) = &target.route.reason {
                        answer.meta.because(reason);
                    }
                    return Ok(answer);
                }
                Err(failure) => failure,
            };
            tried.push(target.route.version.clone());
            let may_move_on = failure.is_transient()
                && !call.effects_under(request.step).may_have_written()
                && !target.is_flow()
                && tried.len() < MAX_VERSIONS_TRIED
                && Instant::now() < deadline;
            if !may_move_on {
                return Err(failure);
            }
            Box::pin(self.wait_for_successor(target, deadline)).await;
            match self.next_target(call, request, target, &tried, &failure) {
                Some(next) => *target = next,
                None => return Err(failure),
            }
        }
    }

    fn check_rate_limit(&self, call: &Call, skill: &Skill) -> Result<(), Failure> {
        let limit = skill.overrides.rate_limit;
        let whose =
            if limit.is_some_and(|limit| limit.per_caller) { &call.caller.name } else { "" };
        self.rate_limiters.take(whose, skill.id.as_str(), limit)
    }

    async fn run_and_count_for_canary(
        &self,
        call: &Call,
        request: &SkillRequest<'_>,
        target: &Target,
        deadline: Instant,
    ) -> Outcome {
        let trial = target
            .skill
            .is_in_trial(request.version, request.placement(call))
            .then(|| (Instant::now(), call.state().effects.attempts.len()));
        let outcome = self.run_version(call, request, target, deadline).await;
        if let Some((started, earlier_attempts)) = trial {
            let attempts = &call.state().effects.attempts[earlier_attempts..];
            let is_canary = target.skill.is_canary(&target.route.version.label);
            target.skill.observe(is_canary, &call.caller.name, |stats| {
                stats.note_call(attempts, &outcome, started.elapsed())
            });
        }
        outcome.and_then(|answer| hold_to_stable(target, answer))
    }

    pub(super) async fn run_version(
        &self,
        call: &Call,
        request: &SkillRequest<'_>,
        target: &Target,
        deadline: Instant,
    ) -> Outcome {
        if target.is_flow() {
            return self.run_flow(call, request, target, deadline).await;
        }
        // A step that was a flow when it wrote has since become a skill that would start from the top.
        if call.effects_under(request.step).may_have_written() {
            return Err(changed_since_resumed(&target.skill.id));
        }
        RetryLoop::new(self, call, request, target, deadline).run().await
    }

    /// A worker drops a version as soon as its successor is published, which can be a moment before
    /// this router hears of either.
    async fn wait_for_successor(&self, last: &Target, deadline: Instant) {
        let version = &last.route.version;
        let is_still_listed = || {
            let skill = self.skill(last.skill.id.as_str());
            skill.is_some_and(|skill| skill.versions.iter().any(|it| Arc::ptr_eq(it, version)))
        };
        // Which deployment a skill is in, and which builds may stand in, is settled only in the table.
        let is_handing_over = !version.is_live()
            && !version.replicas.is_empty()
            && last.skill.versions.iter().any(|it| it.build.is_some());
        if version.is_being_withdrawn() || is_handing_over {
            let mut updates = self.routing.freshness.subscribe();
            let caught_up = updates.wait_for(|freshness| !freshness.is_up() || !is_still_listed());
            let _ = timeout_at(deadline.min(Instant::now() + TABLE_PATIENCE), caught_up).await;
        }
    }

    /// Where the request would go now, canaries aside, unless it has been there.
    fn next_target(
        &self,
        call: &Call,
        request: &SkillRequest,
        last: &Target,
        tried: &[Arc<SkillVersion>],
        failure: &Failure,
    ) -> Option<Target> {
        let may_name = |skill: &Arc<Skill>| request.may_reach(call, &skill.id);
        let placement = off_the_canary(request.placement(call));
        let found = self.routing.table.load().find_placed(request.skill, placement).cloned();
        let skill = found.filter(may_name)?;
        let route = skill.route(request.version, placement).ok()?;
        // An instance may have joined since the snapshot that this call began with.
        let may_have_new_instances = !Arc::ptr_eq(&route.version, &last.route.version)
            && call.state().effects.attempts.iter().all(|attempt| !attempt.counted);
        if tried.iter().any(|it| it.is_same_as(&route.version)) && !may_have_new_instances {
            return None;
        }
        let strongest = call.effects_under(request.step).strongest_to_follow();
        let request =
            SkillRequest { max_effect: request.max_effect.min(strongest), ..request.clone() };
        let next = self.reroute(call, &request, skill, route, &last.route.version, failure)?;
        self.are_guards_passed(call, &request, last, &next).then_some(next)
    }
}

/// The caller knows stable's contract, which a stand-in that is not proven compatible may break.
fn hold_to_stable(target: &Target, mut answer: Answer) -> Outcome {
    let route = &target.route;
    let Some(stable) = route.stands_in_for.as_ref().filter(|_| route.is_unproven) else {
        return Ok(answer);
    };
    let compiled =
        stable.published.compiled().map_err(|cause| cannot_enforce(&target.skill, cause))?;
    let absent = compiled.fields_of(&answer.meta.missing_capabilities);
    let checked = compiled.checker.result_to_pass_on(&answer.result, &absent).map_err(|problems| {
        let detail = format!(
            "{} {stable} has no instance, and the result of {} does not fit its contract: {problems}",
            target.skill.id, route.version
        );
        Failure::new(Code::Unavailable, detail)
    })?;
    answer.meta.fallback_used |= !checked.filled.is_empty();
    answer.meta.filled_defaults.extend(checked.filled);
    answer.meta.mismatches = checked.mismatches;
    Ok(Answer { result: checked.rewritten.map_or(answer.result, Into::into), ..answer })
}
