//! Flows: skills whose steps are calls to other skills, each through the whole pipeline.

mod plan;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use indexmap::IndexMap;
use serde::Serialize;
use serde_json::value::RawValue;
use skillway_contracts::model::Step;
use skillway_contracts::{SkillId, Template, flows};
use skillway_proto::{MAX_ARGUMENT_BYTES, MAX_RESULT_BYTES};
use tokio::time::Instant;

use super::Pipeline;
use super::target::{SkillRequest, Target};
use crate::call::Call;
use crate::outcome::{Answer, Code, Executed, Failure, Meta, Outcome, Path, too_large};
use crate::table::{CompiledContract, Mapping};

/// Past this, `meta.reason` names no more steps.
const MAX_REASON_BYTES: usize = 1000;

fn steps_of(compiled: &CompiledContract) -> impl Iterator<Item = (&Step, &Mapping)> {
    compiled.contract.spec().flow.iter().flat_map(|flow| &flow.steps).zip(&compiled.steps)
}

fn cannot_run(flow: &SkillId, why: &str) -> Failure {
    let mut failure = Failure::new(Code::Unavailable, format!("the flow {flow} cannot run: {why}"));
    failure.retryable = false;
    failure.hint("Tell the user that this skill is not set up properly.")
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
        let _slot = self.call.waive_for_orphan(skill.enter())?;
        self.begin()?;
        for (step, mapping) in steps_of(compiled) {
            let outcome = self.run_step(step, mapping).await;
            let result = outcome.map_err(|failure| self.stopped_at(Some(&step.id), failure))?;
            self.results.insert(&step.id, result);
        }
        self.answer().map_err(|why| {
            self.stopped_at(None, Failure::new(Code::InvalidResult, why).executed(Executed::Yes))
        })
    }

    /// A flow that serves as a fallback cannot be resumed: the skill itself might be back by then, and would start from the top.
    fn is_resumable(&self) -> bool {
        !self.request.is_fallback
    }

    fn begin(&self) -> Result<(), Failure> {
        let CompiledContract { contract, version, .. } = &*self.target.compiled;
        // Planning sees no fallbacks, and one of those can lead to a flow.
        if self.request.depth >= 2 * flows::MAX_DEPTH {
            return Err(cannot_run(contract.id(), "flows and fallbacks nest too deeply"));
        }
        let mut state = self.call.state();
        state.has_flow = true;
        if self.request.is_the_callers() {
            state.flow.version.clone_from(version);
        }
        if self.is_resumable() {
            let begun = state.flow.contracts.entry(self.request.step.into());
            if begun.or_insert_with(|| contract.digest().into()) != contract.digest() {
                return Err(changed_since_resumed(contract.id()));
            }
        }
        Ok(())
    }

    async fn run_step(&self, step: &Step, mapping: &Mapping) -> Result<Box<RawValue>, Failure> {
        let path = format!("{}/{}", self.request.step, step.id);
        if let Some(earlier) = self.call.state().flow.results.get(&path) {
            return Ok(earlier.clone());
        }
        let request = SkillRequest {
            skill: &step.skill,
            version: mapping.version.as_ref(),
            required: &[],
            arguments: self.arguments_for(mapping)?,
            is_fallback: self.request.is_fallback,
            is_in_flow: true,
            depth: self.request.depth + 1,
            step: &path,
            max_effect: self.target.effect,
            replaces_write: self.target.replaces_write,
        };
        let target = self.pipeline.resolve(self.call, &request)?;
        let deadline = target.deadline_within(self.deadline);
        let is_inner_flow = target.is_flow();
        let answer =
            self.pipeline.run_with_fallbacks(self.call, &request, target, deadline).await?;

        let result: Box<RawValue> = serde_json::from_slice(&answer.result).unwrap_or_default();
        let progress = &mut self.call.state().flow;
        if self.is_resumable() {
            progress.results.insert(path, result.clone());
        }
        // An inner flow has added its own steps.
        if !is_inner_flow {
            add_step_meta(&mut progress.meta, &step.id, &answer.meta);
        }
        Ok(result)
    }

    fn arguments_for(&self, mapping: &Mapping) -> Result<Bytes, Failure> {
        let arguments = match &mapping.arguments {
            Some(template) => self.render(template).map_err(|why| {
                Failure::new(
                    Code::InvalidParameters,
                    format!("its arguments cannot be made: {why}"),
                )
            })?,
            None => Bytes::from_static(b"{}"),
        };
        if arguments.len() > MAX_ARGUMENT_BYTES {
            return Err(too_large());
        }
        let result_bytes: usize = self.results.values().map(|result| result.get().len()).sum();
        if result_bytes > MAX_RESULT_BYTES {
            let detail = format!("the results before it take over {MAX_RESULT_BYTES} bytes");
            return Err(Failure::new(Code::TooLarge, detail));
        }
        Ok(arguments)
    }

    fn render(&self, template: &Template) -> Result<Bytes, String> {
        #[derive(Serialize)]
        struct Data<'a> {
            input: &'a RawValue,
            steps: &'a IndexMap<&'a str, Box<RawValue>>,
        }
        let data = serde_json::from_slice(&self.target.arguments)
            .and_then(|input| serde_json::to_vec(&Data { input, steps: &self.results }));
        let text =
            data.and_then(|data| template.render(&data)).map_err(|error| error.to_string())?;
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
            .result(&result, &[])
            .map_err(|problems| format!("its result breaks its contract: {problems}"))?;
        let of_steps = self.call.state().flow.meta.clone();
        let meta = Meta {
            skill: compiled.contract.id().to_string(),
            version: compiled.version.clone(),
            fallback_used: of_steps.fallback_used || !checked.filled.is_empty(),
            filled_defaults: checked.filled,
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
        failure.completed_steps = Some(self.results.keys().map(|id| (*id).to_owned()).collect());
        failure.meta = Meta::default();
        // They point into the step's arguments, which the caller never saw.
        failure.problems.clear();
        failure
    }
}

fn add_step_meta(flow: &mut Meta, step: &str, of_step: &Meta) {
    flow.path = flow.path.max(of_step.path);
    flow.fallback_used |= of_step.fallback_used;
    if of_step.path != Some(Path::Healthy) && flow.reason.len() < MAX_REASON_BYTES {
        flow.because(&format!("step {step}: {}", of_step.reason));
    }
}
