//! From a request to the version that will take it: the choice, authorisation and the argument check.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use skillway_contracts::guards::with_defaults;
use skillway_contracts::model::Effect;
use skillway_contracts::text::{clip, list};
use skillway_contracts::{Scope, Selector, SkillId, Version};
use tokio::time::Instant;

use super::Pipeline;
use crate::call::Call;
use crate::outcome::{Code, Failure};
use crate::table::{Canary, CompiledContract, Route, Skill, SkillVersion};

/// What is asked of one skill: by the caller, or on the caller's behalf by a fallback entry or a flow.
#[derive(Clone)]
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
    /// Which ones those are, as `/outer/inner`. The record of effects is read by it.
    pub(super) step: &'a str,
    /// The strongest effect that whoever asks has reckoned with.
    pub(super) max_effect: Effect,
    /// It is asked to do the work of a `write`.
    pub(super) replaces_write: bool,
    /// The flows that it is a step of, and the skills that it is a fallback for. Disabling any stops it.
    pub(super) enclosing: Vec<SkillId>,
    /// `arguments` without what those mark as sensitive, if an approver may come to see them.
    pub(super) redacted: Option<Bytes>,
}

impl<'a> SkillRequest<'a> {
    /// The caller's own request.
    pub(super) fn of(call: &'a Call) -> Self {
        let arguments = if call.arguments.is_empty() {
            Bytes::from_static(b"{}")
        } else {
            call.arguments.clone()
        };
        Self {
            skill: &call.skill,
            version: call.options.version.as_ref(),
            required: &call.options.required,
            arguments,
            is_fallback: false,
            is_in_flow: false,
            depth: 0,
            step: "",
            max_effect: Effect::Write,
            replaces_write: false,
            enclosing: Vec::new(),
            redacted: None,
        }
    }

    /// For a request that `skill` makes on behalf of this one.
    pub(super) fn enclosing_with(&self, skill: &SkillId) -> Vec<SkillId> {
        [&self.enclosing[..], std::slice::from_ref(skill)].concat()
    }

    pub(super) fn is_the_callers(&self) -> bool {
        self.depth == 0
    }
}

/// A version that has accepted a [`SkillRequest`].
pub(super) struct Target {
    pub(super) skill: Arc<Skill>,
    pub(super) route: Route,
    pub(super) compiled: Arc<CompiledContract>,
    /// The contract's, or for a flow its strongest step's. It says what may be tried, and never what ran.
    pub(super) effect: Effect,
    /// It is a fallback for a `write`, or takes calls beside a version that is one. A repeat could
    /// reach that write, so that being `idempotent` makes it safe to repeat only as itself.
    pub(super) replaces_write: bool,
    /// As this version's check left them, with the hidden ones added.
    pub(super) arguments: Bytes,
    /// The same without the hidden ones.
    pub(super) visible_arguments: Bytes,
}

impl Target {
    pub(super) fn counts_as_write(&self) -> bool {
        self.effect == Effect::Write || (self.effect == Effect::Idempotent && self.replaces_write)
    }

    pub(super) fn is_flow(&self) -> bool {
        self.route.version.published.is_flow
    }

    /// Whether the caller's own request outlives its connection.
    pub(super) fn is_job_for(&self, call: &Call) -> bool {
        call.options.is_async || self.compiled.job_wait.is_some()
    }

    /// For the caller's own request, whose timeout the caller can shorten.
    pub(super) fn deadline_of(&self, call: &Call) -> Instant {
        let hang_up = call.options.hangs_up_after.filter(|_| !self.is_job_for(call));
        let limits = [call.options.timeout, hang_up];
        call.started + limits.into_iter().flatten().fold(self.compiled.timeout, Duration::min)
    }

    /// When the caller is told that its call is pending, if there is no answer by then.
    pub(super) fn patience_of(&self, call: &Call, deadline: Instant) -> Instant {
        let wait =
            if call.options.is_async { Some(Duration::ZERO) } else { self.compiled.job_wait };
        // In time for the answer to arrive.
        let before_hang_up =
            call.options.hangs_up_after.map(|timeout| timeout.min(self.compiled.timeout) / 10 * 9);
        let waits = [wait, before_hang_up].into_iter().flatten();
        waits.min().map_or(deadline, |wait| call.started + wait)
    }

    /// Those whose `idempotency` and `approval` hold: this version's and stable's, so that no pin lifts one.
    pub(super) fn guarding_contracts(&self) -> Result<Vec<&CompiledContract>, Failure> {
        let mut contracts = vec![&*self.compiled];
        let stable = self.skill.version(self.skill.stable());
        if let Some(stable) =
            stable.filter(|it| self.skill.has_guards && it.number != self.route.version.number)
        {
            contracts.push(
                stable.published.compiled().map_err(|cause| cannot_enforce(&self.skill, cause))?,
            );
        }
        Ok(contracts)
    }

    /// Lets a guard read the arguments that are sent to the skill.
    pub(super) fn with_input<T>(
        &self,
        call: &Call,
        read: impl FnOnce(&Scope) -> T,
    ) -> serde_json::Result<T> {
        with_input(&self.arguments, call, read)
    }

