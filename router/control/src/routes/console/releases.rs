//! `GET /v1/releases`: what is being released, for anyone who may call it.

use std::cmp::Reverse;
use std::sync::Arc;

use axum::extract::{Path, State};
use axum::{Extension, Json};
use skillway_pipeline::identity::Caller;
use skillway_pipeline::table::{Skill, SkillVersion};
use skillway_registry::{Event, Label, Release};

use crate::api::console::{
    CompareWith, ContractComparison, Page, ReleaseDetails, ReleaseList, ReleaseSummary,
    ReleaseVersion, UnderReview,
};
use crate::catalog;
use crate::refusal::Reply;
use crate::registry_patience::unless_away;
use crate::releases::report;
use crate::releases::subject::Subject;
use crate::releases::viewer::Viewer;
use crate::routes::extract::{App, Parameters, Who};
use crate::state::RouterState;

const MAX_EVENTS: usize = 200;

fn versions(skill: &Skill) -> Vec<ReleaseVersion> {
    let describe = |version: &Arc<SkillVersion>| ReleaseVersion {
        version: version.number.clone(),
        state: skill.state_of(&version.number).clone(),
        instances: version.replicas.len(),
        flow: version.published.is_flow,
    };
    skill.current_versions().map(describe).collect()
}

fn last_event(skill: &Skill) -> Option<&Event> {
    skill.release.as_ref()?.last_event.as_ref()
}

pub(super) fn under_review(release: &Release, caller: &Caller) -> Vec<UnderReview> {
    let reviews = release.reviews.iter().map(|(version, review)| UnderReview {
        version: version.clone(),
        waiting: review.waiting_for().len(),
        waiting_for_you: review.from == release.stable
            && review.waiting_for().contains(&caller.name.as_str()),
    });
    reviews.collect()
}

/// Newest first, and whether those are all. While the registry is away, only the last one is known.
pub(super) async fn newest_events(
    shared: &RouterState,
    caller: &Caller,
    subject: &Subject,
) -> (Vec<Event>, bool) {
    let stored = unless_away(&shared.pipeline, shared.registry.history(&subject.id)).await;
    let is_whole = stored.is_some();
    let events = stored.unwrap_or_else(|| Vec::from_iter(subject.release.last_event.clone()));
    let viewer = Viewer::of(shared, caller, subject);
    (events.into_iter().rev().take(MAX_EVENTS).map(|event| viewer.event(event)).collect(), is_whole)
}

/// Stable against what is `named`, on trial, under review or `newest`, or else the last promotion.
pub(super) fn pair_to_compare(
    subject: &Subject,
    named: Option<Label>,
    newest: Option<&Label>,
) -> Option<(Label, Label)> {
    let release = &subject.release;
    let on_trial = release.canary.as_ref().or(release.shadow.as_ref()).map(|it| &it.version);
    let candidate =
        named.or(on_trial.or(release.held()).or(release.reviews.keys().next()).or(newest).cloned());
    match candidate.filter(|to| *to != subject.stable()) {
        Some(to) => Some((subject.stable(), to)),
        None => Some((release.previous.clone()?, subject.stable())),
    }
}

fn summary(skill: &Arc<Skill>, caller: &Caller) -> ReleaseSummary {
    ReleaseSummary {
        rollout: report::of_skill(skill),
        under_review: skill
            .release
            .iter()
            .flat_map(|release| under_review(release, caller))
            .collect(),
        versions: versions(skill),
        last_event: last_event(skill).map(|event| Viewer::of_skill(caller).event(event.clone())),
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
            .filter(|skill| skill.deployment.is_none())
            .filter(|skill| skill.own_versions().count() > 1 || last_event(skill).is_some())
            .filter(|skill| {
                page.finds(skill.id.as_str()) && catalog::may_see(shared, &caller, skill)
            })
            .collect();
        skills.sort_by_cached_key(|skill| {
            let is_releasing = table.releasing.contains(&skill.routing_release_id());
            (Reverse(is_releasing), Reverse(last_event(skill).map(|it| it.time)), skill.id.clone())
        });
        ReleaseList {
            matching: skills.len(),
            releases: page.of(skills).map(|skill| summary(skill, &caller)).collect(),
        }
    };
    Ok(Json(shared.off_the_call_path(list).await?))
}

fn comparison(subject: &Subject, named: Option<Label>) -> Option<ContractComparison> {
    let newest = subject.as_skill()?.own_versions().next_back().map(|it| &it.label);
    let (from, to) = pair_to_compare(subject, named, newest)?;
    Some(ContractComparison { diff: subject.changes(&from, &to).first()?.diff()?, from, to })
}

pub(crate) async fn show(
    State(shared): App,
    Extension(caller): Who,
    Path(id): Path<String>,
    Parameters(compare_with): Parameters<CompareWith>,
) -> Reply<ReleaseDetails> {
    let skill = catalog::visible(&shared, &caller, &id)?;
    let subject = Subject::skill(&skill);
    let named = compare_with.to.as_deref().map(|text| subject.label_in(text)).transpose()?;
    let (history, is_history_whole) = newest_events(&shared, &caller, &subject).await;
    Ok(Json(ReleaseDetails {
        report: report::full_report_of_skill(&shared, caller.clone(), &skill).await?,
        versions: versions(&skill),
        history,
        is_history_whole,
        comparison: shared.off_the_call_path(move |_| comparison(&subject, named)).await?,
    }))
}
