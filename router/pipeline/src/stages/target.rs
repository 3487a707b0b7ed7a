//! What is asked of a skill, and the version that has accepted it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use skillway_contracts::guards::with_defaults;
use skillway_contracts::model::Effect;
use skillway_contracts::{Scope, Selector, SkillId};
use skillway_registry::Build;
use tokio::time::Instant;

use crate::call::Call;
use crate::outcome::{Code, Failure, Meta};
use crate::table::{CompiledContract, Placement, Route, Skill};

/// What is asked of one skill: by the caller, or on the caller's behalf by a fallback entry or a flow.
#[derive(Clone)]
pub(super) struct SkillRequest<'a> {
    pub(super) skill: &'a str,
    pub(super) version: Option<&'a Selector>,
    pub(super) required: &'a [String],
    pub(super) arguments: Bytes,
    /// It stands in for another skill, or is a step of something that does, and so has no chain of its own.
    pub(super) is_fallback: bool,
    /// The innermost flow that it is part of.
    pub(super) flow: Option<&'a Skill>,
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
    /// That of the flow that it is a step of.
    pub(super) flow_build: Option<&'a Build>,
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
            flow: None,
            depth: 0,
            step: "",
            max_effect: Effect::Write,
            replaces_write: false,
            enclosing: Vec::new(),
            redacted: None,
            flow_build: None,
        }
    }

    /// For a request that `skill` makes on behalf of this one.
    pub(super) fn enclosing_with(&self, skill: &SkillId) -> Vec<SkillId> {
        [&self.enclosing[..], std::slice::from_ref(skill)].concat()
    }

    pub(super) fn placement(&self, call: &'a Call) -> Placement<'a> {
        Placement { flow_build: self.flow_build, ..call.placement() }
    }

    pub(super) fn may_reach(&self, call: &Call, skill: &SkillId) -> bool {
        call.caller.may_name(skill) || self.flow.is_some_and(|flow| flow.vouches_for(skill))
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

    /// What an answer says of where it came from.
    pub(super) fn meta(&self) -> Meta {
        Meta {
            skill: self.skill.id.to_string(),
            version: self.compiled.version.clone(),
            build: self.route.version.build_id().into(),
            ..Meta::default()
        }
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
    pub(super) fn guarding_contracts(&self) -> Result<Vec<Arc<CompiledContract>>, Failure> {
        let mut contracts = vec![self.compiled.clone()];
        let stable = self.skill.stable_version();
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
    Ok(read(&call.caller.scope(&data)?))
}

pub(super) fn cannot_enforce(skill: &Skill, cause: &str) -> Failure {
    let detail = format!("this router cannot enforce the contract of {}: {cause}", skill.id);
    Failure::new(Code::Unavailable, detail)
}
