//! Running one scenario: its cases or its steps, among its stubs.

use std::sync::Arc;

use serde_json::value::RawValue;
use skillway_client::Client;
use skillway_contracts::Contract;
use skillway_contracts::json::Members;
use skillway_contracts::model::Effect;

use crate::load::{Sample, send};
use crate::report::Rate;
use crate::step::Step;
use crate::suite::Scenario;
use crate::{Check, Error, Outcome, Rig, contract_on, is_named};

/// Is shown each reply that is the tested skill's own.
pub(crate) type Observer<'a> = &'a mut (dyn FnMut(&Sample) + Send);

struct Run<'a> {
    scenario: &'a Scenario,
    contract: &'a Contract,
    observer: Observer<'a>,
    rate: Rate,
    first_miss: Option<String>,
}

pub(crate) async fn run(
    rig: &Rig,
    scenario: &Scenario,
    contract: &Contract,
    observer: Observer<'_>,
) -> Check {
    if !scenario.stubs.is_empty() && !rig.is_local() {
        return Check::new(
            "semantic",
            &scenario.name,
            None,
            "it has stubs, which a running fleet cannot have",
        );
    }
    let rate = Rate { passed: 0, runs: 0, required: scenario.pass_rate };
    let mut run = Run { scenario, contract, observer, rate, first_miss: None };
    let finished =
        if scenario.steps.is_empty() { run.cases(rig).await } else { run.steps(rig).await };
    let check = Check::of_runs("semantic", &scenario.name, run.rate, run.first_miss.as_ref());
    match finished {
        Err(error) if check.outcome != Outcome::Failed || run.first_miss.is_none() => {
            Check::new("semantic", &scenario.name, false, error.to_string())
        }
        _ => check,
    }
}

/// Whether all that its steps call are reads.
pub(crate) async fn only_reads(client: &Client, scenario: &Scenario) -> bool {
    for step in &scenario.steps {
        let contract = contract_on(client, &step.skill, step.version.as_ref()).await;
        if contract.is_ok_and(|contract| contract.effect() != Effect::Read) {
            return false;
        }
    }
    true
}

async fn judge(sample: &Sample) -> Result<(), String> {
    let Sample { case, reply, took, .. } = sample;
    case.expect.manner(reply, *took)?;
    case.expect.meaning(&case.arguments, reply).await
}

impl Run<'_> {
    fn count(&mut self, verdict: Result<(), String>) {
        self.rate.runs += 1;
        self.rate.passed += u64::from(verdict.is_ok());
        self.first_miss = self.first_miss.take().or(verdict.err());
    }

    fn observe(&mut self, called: &Contract, sample: &Sample) {
        let mut stubs = self.scenario.stubs.iter();
        let is_a_stubs = stubs.any(|stub| stub.endpoint.is_none() && is_named(called, &stub.skill));
        if called.id() == self.contract.id() && !is_a_stubs {
            (self.observer)(sample);
        }
    }

    async fn cases(&mut self, rig: &Rig) -> Result<(), Error> {
        let Scenario { cases, repeat, stubs, .. } = self.scenario;
        let stage = if stubs.is_empty() { None } else { Some(rig.stage(stubs).await?) };
        let client = stage.as_ref().map_or(&rig.client, |stage| stage.client());
        for case in cases.iter().cycle().take(cases.len() * repeat) {
            let sample = send(client, self.contract, case.clone()).await;
            self.observe(self.contract, &sample);
            let labelled = |miss: String| {
                if case.label.is_empty() { miss } else { format!("{}: {miss}", case.label) }
            };
            self.count(judge(&sample).await.map_err(labelled));
        }
        Ok(stage.map_or(Ok(()), |stage| stage.judge_stubs())?)
    }

    async fn steps(&mut self, rig: &Rig) -> Result<(), Error> {
        for _ in 0..self.scenario.repeat {
            let stage =
                if rig.is_local() { Some(rig.stage(&self.scenario.stubs).await?) } else { None };
            let client = stage.as_ref().map_or(&rig.client, |stage| stage.client());
            let verdict = self.take_steps(client).await;
            self.count(verdict.and_then(|()| stage.map_or(Ok(()), |stage| stage.judge_stubs())));
        }
        Ok(())
    }

    async fn take_steps(&mut self, client: &Client) -> Result<(), String> {
        let mut results: Vec<(String, Box<RawValue>)> = Vec::new();
        for step in &self.scenario.steps {
            let by_id: Members =
                results.iter().map(|(id, result)| (id.clone(), &**result)).collect();
            let by_id = serde_json::to_string(&by_id).map_err(|error| error.to_string())?;
            let data = format!(r#"{{"steps":{by_id}}}"#);
            let taking = self.take_step(client, step, data.as_bytes());
            let result = taking.await.map_err(|miss| format!("{}: {miss}", step.case.label))?;
            results.extend(step.id.clone().zip(result));
        }
        Ok(())
    }

    /// Returns its result, unless it has failed as expected.
    async fn take_step(
        &mut self,
        client: &Client,
        step: &Step,
        data: &[u8],
    ) -> Result<Option<Box<RawValue>>, String> {
        let contract = contract_on(client, &step.skill, step.version.as_ref()).await;
        let contract = contract.map_err(|error| error.to_string())?;
        let sample = send(client, &contract, Arc::new(step.case_given(data)?)).await;
        self.observe(&contract, &sample);
        judge(&sample).await?;
        let reply: Members = serde_json::from_str(&sample.text).unwrap_or_default();
        Ok(reply.get("result").map(|result| (*result).to_owned()))
    }
}
