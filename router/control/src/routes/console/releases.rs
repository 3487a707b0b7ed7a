//! `GET /v1/releases`: what is being released, for anyone who may call it.

use std::cmp::Reverse;
use std::sync::Arc;

use axum::extract::{Path, State};
use axum::{Extension, Json};
use skillway_contracts::Version;
use skillway_pipeline::identity::Caller;
use skillway_pipeline::table::{Skill, SkillVersion};
use skillway_registry::Event;

use crate::api::console::{
    CompareWith, ContractComparison, Page, ReleaseDetails, ReleaseList, ReleaseSummary,
    ReleaseVersion, UnderReview,
};
use crate::catalog;
use crate::refusal::{Reply, version_in};
use crate::releases::report::{self, event_for};
use crate::releases::reviews::diff_of;
use crate::routes::extract::{App, Parameters, Who};
use crate::state::RouterState;

const MAX_EVENTS: usize = 200;

fn versions(skill: &Skill) -> Vec<ReleaseVersion> {
    let describe = |version: &Arc<SkillVersion>| ReleaseVersion {
        version: version.number.clone(),
        state: skill.state_of(&version.number).clone(),
        instances: version.replicas.len(),
    };
    skill.versions.iter().map(describe).collect()
}

fn last_event(skill: &Skill) -> Option<&Event> {
    skill.release.as_ref()?.last_event.as_ref()
}

fn summary(skill: &Skill, caller: &Caller) -> ReleaseSummary {
    let reviews = skill.release.iter().flat_map(|release| &release.reviews);
    let under_review = reviews.map(|(version, review)| UnderReview {
        version: version.clone(),
        waiting: review.waiting_for().len(),
        waiting_for_you: review.waiting_for().contains(&caller.name.as_str()),
    });
    ReleaseSummary {
        rollout: report::rollout(skill),
        under_review: under_review.collect(),
        versions: versions(skill),
        last_event: last_event(skill).map(|event| event_for(caller, event.clone())),
    }
}

pub(crate) async fn list(
    State(shared): App,
    Extension(caller): Who,
    Parameters(page): Parameters<Page>,
) -> Reply<ReleaseList> {
    let list = move |shared: &RouterState| {
        let table = shared.pipeline.routing.table.load_full();
        let mut skills: Vec<_> = table
            .each()
            .filter(|skill| skill.versions.len() > 1 || last_event(skill).is_some())
            .filter(|skill| {
                page.finds(skill.id.as_str()) && catalog::may_see(shared, &caller, skill)
            })
            .collect();
        skills.sort_by_cached_key(|skill| {
            let is_releasing = table.releasing.contains(&skill.id);
            (Reverse(is_releasing), Reverse(last_event(skill).map(|it| it.time)), skill.id.clone())
        });
        ReleaseList {
            matching: skills.len(),
            releases: page.of(skills).map(|skill| summary(skill, &caller)).collect(),
        }
    };
    Ok(Json(shared.off_the_call_path(list).await?))
}

/// Stable against the version that is `named` or on trial, or else the last promotion.
fn comparison(skill: &Skill, named: Option<&Version>) -> Option<ContractComparison> {
    let release = skill.latest_release(None);
    let on_trial = skill.canary().or(release.shadow.as_ref()).map(|it| &it.version);
    let newest = skill.versions.last().map(|it| &it.number);
    let candidate = named.or(on_trial).or(release.reviews.keys().next()).or(newest);
    let (from, to) = match candidate.filter(|to| *to != skill.stable()) {
        Some(to) => (skill.stable(), to),
        None => (release.previous.as_ref()?, skill.stable()),
    };
    Some(ContractComparison { diff: diff_of(skill, from, to)?, from: from.clone(), to: to.clone() })
}

pub(crate) async fn show(
    State(shared): App,
    Extension(caller): Who,
    Path(id): Path<String>,
    Parameters(compare_with): Parameters<CompareWith>,
) -> Reply<ReleaseDetails> {
    let skill = catalog::visible(&shared, &caller, &id)?;
    let named = compare_with.to.as_deref().map(version_in).transpose()?;
    let newest_events =
        shared.registry.history(&skill.id).await?.into_iter().rev().take(MAX_EVENTS);
    Ok(Json(ReleaseDetails {
        report: report::full_report(&shared, caller.clone(), Skill::clone(&skill)).await?,
        versions: versions(&skill),
        history: newest_events.map(|event| event_for(&caller, event)).collect(),
        comparison: shared.off_the_call_path(move |_| comparison(&skill, named.as_ref())).await?,
    }))
}
