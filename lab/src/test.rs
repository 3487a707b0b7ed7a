//! `skillway test`: scenarios, and the contract's own promises.

use std::collections::BTreeSet;
use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt;
use serde_json::Value;
use skillway_contracts::model::Effect;
use skillway_contracts::{Contract, GUARD_ERRORS, RESERVED_ERRORS};
use tokio::time::{Instant, sleep};

use crate::expect::Likeness;
use crate::load::{Sample, Stats, Target, send, steady, targets};
use crate::suite::Scenario;
use crate::{Check, Error, Progress, Report, Rig, Subject, Suite, contract_on, scenario};

/// How to test. Start from the default.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// Only these skills, if any are named.
    pub skills: Vec<String>,
    /// On a running fleet, also call what is not a `read`.
    pub allow_writes: bool,
    /// How long to put load on each skill that has a `qos`. Zero leaves its promises unchecked.
    pub load: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self { skills: Vec::new(), allow_writes: false, load: Duration::from_secs(3) }
    }
}

struct Run<'a> {
    rig: &'a Rig,
    contract: &'a Contract,
    results: u64,
    broken_schema: Option<String>,
    own_errors: BTreeSet<String>,
}

impl Run<'_> {
    fn note(&mut self, Sample { reply, .. }: &Sample) {
        let hidden =
            reply["meta"]["reason"].as_str().filter(|reason| reason.contains("broke its contract"));
        match reply["error"].as_str() {
            Some("invalid_result") => {
                _ = self
                    .broken_schema
                    .get_or_insert(reply["detail"].as_str().unwrap_or_default().into())
            }
            Some(code)
                if !RESERVED_ERRORS.contains(&code)
                    && !GUARD_ERRORS.contains(&code)
                    && !["no_answer", "tool_error"].contains(&code) =>
            {
                _ = self.own_errors.insert(code.into())
            }
            Some(_) => {}
            None if hidden.is_some() => self.broken_schema = hidden.map(String::from),
            None => self.results += u64::from(reply["meta"]["path"] != "fallback"),
        }
    }

    /// After the scenarios have run once, two more runs must leave the same answer and the same state.
    async fn repeats_harmlessly(&self, scenarios: &[&Scenario]) -> Result<Check, Error> {
        let (client, mut pairs, mut observed) = (&self.rig.client, 0, 0);
        let repeated: Vec<_> = scenarios
            .iter()
            .flat_map(|it| it.unstubbed_cases().iter().take(20).map(move |case| (it, case)))
            .filter(|(_, case)| !case.expect.wants_an_error())
            .collect();
        for (scenario, case) in repeated {
            let mut seen = Vec::new();
            for _ in 0..2 {
                let answer = send(client, self.contract, case.clone()).await.reply;
                let state = match &scenario.observe {
                    Some(observe)
                        if contract_on(client, &observe.skill, None).await?.effect()
                            != Effect::Read =>
                    {
                        return Err(format!("{}: observe must name a read", scenario.name).into());
                    }
                    Some(observe) => client
                        .call(
                            &observe.skill,
                            observe.arguments.as_ref().map_or("{}".into(), Value::to_string),
                        )
                        .send()
                        .await?
                        .json()
                        .clone(),
                    None => Value::Null,
                };
                if let Some(failed) =
                    [&answer, &state].into_iter().find(|reply| reply["ok"] == false)
                {
                    return Ok(Check::new(
                        "functional",
                        "idempotent",
                        false,
                        format!("{}: a repeat gave {}", scenario.name, failed["detail"]),
                    ));
                }
                seen.push([answer["result"].clone(), state["result"].clone()]);
            }
            let likeness = Likeness { ignore: &case.expect.ignore, ..Likeness::default() };
            if let Some(difference) =
                ["result", "state"].iter().enumerate().find_map(|(index, place)| {
                    likeness.difference(place, &seen[0][index], &seen[1][index])
                })
            {
                return Ok(Check::new(
                    "functional",
                    "idempotent",
                    false,
                    format!("{}: after one more call, {difference}", scenario.name),
                ));
            }
            (pairs, observed) = (pairs + 1, observed + usize::from(scenario.observe.is_some()));
        }
        let what = if observed > 0 {
            "answer and state"
        } else {
            "answer; add observe to check the state too"
        };
        Ok(Check::new(
            "functional",
            "idempotent",
            (pairs > 0).then_some(true),
            if pairs > 0 {
                format!("repeats left the same {what}")
            } else {
                "no scenario calls it".into()
            },
        ))
    }

    async fn under_load(&mut self, target: &Target<'_>, time: Duration) -> Stats {
        let (rig, contract, cases, mut stats) =
            (self.rig, self.contract, target.usual_cases(), Stats::default());
        // A first call pays for connections and imports.
        futures_util::future::OptionFuture::from(
            cases.first().map(|case| send(&rig.client, contract, case.clone())),
        )
        .await;
        let (started, mut samples) =
            (Instant::now(), pin!(steady(&rig.client, contract, cases, sleep(time))));
        let loading = async {
            while let Some(sample) = samples.next().await {
                self.note(&sample);
                stats.note(&sample, sample.met_a_fault());
            }
        };
        let footprint = rig.measure(loading).await;
        (stats.footprint, stats.time) = (footprint, started.elapsed());
        stats
    }

    fn functional(&self, target: &Target) -> Vec<Check> {
        let (spec, check) =
            (self.contract.spec(), |name: &str, holds: Option<bool>, detail: &str| {
                Check::new("functional", name, holds, detail)
            });
        let mut checks = vec![match (&self.broken_schema, self.results) {
            (Some(detail), _) => check("output_schema", Some(false), detail),
            (None, 0) if target.scenarios.is_empty() => {
                check("output_schema", None, "no scenario calls it")
            }
            (None, 0) => {
                check("output_schema", None, "the skill itself gave no result in any scenario")
            }
            (None, 1) => check("output_schema", Some(true), "the one result fits"),
            (None, results) => {
                check("output_schema", Some(true), &format!("all {results} results fit"))
            }
        }];
        // A flow passes its steps' errors on, and those are for the steps to declare.
        let is_undeclared =
            |code: &&String| spec.flow.is_none() && !spec.errors.contains_key(*code);
        for code in spec.errors.keys().chain(self.own_errors.iter().filter(is_undeclared)) {
            checks.push(match (spec.errors.contains_key(code), self.own_errors.contains(code)) {
                (true, true) => {
                    check(&format!("errors.{code}"), Some(true), "it is declared, and was seen")
                }
                (true, false) => {
                    check(&format!("errors.{code}"), None, "no scenario brings it about")
                }
                _ => check(
                    &format!("errors.{code}"),
                    Some(false),
                    "the skill gave it, but its contract does not declare it",
                ),
            });
        }
        checks
    }
}

