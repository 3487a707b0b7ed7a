//! `GET /v1/fleet`: every skill's health and traffic, trouble first.

use std::cmp::Reverse;
use std::sync::Arc;

use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::{Extension, Json};
use serde_json::{Value, json};
use skillway_pipeline::fleet::BreakerState;
use skillway_pipeline::table::{Skill, SkillVersion};

use super::Page;
use crate::catalog;
use crate::live_traffic::Rates;
use crate::observe::health;
use crate::observe::health::{Severity, Unwell};
use crate::refusal::{Reply, query};
use crate::releases::report;
use crate::routes::{App, Who, status};
use crate::state::RouterState;

fn traffic(rates: &Rates) -> Value {
    json!({"calls_per_second": rates.calls, "faults_per_second": rates.faults, "p95_ms": rates.latency.p95_ms()})
}

fn row(id: &str, skill: Option<&Arc<Skill>>, unwell: Option<&Unwell>, rates: &Rates) -> Value {
    let version = |it: &Arc<SkillVersion>| {
        let open =
            it.replicas.iter().filter(|replica| replica.report().breaker != BreakerState::Closed);
        json!({"version": it.number, "instances": it.replicas.len(), "breakers_open": open.count(), "flow": it.published.is_flow})
    };
    let stable = skill.and_then(|skill| skill.version(skill.stable()));
    let contract: Value = stable
        .and_then(|it| serde_json::from_str(it.published.stored.text.get()).ok())
        .unwrap_or_default();
    json!({
        "id": id,
        "published": skill.is_some(),
        "state": unwell.map_or(json!("healthy"), |it| json!(it.state)),
        "problems": unwell.iter().flat_map(|it| &it.problems).take(10).collect::<Vec<_>>(),
        "versions": skill.iter().flat_map(|skill| &skill.versions).map(version).collect::<Vec<_>>(),
        "rollout": skill.map(|skill| report::report(skill)),
        "qos": contract["qos"],
        "traffic": traffic(rates),
    })
}

pub(crate) async fn list(
    State(shared): App,
    Extension(caller): Who,
    page: Result<Query<Page>, QueryRejection>,
) -> Reply {
    let page = query(page)?;
    let (rates, routers) = shared.live_traffic.take().await;
    let list = move |shared: &RouterState| {
        let table = shared.pipeline.routing.table.load_full();
        let idle = Rates::default();
        let unwell = health::unwell(&table);
        let by_id: std::collections::HashMap<&str, &Unwell> =
            unwell.iter().map(|it| (it.id.as_str(), it)).collect();
        let published = table
            .each()
            .filter(|skill| catalog::may_see(shared, &caller, skill))
            .map(|skill| (skill.id.as_str(), Some(skill)));
        let unpublished = unwell
            .iter()
            .filter(|it| caller.admin && table.find(&it.id).is_none())
            .map(|it| (it.id.as_str(), None));
        let mut all: Vec<_> = published
            .chain(unpublished)
            .map(|(id, skill)| (id, skill, by_id.get(id).copied(), rates.get(id).unwrap_or(&idle)))
            .collect();
        let mut total = Rates::default();
        for (.., rates) in &all {
            total.add(rates);
        }
        let count = |state| {
            all.iter()
                .filter(|(_, _, unwell, _)| unwell.is_some_and(|it| it.state == state))
                .count()
        };
        let mut summary = json!({
            "registry": status::registry(shared), "config_error": shared.settings.error.lock().as_ref().filter(|_| caller.admin),
            "routers": routers, "instances": health::count_instances(&table), "total": all.len(), "traffic": traffic(&total),
            "down": count(Severity::Down), "degraded": count(Severity::Degraded), "warning": count(Severity::Warning),
        });
        all.retain(|(id, ..)| page.finds(id));
        // Not by rate, which would shuffle the rows at every look.
        all.sort_unstable_by_key(|(id, _, unwell, rates)| {
            (
                unwell.is_none(),
                unwell.map(|it| it.state),
                Reverse((rates.faults > 0.0, rates.calls > 0.0)),
                *id,
            )
        });
        summary["matching"] = all.len().into();
        summary["skills"] =
            page.of(all).map(|(id, skill, unwell, rates)| row(id, skill, unwell, rates)).collect();
        Json(summary)
    };
    Ok(shared.off_the_call_path(list).await?)
}
