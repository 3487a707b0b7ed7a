//! What is compared, and the likelihood ratio of one comparison.

use skillway_pipeline::counters::canary_stats::{Sides, Tally, VersionStats};

/// How many times as often the canary might go wrong. The evidence is the mean over these.
const RATIOS: [f64; 7] = [1.5, 2.0, 3.0, 5.0, 10.0, 30.0, 100.0];

pub(super) struct Measure {
    pub(super) name: &'static str,
    /// It takes the p95 past which a call is slow.
    tally: fn(&VersionStats, f64) -> Tally,
    /// Fewer bad events than this, or a smaller gap between the rates, decide nothing.
    pub(super) min_events: u64,
    pub(super) min_gap: f64,
    /// A caller can make these at will.
    pub(super) is_up_to_callers: bool,
}

impl Measure {
    const fn of_skill(
        name: &'static str,
        tally: fn(&VersionStats, f64) -> Tally,
        min_events: u64,
        min_gap: f64,
    ) -> Self {
        Self { name, tally, min_events, min_gap, is_up_to_callers: false }
    }

    /// These have higher floors, since one session can supply several events.
    const fn of_callers(name: &'static str, tally: fn(&VersionStats, f64) -> Tally) -> Self {
        Self { name, tally, min_events: 10, min_gap: 0.01, is_up_to_callers: true }
    }
}

pub(super) const MEASURES: [Measure; 6] = [
    Measure::of_skill("faults", |side, _| side.faults, 5, 0.0),
    Measure::of_skill("invalid_results", |side, _| side.invalid_results, 5, 0.0),
    Measure::of_skill("slow_calls", slow_calls, 20, 0.05),
    Measure::of_callers("bad_arguments", |side, _| side.bad_arguments),
    Measure::of_callers("wrong_skill", |side, _| side.wrong_skill),
    Measure::of_callers("task_failed", |side, _| side.task_failed),
];

fn slow_calls(side: &VersionStats, slow_ms: f64) -> Tally {
    Tally { bad: side.latency.count_over(slow_ms), of: side.latency.count() }
}

/// Some of a skill's calls, such as one caller's.
pub(super) struct Sample {
    steps: Vec<Sides>,
    pub(super) total: Sides,
    slow_ms: f64,
}

impl Sample {
    pub(super) fn new(steps: Vec<Sides>) -> Self {
        let mut total = Sides::default();
        for step in &steps {
            total.add(step);
        }
        let slow_ms =
            total.stable.latency.p95_ms().map_or(f64::MAX, |p95| (p95 * 1.5).max(p95 + 10.0));
        Self { steps, total, slow_ms }
    }

    pub(super) fn compare(&self, measure: &Measure) -> Counts {
        let mut counts = Counts::default();
        for step in &self.steps {
            let stable = (measure.tally)(&step.stable, self.slow_ms);
            let canary = (measure.tally)(&step.canary, self.slow_ms);
            let share = canary.of as f64 / (canary.of + stable.of).max(1) as f64;
            let log_ratio = |ratio: f64| {
                canary.bad as f64 * ratio.ln()
                    - (canary.bad + stable.bad) as f64 * ((ratio - 1.0) * share).ln_1p()
            };
            counts.add(&Counts { stable, canary, log_ratios: RATIOS.map(log_ratio) });
        }
        counts
    }
}

/// One measure, over one sample or several.
#[derive(Clone, Default)]
pub(super) struct Counts {
    pub(super) stable: Tally,
    pub(super) canary: Tally,
    /// For each of [`RATIOS`].
    log_ratios: [f64; RATIOS.len()],
}

impl Counts {
    pub(super) fn add(&mut self, other: &Self) {
        self.stable.add(other.stable);
        self.canary.add(other.canary);
        for (own, other) in self.log_ratios.iter_mut().zip(other.log_ratios) {
            *own += other;
        }
    }

    pub(super) fn evidence(&self) -> f64 {
        // The cap only keeps sums of these finite.
        self.log_ratios.iter().map(|log| log.min(600.0).exp()).sum::<f64>() / RATIOS.len() as f64
    }
}
