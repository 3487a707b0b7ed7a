//! Flows: skills whose steps are calls to other skills, each through the whole pipeline.

mod plan;
mod undo;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use indexmap::IndexMap;
use serde::Serialize;
use serde_json::value::RawValue;
use skillway_contracts::model::Step;
use skillway_contracts::{Scope, SkillId, Template, flows};
use skillway_proto::{MAX_ARGUMENT_BYTES, MAX_RESULT_BYTES};
use tokio::time::Instant;

use super::Pipeline;
use super::approval::{redacted, render_redacted};
use super::target::{SkillRequest, Target};
use crate::call::Call;
use crate::outcome::{Answer, Code, Executed, Failure, Meta, Outcome, Path, too_large};
use crate::table::{CompiledContract, CompiledStep, Mapping};

/// Past this, `meta.reason` names no more steps.
const MAX_REASON_BYTES: usize = 1000;

fn steps_of(compiled: &CompiledContract) -> impl Iterator<Item = (&Step, &CompiledStep)> {
    compiled.contract.spec().flow.iter().flat_map(|flow| &flow.steps).zip(&compiled.steps)
}

fn cannot_run(flow: &SkillId, why: &str) -> Failure {
    let mut failure = Failure::new(Code::Unavailable, format!("the flow {flow} cannot run: {why}"));
    failure.retryable = false;
    failure.hint("Tell the user that this skill is not set up properly.")
}

fn cannot_be_made(what: &str, why: &str) -> Failure {
    Failure::new(Code::InvalidParameters, format!("its {what} cannot be made: {why}"))
.hint("If this names one of your arguments, correct that. Otherwise tell the user that the skill is not set up for this case.")
}

pub(super) fn changed_since_resumed(flow: &SkillId) -> Failure {
    cannot_run(flow, "it has changed since the call that is being continued")
}

impl Pipeline {
    pub(super) fn run_flow<'a>(
        &'a self,
        call: &'a Call,
        request: &'a SkillRequest<'a>,
        target: &'a Target,
        deadline: Instant,
    ) -> BoxFuture<'a, Outcome> {
        FlowRun { pipeline: self, call, request, target, deadline, results: IndexMap::new() }
            .run()
            .boxed()
    }
}

struct FlowRun<'a> {
    pipeline: &'a Pipeline,
    call: &'a Call,
    request: &'a SkillRequest<'a>,
    target: &'a Target,
    deadline: Instant,
    /// By step id.
    results: IndexMap<&'a str, Box<RawValue>>,
}

impl<'a> FlowRun<'a> {
    async fn run(mut self) -> Outcome {
        let Target { skill, compiled, .. } = self.target;
        let _slot =
            self.call.waive_if_admitted(self.request.step, skill.enter(&self.call.caller.name))?;
        self.begin()?;
        if let Some(failure) = self.failure_being_undone() {
            return Err(self.undo(failure).await);
        }
        for (step, compiled_step) in steps_of(compiled) {
            match self.run_step(step, compiled_step).await {
                Ok(result) => self.results.extend(result.map(|result| (step.id.as_str(), result))),
                Err(pending) if pending.is_pending() => return Err(pending),
                Err(failure) => return Err(self.fail_at(step, failure).await),
            }
            self.call.offload.if_large(self.result_bytes()).await;
        }
        self.answer().map_err(|why| {
            self.stopped_at(None, Failure::new(Code::InvalidResult, why).executed(Executed::Yes))
        })
    }

    fn result_bytes(&self) -> usize {
        self.results.values().map(|result| result.get().len()).sum()
    }

    fn path_of(&self, step: &Step) -> String {
        format!("{}/{}", self.request.step, step.id)
    }

    fn begin(&self) -> Result<(), Failure> {
        let contract = &self.target.compiled.contract;
        // Planning sees no fallbacks, and one of those can lead to a flow.
        if self.request.depth >= 2 * flows::MAX_DEPTH {
            return Err(cannot_run(contract.id(), "flows and fallbacks nest too deeply"));
        }
        if !self.call.state().flow.has_begun_under(self.request.step) {
            self.check_steps_are_enabled()?;
        }
        let progress = &mut self.call.state().flow;
        progress.versions.insert(self.request.step.into(), contract.version().clone());
        if let Some(build) = self.target.route.build_for_steps() {
            progress.builds.insert(self.request.step.into(), build.clone());
        }
        let begun = progress.contracts.entry(self.request.step.into());
        if begun.or_insert_with(|| contract.digest().into()) != contract.digest() {
            return Err(changed_since_resumed(contract.id()));
        }
        Ok(())
    }

