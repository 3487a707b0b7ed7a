//! How the router and its fleet are doing: `/readyz`, `/metrics` and `/v1/admin/status`.

use std::collections::HashSet;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use http::StatusCode;
use serde::Serialize;
use serde_json::{Value, json};
use skillway_contracts::Version;
use skillway_registry::Status;

use super::{Shared, rollouts};
use crate::fleet::{BreakerState, Replica};
use crate::table::{Skill, Table};

pub(super) async fn ready(State(shared): State<Arc<Shared>>) -> (StatusCode, &'static str) {
    match (shared.closing.is_cancelled(), shared.pipeline.current.is_loaded()) {
        (true, _) => (StatusCode::SERVICE_UNAVAILABLE, "draining\n"),
        (_, false) => (StatusCode::SERVICE_UNAVAILABLE, "the registry has not been read yet\n"),
        _ => (StatusCode::OK, "ready\n"),
    }
}

fn count_instances(skills: &[&Arc<Skill>]) -> usize {
    let replicas =
        skills.iter().flat_map(|skill| &skill.versions).flat_map(|version| &version.replicas);
    replicas.map(|replica| &replica.instance.address).collect::<HashSet<_>>().len()
}

pub(super) async fn metrics(State(shared): State<Arc<Shared>>) -> String {
    let freshness = shared.pipeline.current.freshness.borrow().clone();
    let table = shared.pipeline.current.table.load_full();
    let skills = table.skills();
    let is_up = freshness.confirmed_at.is_some() && freshness.outage.is_none();
    let age = freshness.confirmed_at.map_or(f64::NAN, |at| at.elapsed().as_secs_f64());
    let in_flight: u32 = skills
        .iter()
        .map(|skill| skill.limits.in_flight.load(std::sync::atomic::Ordering::Relaxed))
        .sum();
    let dropped = shared.log.as_ref().map_or(0, |log| log.dropped());
    let embedded = shared.finder.embeddings.as_ref().map_or(0, |embeddings| embeddings.count());
    let metrics = [
        (
            "table_age_seconds",
            "gauge",
            "Time since the registry last vouched for the routing table.",
            age,
        ),
        (
            "registry_up",
            "gauge",
            "Whether the router is following the registry.",
            f64::from(u8::from(is_up)),
        ),
        ("skills", "gauge", "Skills in the table.", skills.len() as f64),
        ("instances", "gauge", "Workers in the table.", count_instances(&skills) as f64),
        ("skills_embedded", "gauge", "Skills that search can match by meaning.", embedded as f64),
        (
            "calls_in_flight",
            "gauge",
            "Calls that hold one of their skill's slots.",
            in_flight.into(),
        ),
        (
            "call_log_dropped_total",
            "counter",
            "Lines that the call log could not take.",
            dropped as f64,
        ),
    ];
    metrics.map(|(name, kind, help, value)| format!("# HELP skillway_{name} {help}\n# TYPE skillway_{name} {kind}\nskillway_{name} {value}\n")).concat()
}

/// Worst first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
enum Severity {
    /// No instance can take the skill's unpinned calls.
    Down,
    /// Only degraded ones can.
    Degraded,
    /// Calls are served in full, but something needs a look.
    Warning,
}

#[derive(Serialize)]
struct Unwell {
    id: String,
    state: Severity,
    problems: Vec<Problem>,
}

#[derive(Serialize)]
struct Problem {
    version: Version,
    instance: Option<String>,
    reason: String,
}

pub(super) async fn report(State(shared): State<Arc<Shared>>) -> Json<Value> {
    let freshness = shared.pipeline.current.freshness.borrow().clone();
    let table = shared.pipeline.current.table.load_full();
    let skills = table.skills();
    let mut unwell: Vec<Unwell> =
        skills.iter().filter_map(|skill| examine(skill, &table)).collect();
    let unpublished =
        table.refused.keys().filter(|id| !skills.iter().any(|skill| skill.id == **id));
    unwell.extend(unpublished.map(|id| Unwell {
        id: id.to_string(),
        state: Severity::Down,
        problems: refusals(&table, id).collect(),
    }));
    unwell.sort_by_key(|skill| skill.state);
    let is_rolling = |skill: &&&Arc<Skill>| {
        skill.release.as_ref().is_some_and(|release| release.canary.is_some())
    };
    let is_up = freshness.confirmed_at.is_some() && freshness.outage.is_none();
    Json(json!({
        "ok": is_up && unwell.iter().all(|skill| skill.state != Severity::Down),
        "registry": {"up": is_up, "error": freshness.outage, "table_age_ms": freshness.confirmed_at.map(|at| at.elapsed().as_millis() as u64)},
        "skills": skills.len(),
        "instances": count_instances(&skills),
        "unwell": unwell,
        "rollouts": skills.iter().filter(is_rolling).map(|skill| rollouts::report(skill)).collect::<Vec<_>>(),
    }))
}

fn refusals<'a>(
    table: &'a Table,
    id: &skillway_contracts::SkillId,
) -> impl Iterator<Item = Problem> + 'a {
    let refused = table.refused.get(id).into_iter().flatten().cloned();
    refused.map(|(version, address, reason)| Problem { version, instance: Some(address), reason })
}

fn examine(skill: &Skill, table: &Table) -> Option<Unwell> {
    let mut problems = Vec::new();
    let mut note = |version: &Version, instance: Option<&String>, reason: String| {
        problems.push(Problem { version: version.clone(), instance: instance.cloned(), reason });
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
        if let Some(flaw) = version.published.known_flaw() {
            note(&version.number, None, format!("this router cannot enforce its contract: {flaw}"));
        }
        for replica in &version.replicas {
            ailment(replica)
                .into_iter()
                .for_each(|reason| note(&version.number, Some(&replica.instance.address), reason));
        }
    }
    problems.extend(refusals(table, &skill.id));

    let serving = stand_in
        .or(skill.version(skill.stable()))
        .filter(|version| version.published.known_flaw().is_none());
    let reports =
        serving.into_iter().flat_map(|version| &version.replicas).map(|replica| replica.report());
    let state = match reports
        .filter(|report| report.breaker == BreakerState::Closed)
        .map(|report| report.status)
        .min()
    {
        _ if serving.is_some_and(|version| version.published.is_flow) => Severity::Warning,
        Some(Status::Healthy) => Severity::Warning,
        Some(Status::Degraded) => Severity::Degraded,
        _ => Severity::Down,
    };
    (!problems.is_empty()).then(|| Unwell { id: skill.id.to_string(), state, problems })
}

fn ailment(replica: &Replica) -> Option<String> {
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
