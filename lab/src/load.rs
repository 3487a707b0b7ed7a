//! Sending a skill's cases, one by one or as a steady load, and holding the result to its `qos`.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use hdrhistogram::Histogram;
use serde_json::{Value, json};
use skillway_client::Client;
use skillway_contracts::Contract;
use skillway_contracts::diff::sample_arguments;
use skillway_contracts::model::{Effect, Share};
use tokio::time::{Instant, MissedTickBehavior, interval};

use crate::rig::Footprint;
use crate::suite::{Case, Scenario};
use crate::{Check, Error, Rig, Subject, Suite, catalog, contract_on, is_named};

const USUAL_RATE: f64 = 50.0;
const LIGHT_IN_FLIGHT: usize = 4;
const OUTAGES: [&str; 6] = [
    "execution_failed",
    "invalid_result",
    "outcome_unknown",
    "unavailable",
    "timeout",
    "no_answer",
];

/// A version, and the scenarios that are about it.
pub(crate) struct Target<'a> {
    pub(crate) contract: Contract,
    pub(crate) scenarios: Vec<&'a Scenario>,
    allows_made_up_call: bool,
}

pub(crate) struct Sample {
    pub(crate) case: Arc<Case>,
    pub(crate) sent_at: Instant,
    pub(crate) took: Duration,
    pub(crate) reply: Value,
    /// The reply as it came.
    pub(crate) text: String,
}

/// What there is to test, and what is wrong before anything has run. On a router of its own that is every
/// skill; on a fleet, or for one scenario file, only those that have scenarios.
pub(crate) async fn targets<'a>(
    rig: &Rig,
    suite: &'a Suite,
    only: &[String],
) -> Result<(Vec<Target<'a>>, Vec<Subject>), Error> {
    let all =
        if rig.is_local() && !suite.is_one_file { catalog(&rig.client).await? } else { Vec::new() };
    let mut targets: Vec<Target> = all
        .into_iter()
        .filter(|(_, is_stable)| *is_stable)
        .map(|(contract, _)| Target::new(contract, Vec::new(), suite))
        .collect();
    let mut problems: Vec<Check> = rig
        .problems()
        .iter()
        .map(|problem| Check::new("functional", "loads", false, problem))
        .collect();
    let advice =
        "it cannot be called; give its scopes and hidden arguments under caller in a scenario file";
    problems.extend(
        rig.barred()
            .iter()
            .filter(|id| only.is_empty() || only.contains(id))
            .map(|id| Check::new("functional", id, false, advice)),
    );
    for scenario in &suite.scenarios {
        match contract_on(&rig.client, &scenario.skill, scenario.version.as_ref()).await {
            Ok(contract) => {
                match targets.iter_mut().find(|it| it.contract.digest() == contract.digest()) {
                    Some(target) => target.scenarios.push(scenario),
                    None => targets.push(Target::new(contract, vec![scenario], suite)),
                }
            }
            Err(Error::Router(error))
                if !matches!(error, skillway_client::Error::Refused { .. }) =>
            {
                return Err(error.into());
            }
            // In a folder, a scenario for a skill that is not there is a mistake, whichever skills are tested.
            Err(error) if rig.is_local() || only.is_empty() || only.contains(&scenario.skill) => {
                let cause = match error {
                    // Its hint is meant for a model.
                    Error::Router(skillway_client::Error::Refused { detail, .. }) => detail,
                    other => other.to_string(),
                };
                problems.push(Check::new("semantic", &scenario.name, false, cause))
            }
            Err(_) => {}
        }
    }
    if let Some(unknown) = only
        .iter()
        .find(|name| problems.is_empty() && !targets.iter().any(|it| is_named(&it.contract, name)))
    {
        return Err(format!("there is nothing to test for {unknown}").into());
    }
    targets.retain(|it| only.is_empty() || only.iter().any(|name| is_named(&it.contract, name)));
    Ok((targets, Vec::from_iter((!problems.is_empty()).then(|| Subject::named("setup", problems)))))
}

impl<'a> Target<'a> {
    fn new(contract: Contract, scenarios: Vec<&'a Scenario>, suite: &Suite) -> Self {
        Self { contract, scenarios, allows_made_up_call: suite.allows_made_up_calls() }
    }

    /// For a read with no scenario: the least that its schema allows. Nothing else is ever made up.
    pub(crate) fn made_up_case(&self) -> Option<Arc<Case>> {
        let arguments = (self.scenarios.is_empty()
            && self.allows_made_up_call
            && self.contract.effect() == Effect::Read)
            .then(|| sample_arguments(&self.contract))??;
        Some(Arc::new(Case { arguments: arguments.to_string(), ..Case::default() }))
    }