    /// The same, with the defaults that the skill takes for those that are left out.
    pub(super) fn with_whole_input<T>(
        &self,
        call: &Call,
        read: impl FnOnce(&Scope) -> T,
    ) -> serde_json::Result<T> {
        let whole = with_defaults(&self.compiled.contract, &self.arguments);
        with_input(whole.as_ref().map_or(&self.arguments[..], |it| it.get().as_bytes()), call, read)
    }

    /// For a step or a fallback that starts now.
    pub(super) fn deadline_within(&self, outer: Instant) -> Instant {
        outer.min(Instant::now() + self.compiled.timeout)
    }
}

fn with_input<T>(
    input: &[u8],
    call: &Call,
    read: impl FnOnce(&Scope) -> T,
) -> serde_json::Result<T> {
    let data = [br#"{"input":"#, input, b"}"].concat();
    Ok(read(&Scope::new(&data, &call.caller.name)?))
}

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
        let skill = self.find(&call.caller, request.skill)?;
        if request.is_the_callers() {
            call.state().skill = Some(skill.clone());
        }
        if !request.is_in_flow && !call.caller.may_name(&skill.id) {
            return Err(call.caller.denied(format_args!("call {}", skill.id)));
        }
        Ok(skill)
    }

    pub(super) fn choose_version(
        &self,
        call: &Call,
        request: &SkillRequest,
        skill: Arc<Skill>,
    ) -> Result<Target, Failure> {
        let canary = match &call.options.session {
            Some(session) => Canary::BySession(session),
            None => Canary::ByDraw(fastrand::u8(..100)),
        };
        let route =
            match call.is_stored().then(|| call.state().pinned_version(request.step)).flatten() {
                Some(pinned) => skill.route(Some(&Selector::Exact(pinned)), Canary::Never)?,
                None => skill.route_for(&call.caller.name, request.version, canary)?,
            };
        let chosen = route.version.number.clone();
        let has_stable_backup = route.stable_backup.is_some();
        note_route(call, request, &route);

        let accepted = self.accept(call, request, skill.clone(), route);
        if request.is_the_callers() && skill.is_in_trial(&call.caller, request.version) {
            call.state().trial_tag = Some(skill.trial_tag(&chosen));
            let is_bad =
                accepted.as_ref().is_err_and(|refusal| refusal.error == Code::InvalidParameters);
            skill.observe(&chosen, |stats| stats.bad_arguments.note(is_bad));
        }
        // A canary that is stricter than stable must not cost callers their calls.
        if let Err(refusal) = &accepted
            && has_stable_backup
            && let Ok(stable) = skill.route(request.version, Canary::Never)
            && let Some(target) = self.reroute(call, request, skill, stable, &chosen, refusal)
        {
            return Ok(target);
        }
        accepted
    }

    /// Offers the request to `route`, after the version `from` has failed it.
    pub(super) fn reroute(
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

    /// Authorises the request and checks its arguments.
    fn accept(
        &self,
        call: &Call,
        request: &SkillRequest,
        skill: Arc<Skill>,
        route: Route,
    ) -> Result<Target, Failure> {
        let published = &route.version.published;
        let compiled = published.compiled().map_err(|cause| cannot_enforce(&skill, cause))?;
        let effect = self.effect_of(call, compiled)?;
        published.authorise_without_hidden(&call.caller, effect)?;
        check_required_capabilities(request, compiled)?;

        let visible_arguments = check_arguments(call, request, compiled)?;
        let mut arguments = visible_arguments.clone();
        if !compiled.contract.spec().injected.is_empty() {
            published.authorise(&call.caller, effect)?;
            arguments = add_hidden_arguments(call, compiled, &visible_arguments)?;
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
        let compiled = compiled.clone();
        Ok(Target { skill, route, compiled, effect, replaces_write, arguments, visible_arguments })
    }

    fn effect_of(&self, call: &Call, compiled: &CompiledContract) -> Result<Effect, Failure> {
        if compiled.contract.spec().flow.is_some() {
            self.plan(&call.caller, call.options.session.as_deref(), compiled)
        } else {
            Ok(compiled.effect)
        }
    }

    /// Whether a repeat of this request could go to a stable version, or a canary, that is a `write`.
    fn could_reach_a_write(&self, call: &Call, request: &SkillRequest, skill: &Skill) -> bool {
        let is_write = |version: &Arc<SkillVersion>| {
            let Ok(compiled) = version.published.compiled() else { return false };
            self.effect_of(call, compiled).is_ok_and(|effect| effect == Effect::Write)
        };
        std::iter::once(skill.stable())
            .chain(skill.canary().map(|canary| &canary.version))
            .filter(|number| request.version.is_none_or(|selector| selector.matches(number)))
            .filter_map(|number| skill.version(number))
            .any(is_write)
    }
}

fn cannot_enforce(skill: &Skill, cause: &str) -> Failure {
    let detail = format!("this router cannot enforce the contract of {}: {cause}", skill.id);
    Failure::new(Code::Unavailable, detail)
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

fn note_route(call: &Call, request: &SkillRequest, route: &Route) {
    if request.is_the_callers() {
        call.state().version = Some(route.version.clone());
    }
}
