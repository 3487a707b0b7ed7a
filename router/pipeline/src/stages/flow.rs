//! Flows: skills whose steps are calls to other skills, each through the whole pipeline.

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use indexmap::IndexMap;
use serde::Serialize;
use serde_json::value::RawValue;
use skillway_contracts::model::{Effect, Step};
use skillway_contracts::{SkillId, Template, flows};
use skillway_proto::{MAX_ARGUMENT_BYTES, MAX_RESULT_BYTES};
use tokio::time::Instant;

use super::Pipeline;
use super::target::{SkillRequest, Target};
use crate::call::Call;
use crate::identity::Caller;
use crate::outcome::{Answer, Code, Executed, Failure, Meta, Outcome, Path, too_large};
use crate::table::{Canary, CompiledContract, Mapping};

fn steps_of(compiled: &CompiledContract) -> impl Iterator<Item = (&Step, &Mapping)> {
    compiled.contract.spec().flow.iter().flat_map(|flow| &flow.steps).zip(&compiled.steps)
}

fn cannot_run(flow: &SkillId, why: &str) -> Failure {
    let mut failure = Failure::new(Code::Unavailable, format!("the flow {flow} cannot run: {why}"));
    failure.retryable = false;
    failure.hint("Nothing ran. Tell the user that this skill is not set up properly.")
}

impl Pipeline {
    /// Checks, before anything runs, that every step leads somewhere. Returns the flow's effect.
    pub(super) fn plan(
        &self,
        caller: &Caller,
        session: Option<&str>,
        flow: &CompiledContract,
    ) -> Result<Effect, Failure> {
        // Either side of a canary may get a step.
        let canary = session.map_or(Canary::ByDraw(0), Canary::BySession);
        self.plan_within(caller, canary, flow, &mut Vec::new(), &mut 0)
    }

    fn plan_within(
        &self,
        caller: &Caller,
        canary: Canary,
        flow: &CompiledContract,
        trail: &mut Vec<SkillId>,
        count: &mut usize,
    ) -> Result<Effect, Failure> {
        let outermost = trail.first().unwrap_or(flow.contract.id()).clone();
        let unsound = |why: String| cannot_run(&outermost, &why);
        flows::enter(trail, flow.contract.id().clone()).map_err(unsound)?;
        let mut strongest = Effect::Read;
        for (step, mapping) in steps_of(flow) {
            flows::count_step(count).map_err(unsound)?;
            let lost = |failure: Failure| unsound(format!("step {}: {}", step.id, failure.detail));
            let skill = self.find_step(caller, &step.skill).map_err(lost)?;
            let route =
                skill.route_for(&caller.name, mapping.version.as_ref(), canary).map_err(lost)?;
            for version in route.stable_backup.iter().chain([&route.version]) {
                let compiled = version.published.compiled().map_err(|flaw| unsound(flaw.into()))?;
                let effect = if version.published.is_flow {
                    self.plan_within(caller, canary, compiled, trail, count)?
                } else {
                    compiled.effect
                };
                version.published.judge(caller, effect)?;
                strongest = strongest.max(effect);
            }
        }
        trail.pop();
        match flow.contract.stated_effect() {
            Some(stated) if stated < strongest => Err(unsound(format!(
                "{} states a weaker effect than its steps have",
                flow.contract.id()
            ))),
            stated => Ok(stated.unwrap_or(strongest)),
        }
    }

    pub(super) fn run_flow<'a>(
        &'a self,
        call: &'a Call,
        request: &'a SkillRequest<'a>,
        target: &'a Target,
        deadline: Instant,
    ) -> BoxFuture<'a, Outcome> {
        Run { pipeline: self, call, request, target, deadline, results: IndexMap::new() }
            .run()
            .boxed()
    }
}

struct Run<'a> {
    pipeline: &'a Pipeline,
    call: &'a Call,
    request: &'a SkillRequest<'a>,
    target: &'a Target,
    deadline: Instant,
    /// By step id.
    results: IndexMap<&'a str, Box<RawValue>>,
}

impl<'a> Run<'a> {
    async fn run(mut self) -> Outcome {
        let Target { skill, compiled, .. } = self.target;
        let _slot = skill.enter()?;
        self.begin()?;
        for (step, mapping) in steps_of(compiled) {
            match self.step(step, mapping).await {
                Ok(result) => drop(self.results.insert(&step.id, result)),
                Err(failure) => return Err(self.stopped(Some(&step.id), failure)),
            }
        }
        self.result().map_err(|why| {
            self.stopped(None, Failure::new(Code::InvalidResult, why).executed(Executed::Yes))
        })
    }