    /// A flow that is sure to be stopped halfway does not start.
    fn check_steps_are_enabled(&self) -> Result<(), Failure> {
        for (step, _) in steps_of(&self.target.compiled).filter(|(step, _)| step.when.is_none()) {
            self.pipeline.check_enabled(&step.skill).map_err(|refusal| {
                let detail = format!(
                    "it was not started, since it needs step {}: {}",
                    step.id, refusal.detail
                );
                let mut failure = self.stopped_at(Some(&step.id), refusal);
                failure.detail = detail;
                failure
            })?;
        }
        Ok(())
    }

    /// The flow, or one around it, may have been disabled since it began.
    fn check_still_enabled(&self, step: &str) -> Result<(), Failure> {
        let mut skills = self.request.enclosing.iter().chain([&self.target.skill.id]);
        let check = skills.try_for_each(|skill| self.pipeline.check_enabled(skill.as_str()));
        check.map_err(|disabled| self.call.state().stored.reason_to_stop(step).unwrap_or(disabled))
    }

    /// `None` if the step is skipped.
    async fn run_step(
        &self,
        step: &Step,
        compiled: &CompiledStep,
    ) -> Result<Option<Box<RawValue>>, Failure> {
        let path = self.path_of(step);
        self.call.state().has_step_with_undo |= step.undo.is_some();
        if let Some(earlier) = self.call.state().flow.results.get(&path) {
            return Ok(Some(earlier.clone()));
        }
        if let Some(when) = &compiled.when {
            let is_wanted = self.with_scope(|scope| when.is_true(scope));
            if !is_wanted.map_err(|why| cannot_be_made("condition", &why))? {
                return Ok(None);
            }
        }
        if !self.call.state().has_sent_write_under(&path) {
            self.check_still_enabled(&path)?;
        }
        let request = self.request_for(&step.skill, &compiled.mapping, &path)?;
        self.call.offload.if_large(request.arguments.len()).await;
        let mut target = self.pipeline.resolve(self.call, &request)?;
        let deadline = target.deadline_within(self.deadline);
        let is_inner_flow = target.is_flow();
        let answer =
            self.pipeline.run_indirectly(self.call, &request, &mut target, deadline).await?;

        let result: Box<RawValue> = serde_json::from_slice(&answer.result).unwrap_or_default();
        let progress = &mut self.call.state().flow;
        progress.results.insert(path, result.clone());
        // An inner flow has added its own steps.
        if !is_inner_flow || answer.meta.replayed {
            add_step_meta(&mut progress.meta, &step.id, &answer.meta);
        }
        Ok(Some(result))
    }