    /// The cases that stand for ordinary use.
    pub(crate) fn usual_cases(&self) -> Vec<Arc<Case>> {
        let cases = self
            .scenarios
            .iter()
            .flat_map(|scenario| scenario.unstubbed_cases())
            .filter(|case| !case.expect.wants_an_error());
        cases.cloned().chain(self.made_up_case()).collect()
    }
}

pub(crate) const LONGEST_JOB: Duration = Duration::from_secs(600);

pub(crate) async fn send(client: &Client, contract: &Contract, case: Arc<Case>) -> Sample {
    let mut call = client.call(contract.id().as_str(), case.arguments_for(contract));
    if let Some(key) = &case.idempotency_key {
        call = call.idempotency_key(key);
    }
    let sent_at = Instant::now();
    // A job is followed to its end. Nobody is here to give an approval.
    let spec = contract.spec();
    let call =
        if spec.job.is_some() && spec.approval.is_none() { call.wait(LONGEST_JOB) } else { call };
    let mut text = String::new();
    let reply = match call.version(&format!("v{}", contract.version())).send().await {
        Ok(reply) => {
            text = reply.text().into();
            reply.json().clone()
        }
        Err(error) => json!({"ok": false, "error": "no_answer", "detail": error.to_string()}),
    };
    Sample { case, sent_at, took: sent_at.elapsed(), reply, text }
}

/// Calls until `stop`. A skill that promises a throughput is offered a tenth more, whether or not it keeps
/// up. Any other gets a light load, which waits for it.
pub(crate) fn steady<'a>(
    client: &'a Client,
    contract: &'a Contract,
    cases: Vec<Arc<Case>>,
    stop: impl Future<Output = ()> + 'a,
) -> impl Stream<Item = Sample> + 'a {
    let promised = contract.spec().qos.min_throughput_rps.filter(|rate| *rate > 0.0);
    let mut ticks = interval(Duration::from_secs_f64(
        1.0 / promised.map_or(USUAL_RATE, |rate| (rate * 1.1).clamp(1.0, 1e5)),
    ));
    ticks.set_missed_tick_behavior(if promised.is_some() {
        MissedTickBehavior::Burst
    } else {
        MissedTickBehavior::Delay
    });
    let due = stream::poll_fn(move |context| ticks.poll_tick(context).map(Some)).take_until(stop);
    due.zip(stream::iter(cases.into_iter().cycle()))
        .map(move |(_, case)| send(client, contract, case))
        .buffer_unordered(if promised.is_some() { 256 } else { LIGHT_IN_FLIGHT })
}

impl Sample {
    pub(crate) fn is_unanswered(&self) -> bool {
        self.reply["error"].as_str().is_some_and(|code| OUTAGES.contains(&code))
    }

    /// Even if a retry or a fallback hid it.
    pub(crate) fn met_a_fault(&self) -> bool {
        self.is_unanswered()
            || self.reply["meta"]["path"] == "fallback"
            || self.reply["meta"]["attempts"].as_u64() > Some(1)
    }
}

fn unit_of(promise: &str) -> &'static str {
    match promise {
        "p95_latency_ms" => "ms",
        "min_throughput_rps" => "calls a second",
        "max_memory_mb" => "MB",
        _ => "cores",
    }
}

/// What a stretch of load came to, in the same room however long it was.
pub(crate) struct Stats {
    /// Microseconds, of the calls that were answered.
    latency: Histogram<u64>,
    pub(crate) calls: u64,
    /// Those of `calls` that were under way when the stretch began or ended, and so met it only in part.
    pub(crate) partial_calls: u64,
    pub(crate) faults: u64,
    pub(crate) unanswered: u64,
    pub(crate) time: Duration,
    pub(crate) footprint: Option<Footprint>,
}

impl Default for Stats {
    fn default() -> Self {
        Self {
            latency: Histogram::new(2).expect("two digits are allowed"),
            calls: 0,
            partial_calls: 0,
            faults: 0,
            unanswered: 0,
            time: Duration::ZERO,
            footprint: None,
        }
    }
}

impl Stats {
    pub(crate) fn note(&mut self, sample: &Sample, is_fault: bool) {
        self.calls += 1;
        self.faults += u64::from(is_fault);
        match sample.is_unanswered() {
            true => self.unanswered += 1,
            false => _ = self.latency.record(sample.took.as_micros() as u64),
        }
    }

