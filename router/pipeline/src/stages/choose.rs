//! From a request to the version that will take it.

use std::sync::Arc;

use skillway_contracts::Selector;

use super::Pipeline;
use super::target::{SkillRequest, Target};
use crate::call::Call;
use crate::outcome::{Code, Failure};
use crate::table::{Draw, Placement, Route, Skill, SkillVersion};

impl Pipeline {
    pub(super) fn resolve(&self, call: &Call, request: &SkillRequest) -> Result<Target, Failure> {
        let skill = self.find_allowed(call, request)?;
        self.choose_version(call, request, skill)
    }

    /// The part of [`Self::resolve`] that does not depend on the version.
    pub(super) fn find_allowed(
        &self,
        call: &Call,
        request: &SkillRequest,
    ) -> Result<Arc<Skill>, Failure> {
        let table = self.routing.table.load();
        let is_reachable = |skill: &&Arc<Skill>| !(request.is_the_callers() && skill.is_internal());
        let found = table.find_placed(request.skill, request.placement(call));
        let Some(skill) = found.filter(is_reachable) else {
            return Err(self.not_found(&call.caller, request.skill));
        };
        if request.is_the_callers() {
            let mut state = call.state();
            state.skill = Some(skill.clone());
            state.former_id = skill.former_id_called(request.skill).cloned();
        }
        if !request.may_reach(call, &skill.id) {
            return Err(call.caller.denied(format_args!("call {}", skill.id)));
        }
        Ok(skill.clone())
    }

    pub(super) fn choose_version(
        &self,
        call: &Call,
        request: &SkillRequest,
        skill: Arc<Skill>,
    ) -> Result<Target, Failure> {
        let placement = request.placement(call);
        // A smoke test with a slip in its pin must not pass on stable.
        if let Some(build) = placement.pinned_build
            && request.is_the_callers()
            && skill.deployment.is_some()
            && !skill.knows_build(build)
        {
            return Err(skill.no_such_build(build));
        }
        let route =
            match call.is_stored().then(|| route_of_earlier_run(call, request, &skill)).flatten() {
                Some(route) => route?,
                None => skill.route(request.version, placement)?,
            };
        let chosen = route.version.clone();
        let has_stable_backup = route.stable_backup.is_some();
        let replaced = route.stands_in_for.clone().filter(|_| route.is_unproven);
        note_route(call, request, &route);

        let accepted = self.accept(call, request, skill.clone(), route);
        if request.is_the_callers() && skill.is_in_trial(request.version, placement) {
            let is_canary = skill.is_canary(&chosen.label);
            call.state().trial_tag = Some(skill.trial_tag(is_canary));
            let is_bad =
                accepted.as_ref().is_err_and(|refusal| refusal.error == Code::InvalidParameters);
            skill.observe(is_canary, &call.caller.name, |stats| stats.bad_arguments.note(is_bad));
        }
        let Err(refusal) = &accepted else { return accepted };
        let second_choice = if has_stable_backup {
            // A canary that is stricter than stable must not cost callers their calls.
            skill.route(request.version, off_the_canary(placement)).ok()
        } else {
            // Nor is a caller at fault whose call only a stand-in refuses. Stable's fallbacks may answer it.
            replaced.as_ref().map(Route::to)
        };
        let target = second_choice
            .and_then(|route| self.reroute(call, request, skill, route, &chosen, refusal));
        target.map_or(accepted, Ok)
    }

    /// Offers the request to `route`, after the version `from` has failed it.
    pub(super) fn reroute(
        &self,
        call: &Call,
        request: &SkillRequest,
        skill: Arc<Skill>,
        mut route: Route,
        from: &SkillVersion,
        why: &Failure,
    ) -> Option<Target> {
        if !route.version.is_same_as(from) {
            route.reason.get_or_insert_with(|| {
                format!("{from} gave {}, so {} answered", why.error.name(), route.version)
            });
        }
        let target = self.accept(call, request, skill, route).ok()?;
        note_route(call, request, &target.route);
        Some(target)
    }
}

pub(super) fn off_the_canary(placement: Placement) -> Placement {
    Placement { draw: Draw::Stable, flow_build: None, ..placement }
}

/// `None` unless an earlier run of the call began this request, or had it approved.
fn route_of_earlier_run(
    call: &Call,
    request: &SkillRequest,
    skill: &Skill,
) -> Option<Result<Route, Failure>> {
    let number = call.state().pinned_version(request.step)?;
    // Only the instance that got an attempt can say what became of it, whichever build is stable by now.
    if let Some(sent) = call.state().attempt_to_recall(request.step) {
        let has_it = |it: &&Arc<SkillVersion>| {
            it.number == number
                && it.replicas.iter().any(|replica| replica.instance.address == sent.instance)
        };
        if let Some(version) = skill.versions.iter().find(has_it) {
            return Some(Ok(Route::to(version)));
        }
    }
    let exact = Selector::Exact(number.clone());
    let begun_in = call.state().flow.builds.get(request.step).cloned();
    let in_same_build = begun_in.and_then(|build| skill.labelled(&build.id, Some(&exact)));
    if let Some(version) = in_same_build.filter(|it| it.is_running() && !skill.is_rolled_back(it)) {
        return Some(Ok(Route::to(version)));
    }
    let route = skill.route(Some(&exact), request.placement(call));
    let route = route.or_else(|_| skill.exact_version(&number).map(Route::to));
    // An approval for a version that has been replaced meanwhile is asked for again.
    let has_begun = {
        let state = call.state();
        state.attempt_to_recall(request.step).is_some() || state.flow.has_begun_under(request.step)
    };
    let can_run =
        |route: &Result<Route, Failure>| route.as_ref().is_ok_and(|it| it.version.is_running());
    let is_replaced = !has_begun
        && !can_run(&route)
        && can_run(&skill.route(request.version, request.placement(call)));
    (!is_replaced).then_some(route)
}

fn note_route(call: &Call, request: &SkillRequest, route: &Route) {
    if request.is_the_callers() {
        call.state().version = Some(route.version.clone());
    }
}
