//! Puts comparisons together, across callers and across skills.
//!
//! The mean of several likelihood ratios keeps the bound that each has. So looking at each skill and each
//! caller by itself brings no more false alarms, and costs only a few more events.

use std::collections::{BTreeMap, BTreeSet};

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
    pub(super) each_caller: Vec<Sample>,
    /// By the caller that is left out.
    all_but_each: BTreeMap<&'a str, Sample>,
    /// Without those who were counted together, among whom any caller may be.
    named_callers: Sample,
    has_several_callers: bool,
}

impl<'a> SkillSamples<'a> {
    pub(super) fn new(id: &'a SkillId, evidence: &'a Evidence) -> Self {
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
        let callers: BTreeSet<&str> =
            steps().flat_map(|step| step.by_caller.keys()).map(String::as_str).collect();
        // On another router, a caller may have been counted among the others.
        let all_but =
            |left_out: &str| sample_of(&|caller| caller != left_out && caller != OTHER_CALLERS);
        Self {
            id,
            all: Sample::new(steps().map(|step| step.all.clone()).collect()),
            each_caller: callers.iter().map(|only| sample_of(&|caller| caller == *only)).collect(),
            all_but_each: callers.iter().map(|caller| (*caller, all_but(caller))).collect(),
            named_callers: all_but(OTHER_CALLERS),
            has_several_callers: callers.len() > 1 || evidence.has_several_callers,
        }
    }

    fn finding_of_all(&self, measure: &Measure) -> Finding<'a> {
        Finding::of(self.all.compare(measure), Some(self.id), false)
    }

    fn finding_of_part(&self, part: &Sample, measure: &Measure) -> Finding<'a> {
        Finding::of(part.compare(measure), Some(self.id), true)
    }

    fn finding_without(&self, caller: &str, measure: &Measure) -> Finding<'a> {
        self.finding_of_part(self.all_but_each.get(caller).unwrap_or(&self.named_callers), measure)
    }

    /// One caller's flood of easy calls is in only some of the comparisons.
    fn finding_across_callers(&self, measure: &Measure) -> Finding<'a> {
        if !self.has_several_callers {
            return self.finding_of_all(measure);
        }
        let of_part = |sample: &Sample| self.finding_of_part(sample, measure);
        let of_each = Finding::mean(self.each_caller.iter().map(of_part));
        let of_the_rest = Finding::mean(self.all_but_each.values().map(of_part));
        Finding::mean([of_each, of_the_rest, self.finding_of_all(measure)])
    }
}

/// For what a caller can make at will: it has to hold whichever caller is left out. That is asked of all
/// skills at once, since anyone can become the only caller of an idle one.
fn find_despite_any_caller<'a>(skills: &[SkillSamples<'a>], measure: &Measure) -> Finding<'a> {
    let callers: BTreeSet<&str> =
        skills.iter().flat_map(|skill| skill.all_but_each.keys().copied()).collect();
    let has_several = callers.len() > 1 || skills.iter().any(|skill| skill.has_several_callers);
    let without = |caller: &str| {
        Finding::mean(skills.iter().map(|skill| skill.finding_without(caller, measure)))
    };
    let findings = callers.into_iter().filter(|_| has_several).map(without);
    let weakest = findings.min_by(|a, b| a.evidence.total_cmp(&b.evidence));
    weakest
        .unwrap_or_else(|| Finding::mean(skills.iter().map(|skill| skill.finding_of_all(measure))))
}

/// Returns the finding, and the counts of all calls.
pub(super) fn find<'a>(skills: &[SkillSamples<'a>], measure: &Measure) -> (Finding<'a>, Counts) {
    let mut total = Counts::default();
    for skill in skills {
        total.add(&skill.all.compare(measure));
    }
    if measure.is_up_to_callers {
        return (find_despite_any_caller(skills, measure), total);
    }
    let of_each = Finding::mean(skills.iter().map(|skill| skill.finding_across_callers(measure)));
    if skills.len() < 2 {
        return (of_each, total);
    }
    // Together they show sooner what has made every skill a little worse.
    (Finding::mean([Finding::of(total.clone(), None, false), of_each]), total)
}