    fn request_for<'r>(
        &self,
        skill: &'r str,
        mapping: &'r Mapping,
        path: &'r str,
    ) -> Result<SkillRequest<'r>, Failure>
    where
        'a: 'r,
    {
        Ok(SkillRequest {
            skill,
            version: mapping.version.as_ref(),
            required: &[],
            arguments: self.arguments_for(mapping)?,
            is_fallback: self.request.is_fallback,
            flow: Some(&self.target.skill),
            depth: self.request.depth + 1,
            step: path,
            max_effect: self.target.effect,
            replaces_write: self.target.replaces_write,
            enclosing: self.request.enclosing_with(&self.target.skill.id),
            redacted: self.redacted_arguments_for(mapping),
            flow_build: self.target.route.build_for_steps(),
        })
    }

    fn arguments_for(&self, mapping: &Mapping) -> Result<Bytes, Failure> {
        let arguments = match &mapping.arguments {
            Some(template) => {
                self.render(template).map_err(|why| cannot_be_made("arguments", &why))?
            }
            None => Bytes::from_static(b"{}"),
        };
        if arguments.len() > MAX_ARGUMENT_BYTES {
            return Err(too_large());
        }
        if self.result_bytes() > MAX_RESULT_BYTES {
            let detail = format!("the results before it take over {MAX_RESULT_BYTES} bytes");
            return Err(Failure::new(Code::TooLarge, detail));
        }
        Ok(arguments)
    }

    fn redacted_arguments_for(&self, mapping: &Mapping) -> Option<Bytes> {
        let template = mapping.arguments.as_ref()?;
        if !self.pipeline.may_reach_approval(&self.target.compiled) {
            return None;
        }
        let mut results = IndexMap::new();
        for (step, _) in steps_of(&self.target.compiled) {
            let Some(result) = self.results.get(step.id.as_str()) else { continue };
            let skill = self.pipeline.called_skill(&step.skill);
            let mut redactor = skill.map(|skill| skill.redactor().clone()).unwrap_or_default();
            results.insert(
                step.id.as_str(),
                RawValue::from_string(redactor.json(result.get())).unwrap_or_default(),
            );
        }
        let input = redacted(&self.target.arguments, self.request, self.target);
        let data = data_of(&self.target.arguments, &self.results).unwrap_or_default();
        let redacted_data = data_of(input.as_bytes(), &results).unwrap_or_default();
        Some(render_redacted(template, &data, &redacted_data, self.call))
    }

    /// Lets a template or a condition read the input, and the results so far.
    fn with_scope<T>(&self, read: impl FnOnce(&Scope) -> Result<T, String>) -> Result<T, String> {
        let data =
            data_of(&self.target.arguments, &self.results).map_err(|error| error.to_string())?;
        read(&self.call.caller.scope(&data).map_err(|error| error.to_string())?)
    }

    fn render(&self, template: &Template) -> Result<Bytes, String> {
        let text =
            self.with_scope(|scope| template.render_in(scope).map_err(|error| error.to_string()))?;
        Ok(text.ok_or("its path matches nothing")?.get().to_owned().into())
    }

    fn answer(&self) -> Result<Answer, String> {
        let compiled = &self.target.compiled;
        let result = match &compiled.flow_result {
            Some(template) => {
                self.render(template).map_err(|why| format!("its result cannot be made: {why}"))?
            }
            None => self.results.last().map_or("null", |(_, last)| last.get()).to_owned().into(),
        };
        let checked = compiled
            .checker
            .result_to_pass_on(&result, &[])
            .map_err(|problems| format!("its result breaks its contract: {problems}"))?;
        let of_steps = self.call.state().flow.meta.clone();
        let Meta { skill, version, build, .. } = self.target.meta();
        let meta = Meta {
            skill,
            version,
            build,
            fallback_used: of_steps.fallback_used || !checked.filled.is_empty(),
            filled_defaults: checked.filled,
            mismatches: checked.mismatches,
            // Every step may have been skipped.
            path: of_steps.path.or(Some(Path::Healthy)),
            ..of_steps
        };
        Ok(Answer::new(checked.rewritten.map_or(result, Bytes::from), meta))
    }

    /// The flow's failure, given that of a step, or with no step that of its result.
    fn stopped_at(&self, step: Option<&str>, mut failure: Failure) -> Failure {
        failure.detail = match step {
            Some(step) => format!("step {step} failed: {}", failure.detail),
            None => format!("every step completed, but {}", failure.detail),
        };
        failure.failed_step = step.map(String::from);
        // Those of an inner flow.
        let details = &mut *failure;
        for inner in details.undone_steps.iter_mut().flatten().chain(&mut details.failed_undo) {
            *inner = format!("{}/{inner}", step.unwrap_or_default());
        }
        failure.completed_steps = Some(self.results.keys().map(|id| (*id).to_owned()).collect());
        failure.meta = Meta::default();
        // They point into the step's arguments, which the caller never saw.
        failure.problems.clear();
        failure
    }
}

/// What a flow's templates and conditions read.
fn data_of(input: &[u8], steps: &IndexMap<&str, Box<RawValue>>) -> serde_json::Result<Vec<u8>> {
    #[derive(Serialize)]
    struct Data<'a> {
        input: &'a RawValue,
        steps: &'a IndexMap<&'a str, Box<RawValue>>,
    }
    serde_json::to_vec(&Data { input: serde_json::from_slice(input)?, steps })
}

fn add_step_meta(flow: &mut Meta, step: &str, of_step: &Meta) {
    flow.path = flow.path.max(of_step.path);
    flow.fallback_used |= of_step.fallback_used;
    if of_step.path != Some(Path::Healthy) && flow.reason.len() < MAX_REASON_BYTES {
        flow.because(&format!("step {step}: {}", of_step.reason));
    }
    if of_step.replayed {
        flow.replayed_steps.push(step.into());
    }
}
