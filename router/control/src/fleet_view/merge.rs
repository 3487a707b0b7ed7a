//! Puts the routers' views of each skill's health together.
//!
//! A breaker is one router's own, and moves only when that router makes calls. So that of a router which has
//! stopped calling a skill counts while it is fresh, and not at all once another has been answered there since.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use skillway_pipeline::clock::now_ms;
use skillway_pipeline::table::Table;

use super::report::replica_key;
use super::{Rates, RouterReport};
use crate::api::status::{Condition, Trouble, Unwell};
use crate::health;

/// An answer must be this much later than a fault to outdate it, since routers' clocks differ a little.
const CLEARLY_LATER_MS: i64 = 2000;
/// A fault that is older does not show that a skill is down. The next call would be let through.
const OLD_FAULT_MS: i64 = 60_000;
const MAX_IN_DOUBT: usize = 500;

fn key_of(skill: &str, problem: &Trouble) -> String {
    replica_key(skill, &problem.version, problem.instance.as_deref().unwrap_or_default())
}

fn is_of_old_fault(problem: &Trouble) -> bool {
    problem.last_fault_ms.is_some_and(|ms| ms < now_ms() - OLD_FAULT_MS)
}

/// Whether other routers could not see this for themselves.
pub(super) fn is_news(problem: &Trouble) -> bool {
    problem.reason == health::OVERLOADED
        || (problem.last_fault_ms.is_some() && !is_of_old_fault(problem))
}

/// When this router first saw each problem that it still sees.
#[derive(Default)]
pub(super) struct FirstSeen(HashMap<(String, String), i64>);

impl FirstSeen {
    pub(super) fn examine(&mut self, table: &Table) -> Vec<Unwell> {
        let before = std::mem::take(&mut self.0);
        let mut unwell = health::unwell(table);
        for skill in &mut unwell {
            for problem in &mut skill.problems {
                let key = (key_of(&skill.id, problem), problem.reason.clone());
                let first_seen = problem
                    .since_ms
                    .or(before.get(&key).copied())
                    .or(problem.last_fault_ms)
                    .unwrap_or_else(now_ms);
                problem.since_ms = Some(first_seen);
                self.0.insert(key, first_seen);
            }
        }
        unwell
    }
}

pub(super) fn in_doubt<'a>(reports: impl Iterator<Item = &'a RouterReport>) -> BTreeSet<String> {
    let of_skill = |skill: &'a Unwell| {
        let breakers = skill.problems.iter().filter(|problem| problem.last_fault_ms.is_some());
        breakers.map(|problem| key_of(&skill.id, problem))
    };
    reports.flat_map(|report| &report.unwell).flat_map(of_skill).take(MAX_IN_DOUBT).collect()
}

/// When each of the replicas `in_doubt` last answered this router, unless it has had a fault since.
pub(super) fn last_answers(table: &Table, in_doubt: &BTreeSet<String>) -> BTreeMap<String, i64> {
    let ids: BTreeSet<&str> = in_doubt.iter().filter_map(|key| key.split(' ').next()).collect();
    let versions =
        ids.into_iter().filter_map(|id| table.find(id)).flat_map(|skill| &skill.versions);
    let mut answers = BTreeMap::new();
    for replica in versions.flat_map(|version| &version.replicas) {
        let key = replica_key(replica.skill.as_str(), &replica.version, &replica.instance.address);
        let report = replica.report();
        let is_latest =
            |age: &u64| report.last_fault_age_ms.is_none_or(|fault_age| *age < fault_age);
        if let Some(age) =
            report.last_answer_age_ms.filter(is_latest).filter(|_| in_doubt.contains(&key))
        {
            answers.insert(key, now_ms() - age as i64);
        }
    }
    answers
}

/// What a skill's condition would be if the breaker of this problem were closed.
type IfClosed<'a> = &'a dyn Fn(&str, &Trouble) -> Condition;

/// The view that `seen_by` has of a skill, without what other routers know to be over.
fn corrected(
    mut skill: Unwell,
    seen_by: &RouterReport,
    reports: &[&RouterReport],
    if_closed: IfClosed,
) -> Option<Unwell> {
    if seen_by.skills.get(&skill.id).is_some_and(|rates| rates.latest.calls > 0) {
        return Some(skill);
    }
    let is_outdated = |problem: &Trouble| {
        let Some(fault_ms) = problem.last_fault_ms else { return false };
        let key = key_of(&skill.id, problem);
        reports
            .iter()
            .filter_map(|it| it.answered_ms.get(&key))
            .any(|ms| *ms > fault_ms + CLEARLY_LATER_MS)
    };
    for problem in skill.problems.iter().filter(|it| is_outdated(it) || is_of_old_fault(it)) {
        skill.state = skill.state.max(if_closed(&skill.id, problem));
    }
    skill.problems.retain(|problem| !is_outdated(problem));
    (!skill.problems.is_empty()).then_some(skill)
}

