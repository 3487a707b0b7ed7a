//! `GET /v1/deployments`: each deployment's builds, for anyone who may call one of its skills.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::{Extension, Json};
use skillway_pipeline::identity::Caller;
use skillway_pipeline::table::{Deployment, Table};
use skillway_registry::Label;

use super::releases::{newest_events, pair_to_compare, under_review};
use crate::api::console::{
    BuildComparison, ChangedSkill, CompareWith, DeploymentDetails, DeploymentList,
    DeploymentSummary, Page,
};
use crate::catalog;
use crate::refusal::Reply;
use crate::releases::report;
use crate::releases::subject::{SkillChange, Subject};
use crate::releases::viewer::{self, Viewer};
use crate::routes::extract::{App, Parameters, Who};
use crate::state::RouterState;

const MAX_CHANGED_SKILLS: usize = 100;

fn summary(
    shared: &RouterState,
    table: &Table,
    deployment: &Arc<Deployment>,
    caller: &Caller,
) -> DeploymentSummary {
    let viewer = Viewer::of(shared, caller, &Subject::deployment(table, deployment));
    DeploymentSummary {
        rollout: report::of_deployment(deployment),
        under_review: under_review(&deployment.release, caller),
        builds: report::builds(deployment, caller),
        last_event: deployment.release.last_event.clone().map(|event| viewer.event(event)),
    }
}

pub(crate) async fn list(
    State(shared): App,
    Extension(caller): Who,
    Parameters(page): Parameters<Page>,
) -> Reply<DeploymentList> {
    let list = move |shared: &RouterState| {
        let table = shared.pipeline.routing.table.load_full();
        let mut deployments: Vec<_> =
            table.deployments.values().filter(|it| page.finds(&it.name)).collect();
        deployments.retain(|it| {
            viewer::may_see_deployment(shared, &caller, &Subject::deployment(&table, it))
        });
        deployments.sort_by_key(|it| !table.releasing.contains(&it.id()));
        DeploymentList {
            matching: deployments.len(),
            deployments: page
                .of(deployments)
                .map(|it| summary(shared, &table, it, &caller))
                .collect(),
        }
    };
    Ok(Json(shared.off_the_call_path(list).await?))
}

fn comparison(
    shared: &RouterState,
    caller: &Caller,
    subject: &Subject,
    named: Option<Label>,
) -> Option<BuildComparison> {
    let builds = subject.deployment.as_ref()?.builds.iter();
    let newest = builds.max_by_key(|(_, build)| build.published_ms).map(|(id, _)| id);
    let (from, to) =
        pair_to_compare(subject, named, newest).filter(|(_, to)| subject.is_published(to))?;
    let changes = subject
        .changes(&from, &to)
        .into_iter()
        .filter(|change| catalog::may_see(shared, caller, &change.skill));
    let (unchanged, changed): (Vec<_>, Vec<_>) = changes.partition(SkillChange::keeps_its_contract);
    let describe = |change: &SkillChange| ChangedSkill {
        skill: change.skill.id.to_string(),
        from: change.old.as_ref().map(|it| it.number.clone()),
        to: change.new.as_ref().map(|it| it.number.clone()),
        diff: change.diff(),
    };
    let changed = changed.iter().take(MAX_CHANGED_SKILLS).map(describe).collect();
    Some(BuildComparison { from, to, unchanged: unchanged.len(), changed })
}

pub(crate) async fn show(
    State(shared): App,
    Extension(caller): Who,
    Path(name): Path<String>,
    Parameters(compare_with): Parameters<CompareWith>,
) -> Reply<DeploymentDetails> {
    let subject = viewer::visible_deployment(&shared, &caller, &name)?;
    let named = compare_with.to.as_deref().map(|text| subject.label_in(text)).transpose()?;
    let (history, is_history_whole) = newest_events(&shared, &caller, &subject).await;
    Ok(Json(DeploymentDetails {
        report: report::full_report(&shared, caller.clone(), subject.clone()).await?,
        history,
        is_history_whole,
        comparison: shared
            .off_the_call_path(move |shared| comparison(shared, &caller, &subject, named))
            .await?,
    }))
}
