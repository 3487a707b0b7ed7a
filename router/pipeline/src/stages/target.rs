//! From a name to a version that may be called with these arguments.

use std::sync::Arc;

use bytes::Bytes;
use skillway_contracts::model::Effect;
use skillway_contracts::text::{clip, list};
use skillway_contracts::{Selector, Version};

use super::Pipeline;
use crate::call::Call;
use crate::identity::Caller;
use crate::outcome::{Code, Executed, Failure};
use crate::table::{Canary, CompiledContract, Published, Route, Skill};

/// What is asked of one skill: by the caller, or on the caller's behalf by a fallback entry or a flow.
pub(super) struct SkillRequest<'a> {
    pub(super) skill: &'a str,
    pub(super) version: Option<&'a Selector>,
    pub(super) required: &'a [String],
    pub(super) arguments: Bytes,
    /// It stands in for another skill, or is a step of something that does, and so has no chain of its own.
    pub(super) is_fallback: bool,
    /// A caller who is allowed a flow need not be allowed its steps by name.
    pub(super) is_in_flow: bool,
    /// How many flows and fallbacks lie between the caller and this.
    pub(super) depth: usize,
    /// Where it is in a flow, as `/outer/inner`.
    pub(super) step: &'a str,
    /// The strongest effect that whoever asks has reckoned with.
    pub(super) max_effect: Effect,
}

/// A version that has accepted an [`SkillRequest`].
pub(super) struct Target {
    pub(super) skill: Arc<Skill>,
    pub(super) route: Route,
    pub(super) compiled: Arc<CompiledContract>,
    /// The contract's, or for a flow its strongest step's.
    pub(super) effect: Effect,
    /// As this version's check left them, with the hidden ones added.
    pub(super) arguments: Bytes,
    /// The same without the hidden ones.
    pub(super) visible_arguments: Bytes,
}

impl Pipeline {
    pub(super) fn target(&self, call: &Call, request: &SkillRequest) -> Result<Target, Failure> {
        let skill = self.find(&call.caller, request.skill)?;
        if request.depth == 0 {
            call.state().skill = Some(skill.clone());
        }
        if !request.is_in_flow && !call.caller.may_name(&skill.id) {
            return Err(call.caller.denied(format_args!("call {}", skill.id)));
        }
        let canary = call
            .options
            .session
            .as_deref()
            .map_or_else(|| Canary::ByDraw(fastrand::u8(..100)), Canary::BySession);
        let route = skill.route_for(&call.caller.name, request.version, canary)?;
        let number = route.version.number.clone();
        let has_stable_backup = route.stable_backup.is_some();
        note_route(call, request, &route);
        let accepted = self.accept(call, request, skill.clone(), route);
        if request.depth == 0 && skill.is_in_trial(&call.caller, request.version) {
            call.state().trial_tag = Some(skill.trial_tag(&number));
            let is_bad =
                accepted.as_ref().is_err_and(|refusal| refusal.error == Code::InvalidParameters);
            skill.observe(&number, |side| side.bad_arguments.note(is_bad));
        }
        accepted.or_else(|refusal| {
            // A canary that is stricter than stable must not cost callers their calls.
            let stable =
                skill.route(request.version, Canary::Never).ok().filter(|_| has_stable_backup);
            stable
                .and_then(|route| self.move_on(call, request, skill, route, &number, &refusal))
                .ok_or(refusal)
        })
    }

    /// Where the call would go now, canaries aside, unless it has been there.
    pub(super) fn next_target(
        &self,
        call: &Call,
        request: &SkillRequest,
        last: &Target,
        tried: &[Version],
        failure: &Failure,
    ) -> Option<Target> {
        let skill = self.skill(last.skill.id.as_str())?;
        let route = skill.route_for(&call.caller.name, request.version, Canary::Never).ok()?;
        // An instance may have joined since the snapshot that this call began with.
        let is_new = !tried.contains(&route.version.number)
            || (call.state().attempts.iter().all(|attempt| !attempt.counted)
                && !Arc::ptr_eq(&route.version, &last.route.version));
        // Another version may call it a write, and then must not follow one that may have had its effect.
        let may_have_acted = last.effect != Effect::Read && failure.executed != Executed::No;
        let request = &SkillRequest {
            arguments: request.arguments.clone(),
            max_effect: if may_have_acted {
                request.max_effect.min(Effect::Idempotent)
            } else {
                request.max_effect
            },
            ..*request
        };
        is_new
            .then(|| self.move_on(call, request, skill, route, &last.route.version.number, failure))
            .flatten()
    }

    pub fn skill(&self, name: &str) -> Option<Arc<Skill>> {
        self.routing.table.load().find(name).cloned()
    }

