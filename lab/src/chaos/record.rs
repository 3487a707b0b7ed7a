//! How one skill fared under each fault, and the settings that would contain it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use skillway_contracts::drift::Drift;
use skillway_contracts::model::DEFAULT_TIMEOUT_MS;
use tokio::time::Instant;

use super::CALM;
use crate::load::{Sample, Stats, Target};
use crate::report::Rate;
use crate::{Check, Subject};

#[derive(Default)]
pub(super) struct Phase {
    pub(super) stats: Stats,
    /// By scenario: the answers that were right, those that were judged, and the first miss.
    scenarios: BTreeMap<String, (u64, u64, Option<String>)>,
    shrunk: Option<String>,
    /// What was killed for its memory, which may be another skill's process.
    pub(super) over_memory: Option<String>,
    /// Even one that a retry or a fallback hid.
    has_met_a_fault: bool,
}

#[derive(Default)]
pub(super) struct Record {
    /// By the fault's name, in the order of their first turns.
    pub(super) phases: Vec<(String, Phase)>,
    /// By case, its first answer in the calm, and the shortest that differed from that.
    calm: HashMap<usize, [Value; 2]>,
    outage: Option<(Instant, Instant)>,
    longest_outage: Duration,
}

/// The least that is asked of a skill which promises no availability.
fn mostly_answers(phase: &str, stats: &Stats) -> Check {
    let calls = stats.whole_calls();
    let answered = calls - stats.unanswered;
    let detail = format!(
        "{answered} of {calls} calls were answered, with a p95 of {:.0} ms; with no availability promised, half must be",
        stats.quantile_ms(0.95).unwrap_or(0.0)
    );
    Check::new(phase, "availability", 2 * answered >= calls, detail).resting_on(calls)
}

impl Record {
    pub(super) fn phase(&mut self, name: &str) -> &mut Phase {
        let index = self.phases.iter().position(|(known, _)| known == name).unwrap_or_else(|| {
            self.phases.push((name.into(), Phase::default()));
            self.phases.len() - 1
        });
        &mut self.phases[index].1
    }

    /// `meaning` is what its case makes of a fresh answer, if it got one.
    pub(super) fn note(
        &mut self,
        phase: &str,
        is_whole: bool,
        target: &Target,
        sample: &Sample,
        meaning: Option<Result<(), String>>,
    ) {
        let ended = sample.sent_at + sample.took;
        self.outage = sample
            .met_a_fault()
            .then(|| (self.outage.map_or(sample.sent_at, |outage| outage.0), ended));
        self.longest_outage =
            self.outage.map_or(Duration::ZERO, |(from, to)| to - from).max(self.longest_outage);
        self.phase(phase).has_met_a_fault |= sample.met_a_fault();
        if is_whole || sample.is_unanswered() {
            // What a retry or a fallback made good is what they are there for.
            self.phase(phase).stats.note(sample, sample.is_unanswered());
        } else {
            self.phase(phase)
                .stats
                .note_partial(sample.took, target.contract.spec().qos.p95_latency_ms);
        }
        if phase != CALM
            && !sample.is_unanswered()
            && target.contract.spec().qos.min_throughput_rps.is_none()
        {
            let usual = self.phase(CALM).stats.quantile_ms(0.95).unwrap_or(0.0);
            self.phase(phase)
                .stats
                .note_stall(sample.took, Duration::from_secs_f64(usual / 1000.0));
        }
        let Some(meaning) = meaning else { return };

        let (key, result) = (Arc::as_ptr(&sample.case) as usize, &sample.reply["result"]);
        if phase == CALM {
            let [first, other] =
                self.calm.entry(key).or_insert_with(|| [result.clone(), result.clone()]);
            if result != first
                && (other == first || result.to_string().len() < other.to_string().len())
            {
                other.clone_from(result);
            }
        } else if let Some([first, last]) = self.calm.get(&key).filter(|calm| calm[0] != *result) {
            let mut drift = Drift::default();
            drift.observe(&Ok(first.clone()), &Ok(last.clone()), &Ok(result.clone()));
            let is_ignored = |place: &str| {
                sample.case.expect.ignore.iter().any(|it| {
                    place
                        .trim_start_matches("result.")
                        .starts_with(it.trim_start_matches("result."))
                })
            };
            let lost = drift.findings().into_iter().find(|it| {
                ["is cut short", "has fewer items", "is no longer there"]
                    .contains(&it.message.as_str())
                    && !is_ignored(&it.place)
            });
            let shrunk = &mut self.phase(phase).shrunk;
            *shrunk = shrunk.take().or(lost
                .map(|it| format!("beside its answer in the calm, {} {}", it.place, it.message)));
        }
        if let Some(scenario) = target
            .scenarios
            .iter()
            .find(|it| it.cases.iter().any(|case| Arc::ptr_eq(case, &sample.case)))
        {
            let (passed, runs, miss) =
                self.phase(phase).scenarios.entry(scenario.name.clone()).or_default();
            (*passed, *runs, *miss) =
                (*passed + u64::from(meaning.is_ok()), *runs + 1, miss.take().or(meaning.err()));
        }
    }

