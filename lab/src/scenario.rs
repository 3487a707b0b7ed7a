//! Running one scenario: its cases or its steps, among its stubs.

use std::sync::Arc;
use std::time::Duration;

use serde_json::value::RawValue;
use skillway_client::Client;
use skillway_contracts::Contract;
use skillway_contracts::json::Members;
use skillway_contracts::model::Effect;

use crate::load::{LONGEST_JOB, Sample, send};
use crate::report::Rate;
use crate::rig::Stage;
use crate::suite::{Scenario, Step, Verdict};
use crate::{Check, Error, Outcome, Rig, contract_on};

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
    let has_approvals = scenario.steps.iter().any(|step| step.approval.is_some());
    if (has_approvals || !scenario.stubs.is_empty()) && !rig.is_local() {
        let why = "it has stubs or approvals, which need a router of the test's own";
        return Check::new("semantic", &scenario.name, None, why);
    }
    let rate = Rate { passed: 0, runs: 0, required: scenario.pass_rate };
    let mut run = Run { scenario, contract, observer, rate, first_miss: None };
    let finished =
        if scenario.steps.is_empty() { run.cases(rig).await } else { run.steps(rig).await };
    let mut check = Check::of_runs("semantic", &scenario.name, run.rate, run.first_miss.as_ref());
    let has_missed = check.outcome == Outcome::Failed;
    // A call that missed says more than the stubs' counts that follow from it.
    if let Some(error) = finished.err().filter(|_| !has_missed) {
        return Check::new("semantic", &scenario.name, false, error.to_string());
    }
    if scenario.replaces(contract) {
        check.detail += "; a stub stood in for the skill itself";
    }
    check
}

/// Gives `verdict` on each approval that the call of `sample` waits for, and returns how the call ended.
async fn answer_approvals(
    stage: &Stage,
    verdict: Verdict,
    mut sample: Sample,
) -> Result<Sample, Error> {
    let waits = |sample: &Sample| sample.reply["state"] == "awaiting_approval";
    if !waits(&sample) {
        return Err("it did not wait for an approval".to_owned().into());
    }
    let call_id = sample.reply["meta"]["call_id"].as_str().unwrap_or_default().to_owned();
    while sample.reply["state"].is_string() {
        if sample.sent_at.elapsed() > LONGEST_JOB {
            return Err("it is still pending".to_owned().into());
        }
        if waits(&sample) {
            match verdict {
                Verdict::Approve => stage.approver().approve(&call_id, "").await?,
                Verdict::Deny => stage.approver().deny(&call_id, "").await?,
            };
        }
        // Briefly, since a flow may come to wait for another approval.
        let reply = stage.client().result(&call_id, Duration::from_millis(500)).await?;
        sample.reply = reply.json().clone();
        sample.text = reply.text().into();
    }
    Ok(sample)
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
        if called.id() == self.contract.id() && !self.scenario.replaces(called) {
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
            let verdict = self.take_steps(client, stage.as_ref()).await;
            self.count(verdict.and_then(|()| stage.map_or(Ok(()), |stage| stage.judge_stubs())));
        }
        Ok(())
    }

    async fn take_steps(&mut self, client: &Client, stage: Option<&Stage>) -> Result<(), String> {
        let mut results: Vec<(String, Box<RawValue>)> = Vec::new();
        for step in &self.scenario.steps {
            let by_id: Members =
                results.iter().map(|(id, result)| (id.clone(), &**result)).collect();
            let by_id = serde_json::to_string(&by_id).map_err(|error| error.to_string())?;
            let data = format!(r#"{{"steps":{by_id}}}"#);
            let taking = self.take_step(client, stage, step, data.as_bytes());
            let result = taking.await.map_err(|miss| format!("{}: {miss}", step.case.label))?;
            results.extend(step.id.clone().zip(result));
        }
        Ok(())
    }

    /// Returns its result, unless it has failed as expected.
    async fn take_step(
        &mut self,
        client: &Client,
        stage: Option<&Stage>,
        step: &Step,
        data: &[u8],
    ) -> Result<Option<Box<RawValue>>, String> {
        let contract = contract_on(client, &step.skill, step.version.as_ref()).await;
        let contract = contract.map_err(|error| error.to_string())?;
        let mut sample = send(client, &contract, Arc::new(step.case_given(data)?)).await;
        if let Some((stage, verdict)) = stage.zip(step.approval) {
            sample = answer_approvals(stage, verdict, sample)
                .await
                .map_err(|error| error.to_string())?;
        }
        self.observe(&contract, &sample);
        judge(&sample).await?;
        let reply: Members = serde_json::from_str(&sample.text).unwrap_or_default();
        Ok(reply.get("result").map(|result| (*result).to_owned()))
    }
}
