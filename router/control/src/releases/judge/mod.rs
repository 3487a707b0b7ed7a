//! Whether a canary is worse than stable, by a test that may be looked at as often as one likes.
//!
//! If both are alike, each bad event falls on the canary with a chance equal to its share of the calls.
//! The likelihood ratio of "several times as often" against that is then a martingale, which by Ville's
//! inequality ever reaches `x` with a chance of at most `1/x`. No rate has to be known beforehand, and
//! trouble that hits both sides counts against neither.

mod findings;
mod measures;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use findings::{Finding, SkillSamples};
use measures::{MEASURES, Measure};
use skillway_contracts::SkillId;
use skillway_pipeline::counters::canary_stats::{Evidence, Sides, Tally};
use skillway_registry::{Auto, Canary};

use crate::api::releases::{CanaryVerdict, Comparison, Decision};

/// With six measures, equal versions reach this at most 0.6% of the time.
const CONVINCING: f64 = 1000.0;
/// Too much to promote on.
const SUSPICIOUS: f64 = 3.0;

/// The canary calls that a promotion waits for, of each skill that is called and from the quieter callers.
const FEW_CALLS: u64 = 30;
/// It also waits while one skill or caller by itself has this much against it, which the mean may hide.
const SUSPICIOUS_ALONE: f64 = 10.0;
/// It waits for either until the last step has taken this many times its least time.
const PATIENCE_IN_STEPS: u64 = 10;

fn describe(name: &str, canary: Tally, stable: Tally) -> String {
    let describe = |it: Tally| format!("{} of {} ({:.1}%)", it.bad, it.of, 100.0 * it.rate());
    format!(
        "{}: {} on the canary, against {} on stable",
        name.replace('_', " "),
        describe(canary),
        describe(stable)
    )
}

struct Weighed<'a> {
    measure: &'a Measure,
    finding: Finding<'a>,
}

impl Weighed<'_> {
    fn reaches(&self, level: f64) -> bool {
        self.finding.evidence >= level && self.has_gap()
    }

    fn has_gap(&self) -> bool {
        let counts = &self.finding.telling;
        counts.canary.rate() - counts.stable.rate() >= self.measure.min_gap
    }

    fn is_suspicious_alone(&self) -> bool {
        self.finding.telling.evidence() >= SUSPICIOUS_ALONE && self.has_gap()
    }

    fn is_convincing(&self) -> bool {
        self.reaches(CONVINCING) && self.finding.telling.canary.bad >= self.measure.min_events
    }

    fn describe(&self, has_several_skills: bool) -> String {
        let Finding { telling, skill, is_of_some_callers, .. } = &self.finding;
        let skill =
            skill.filter(|_| has_several_skills).map(|id| format!("in {id}, ")).unwrap_or_default();
        let whose = if *is_of_some_callers { ", among some callers' calls" } else { "" };
        format!("{skill}{}{whose}", describe(self.measure.name, telling.canary, telling.stable))
    }
}

/// A rollout of a skill's version has evidence for that one skill.
pub(crate) fn judge(
    by_skill: &BTreeMap<SkillId, Evidence>,
    trial: &Canary,
    now_ms: i64,
) -> CanaryVerdict {
    let skills: Vec<_> =
        by_skill.iter().map(|(id, evidence)| SkillSamples::new(id, evidence)).collect();
    let mut whole_trial = Sides::default();
    for skill in &skills {
        whole_trial.add(&skill.all.total);
    }
    let mut this_step = Sides::default();
    for step in by_skill.values().filter_map(|evidence| evidence.steps.get(&trial.step_since_ms)) {
        this_step.add(&step.all);
    }
    let mut weighed = Vec::new();
    let mut measures = Vec::new();
    for measure in &MEASURES {
        let (finding, total) = findings::find(&skills, measure);
        measures.push(Comparison {
            name: measure.name.into(),
            stable: total.stable,
            canary: total.canary,
            evidence: (finding.evidence.min(1e9) * 100.0).round() / 100.0,
            skill: finding
                .skill
                .filter(|_| skills.len() > 1 && finding.evidence >= SUSPICIOUS)
                .map(ToString::to_string),
        });
        weighed.push(Weighed { measure, finding });
    }

    let (decision, why) = if let Some(worse) = weighed.iter().find(|it| it.is_convincing()) {
        (Decision::RollBack, worse.describe(skills.len() > 1))
    } else if let Some(reason) = reason_to_hold(&skills, &weighed, &this_step, trial, now_ms) {
        (Decision::Hold, reason)
    } else {
        let Sides { stable, canary } = &whole_trial;
        let faults = describe("faults", canary.faults, stable.faults);
        (
            Decision::Advance,
            format!("no worse than stable after {} calls; {faults}", canary.faults.of),
        )
    };
    CanaryVerdict {
        decision,
        why,
        measures,
        stable_p95_ms: whole_trial.stable.latency.p95_ms(),
        canary_p95_ms: whole_trial.canary.latency.p95_ms(),
    }
}

fn reason_to_hold(
    skills: &[SkillSamples],
    weighed: &[Weighed],
    this_step: &Sides,
    trial: &Canary,
    now_ms: i64,
) -> Option<String> {
    let Auto { steps, min_calls, step_ms, .. } = trial.auto.clone().unwrap_or_default();
    let on_stable = this_step.stable.faults.of;
    let on_canary = this_step.canary.faults.of;
    if on_stable.min(on_canary) < min_calls {
        return Some(format!(
            "too few samples: the canary has had {on_canary} calls in this step and stable {on_stable}, and each needs {min_calls}"
        ));
    }
    if let Some(doubt) = weighed.iter().find(|it| it.reaches(SUSPICIOUS)) {
        return Some(format!(
            "it may be worse, and more calls will tell; {}",
            doubt.describe(skills.len() > 1)
        ));
    }
    let elapsed_ms = now_ms.saturating_sub(trial.step_since_ms).max(0) as u64;
    let seconds_until =
        |ms: u64| Some(ms.saturating_sub(elapsed_ms).div_ceil(1000)).filter(|left| *left > 0);
    if let Some(seconds) = seconds_until(step_ms) {
        return Some(format!("no worse so far; this step lasts another {seconds} s"));
    }
    let is_about_to_promote =
        trial.auto.is_some() && steps.iter().all(|step| *step <= trial.percent);
    let seconds =
        seconds_until(step_ms.saturating_mul(PATIENCE_IN_STEPS)).filter(|_| is_about_to_promote)?;
    if let Some(doubt) = weighed.iter().find(|it| it.is_suspicious_alone()) {
        return Some(format!(
            "it may be worse, so it waits up to {seconds} s; {}",
            doubt.describe(skills.len() > 1)
        ));
    }
    let untried = skills.iter().find_map(|skill| little_tried(skill, FEW_CALLS.min(min_calls)))?;
    Some(format!("no worse so far; it waits up to {seconds} s for more calls {untried}"))
}

/// Busy skills and callers fill a step at once, which says nothing of the rest.
fn little_tried(skill: &SkillSamples, enough: u64) -> Option<String> {
    let calls = |sides: &Sides| sides.stable.faults.of + sides.canary.faults.of;
    let all = &skill.all.total;
    if calls(all) > 0 && all.canary.faults.of < enough {
        return Some(format!("to {}", skill.id));
    }
    let busiest =
        skill.each_caller.iter().map(|sample| &sample.total).max_by_key(|sides| calls(sides))?;
    let from_others = all.canary.faults.of.saturating_sub(busiest.canary.faults.of);
    (calls(all) > calls(busiest) && from_others < enough)
        .then(|| format!("to {} from its quieter callers", skill.id))
}