    /// A deadline that the slowest answers seen still meet, and a breaker that opens sooner than chance
    /// would explain and stays open for about as long as trouble lasted.
    fn overrides(&self, own_timeout_ms: u64) -> Value {
        let slowest = self
            .phases
            .iter()
            .filter_map(|(_, phase)| phase.stats.quantile_ms(0.99))
            .fold(0.0, f64::max);
        let calm = self.phases.iter().find(|(name, _)| name == CALM).map(|(_, phase)| &phase.stats);
        let usual_faults =
            calm.map_or(0.0, |calm| calm.faults as f64 / calm.calls.max(1) as f64).clamp(0.01, 0.5);
        let round_up = |ms: f64| (ms / 100.0).ceil() as u64 * 100;
        let attempt_ms = round_up(slowest * 1.25).max(200).min(own_timeout_ms);
        json!({
            "timeout_ms": (attempt_ms * 2).min(own_timeout_ms),
            "retry_policy": {"attempt_timeout_ms": attempt_ms},
            "breaker": {"consecutive_faults": (1e-5f64.ln() / usual_faults.ln()).ceil() as u64, "open_ms": round_up(self.longest_outage.as_secs_f64() * 500.0).clamp(500, 8000)},
        })
    }

    pub(super) fn conclude(self, target: &Target) -> Subject {
        let mut subject = Subject::of(&target.contract);
        for (name, phase) in &self.phases {
            subject.checks.extend(phase.stats.judge(name, &target.contract, "it was not measured"));
            for scenario in &target.scenarios {
                if let Some((passed, runs, miss)) = phase.scenarios.get(&scenario.name) {
                    subject.checks.push(Check::of_runs(
                        name,
                        &scenario.name,
                        Rate { passed: *passed, runs: *runs, required: scenario.pass_rate },
                        miss.as_ref(),
                    ));
                }
            }
            subject.checks.extend(
                phase.shrunk.iter().map(|detail| Check::new(name, "whole results", false, detail)),
            );
            if let Some(detail) = phase.over_memory.as_ref().filter(|_| phase.has_met_a_fault) {
                subject.checks.push(Check::new(name, "memory", false, detail));
            }
            if target.contract.spec().qos.availability.is_none() {
                subject.checks.push(mostly_answers(name, &phase.stats));
            }
        }
        subject.baseline =
            self.phases.first().map(|(_, calm)| calm.stats.summary()).unwrap_or_default();
        // No breaker or deadline helps with what is missed in the calm, or with memory and CPU.
        if self.phases.iter().filter(|(name, _)| name != CALM).any(|(name, phase)| {
            phase.stats.judge(name, &target.contract, "").iter().any(|it| {
                it.outcome == crate::Outcome::Failed
                    && !["max_memory_mb", "max_cpu"].contains(&it.name.as_str())
            })
        }) {
            subject.overrides =
                self.overrides(target.contract.spec().timeout_ms.unwrap_or(DEFAULT_TIMEOUT_MS));
            // A write that is cut off has an unknown outcome, so it is given the whole time at once.
            subject
                .overrides
                .as_object_mut()
                .filter(|_| !target.contract.effect().is_retry_safe())
                .map(|it| it.shift_remove("retry_policy"));
        }
        subject
    }
}
