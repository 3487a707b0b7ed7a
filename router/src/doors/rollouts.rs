//! `/v1/admin/rollouts`: the moves of a release, made by compare-and-swap so that any router can take them.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};
use skillway_contracts::{Selector, Version, parse_version};
use skillway_registry::{Release, RolloutError, RolloutState};

use super::Shared;
use super::http::{read_body, refusal};
use crate::call::{Code, Failure};
use crate::table::Skill;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Move {
    to: Option<String>,
    percent: Option<u8>,
    #[serde(default)]
    force: bool,
}

pub(super) enum Refusal {
    Request(Failure),
    Conflict { detail: String, hint: &'static str },
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        Self::Request(failure)
    }
}

impl From<skillway_registry::Error> for Refusal {
    fn from(error: skillway_registry::Error) -> Self {
        Failure::new(Code::Unavailable, error.to_string())
            .hint("Once it is back, check the rollout's status: the move may have been made.")
            .into()
    }
}

impl From<RolloutError> for Refusal {
    fn from(error: RolloutError) -> Self {
        match error {
            RolloutError::BadPercent(_) => bad_request(error.to_string()),
            _ => Self::Conflict { detail: error.to_string(), hint: "See skillway rollout status." },
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        match self {
            Self::Request(failure) => failure.into_response(),
            Self::Conflict { detail, hint } => {
                refusal(StatusCode::CONFLICT, "rollout_conflict", &detail, hint)
            }
        }
    }
}

fn bad_request(detail: impl Into<String>) -> Refusal {
    Failure::new(Code::InvalidParameters, detail).hint("Correct the request.").into()
}

pub(super) fn report(skill: &Skill) -> Value {
    let release = skill.release.as_ref();
    let canary = release.and_then(|release| release.canary.as_ref());
    let instances =
        |number: &Version| skill.version(number).map_or(0, |version| version.replicas.len());
    json!({
        "skill": skill.id,
        "state": release.map_or(RolloutState::None, |release| release.state),
        "stable": skill.stable(),
        "stable_instances": instances(skill.stable()),
        "canary": canary.map(|canary| &canary.version),
        "canary_instances": canary.map(|canary| instances(&canary.version)),
        "percent": canary.map(|canary| canary.percent),
        "previous": release.and_then(|release| release.previous.as_ref()),
        "rolled_back": release.map_or(&[][..], |release| &release.rolled_back),
    })
}

pub(super) async fn show(
    State(shared): State<Arc<Shared>>,
    Path(id): Path<String>,
) -> Result<Json<Value>, Failure> {
    Ok(Json(report(&*shared.pipeline.skill(&id)?)))
}

pub(super) async fn change(
    State(shared): State<Arc<Shared>>,
    Path((id, action)): Path<(String, String)>,
    body: Body,
) -> Result<Json<Value>, Refusal> {
    let body = read_body(body).await?;
    let request: Move = if body.is_empty() {
        Move::default()
    } else {
        serde_json::from_slice(&body).map_err(|error| bad_request(error.to_string()))?
    };
    let skill = shared.pipeline.skill(&id)?;
    let mut updates = shared.pipeline.current.freshness.subscribe();
    let written = shared
        .registry
        .update_release(&skill.id, |stored| next_release(&skill, stored, &action, &request))
        .await?;

    // Whoever made the move should find it in force on this router at once.
    let in_force = |_: &_| {
        shared.pipeline.skill(&id).is_ok_and(|skill| {
            skill.release.as_ref().is_some_and(|known| !written.supersedes(known))
        })
    };
    let _ = tokio::time::timeout(Duration::from_secs(2), updates.wait_for(in_force)).await;
    tracing::info!("rollout of {}: {action}", skill.id);
    let (id, versions, limits) = (skill.id.clone(), skill.versions.clone(), skill.limits.clone());
    Ok(Json(report(&Skill { id, versions, release: Some(written), limits })))
}

fn next_release(
    skill: &Skill,
    stored: Option<Release>,
    action: &str,
    request: &Move,
) -> Result<Release, Refusal> {
    let now_ms = jiff::Timestamp::now().as_millisecond();
    // Just after etcd was emptied, this router may know better than it does.
    let known = [stored, skill.release.clone()]
        .into_iter()
        .flatten()
        .reduce(|a, b| if b.supersedes(&a) { b } else { a });
    let release = known.unwrap_or_else(|| Release::first(skill.stable().clone(), now_ms));
    let percent = || request.percent.ok_or_else(|| bad_request("percent is required"));
    let next = match action {
        "start" => {
            let to = request.to.as_deref().ok_or_else(|| bad_request("to is required"))?;
            release.start(
                parse_version(to).map_err(|error| bad_request(format!("to {error}")))?,
                percent()?,
                now_ms,
            )?
        }
        "set" => release.set(percent()?, now_ms)?,
        "promote" => release.promote(now_ms)?,
        "rollback" => release.rollback(now_ms)?,
        _ => return Err(bad_request("the moves are start, set, promote and rollback")),
    };
    if skill.follows()
        && release.canary.is_none()
        && next.canary.as_ref().is_some_and(|canary| canary.version < *skill.stable())
    {
        let detail = format!(
            "{} follows its highest live version, {}, which would undo this rollout",
            skill.id,
            skill.stable()
        );
        return Err(Refusal::Conflict {
            detail,
            hint: "Stop that version, or change the skill's release setting.",
        });
    }
    if next.canary.is_none() {
        let Some(stable) = skill.version(&next.stable) else {
            return Err(skill.no_such_version(Some(&Selector::Exact(next.stable))).into());
        };
        if !stable.is_live() && !request.force {
            let detail = format!(
                "{} {} has no instance, so its calls would have nowhere to go",
                skill.id, next.stable
            );
            return Err(Refusal::Conflict { detail, hint: "Start one first, or pass --force." });
        }
    }
    Ok(next)
}
