//! A deployment's rollouts, and their history.

use axum::extract::{Path, State};
use axum::{Extension, Json};
use skillway_contracts::text::list;
use skillway_pipeline::DEPLOYMENTS_FEATURE;
use skillway_pipeline::table::Table;

use crate::api::releases::{History, Move, RolloutReport};
use crate::refusal::{Refusal, Reply};
use crate::releases::moves::in_force;
use crate::releases::report::full_report;
use crate::releases::requested_moves::{self, target_of};
use crate::releases::subject::Subject;
use crate::releases::viewer;
use crate::routes::extract::{App, JsonBody, Who};
use crate::state::RouterState;

pub(crate) async fn show(
    State(shared): App,
    Extension(caller): Who,
    Path(name): Path<String>,
) -> Reply<RolloutReport> {
    let subject = viewer::visible_deployment(&shared, &caller, &name)?;
    Ok(Json(full_report(&shared, caller, subject).await?))
}

pub(crate) async fn history(
    State(shared): App,
    Extension(caller): Who,
    Path(name): Path<String>,
) -> Reply<History> {
    let subject = viewer::visible_deployment(&shared, &caller, &name)?;
    let events = shared.registry.history(&subject.id).await?;
    Ok(Json(History { skill: None, deployment: Some(name), events }))
}

pub(crate) async fn change(
    State(shared): App,
    Extension(caller): Who,
    Path((name, action)): Path<(String, String)>,
    JsonBody(request): JsonBody<Move>,
) -> Reply<RolloutReport> {
    check_every_router_follows(&shared).await?;
    let mut subject = viewer::visible_deployment(&shared, &caller, &name)?;
    if action == "start" {
        subject = with_its_build(&shared, subject, &request).await?;
    }
    let moved = requested_moves::make(&shared, &caller, &subject, &action, &request).await?;
    Ok(Json(full_report(&shared, caller, moved).await?))
}

async fn check_every_router_follows(shared: &RouterState) -> Result<(), Refusal> {
    let behind = shared.registry.routers_without(DEPLOYMENTS_FEATURE).await?;
    if behind.is_empty() {
        return Ok(());
    }
    let detail =
        format!("these routers are of a release that knows no deployments: {}", list(behind, 10));
    Err(Refusal::conflict(detail, "Replace them first."))
}

/// What a build would break is known only from its contracts. Its worker may have started a moment ago.
async fn with_its_build(
    shared: &RouterState,
    subject: Subject,
    request: &Move,
) -> Result<Subject, Refusal> {
    let build = target_of(&subject, request)?;
    let with_it =
        |table: &Table| Subject::find(table, &subject.id).filter(|it| it.is_published(&build));
    in_force(shared, |table| with_it(table).is_some()).await;
    with_it(&shared.pipeline.routing.table.load()).ok_or_else(|| {
        let builds = subject.deployment.iter().flat_map(|deployment| &deployment.builds);
        let problem = builds
            .clone()
            .find(|(id, _)| **id == build)
            .and_then(|(_, it)| it.problems.iter().next());
        let detail = match problem {
            Some((name, problem)) => {
                format!("build {build} has published no skill: {name}: {problem}")
            }
            None => format!(
                "{} has no build {build}; its builds are {}",
                subject.id,
                list(builds.map(|(id, _)| id), 12)
            ),
        };
        Refusal::conflict(detail, "Start a worker with it, and wait until that is ready.")
    })
}
