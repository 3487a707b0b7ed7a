//! Which skills are unwell, and why.

use std::collections::HashSet;
use std::sync::Arc;

use skillway_contracts::SkillId;
use skillway_pipeline::clock::now_ms;
use skillway_pipeline::fleet::{BreakerState, Replica, Report};
use skillway_pipeline::table::{RefusedOffer, Skill, SkillVersion, Table};
use skillway_registry::Status;

use crate::api::status::{Condition, Trouble, Unwell};

pub(crate) const OVERLOADED: &str = "overloaded: calls wait long or are refused";

fn refusals<'a>(table: &'a Table, id: &SkillId) -> impl Iterator<Item = Trouble> + 'a {
    table.refused.get(id).into_iter().flatten().cloned().map(|refused| Trouble {
        build: refused.build.map(|build| build.id),
        instance: Some(refused.address),
        ..Trouble::new(refused.version, refused.reason)
    })
}

fn trouble_with(version: &SkillVersion, reason: String) -> Trouble {
    Trouble { build: version.build_label(), ..Trouble::new(version.number.clone(), reason) }
}

/// Where calls do not go as the release says.
fn release_problems(skill: &Skill) -> Vec<Trouble> {
    let stable = skill.stable_version();
    let with_stable = |reason: String| Trouble {
        build: stable.and_then(|it| it.build_label()),
        ..Trouble::new(skill.stable().clone(), reason)
    };
    let mut problems = Vec::new();
    if let Some(stand_in) = skill.stand_in() {
        problems.push(with_stable(skill.standing_in(stand_in)));
    } else if !stable.is_some_and(|it| it.is_live()) {
        problems.push(match skill.unreleased_alternative() {
            Some((situation, label)) => Trouble {
                remedy: Some(skill.how_to_release(label)),
                ..with_stable(format!("no instance; {situation}"))
            },
            None => with_stable("no instance".into()),
        });
    }
    let idle_canary = || "the canary has no instance, so stable takes its calls".to_owned();
    match (skill.canary_version(), skill.canary().and_then(|canary| canary.version.version())) {
        (Some(canary), _) if !canary.is_running() => {
            problems.push(trouble_with(canary, idle_canary()))
        }
        (None, Some(unpublished)) if skill.deployment.is_none() => {
            problems.push(Trouble { version: unpublished.clone(), ..with_stable(idle_canary()) })
        }
        _ => {}
    }
    let owner = |name: Option<&String>| {
        name.map_or("workers with no deployment".into(), |name| format!("the deployment {name}"))
    };
    for other in skill.versions.iter().filter(|it| !skill.is_own(it) && !it.replicas.is_empty()) {
        let first = owner(skill.deployment.as_ref().map(|it| &it.name));
        let reason = format!(
            "it is also served by {}, but its calls go to {first}, which had it first",
            owner(other.deployment())
        );
        problems.push(trouble_with(other, reason));
    }
    problems
}

/// Going by the replicas that `is_usable` lets through.
fn condition_of(skill: &Skill, is_usable: impl Fn(&SkillVersion, &Report) -> bool) -> Condition {
    let stand_in = skill.stand_in();
    let serving = stand_in.map(|it| it.version).or(skill.stable_version());
    let serving = serving.filter(|version| version.published.compile_error().is_none());
    let best = serving.and_then(|version| {
        let reports = version.replicas.iter().map(|replica| replica.report());
        reports.filter(|report| is_usable(version, report)).map(|report| report.status).min()
    });
    match best {
        _ if !skill.is_in_catalog() || serving.is_some_and(|version| version.published.is_flow) => {
            Condition::Warning
        }
        Some(Status::Healthy) if stand_in.is_none_or(|it| it.is_proven) => Condition::Warning,
        Some(Status::Healthy | Status::Degraded) => Condition::Degraded,
        _ => Condition::Down,
    }
}

/// What the instance that `problem` is about would make of its skill, if its breaker were closed.
pub(crate) fn condition_if_closed(table: &Table, id: &str, problem: &Trouble) -> Condition {
    let is_that_one = |version: &SkillVersion, report: &Report| {
        version.number == problem.version
            && version.build_label() == problem.build
            && problem.instance.as_ref() == Some(&report.address)
    };
    table.find(id).map_or(Condition::Down, |skill| condition_of(skill, is_that_one))
}

pub(crate) fn examine(skill: &Skill, table: &Table) -> Option<Unwell> {
    let mut problems = if skill.is_in_catalog() { release_problems(skill) } else { Vec::new() };
    for version in &skill.versions {
        if let Some(flaw) = version.published.compile_error() {
            problems.push(trouble_with(
                version,
                format!("this router cannot enforce its contract: {flaw}"),
            ));
        }
        problems.extend(version.replicas.iter().filter_map(|replica| problem_of(version, replica)));
    }
    problems.extend(skill.counters.queue.overload().map(|overload| Trouble {
        since_ms: Some(overload.since_ms),
        callers: overload.callers,
        ..Trouble::new(skill.stable().clone(), OVERLOADED.into())
    }));
    problems.extend(refusals(table, &skill.id));
    (!problems.is_empty()).then(|| Unwell {
        id: skill.id.to_string(),
        state: condition_of(skill, |_, report| report.breaker == BreakerState::Closed),
        problems,
    })
}

fn problem_of(version: &SkillVersion, replica: &Replica) -> Option<Trouble> {
    let report = replica.report();
    let mut last_fault_ms = None;
    let reason = match report.status {
        Status::Unavailable => format!("unavailable: {}", report.reason),
        _ if report.breaker != BreakerState::Closed => {
            last_fault_ms = report.last_fault_age_ms.map(|age| now_ms() - age as i64);
            format!("breaker open after: {}", report.last_fault)
        }
        Status::Degraded => format!("degraded: {}", report.reason),
        _ if report.slower_than_promised => "taking over twice its promised p95".into(),
        _ if !report.registered => "its lease has lapsed, but it still answers".into(),
        Status::Healthy => return None,
    };
    Some(Trouble { instance: Some(report.address), last_fault_ms, ..trouble_with(version, reason) })
}

/// Worst first, with the skills that could not even be published.
pub(crate) fn unwell(table: &Table) -> Vec<Unwell> {
    let mut unwell: Vec<Unwell> = table.all().filter_map(|skill| examine(skill, table)).collect();
    // What is broken only in a build that takes no calls has taken nothing down.
    let is_of_waiting_build = |refused: &RefusedOffer| {
        refused.build.as_ref().is_some_and(|build| {
            let deployment = table.deployments.get(&build.deployment);
            deployment
                .is_some_and(|it| it.release.stable != build.id && it.stand_in() != Some(&build.id))
        })
    };
    let unpublished = table.refused.iter().filter(|(id, _)| table.find(id.as_str()).is_none());
    unwell.extend(unpublished.map(|(id, refused)| Unwell {
        id: id.to_string(),
        state: if refused.iter().all(is_of_waiting_build) {
            Condition::Warning
        } else {
            Condition::Down
        },
        problems: refusals(table, id).collect(),
    }));
    unwell.sort_by(|a, b| (a.state, &a.id).cmp(&(b.state, &b.id)));
    unwell
}

/// The workers that serve any of `skills`.
pub(crate) fn count_instances<'a>(skills: impl Iterator<Item = &'a Arc<Skill>>) -> usize {
    let replicas = skills.flat_map(|skill| &skill.versions).flat_map(|version| &version.replicas);
    replicas.map(|replica| &replica.instance.address).collect::<HashSet<_>>().len()
}
