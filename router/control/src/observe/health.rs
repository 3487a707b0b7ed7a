//! Which skills are unwell, and why.

use std::collections::HashSet;

use skillway_contracts::Version;
use skillway_pipeline::fleet::{BreakerState, Replica};
use skillway_pipeline::table::{Skill, Table};
use skillway_registry::Status;

use crate::api::status::{Condition, Trouble, Unwell};

fn refusals<'a>(
    table: &'a Table,
    id: &skillway_contracts::SkillId,
) -> impl Iterator<Item = Trouble> + 'a {
    let refused = table.refused.get(id).into_iter().flatten().cloned();
    refused.map(|(version, address, reason)| Trouble { version, instance: Some(address), reason })
}

pub fn examine(skill: &Skill, table: &Table) -> Option<Unwell> {
    let mut problems = Vec::new();
    let mut note = |version: &Version, instance: Option<&String>, reason: String| {
        problems.push(Trouble { version: version.clone(), instance: instance.cloned(), reason });
    };
    let is_live = |number| skill.version(number).is_some_and(|version| version.is_live());
    let stand_in = skill.stand_in();
    if let Some(stand_in) = stand_in {
        note(
            skill.stable(),
            None,
            format!("stable has no instance, so the compatible {} stands in", stand_in.number),
        );
    } else if !is_live(skill.stable()) {
        note(
            skill.stable(),
            None,
            format!(
                "no instance{}",
                skill.release_advice().map(|advice| format!("; {advice}")).unwrap_or_default()
            ),
        );
    }
    if let Some(canary) = skill
        .release
        .as_ref()
        .and_then(|release| release.canary.as_ref())
        .filter(|canary| !is_live(&canary.version))
    {
        note(&canary.version, None, "the canary has no instance, so stable takes its calls".into());
    }
    for version in &skill.versions {
        if let Some(flaw) = version.published.compile_error() {
            note(&version.number, None, format!("this router cannot enforce its contract: {flaw}"));
        }
        for replica in &version.replicas {
            if let Some(reason) = problem_of(replica) {
                note(&version.number, Some(&replica.instance.address), reason);
            }
        }
    }
    problems.extend(refusals(table, &skill.id));

    let serving = stand_in
        .or(skill.version(skill.stable()))
        .filter(|version| version.published.compile_error().is_none());
    let reports =
        serving.into_iter().flat_map(|version| &version.replicas).map(|replica| replica.report());
    let state = match reports
        .filter(|report| report.breaker == BreakerState::Closed)
        .map(|report| report.status)
        .min()
    {
        _ if serving.is_some_and(|version| version.published.is_flow) => Condition::Warning,
        Some(Status::Healthy) => Condition::Warning,
        Some(Status::Degraded) => Condition::Degraded,
        _ => Condition::Down,
    };
    (!problems.is_empty()).then(|| Unwell { id: skill.id.to_string(), state, problems })
}

fn problem_of(replica: &Replica) -> Option<String> {
    let report = replica.report();
    Some(match report.status {
        Status::Unavailable => format!("unavailable: {}", report.reason),
        _ if report.breaker != BreakerState::Closed => {
            format!("breaker open after: {}", report.last_fault)
        }
        Status::Degraded => format!("degraded: {}", report.reason),
        _ if report.slower_than_promised => "taking over twice its promised p95".into(),
        _ if !report.registered => "its lease has lapsed, but it still answers".into(),
        Status::Healthy => return None,
    })
}

/// Worst first, with the skills that could not even be published.
pub fn unwell(table: &Table) -> Vec<Unwell> {
    let mut unwell: Vec<Unwell> = table.each().filter_map(|skill| examine(skill, table)).collect();
    let unpublished = table.refused.keys().filter(|id| table.find(id.as_str()).is_none());
    unwell.extend(unpublished.map(|id| Unwell {
        id: id.to_string(),
        state: Condition::Down,
        problems: refusals(table, id).collect(),
    }));
    unwell.sort_by(|a, b| (a.state, &a.id).cmp(&(b.state, &b.id)));
    unwell
}

pub(crate) fn count_instances(table: &Table) -> usize {
    let replicas =
        table.each().flat_map(|skill| &skill.versions).flat_map(|version| &version.replicas);
    replicas.map(|replica| &replica.instance.address).collect::<HashSet<_>>().len()
}
