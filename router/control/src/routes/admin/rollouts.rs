//! A skill's rollouts, their history, and overrides.

use axum::extract::{Path, State};
use axum::{Extension, Json};
use serde_json::Value;
use skillway_contracts::SkillId;
use skillway_pipeline::clock::now_ms;
use skillway_pipeline::config::Overrides;
use skillway_registry::{Release, ReleaseId};

use crate::api::releases::{History, Move, NewOverrides, OverridesSet, RolloutReport};
use crate::refusal::{Refusal, Reply, bad_request};
use crate::releases::moves::{change_release, check_revision};
use crate::releases::report::{full_report, full_report_of_skill};
use crate::releases::requested_moves;
use crate::releases::subject::Subject;
use crate::releases::viewer::Viewer;
use crate::routes::extract::{App, JsonBody, Who};

const MAX_OVERRIDES_BYTES: usize = 4096;

pub(crate) async fn show(
    State(shared): App,
    Extension(caller): Who,
    Path(id): Path<String>,
) -> Reply<RolloutReport> {
    let skill = shared.pipeline.find(&caller, &id)?;
    Ok(Json(full_report_of_skill(&shared, caller, &skill).await?))
}

pub(crate) async fn history(
    State(shared): App,
    Extension(caller): Who,
    Path(name): Path<String>,
) -> Reply<History> {
    // A skill whose every version is retired still has its history.
    let found = shared.pipeline.find(&caller, &name).map(|skill| skill.id.clone());
    let id = found.clone().or_else(|failure| SkillId::parse(&name).map_err(|_| failure))?;
    let events = shared.registry.history(&ReleaseId::Skill(id.clone())).await?;
    if events.is_empty() {
        found?;
    }
    Ok(Json(History { skill: Some(id.to_string()), deployment: None, events }))
}

pub(crate) async fn change(
    State(shared): App,
    Extension(caller): Who,
    Path((id, action)): Path<(String, String)>,
    JsonBody(request): JsonBody<Move>,
) -> Reply<RolloutReport> {
    let skill = shared.pipeline.find(&caller, &id)?;
    if let Some(deployment) = &skill.deployment {
        let detail = format!(
            "{} is released with the builds of the deployment {}",
            skill.id, deployment.name
        );
        return Err(Refusal::conflict(detail, "Name that with --deployment."));
    }
    let moved =
        requested_moves::make(&shared, &caller, &Subject::skill(&skill), &action, &request).await?;
    Ok(Json(full_report(&shared, caller, moved).await?))
}

pub(crate) async fn set_overrides(
    State(shared): App,
    Extension(caller): Who,
    Path(id): Path<String>,
    JsonBody(request): JsonBody<NewOverrides>,
) -> Reply<OverridesSet> {
    let NewOverrides { overrides, reason, revision } = request;
    let skill = shared.pipeline.find(&caller, &id)?;
    let stored = Some(&overrides).filter(|it| !it.is_null());
    if let Some(key) = Overrides::ONLY_IN_THE_FILE.iter().find(|key| overrides.get(key).is_some()) {
        let detail = format!(
            "{key} cannot be overridden here; set it in the config file under [skills.\"PATTERN\"]"
        );
        return Err(bad_request(detail).into());
    }
    if let Some(Err(error)) = stored.map(serde_path_to_error::deserialize::<_, Overrides>) {
        return Err(bad_request(format!("overrides: {error}")).into());
    }
    let detail = stored.map_or("removed".into(), Value::to_string);
    if detail.len() > MAX_OVERRIDES_BYTES {
        return Err(
            bad_request(format!("overrides may take up to {MAX_OVERRIDES_BYTES} bytes")).into()
        );
    }
    let record = |release: Release| {
        check_revision(
            &Viewer::of_skill(&caller),
            revision,
            skill.deployment.as_ref().map_or(&release, |it| &it.release),
        )?;
        let mut next = release.noting("settings", &release.stable, &detail, now_ms());
        next.overrides = stored.cloned();
        Ok(next.by(&caller.display_name(), &reason))
    };
    change_release(&shared, &Subject::skill(&skill), record).await?;
    Ok(Json(OverridesSet { ok: true, skill: skill.id.to_string(), overrides }))
}
