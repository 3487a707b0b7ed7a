//! `GET /v1/skills` and `GET /v1/skills/{id}`.

use std::sync::Arc;

use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde::{Deserialize, Serialize};
use serde_json::json;
use skillway_contracts::{SkillId, Version};
use skillway_pipeline::outcome::{Code, Failure};
use skillway_pipeline::table::{Skill, SkillVersion};

use super::{App, Who};
use crate::catalog::{may_call_any, visible};
use crate::refusal::Refusal;
use crate::releases::report;

#[derive(Deserialize)]
pub(super) struct Page {
    limit: Option<usize>,
    /// The last id of the page before.
    after: Option<String>,
}

/// Typed, because a tree of `Value` for ten thousand skills would cost many times their text.
#[derive(Serialize)]
struct Listing<'a> {
    skills: Vec<Listed<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    next: Option<&'a SkillId>,
}

#[derive(Serialize)]
struct Listed<'a> {
    id: &'a SkillId,
    alias: String,
    stable: &'a Version,
    versions: Vec<ListedVersion<'a>>,
}

#[derive(Serialize)]
struct ListedVersion<'a> {
    version: &'a Version,
    instances: usize,
}

fn listed(skill: &Skill) -> Listed<'_> {
    let versions = skill.versions.iter().map(|version| ListedVersion {
        version: &version.number,
        instances: version.replicas.len(),
    });
    Listed {
        id: &skill.id,
        alias: skill.id.alias(),
        stable: skill.stable(),
        versions: versions.collect(),
    }
}

pub(super) async fn list(
    State(shared): App,
    Extension(caller): Who,
    page: Result<Query<Page>, QueryRejection>,
) -> Result<Response, Refusal> {
    let Query(page) = page.map_err(|_| {
        Failure::new(Code::InvalidParameters, "limit must be a whole number")
            .hint("Correct the query.")
    })?;
    let table = shared.pipeline.routing.table.load_full();
    let mut skills = table.skills();
    skills.retain(|skill| may_call_any(&shared, &caller, skill));
    skills.retain(|skill| page.after.as_deref().is_none_or(|after| skill.id.as_str() > after));
    let shown = &skills[..page.limit.unwrap_or(usize::MAX).min(skills.len())];
    let next = shown.last().filter(|_| shown.len() < skills.len()).map(|skill| &skill.id);
    Ok(Json(Listing { skills: shown.iter().map(|skill| listed(skill)).collect(), next })
        .into_response())
}

pub(super) async fn show(
    State(shared): App,
    Extension(caller): Who,
    Path(id): Path<String>,
) -> Result<Response, Refusal> {
    let skill = visible(&shared, &caller, &id)?;
    let version = |version: &Arc<SkillVersion>| {
        let instances: Vec<_> = version.replicas.iter().map(|replica| replica.report()).collect();
        json!({"version": version.number, "state": skill.state_of(&version.number), "contract": version.published.stored.text, "instances": instances})
    };
    let versions: Vec<_> = skill.versions.iter().map(version).collect();
    let rollout = report::report(&skill);
    Ok(Json(json!({"id": skill.id, "alias": skill.id.alias(), "stable": skill.stable(), "rollout": rollout, "versions": versions})).into_response())
}