    /// The error suggests only what `caller` may call.
    pub fn find(&self, caller: &Caller, name: &str) -> Result<Arc<Skill>, Failure> {
        self.find_among(caller, name, |published| self.may_call(caller, published))
    }

    /// For a flow's step. It suggests no flow, since judging one would come back here.
    pub(super) fn find_step(&self, caller: &Caller, name: &str) -> Result<Arc<Skill>, Failure> {
        self.find_among(caller, name, |published| !published.is_flow && published.admits(caller))
    }

    fn find_among(
        &self,
        caller: &Caller,
        name: &str,
        is_shown: impl Fn(&Published) -> bool,
    ) -> Result<Arc<Skill>, Failure> {
        self.skill(name).ok_or_else(|| {
            match (self.routing.is_loaded(), self.routing.table.load()) {
                (true, table) => table.not_found(name, |id| {
                    caller.may_name(id)
                        && table.find(id.as_str()).is_none_or(|skill| {
                            skill.versions.iter().any(|it| is_shown(&it.published))
                        })
                }),
                _ => Failure::overloaded("this router has not been able to read the registry yet"),
            }
        })
    }

    /// Whether a listing should show this version to `caller`.
    pub fn may_call(&self, caller: &Caller, published: &Published) -> bool {
        let may_run = |compiled: &Arc<CompiledContract>| match self.plan(caller, None, compiled) {
            Ok(effect) => published.judge(caller, effect).is_ok(),
            Err(failure) => {
                failure.error != Code::PermissionDenied
                    && published.judge(caller, Effect::Write).is_ok()
            }
        };
        caller.may_name(&published.stored.skill)
            && if published.is_flow {
                published.compiled().is_ok_and(may_run)
            } else {
                published.admits(caller)
            }
    }

    fn move_on(
        &self,
        call: &Call,
        request: &SkillRequest,
        skill: Arc<Skill>,
        mut route: Route,
        from: &Version,
        why: &Failure,
    ) -> Option<Target> {
        if route.version.number != *from {
            route.reason.get_or_insert_with(|| {
                format!("{from} gave {}, so {} answered", why.error.name(), route.version.number)
            });
        }
        let target = self.accept(call, request, skill, route).ok()?;
        note_route(call, request, &target.route);
        Some(target)
    }

    /// Authorises the call and checks its arguments.
    fn accept(
        &self,
        call: &Call,
        request: &SkillRequest,
        skill: Arc<Skill>,
        route: Route,
    ) -> Result<Target, Failure> {
        let unusable = |flaw| {
            Failure::new(
                Code::Unavailable,
                format!("this router cannot enforce the contract of {}: {flaw}", skill.id),
            )
        };
        let compiled = route.version.published.compiled().map_err(unusable)?.clone();
        let spec = compiled.contract.spec();
        let session = call.options.session.as_deref();
        let effect = if spec.flow.is_some() {
            self.plan(&call.caller, session, &compiled)?
        } else {
            compiled.effect
        };
        route.version.published.authorise(&call.caller, effect)?;

        // A fallback skill need not know the capabilities of the skill that it stands in for.
        if let Some(unknown) = request
            .required
            .iter()
            .find(|name| !request.is_fallback && !spec.capabilities.contains(name))
        {
            let detail = format!(
                "X-Skill-Require names {:?}, but the capabilities are [{}]",
                clip(unknown, 60),
                list(&spec.capabilities, 12)
            );
            return Err(Failure::new(Code::InvalidParameters, detail)
                .hint("Require only capabilities that the skill has."));
        }
        let checked =
            compiled.checker.arguments(&request.arguments).map_err(Failure::bad_arguments)?;
        let arguments = checked.rewritten.map_or_else(|| request.arguments.clone(), Bytes::from);
        if request.depth == 0 {
            let mut state = call.state();
            state.checked_arguments = Some(arguments.clone());
            state.repairs = checked.repairs;
        }
        let (visible_arguments, arguments) = if spec.injected.is_empty() {
            (arguments.clone(), arguments)
        } else {
            route.version.published.judge(&call.caller, effect)?;
            let whole =
                compiled.checker.inject(&arguments, &call.caller.inject).ok_or_else(|| {
                    call.caller.denied(format_args!(
                        "call {}: its hidden arguments do not fit the contract",
                        skill.id
                    ))
                })?;
            (arguments, whole.into())
        };
        if effect > request.max_effect {
            return Err(Failure::new(
                Code::Unavailable,
                format!(
                    "the effect of {} is stronger than that of the skill which uses it",
                    skill.id
                ),
            ));
        }
        Ok(Target { skill, route, compiled, effect, arguments, visible_arguments })
    }
}

fn note_route(call: &Call, request: &SkillRequest, route: &Route) {
    if request.depth == 0 {
        call.state().version = Some(route.version.clone());
    }
}
