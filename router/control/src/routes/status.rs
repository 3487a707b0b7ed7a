//! How the router and its fleet are doing: `/readyz`, `/metrics` and `/v1/admin/status`.

use axum::Json;
use axum::extract::State;
use http::StatusCode;
use serde_json::{Value, json};

use super::App;
use crate::observe::health::Severity;
use crate::observe::{health, prometheus};
use crate::releases::report;
use crate::state::RouterState;

pub(super) async fn ready(State(shared): App) -> (StatusCode, &'static str) {
    match (shared.closing.is_cancelled(), shared.pipeline.routing.is_loaded()) {
        (true, _) => (StatusCode::SERVICE_UNAVAILABLE, "draining\n"),
        (_, false) => (StatusCode::SERVICE_UNAVAILABLE, "the registry has not been read yet\n"),
        _ => (StatusCode::OK, "ready\n"),
    }
}

pub(super) async fn metrics(State(shared): App) -> String {
    tokio::task::spawn_blocking(move || prometheus::page(&shared)).await.unwrap_or_default()
}

pub(super) fn registry(shared: &RouterState) -> Value {
    let freshness = shared.pipeline.routing.freshness.borrow().clone();
    json!({"up": freshness.is_up(), "error": freshness.outage, "table_age_ms": freshness.confirmed_at.map(|at| at.elapsed().as_millis() as u64)})
}

pub(super) async fn report(State(shared): App) -> Json<Value> {
    let table = shared.pipeline.routing.table.load_full();
    let unwell = health::unwell(&table);
    let registry = registry(&shared);
    let releasing = table.releasing.iter().filter_map(|id| table.find(id.as_str()));
    let rolling = releasing.filter(|skill| {
        skill.release.as_ref().is_some_and(|it| it.canary.is_some() || it.held().is_some())
    });
    Json(json!({
        "ok": registry["up"] == true && unwell.iter().all(|skill| skill.state != Severity::Down),
        "registry": registry,
        "config_error": *shared.settings.error.lock(),
        "skills": table.each().count(),
        "instances": health::count_instances(&table),
        "unwell": unwell,
        "rollouts": rolling.map(|skill| report::report(skill)).collect::<Vec<_>>(),
    }))
}
