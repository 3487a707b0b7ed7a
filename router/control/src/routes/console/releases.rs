//! `GET /v1/releases`: what is being released, for anyone who may call it.

use std::sync::Arc;

use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::{Value, json};
use skillway_pipeline::table::{Skill, SkillVersion};

use super::Page;
use crate::catalog;
use crate::refusal::{Reply, query, version_in};
use crate::releases::report::event_for;
use crate::releases::{diff_of, report};
use crate::routes::{App, Who};
use crate::state::RouterState;

fn versions(skill: &Skill) -> Value {
    let describe = |it: &Arc<SkillVersion>| json!({"version": it.number, "state": skill.state_of(&it.number), "instances": it.replicas.len()});
    skill.versions.iter().map(describe).collect()
}

pub(crate) async fn list(
    State(shared): App,
    Extension(caller): Who,
    page: Result<Query<Page>, QueryRejection>,
) -> Reply {
    let page = query(page)?;
    let list = move |shared: &RouterState| {
        let table = shared.pipeline.routing.table.load_full();
        let last_event =
            |skill: &Skill| skill.release.as_ref().and_then(|release| release.last_event.clone());
        let has_a_story =
            |skill: &&Arc<Skill>| skill.versions.len() > 1 || last_event(skill).is_some();
        let mut skills: Vec<_> = table
            .each()
            .filter(has_a_story)
            .filter(|skill| {
                page.finds(skill.id.as_str()) && catalog::may_see(shared, &caller, skill)
            })
            .collect();
        skills.sort_by_cached_key(|skill| {
            (
                !table.releasing.contains(&skill.id),
                std::cmp::Reverse(last_event(skill).map(|it| it.time)),
                skill.id.clone(),
            )
        });
        let describe = |skill: &Arc<Skill>| {
            let mut report = report::report(skill);
            let reviews = skill.release.iter().flat_map(|release| &release.reviews);
            report["under_review"] = reviews.map(|(version, it)| json!({"version": version, "waiting": it.waiting_for().len(), "waiting_for_you": it.waiting_for().contains(&caller.name.as_str())})).collect();
            report["versions"] = versions(skill);
            report["last_event"] = json!(last_event(skill).map(|it| event_for(&caller, it)));
            report
        };
        Json(
            json!({"matching": skills.len(), "releases": page.of(skills).map(describe).collect::<Vec<_>>()}),
        )
    };
    Ok(shared.off_the_call_path(list).await?)
}

#[derive(Deserialize)]
pub(crate) struct Against {
    to: Option<String>,
}

pub(crate) async fn show(
    State(shared): App,
    Extension(caller): Who,
    Path(id): Path<String>,
    against: Result<Query<Against>, QueryRejection>,
) -> Reply {
    let skill = catalog::visible(&shared, &caller, &id)?;
    let named = query(against)?.to.as_deref().map(version_in).transpose()?;
    let release = skill.latest_release(None);
    let on_trial = skill
        .canary()
        .or(release.shadow.as_ref())
        .map(|it| &it.version)
        .or(release.reviews.keys().next());
    let to = named.or(on_trial.or(skill.versions.last().map(|it| &it.number)).cloned());
    let pair = match to.filter(|to| to != skill.stable()) {
        Some(to) => Some((skill.stable().clone(), to)),
        None => release.previous.clone().map(|previous| (previous, skill.stable().clone())),
    };
    let mut report = report::full_report(&shared, caller.clone(), Skill::clone(&skill)).await?;
    report["versions"] = versions(&skill);
    let history = shared.registry.history(&skill.id).await?.into_iter().rev().take(200);
    report["history"] = history.map(|event| json!(event_for(&caller, event))).collect();
    let compare = move |_: &RouterState| {
        pair.and_then(|(from, to)| {
            Some(json!({"diff": diff_of(&skill, &from, &to)?, "from": from, "to": to}))
        })
    };
    report["comparison"] = shared.off_the_call_path(compare).await?.into();
    Ok(Json(report))
}