impl Unwell {
    fn absorb(&mut self, router: &str, seen: Unwell) {
        self.state = self.state.min(seen.state);
        for problem in seen.problems {
            let is_the_same = |it: &&mut Trouble| {
                (&it.version, &it.build, &it.instance, &it.reason)
                    == (&problem.version, &problem.build, &problem.instance, &problem.reason)
            };
            match self.problems.iter_mut().find(is_the_same) {
                Some(known) => {
                    known.since_ms = known.since_ms.into_iter().chain(problem.since_ms).min();
                    known.last_fault_ms = known.last_fault_ms.max(problem.last_fault_ms);
                    known.routers.push(router.into());
                    for caller in problem.callers {
                        if !known.callers.contains(&caller) {
                            known.callers.push(caller);
                        }
                    }
                }
                None => self.problems.push(Trouble { routers: vec![router.into()], ..problem }),
            }
        }
    }
}

/// No breaker opens for a flow, or for a few slow calls, but such a skill is not healthy either.
fn failing_by_its_traffic(table: &Table, id: &str, rates: &Rates) -> Option<Unwell> {
    let skill = table.find(id).filter(|_| rates.is_failing())?;
    let reason = "most of its latest calls failed or fell back".into();
    let problem = Trouble {
        since_ms: rates.failing_since_ms,
        ..Trouble::new(skill.stable().clone(), reason)
    };
    Some(Unwell { id: id.into(), state: Condition::Warning, problems: vec![problem] })
}

/// Worst first. The first of `reports` is this router's.
pub(super) fn merge(
    table: &Table,
    reports: &[&RouterReport],
    rates: &BTreeMap<String, Rates>,
    if_closed: IfClosed,
) -> Vec<Unwell> {
    let mut merged = BTreeMap::<String, Unwell>::new();
    for report in reports {
        let correct = |skill: &Unwell| corrected(skill.clone(), report, reports, if_closed);
        for seen in report.unwell.iter().filter_map(correct) {
            let empty =
                || Unwell { id: seen.id.clone(), state: Condition::Healthy, problems: Vec::new() };
            merged.entry(seen.id.clone()).or_insert_with(empty).absorb(&report.identity.name, seen);
        }
    }
    for failing in rates.iter().filter_map(|(id, rates)| failing_by_its_traffic(table, id, rates)) {
        merged.entry(failing.id.clone()).or_insert(failing);
    }
    let mut unwell = Vec::from_iter(merged.into_values());
    unwell.sort_by_key(|skill| skill.state);
    unwell
}

#[cfg(test)]
mod tests {
    use skillway_contracts::Version;

    use super::*;

    fn with_open_breaker(fault_age_ms: i64) -> RouterReport {
        let problem = Trouble {
            instance: Some("worker:1".into()),
            last_fault_ms: Some(now_ms() - fault_age_ms),
            ..Trouble::new(Version::new(1, 0, 0), "breaker open".into())
        };
        let skill =
            Unwell { id: "shop.price".into(), state: Condition::Down, problems: vec![problem] };
        RouterReport { unwell: vec![skill], ..RouterReport::default() }
    }

    fn answered_by(instance: &str, age_ms: i64) -> RouterReport {
        let answer = (replica_key("shop.price", &"1.0.0", instance), now_ms() - age_ms);
        RouterReport { answered_ms: [answer].into(), ..RouterReport::default() }
    }

    fn is_merged_as(reports: [&RouterReport; 2], expected: Condition) -> bool {
        let merged =
            merge(&Table::default(), &reports, &BTreeMap::new(), &|_, _| Condition::Warning);
        merged.first().map_or(Condition::Healthy, |skill| skill.state) == expected
    }

    #[test]
    fn a_breaker_counts_until_its_own_replica_has_answered_since() {
        let open = with_open_breaker(10_000);
        assert!(is_merged_as([&RouterReport::default(), &open], Condition::Down));
        assert!(is_merged_as([&answered_by("worker:1", 20_000), &open], Condition::Down));
        assert!(is_merged_as([&answered_by("worker:2", 0), &open], Condition::Down));
        assert!(is_merged_as([&answered_by("worker:1", 0), &open], Condition::Healthy));
    }

    #[test]
    fn the_breaker_of_a_router_that_still_calls_counts_whoever_else_is_answered() {
        let mut open = with_open_breaker(10_000);
        open.skills.entry("shop.price".into()).or_default().latest.calls = 1;
        assert!(is_merged_as([&answered_by("worker:1", 0), &open], Condition::Down));
    }

    #[test]
    fn an_old_fault_lifts_nothing_if_its_instance_would_not_serve_anyway() {
        let open = with_open_breaker(540_000);
        let merged = merge(&Table::default(), &[&open], &BTreeMap::new(), &|_, _| Condition::Down);
        assert!(merged[0].state == Condition::Down);
    }

    #[test]
    fn an_old_fault_is_only_a_warning() {
        assert!(is_merged_as(
            [&with_open_breaker(540_000), &RouterReport::default()],
            Condition::Warning
        ));
    }
}