    /// An answered call that met this stretch only in part. That it was quick says nothing.
    pub(crate) fn note_partial(&mut self, took: Duration, promised_p95_ms: Option<f64>) {
        self.calls += 1;
        self.partial_calls += 1;
        if promised_p95_ms.is_none_or(|promised| took.as_secs_f64() * 1000.0 > promised) {
            let _ = self.latency.record(took.as_micros() as u64);
        }
    }

    pub(crate) fn whole_calls(&self) -> u64 {
        self.calls - self.partial_calls
    }

    /// A light load waits for a stalled skill, where real callers would go on arriving. This adds the
    /// calls that were not sent meanwhile, given how long one `usual`ly takes.
    pub(crate) fn note_stall(&mut self, took: Duration, usual: Duration) {
        let gap = usual.max(Duration::from_secs_f64(LIGHT_IN_FLIGHT as f64 / USUAL_RATE));
        let missed = std::iter::successors(took.checked_sub(gap), |left| left.checked_sub(gap));
        missed
            .take_while(|left| *left >= gap)
            .for_each(|left| _ = self.latency.record(left.as_micros() as u64));
    }

    pub(crate) fn quantile_ms(&self, share: f64) -> Option<f64> {
        (!self.latency.is_empty()).then(|| self.latency.value_at_quantile(share) as f64 / 1000.0)
    }

    /// By the key of `qos` that each is held to.
    fn figures(&self) -> [(&'static str, Option<f64>); 6] {
        let seconds = self.time.as_secs_f64();
        let whole = self.whole_calls();
        let of_calls = |count: u64| (whole > 0).then(|| count as f64 / whole as f64);
        [
            ("p95_latency_ms", self.quantile_ms(0.95)),
            ("availability", of_calls(whole - self.unanswered)),
            ("max_error_rate", of_calls(self.faults)),
            (
                "min_throughput_rps",
                (seconds > 0.0).then(|| (self.calls - self.unanswered) as f64 / seconds),
            ),
            ("max_memory_mb", self.footprint.map(|it| it.peak_bytes as f64 / f64::from(1 << 20))),
            (
                "max_cpu",
                self.footprint.filter(|_| seconds > 0.0).map(|it| it.cpu.as_secs_f64() / seconds),
            ),
        ]
    }

    pub(crate) fn summary(&self) -> Value {
        let [p95, availability, errors, rate, memory, cpu] =
            self.figures().map(|(_, figure)| figure.map(|it| (it * 1e4).round() / 1e4));
        json!({"calls": self.calls, "p50_ms": self.quantile_ms(0.5), "p95_ms": p95, "p99_ms": self.quantile_ms(0.99), "availability": availability,
            "error_rate": errors, "throughput_rps": rate, "memory_mb": memory, "cpu": cpu})
    }

    /// One check for each promise. `why_not` explains those that have no figure.
    pub(crate) fn judge(&self, kind: &str, contract: &Contract, why_not: &str) -> Vec<Check> {
        let (qos, share) = (&contract.spec().qos, |share: &Option<Share>| {
            share.as_ref().and_then(Share::fraction)
        });
        let promised = [
            qos.p95_latency_ms,
            share(&qos.availability),
            share(&qos.max_error_rate),
            qos.min_throughput_rps,
            qos.max_memory_mb,
            qos.max_cpu,
        ];
        let check = |((name, measured), promised): ((&str, Option<f64>), Option<f64>)| {
            let (promised, is_floor) =
                (promised?, name == "availability" || name.starts_with("min_"));
            let is_share = name == "availability" || name == "max_error_rate";
            let shown = |figure: f64| {
                if is_share {
                    format!("{}%", (figure * 1e6).round() / 1e4)
                } else {
                    format!("{} {}", (figure * 1e3).round() / 1e3, unit_of(name))
                }
            };
            Some(match measured {
                Some(measured) => {
                    let detail = format!(
                        "{} in {} calls; at {} {} is promised",
                        shown(measured),
                        if is_share { self.whole_calls() } else { self.calls },
                        if is_floor { "least" } else { "most" },
                        shown(promised)
                    );
                    Check::new(
                        kind,
                        name,
                        if is_floor { measured >= promised } else { measured <= promised },
                        detail,
                    )
                    .resting_on(self.whole_calls())
                }
                None if (is_share || name == "p95_latency_ms") && self.partial_calls > 0 => {
                    Check::with_too_few_calls(kind, name, 0)
                }
                None if name == "p95_latency_ms" && self.calls > 0 => {
                    Check::new(kind, name, false, "no call was answered")
                }
                None => Check::new(kind, name, None, why_not),
            })
        };
        self.figures().into_iter().zip(promised).filter_map(check).collect()
    }
}