async fn test(
    rig: &Rig,
    target: &Target<'_>,
    options: &Options,
    progress: Progress<'_>,
) -> Result<Subject, Error> {
    let (contract, mut subject) = (&target.contract, Subject::of(&target.contract));
    let mut run =
        Run { rig, contract, results: 0, broken_schema: None, own_errors: BTreeSet::new() };
    let may_write = rig.is_local() || options.allow_writes;
    let may_call = may_write || contract.effect() == Effect::Read;
    let mut add = |checks: Vec<Check>| {
        checks.iter().for_each(|check| progress(&check.to_string()));
        subject.checks.extend(checks);
    };
    progress(&format!("{} {}", contract.id(), contract.version()));
    let not_called = "it is not a read, and this is a running fleet; see --allow-writes";
    for scenario in &target.scenarios {
        add(vec![
            if may_call && (may_write || scenario::only_reads(&rig.client, scenario).await) {
                scenario::run(rig, scenario, contract, &mut |sample| run.note(sample)).await
            } else {
                Check::new("semantic", &scenario.name, None, not_called)
            },
        ]);
    }
    if let Some(case) = target.made_up_case() {
        let sample = send(&rig.client, contract, case.clone()).await;
        run.note(&sample);
        let detail = format!(
            "with {}: {}",
            case.arguments,
            sample.reply["detail"]
                .as_str()
                .or(sample.reply["meta"]["reason"].as_str().filter(|it| !it.is_empty()))
                .unwrap_or("it gave a result")
        );
        add(vec![Check::new(
            "functional",
            "answers made-up arguments",
            !sample.met_a_fault(),
            detail,
        )]);
    }
    if contract.effect() == Effect::Idempotent {
        add(vec![if may_call {
            run.repeats_harmlessly(&target.scenarios).await?
        } else {
            Check::new("functional", "idempotent", None, not_called)
        }]);
    }
    let has_promises = !Stats::default().judge("", contract, "").is_empty();
    let (stats, why_not) = match () {
        () if !may_call => (Stats::default(), not_called),
        () if !has_promises || options.load.is_zero() => (Stats::default(), "no load was run"),
        () if target.usual_cases().is_empty() => {
            (Stats::default(), "no scenario gives it a call to make")
        }
        () => (
            run.under_load(target, options.load).await,
            "only a worker that the test itself starts can be measured",
        ),
    };
    add(stats.judge("quality", contract, why_not));
    add(run.functional(target));
    let has_scenario = |name: &Option<String>| {
        target.scenarios.iter().any(|it| Some(&it.name) == name.as_ref() && !it.replaces(contract))
    };
    let why = |name: &Option<String>| {
        name.as_ref().map_or("it names no scenario".into(), |name| {
            format!("there is no scenario {name:?} that runs the skill itself")
        })
    };
    add(contract
        .spec()
        .semantics
        .iter()
        .filter(|it| !has_scenario(&it.scenario))
        .map(|it| Check::new("semantic", &it.promise, None, why(&it.scenario)))
        .collect());
    subject.baseline = if stats.calls > 0 { stats.summary() } else { Value::Null };
    Ok(subject)
}

/// Tests one skill after another, so that none is measured under another's load.
pub async fn run(
    rig: &Rig,
    suite: &Suite,
    options: &Options,
    progress: Progress<'_>,
) -> Result<Report, Error> {
    let (targets, mut subjects) = targets(rig, suite, &options.skills).await?;
    if targets.is_empty() && subjects.is_empty() {
        return Err(Error::Setup(
            "there are no scenarios; they go in files named NAME.scenario.yaml".into(),
        ));
    }
    subjects
        .iter()
        .flat_map(|subject| &subject.checks)
        .for_each(|check| progress(&check.to_string()));
    for target in &targets {
        subjects.push(test(rig, target, options, progress).await?);
    }
    Ok(Report::new("test", subjects, Value::Null))
}
