//! How the router and its fleet are doing.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use http::StatusCode;
use skillway_pipeline::table::{Skill, Table};
use skillway_pipeline::{DEPLOYMENTS_FEATURE, OFF_SWITCH_FEATURE};
use tokio::time::timeout;

use super::App;
use crate::api::status::{Condition, FleetStatus, RegistryStatus};
use crate::fleet_view::Routers;
use crate::health;
use crate::observe::{config_guards, prometheus};
use crate::off_switches;
use crate::releases::subject::Subject;
use crate::releases::{report, unreleased};
use crate::state::RouterState;

/// A status must not wait for a registry that is away.
const ROLL_CALL_PATIENCE: Duration = Duration::from_secs(1);

pub(super) async fn alive() -> String {
    "ok\n".into()
}

pub(super) async fn ready(State(shared): App) -> (StatusCode, &'static str) {
    if shared.closing.is_cancelled() {
        (StatusCode::SERVICE_UNAVAILABLE, "draining\n")
    } else if !shared.pipeline.routing.is_loaded() {
        (StatusCode::SERVICE_UNAVAILABLE, "the registry has not been read yet\n")
    } else if shared.registry.disk_error().is_some() {
        (StatusCode::SERVICE_UNAVAILABLE, "the state cannot be saved\n")
    } else {
        (StatusCode::OK, "ready\n")
    }
}

pub(super) async fn metrics(State(shared): App) -> String {
    tokio::task::spawn_blocking(move || prometheus::page(&shared)).await.unwrap_or_default()
}

pub(super) fn of_registry(shared: &RouterState) -> RegistryStatus {
    let freshness = shared.pipeline.routing.freshness.borrow().clone();
    RegistryStatus {
        up: freshness.is_up(),
        table_age_ms: freshness.confirmed_at.map(|at| at.elapsed().as_millis() as u64),
        error: freshness.outage,
        full: shared.is_registry_full.load(Relaxed),
        disk_error: shared.registry.disk_error(),
    }
}

fn writes_without_idempotency(table: &Table) -> Vec<String> {
    let is_one = |skill: &Skill| {
        !skill.is_internal()
            && skill.stable_version().is_some_and(|it| it.published.is_unkeyed_write())
    };
    table
        .skills()
        .into_iter()
        .filter(|skill| is_one(skill))
        .map(|skill| skill.id.to_string())
        .collect()
}

fn assumptions(table: &Table) -> Vec<String> {
    let stable = table.skills().into_iter().filter_map(|skill| skill.stable_version());
    let of_each = stable.flat_map(|version| {
        let published = &version.published;
        published
            .assumptions()
            .map(|assumption| format!("{}: {assumption}", published.stored.skill))
    });
    of_each.collect()
}

/// Nothing keeps an older router from joining a fleet that uses `feature`, so operators have to be told.
async fn routers_without(shared: &RouterState, feature: &str, is_in_use: bool) -> Vec<String> {
    if !is_in_use {
        return Vec::new();
    }
    let roll_call = timeout(ROLL_CALL_PATIENCE, shared.registry.routers_without(feature));
    roll_call.await.ok().and_then(Result::ok).unwrap_or_default()
}

pub(super) async fn report(State(shared): App) -> Json<FleetStatus> {
    let table = shared.pipeline.routing.table.load_full();
    let unwell = Routers::read(&shared.fleet_view).await.unwell(&shared.fleet_view, &table);
    let registry = of_registry(&shared);
    let rollouts = Subject::releasing(&table).map(|subject| report::of_subject(&subject));
    let rollouts: Vec<_> =
        rollouts.filter(|rollout| rollout.canary.is_some() || rollout.held.is_some()).collect();
    let store = shared.pipeline.store.status();
    let routers_without_off_switch =
        routers_without(&shared, OFF_SWITCH_FEATURE, !table.off_switches.by_pattern.is_empty())
            .await;
    let routers_without_deployments =
        routers_without(&shared, DEPLOYMENTS_FEATURE, !table.deployments.is_empty()).await;
    let find_flaws = |shared: &RouterState| {
        let config = shared.settings.config.borrow().clone();
        config_guards::flaws(&config, &shared.pipeline.routing.table.load())
    };
    let guard_flaws = shared.off_the_call_path(find_flaws).await.unwrap_or_default();
    Json(FleetStatus {
        ok: registry.up
            && !registry.full
            && registry.disk_error.is_none()
            && store.up
            && store.older_routers.is_empty()
            && routers_without_off_switch.is_empty()
            && routers_without_deployments.is_empty()
            && unwell.iter().all(|skill| skill.state != Condition::Down),
        registry,
        store: Some(store),
        config_error: shared.settings.error.lock().clone(),
        skills: table.each().count(),
        instances: health::count_instances(table.all()),
        unwell,
        rollouts,
        deployments: table.deployments.values().map(|it| report::of_deployment(it)).collect(),
        unreleased: unreleased::all(&table),
        routers_without_deployments,
        disabled: off_switches::list(&table),
        routers_without_off_switch,
        awaiting_approval: shared.pipeline.waiting.borrow().len(),
        writes_without_idempotency: writes_without_idempotency(&table),
        assumptions: assumptions(&table),
        guard_flaws,
    })
}
