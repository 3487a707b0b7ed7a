//! Checks, before anything runs, that every step of a flow leads somewhere.

use std::sync::Arc;

use skillway_contracts::model::Effect;
use skillway_contracts::{SkillId, flows};

use super::{cannot_run, steps_of};
use crate::identity::Caller;
use crate::outcome::Failure;
use crate::stages::Pipeline;
use crate::table::{CompiledContract, Draw, Mapping, Placement, Skill};

struct Planner<'a> {
    pipeline: &'a Pipeline,
    caller: &'a Caller,
    outermost: &'a SkillId,
    /// The flows that are being planned, outermost first.
    nesting: Vec<SkillId>,
    steps_seen: usize,
}

impl Pipeline {
    /// Returns the strongest effect that the flow can have.
    pub(in crate::stages) fn plan(
        &self,
        caller: &Caller,
        mut placement: Placement,
        flow: &CompiledContract,
    ) -> Result<Effect, Failure> {
        // Without a session, either side of a canary may get a step.
        if !matches!(placement.draw, Draw::BySession(_)) {
            placement.draw = Draw::Either;
        }
        let mut planner = Planner {
            pipeline: self,
            caller,
            outermost: flow.contract.id(),
            nesting: Vec::new(),
            steps_seen: 0,
        };
        planner.plan(flow, placement)
    }
}

impl Planner<'_> {
    fn plan(&mut self, flow: &CompiledContract, placement: Placement) -> Result<Effect, Failure> {
        let id = flow.contract.id();
        let outermost = self.outermost;
        let unsound = |why: String| cannot_run(outermost, &why);
        flows::enter(&mut self.nesting, id.clone()).map_err(unsound)?;
        let mut strongest = Effect::Read;
        for (step, compiled) in steps_of(flow) {
            strongest = strongest.max(self.plan_call(
                &step.id,
                &step.skill,
                &compiled.mapping,
                placement,
            )?);
            if let Some((undo, mapping)) = step.undo.as_ref().zip(compiled.undo.as_ref()) {
                strongest =
                    strongest.max(self.plan_call(&step.id, &undo.skill, mapping, placement)?);
            }
        }
        self.nesting.pop();
        match flow.contract.stated_effect() {
            Some(stated) if stated < strongest => {
                Err(unsound(format!("{id} states a weaker effect than its steps have")))
            }
            stated => Ok(stated.unwrap_or(strongest)),
        }
    }

    /// Whoever can publish a flow must not thereby open other teams' skills to its callers.
    fn check_may_reach(&self, step: &SkillId) -> Result<(), Failure> {
        let flow = self.nesting.last().unwrap_or(self.outermost);
        let vouches = |flow: Arc<Skill>| flow.vouches_for(step);
        if self.caller.may_name(step) || self.pipeline.skill(flow.as_str()).is_some_and(vouches) {
            return Ok(());
        }
        Err(self.caller.denied(format_args!(
            "call {step}, which the flow {flow} needs from another domain. An operator can allow it for the caller, or under may_call for the flow"
        )))
    }

    /// For a step, or for its undo.
    fn plan_call(
        &mut self,
        step: &str,
        skill: &str,
        mapping: &Mapping,
        placement: Placement,
    ) -> Result<Effect, Failure> {
        let outermost = self.outermost;
        let unsound = |why: String| cannot_run(outermost, &why);
        flows::count_step(&mut self.steps_seen).map_err(unsound)?;
        let lost = |failure: Failure| unsound(format!("step {step}: {}", failure.detail));
        let skill = self.pipeline.find_step(self.caller, skill, placement).map_err(lost)?;
        self.check_may_reach(&skill.id)?;
        let route = skill.route(mapping.version.as_ref(), placement).map_err(lost)?;
        let mut strongest = Effect::Read;
        for version in route.stable_backup.iter().chain([&route.version]) {
            let published = &version.published;
            let compiled = published.compiled().map_err(|cause| unsound(cause.into()))?;
            let of_its_steps = Placement { flow_build: version.build.as_ref(), ..placement };
            let effect = if published.is_flow {
                self.plan(&compiled, of_its_steps)?
            } else {
                compiled.effect
            };
            published.authorise(self.caller, effect)?;
            strongest = strongest.max(effect);
        }
        Ok(strongest)
    }
}
