//! `GET /v1/skills` and `GET /v1/skills/{id}`.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::{Extension, Json};
use skillway_pipeline::table::{Skill, SkillVersion};

use super::extract::{App, Parameters, Who};
use crate::api::catalog::{
    SkillDetails, SkillList, SkillPage, SkillSummary, VersionDetails, VersionSummary,
};
use crate::catalog::visible;
use crate::refusal::Reply;
use crate::releases::report;

fn summary(skill: &Skill) -> SkillSummary {
    let of_version = |version: &Arc<SkillVersion>| VersionSummary {
        version: version.number.clone(),
        build: version.build_label(),
        instances: version.replicas.len(),
    };
    SkillSummary {
        id: skill.id.to_string(),
        alias: skill.id.alias(),
        deployment: skill.deployment.as_ref().map(|it| it.name.clone()),
        stable: skill.stable().clone(),
        versions: skill.current_versions().map(of_version).collect(),
    }
}

pub(super) async fn list(
    State(shared): App,
    Extension(caller): Who,
    Parameters(page): Parameters<SkillPage>,
) -> Json<SkillList> {
    let table = shared.pipeline.routing.table.load_full();
    let mut skills = table.skills();
    skills.retain(|skill| shared.pipeline.may_call_any_version(&caller, skill));
    skills.retain(|skill| page.after.as_deref().is_none_or(|after| skill.id.as_str() > after));
    let shown = &skills[..page.limit.unwrap_or(usize::MAX).min(skills.len())];
    let next =
        shown.last().filter(|_| shown.len() < skills.len()).map(|skill| skill.id.to_string());
    Json(SkillList { skills: shown.iter().map(|skill| summary(skill)).collect(), next })
}

pub(super) async fn show(
    State(shared): App,
    Extension(caller): Who,
    Path(id): Path<String>,
) -> Reply<SkillDetails> {
    let skill = visible(&shared, &caller, &id)?;
    if !skill.is_in_catalog() {
        return Err(shared.pipeline.not_found(&caller, &id).into());
    }
    let of_version = |version: &Arc<SkillVersion>| VersionDetails {
        version: version.number.clone(),
        build: version.build_label(),
        state: skill.state_of(&version.number).clone(),
        contract: (*version.published.stored.text).to_owned(),
        instances: version.replicas.iter().map(|replica| replica.report()).collect(),
    };
    Ok(Json(SkillDetails {
        id: skill.id.to_string(),
        alias: skill.id.alias(),
        stable: skill.stable().clone(),
        rollout: report::of_skill(&skill),
        versions: skill.current_versions().map(of_version).collect(),
    }))
}
