//! Whether a canary is worse than stable, by a test that may be looked at as often as one likes.
//!
//! If both are alike, each bad event falls on the canary with a chance equal to its share of the calls.
//! The likelihood ratio of "several times as often" against that is then a martingale, which by Ville's
//! inequality ever reaches `x` with a chance of at most `1/x`. No rate has to be known beforehand, and
//! trouble that hits both sides counts against neither.

#[cfg(test)]
mod tests;

use skillway_pipeline::counters::canary_stats::{Evidence, Step, Tally, VersionStats};
use skillway_registry::Canary;

use crate::api::releases::{CanaryVerdict, Comparison, Decision};

/// How many times as often the canary might go wrong. The evidence is the mean over these.
const RATIOS: [f64; 7] = [1.5, 2.0, 3.0, 5.0, 10.0, 30.0, 100.0];
/// With six measures, equal versions reach this at most 0.6% of the time.
const CONVINCING: f64 = 1000.0;
/// Too much to promote on.
const SUSPICIOUS: f64 = 3.0;

struct Measure {
    name: &'static str,
    /// It takes the p95 past which a call is slow.
    tally: fn(&VersionStats, f64) -> Tally,
    /// Fewer bad events than this, or a smaller gap between the rates, decide nothing.
    min_events: u64,
    min_gap: f64,
}

/// What comes of callers' own behaviour has higher floors, since one session can supply several events.
const MEASURES: [Measure; 6] = [
    Measure { name: "faults", tally: |side, _| side.faults, min_events: 5, min_gap: 0.0 },
    Measure {
        name: "invalid_results",
        tally: |side, _| side.invalid_results,
        min_events: 5,
        min_gap: 0.0,
    },
    Measure {
        name: "slow_calls",
        tally: |side, ms| Tally { bad: side.latency.count_over(ms), of: side.latency.count() },
        min_events: 20,
        min_gap: 0.05,
    },
    Measure {
        name: "bad_arguments",
        tally: |side, _| side.bad_arguments,
        min_events: 10,
        min_gap: 0.01,
    },
    Measure {
        name: "wrong_skill",
        tally: |side, _| side.wrong_skill,
        min_events: 10,
        min_gap: 0.01,
    },
    Measure {
        name: "task_failed",
        tally: |side, _| side.task_failed,
        min_events: 10,
        min_gap: 0.01,
    },
];

impl Measure {
    fn compare<'a>(&self, steps: impl Iterator<Item = &'a Step>, slow_ms: f64) -> Comparison {
        let mut logs = [0.0; RATIOS.len()];
        let mut sums = [Tally::default(); 2];
        for step in steps {
            let stable = (self.tally)(&step.stable, slow_ms);
            let canary = (self.tally)(&step.canary, slow_ms);
            let share = canary.of as f64 / (canary.of + stable.of).max(1) as f64;
            for (log, ratio) in logs.iter_mut().zip(RATIOS) {
                *log += canary.bad as f64 * ratio.ln()
                    - (canary.bad + stable.bad) as f64 * ((ratio - 1.0) * share).ln_1p();
            }
            sums[0].add(stable);
            sums[1].add(canary);
        }
        let mean = logs.iter().map(|log| log.min(30.0).exp()).sum::<f64>() / RATIOS.len() as f64;
        Comparison {
            name: self.name.into(),
            stable: sums[0],
            canary: sums[1],
            evidence: (mean.min(1e9) * 100.0).round() / 100.0,
        }
    }
}

impl std::fmt::Display for Comparison {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let describe = |it: Tally| format!("{} of {} ({:.1}%)", it.bad, it.of, 100.0 * it.rate());
        let canary = describe(self.canary);
        let stable = describe(self.stable);
        write!(
            f,
            "{}: {canary} on the canary, against {stable} on stable",
            self.name.replace('_', " ")
        )
    }
}

pub(crate) fn judge(evidence: &Evidence, trial: &Canary, now_ms: i64) -> CanaryVerdict {
    let mut stable = VersionStats::default();
    let mut canary = VersionStats::default();
    for step in evidence.steps.values() {
        stable.add(&step.stable);
        canary.add(&step.canary);
    }
    let stable_p95_ms = stable.latency.p95_ms();
    let canary_p95_ms = canary.latency.p95_ms();
    let slow_ms = stable_p95_ms.map_or(f64::MAX, |p95| (p95 * 1.5).max(p95 + 10.0));
    let measures: Vec<Comparison> =
        MEASURES.iter().map(|measure| measure.compare(evidence.steps.values(), slow_ms)).collect();
    let worse = |level: f64, needs_events: bool| {
        let is_worse = |(it, measure): &(&Comparison, &Measure)| {
            it.evidence >= level
                && it.canary.rate() - it.stable.rate() >= measure.min_gap
                && (!needs_events || it.canary.bad >= measure.min_events)
        };
        measures.iter().zip(&MEASURES).find(is_worse).map(|(comparison, _)| comparison)
    };
    let plan = trial.auto.clone().unwrap_or_default();
    let step = evidence.steps.get(&trial.step_since_ms).cloned().unwrap_or_default();
    let on_stable = step.stable.faults.of;
    let on_canary = step.canary.faults.of;
    let time_left_ms =
        plan.step_ms.saturating_sub(now_ms.saturating_sub(trial.step_since_ms).max(0) as u64);
    let (decision, why) = if let Some(comparison) = worse(CONVINCING, true) {
        (Decision::RollBack, comparison.to_string())
    } else if on_stable.min(on_canary) < plan.min_calls {
        (
            Decision::Hold,
            format!(
                "too few samples: the canary has had {on_canary} calls in this step and stable {on_stable}, and each needs {}",
                plan.min_calls
            ),
        )
    } else if let Some(comparison) = worse(SUSPICIOUS, false) {
        (Decision::Hold, format!("it may be worse, and more calls will tell; {comparison}"))
    } else if time_left_ms > 0 {
        (
            Decision::Hold,
            format!("no worse so far; this step lasts another {} s", time_left_ms.div_ceil(1000)),
        )
    } else {
        (
            Decision::Advance,
            format!("no worse than stable after {} calls; {}", canary.faults.of, measures[0]),
        )
    };
    CanaryVerdict { decision, why, measures, stable_p95_ms, canary_p95_ms }
}
