//! Whether a version takes a request: authorisation, and the argument check.

use std::sync::Arc;

use bytes::Bytes;
use skillway_contracts::model::Effect;
use skillway_contracts::text::{clip, list};

use super::Pipeline;
use super::target::{SkillRequest, Target, cannot_enforce};
use crate::call::Call;
use crate::outcome::{Code, Failure};
use crate::table::{CompiledContract, Placement, Route, Skill, SkillVersion};

impl Pipeline {
    /// Authorises the request and checks its arguments.
    pub(super) fn accept(
        &self,
        call: &Call,
        request: &SkillRequest,
        skill: Arc<Skill>,
        route: Route,
    ) -> Result<Target, Failure> {
        let published = &route.version.published;
        if request.is_the_callers() && published.is_internal() {
            return Err(self.not_found(&call.caller, request.skill));
        }
        let compiled = published.compiled().map_err(|cause| cannot_enforce(&skill, cause))?;
        let placement = Placement { flow_build: route.build_for_steps(), ..call.placement() };
        let effect = self.effect_of(call, placement, &compiled)?;
        published.authorise_without_hidden(&call.caller, effect)?;
        check_rights_of_stable(call, &skill, &route, effect)?;
        check_required_capabilities(request, &compiled)?;

        let visible_arguments = check_arguments(call, request, &compiled)?;
        let mut arguments = visible_arguments.clone();
        if !compiled.contract.spec().injected.is_empty() {
            published.authorise(&call.caller, effect)?;
            arguments = add_hidden_arguments(call, &compiled, &visible_arguments)?;
        }
        if effect > request.max_effect {
            let detail = format!(
                "the effect of {} is stronger than that of the skill which uses it",
                skill.id
            );
            return Err(Failure::new(Code::Unavailable, detail));
        }
        let replaces_write = request.replaces_write
            || (effect == Effect::Idempotent && self.could_reach_a_write(call, request, &skill));
        if route.is_unproven && (effect == Effect::Write || replaces_write) {
            let detail = format!(
                "{} {} is not known to be compatible, so it takes no writes",
                skill.id, route.version
            );
            return Err(Failure::new(Code::Unavailable, detail));
        }
        Ok(Target { skill, route, compiled, effect, replaces_write, arguments, visible_arguments })
    }

    fn effect_of(
        &self,
        call: &Call,
        placement: Placement,
        compiled: &CompiledContract,
    ) -> Result<Effect, Failure> {
        if compiled.contract.spec().flow.is_some() {
            self.plan(&call.caller, placement, compiled)
        } else {
            Ok(compiled.effect)
        }
    }

    /// Whether a repeat of this request could go to a stable version, or a canary, that is a `write`.
    fn could_reach_a_write(&self, call: &Call, request: &SkillRequest, skill: &Skill) -> bool {
        let is_write = |version: &Arc<SkillVersion>| {
            let Ok(compiled) = version.published.compiled() else { return false };
            let placement = Placement { flow_build: version.build.as_ref(), ..call.placement() };
            self.effect_of(call, placement, &compiled).is_ok_and(|effect| effect == Effect::Write)
        };
        let sides = skill.stable_version().into_iter().chain(skill.canary_version());
        sides
            .filter(|it| request.version.is_none_or(|selector| selector.matches(&it.number)))
            .any(is_write)
    }
}

/// A stand-in, or a build that the caller has picked, must not let in whom stable would refuse.
fn check_rights_of_stable(
    call: &Call,
    skill: &Skill,
    route: &Route,
    effect: Effect,
) -> Result<(), Failure> {
    if let Some(stable) = &route.stands_in_for {
        return stable.published.authorise_without_hidden(&call.caller, effect);
    }
    let version = &route.version;
    let Some(stable) = version.build.as_ref().and_then(|_| skill.stable_version()) else {
        return Ok(());
    };
    let is_chosen_by_operator = (skill.is_canary(&version.label) && call.options.build.is_none())
        || skill.grace_of(&call.caller.name, None).is_some_and(|it| it.label == version.label);
    if stable.number == version.number || is_chosen_by_operator {
        return Ok(());
    }
    stable.published.authorise_without_hidden(&call.caller, effect)?;
    if !call.caller.admin && !version.published.hides_all_that(&stable.published) {
        return Err(call.caller.denied(format_args!(
            "call {} {version}, which lacks a hidden argument that stable has",
            skill.id
        )));
    }
    Ok(())
}

fn check_required_capabilities(
    request: &SkillRequest,
    compiled: &CompiledContract,
) -> Result<(), Failure> {
    // A fallback skill need not know the capabilities of the skill that it stands in for.
    if request.is_fallback {
        return Ok(());
    }
    let declared = &compiled.contract.spec().capabilities;
    let Some(unknown) = request.required.iter().find(|name| !declared.contains(name)) else {
        return Ok(());
    };
    let detail = format!(
        "X-Skill-Require names {:?}, but the capabilities are [{}]",
        clip(unknown, 60),
        list(declared, 12)
    );
    Err(Failure::new(Code::InvalidParameters, detail)
        .hint("Require only capabilities that the skill has."))
}

/// Returns the arguments with their repairs and defaults.
fn check_arguments(
    call: &Call,
    request: &SkillRequest,
    compiled: &CompiledContract,
) -> Result<Bytes, Failure> {
    let checked = compiled.checker.arguments(&request.arguments).map_err(Failure::bad_arguments)?;
    let arguments = checked.rewritten.map_or_else(|| request.arguments.clone(), Bytes::from);
    if request.is_the_callers() {
        let mut state = call.state();
        state.checked_arguments = Some(arguments.clone());
        state.repairs = checked.repairs;
    }
    Ok(arguments)
}

fn add_hidden_arguments(
    call: &Call,
    compiled: &CompiledContract,
    visible: &Bytes,
) -> Result<Bytes, Failure> {
    let whole = compiled.checker.inject(visible, &call.caller.inject).ok_or_else(|| {
        let id = compiled.contract.id();
        call.caller.denied(format_args!("call {id}: its hidden arguments do not fit the contract"))
    })?;
    Ok(whole.into())
}