    fn begin(&self) -> Result<(), Failure> {
        let compiled = &self.target.compiled;
        let progress = &mut self.call.state().flow;
        if self.request.depth == 0 {
            progress.version.clone_from(&compiled.version);
        }
        // Planning sees no fallbacks, and one of those can lead to a flow.
        if self.request.depth >= 2 * flows::MAX_DEPTH {
            return Err(cannot_run(compiled.contract.id(), "flows and fallbacks nest too deeply"));
        }
        if progress
            .contracts
            .entry(self.request.step.into())
            .or_insert_with(|| compiled.contract.digest().into())
            == compiled.contract.digest()
        {
            Ok(())
        } else {
            Err(cannot_run(
                compiled.contract.id(),
                "it has changed since the call that is being continued",
            ))
        }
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

    async fn step(&self, step: &Step, mapping: &Mapping) -> Result<Box<RawValue>, Failure> {
        let path = format!("{}/{}", self.request.step, step.id);
        if let Some(earlier) = self.call.state().flow.results.get(&path) {
            return Ok(earlier.clone());
        }
        let arguments = mapping
            .arguments
            .as_ref()
            .map_or_else(|| Ok("{}".into()), |template| self.render(template));
        let arguments = arguments.map_err(|why| {
            Failure::new(Code::InvalidParameters, format!("its arguments cannot be made: {why}"))
        })?;
        if arguments.len() > MAX_ARGUMENT_BYTES {
            return Err(too_large());
        }
        if self.results.values().map(|result| result.get().len()).sum::<usize>() > MAX_RESULT_BYTES
        {
            return Err(Failure::new(
                Code::TooLarge,
                format!("the results before it take over {MAX_RESULT_BYTES} bytes"),
            ));
        }
        let depth = self.request.depth + 1;
        let max_effect = self.target.effect;
        let request = SkillRequest {
            skill: &step.skill,
            version: mapping.version.as_ref(),
            required: &[],
            is_in_flow: true,
            arguments,
            depth,
            step: &path,
            max_effect,
            ..*self.request
        };
        let target = self.pipeline.target(self.call, &request)?;
        let deadline = self.deadline.min(Instant::now() + target.compiled.timeout);
        let is_write = target.effect == Effect::Write;
        let is_flow = target.route.version.published.is_flow;
        let outcome = self.pipeline.serve(self.call, &request, target, deadline).await;

        let progress = &mut self.call.state().flow;
        let Answer { result, meta, .. } = outcome.inspect_err(|failure| {
            // A skill's own error is a considered no. An inner flow has made this judgement itself.
            let has_no_verdict = failure.error.is_outage() || failure.error == Code::OutcomeUnknown;
            progress.has_tried_a_write |= is_write && !is_flow && failure.executed != Executed::No;
            progress.is_in_doubt |= is_write
                && !is_flow
                && failure.completed_steps.is_none()
                && has_no_verdict
                && failure.executed != Executed::No;
        })?;
        let result: Box<RawValue> = serde_json::from_slice(&result).unwrap_or_default();
        progress.results.insert(path.clone(), result.clone());
        if !is_flow {
            progress.writes.extend(is_write.then_some(path));
            progress.meta.path = progress.meta.path.max(meta.path);
            progress.meta.fallback_used |= meta.fallback_used;
            if meta.path != Some(Path::Healthy) && progress.meta.reason.len() < 1000 {
                progress.meta.because(&format!("step {}: {}", step.id, meta.reason));
            }
        }
        Ok(result)
    }

    fn result(&self) -> Result<Answer, String> {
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
        let steps = self.call.state().flow.meta.clone();
        let skill = compiled.contract.id().to_string();
        let version = compiled.version.clone();
        let fallback_used = steps.fallback_used || !checked.filled.is_empty();
        let meta = Meta { skill, version, fallback_used, filled_defaults: checked.filled, ..steps };
        Ok(Answer::new(checked.rewritten.map_or(result, Bytes::from), meta))
    }

    /// The flow's failure, given that of a step, or with no step that of its result.
    fn stopped(&self, step: Option<&str>, mut failure: Failure) -> Failure {
        let progress = &self.call.state().flow;
        failure.detail = match step {
            Some(step) => format!("step {step} failed: {}", failure.detail),
            None => format!("every step completed, but {}", failure.detail),
        };
        failure.failed_step = step.map(String::from);
        failure.completed_steps = Some(self.results.keys().map(|id| (*id).to_owned()).collect());
        // Its problems point into the step's arguments, which the caller never saw.
        (failure.meta, failure.problems) = Default::default();
        if progress.writes.iter().any(|path| path.starts_with(&format!("{}/", self.request.step))) {
            failure.retryable = false;
            failure.retry_after_ms = None;
            if failure.error == Code::OutcomeUnknown {
                return failure;
            }
            // `unavailable` and `timeout` promise callers that no write has run.
            if matches!(failure.error, Code::Unavailable | Code::Timeout) {
                failure.error = Code::ExecutionFailed;
            }
            return failure.executed(Executed::Yes).hint("Earlier steps took effect, so do not start it again. Tell the user how far it got.");
        }
        failure
    }
}
