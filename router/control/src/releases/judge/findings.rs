//! Puts comparisons together, across callers and across skills.
//!
//! The mean of several likelihood ratios keeps the bound that each has. So looking at each skill and each
//! caller by itself brings no more false alarms, and costs only a few more events.

use std::collections::BTreeSet;

use skillway_contracts::SkillId;
use skillway_pipeline::counters::canary_stats::{Evidence, OTHER_CALLERS, Sides, Step};

use super::measures::{Counts, Measure, Sample};

/// What one measure says against the canary.
#[derive(Clone)]
pub(super) struct Finding<'a> {
    pub(super) evidence: f64,
    /// The comparison that says it most plainly.
    pub(super) telling: Counts,
    /// `None` if that is of all skills together.
    pub(super) skill: Option<&'a SkillId>,
    pub(super) is_of_some_callers: bool,
}

impl<'a> Finding<'a> {
    fn of(counts: Counts, skill: Option<&'a SkillId>, is_of_some_callers: bool) -> Self {
        Self { evidence: counts.evidence(), telling: counts, skill, is_of_some_callers }
    }

    fn mean(findings: impl IntoIterator<Item = Self>) -> Self {
        let findings: Vec<Self> = findings.into_iter().collect();
        let evidence = findings.iter().map(|it| it.evidence).sum::<f64>() / findings.len() as f64;
        // Of equals, the last.
        let plainest = findings
            .into_iter()
            .max_by(|a, b| a.telling.evidence().total_cmp(&b.telling.evidence()));
        plainest.map_or_else(
            || Self::of(Counts::default(), None, false),
            |plainest| Self { evidence, ..plainest },
        )
    }
}

/// The ways of looking at one skill's calls.
pub(super) struct SkillSamples<'a> {
    pub(super) id: &'a SkillId,
    pub(super) all: Sample,
    /// Both are empty while the skill has one caller.
    pub(super) each_caller: Vec<Sample>,
    all_but_each: Vec<Sample>,
}

impl<'a> SkillSamples<'a> {
    pub(super) fn new(id: &'a SkillId, evidence: &Evidence) -> Self {
        let steps = || evidence.steps.values();
        let sample_of = |is_in: &dyn Fn(&str) -> bool| {
            let sum = |step: &Step| {
                let mut sum = Sides::default();
                for (_, sides) in step.by_caller.iter().filter(|(caller, _)| is_in(caller)) {
                    sum.add(sides);
                }
                sum
            };
            Sample::new(steps().map(sum).collect())
        };
        let mut callers: BTreeSet<&str> =
            steps().flat_map(|step| step.by_caller.keys()).map(String::as_str).collect();
        if callers.len() < 2 && !evidence.has_several_callers {
            callers.clear();
        }
        // On another router, a caller may have been counted among the others.
        let all_but =
            |left_out: &&str| sample_of(&|caller| caller != *left_out && caller != OTHER_CALLERS);
        Self {
            id,
            all: Sample::new(steps().map(|step| step.all.clone()).collect()),
            each_caller: callers.iter().map(|only| sample_of(&|caller| caller == *only)).collect(),
            all_but_each: callers.iter().map(all_but).collect(),
        }
    }

    fn finding(&self, measure: &Measure) -> Finding<'a> {
        let of_all = Finding::of(self.all.compare(measure), Some(self.id), false);
        let of_part = |sample: &Sample| Finding::of(sample.compare(measure), Some(self.id), true);
        if self.each_caller.is_empty() {
            return of_all;
        }
        if measure.is_up_to_callers {
            // It has to hold whichever caller is left out.
            let weakest = self
                .all_but_each
                .iter()
                .map(of_part)
                .min_by(|a, b| a.evidence.total_cmp(&b.evidence));
            return weakest.unwrap_or(of_all);
        }
        // One caller's flood of easy calls is in only some of these.
        let of_each = Finding::mean(self.each_caller.iter().map(of_part));
        let of_the_rest = Finding::mean(self.all_but_each.iter().map(of_part));
        Finding::mean([of_each, of_the_rest, of_all])
    }
}

/// Returns the finding, and the counts of all calls.
pub(super) fn find<'a>(skills: &[SkillSamples<'a>], measure: &Measure) -> (Finding<'a>, Counts) {
    let mut total = Counts::default();
    for skill in skills {
        total.add(&skill.all.compare(measure));
    }
    let of_each = Finding::mean(skills.iter().map(|skill| skill.finding(measure)));
    if skills.len() < 2 || measure.is_up_to_callers {
        return (of_each, total);
    }
    // Together they show sooner what has made every skill a little worse.
    (Finding::mean([Finding::of(total.clone(), None, false), of_each]), total)
}
