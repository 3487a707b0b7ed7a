//! How a release stands, as the routes show it.

use std::cmp::Reverse;
use std::sync::Arc;

use skillway_pipeline::clock::now_ms;
use skillway_pipeline::identity::Caller;
use skillway_pipeline::table::{BuildState, Deployment, Skill};
use skillway_registry::{Label, Release};

use super::judge::judge;
use super::subject::Subject;
use super::viewer::Viewer;
use super::{evidence, reviews};
use crate::api::releases::{BuildReport, BuildRole, Grace, Rollout, RolloutReport, Shadow, Shares};
use crate::refusal::Refusal;
use crate::registry_patience::unless_away;
use crate::state::RouterState;

fn rollout(release: &Release, stable: Label, instances: impl Fn(&Label) -> usize) -> Rollout {
    let canary = release.canary.as_ref();
    Rollout {
        skill: None,
        deployment: None,
        revision: release.revision(),
        state: release.state,
        stable_instances: instances(&stable),
        stable,
        stand_in: None,
        canary: canary.map(|canary| canary.version.clone()),
        canary_instances: canary.map(|canary| instances(&canary.version)),
        percent: canary.map(|canary| canary.percent),
        shares: Shares::default(),
        auto: canary.and_then(|canary| canary.auto.clone()),
        held: release.held().cloned(),
        previous: release.previous.clone(),
        rolled_back: release.rolled_back.clone(),
    }
}

pub(crate) fn of_deployment(deployment: &Deployment) -> Rollout {
    let release = &deployment.release;
    Rollout {
        deployment: Some(deployment.name.clone()),
        stand_in: deployment.stand_in().filter(|build| deployment.instances(build) > 0).cloned(),
        ..rollout(release, release.stable.clone(), |build| deployment.instances(build))
    }
    .with_shares(|build| deployment.instances(build) > 0)
}

/// That of its deployment, if it is in one.
pub(crate) fn of_skill(skill: &Arc<Skill>) -> Rollout {
    let of_its_own = || {
        let subject = Subject::skill(skill);
        let stand_in = skill.stand_in().map(|it| it.version.label.clone());
        Rollout {
            stand_in,
            ..rollout(&subject.release, subject.stable(), |label| subject.instances(label))
        }
        .with_shares(|label| skill.versions.iter().any(|it| it.label == *label && it.is_running()))
    };
    let rollout = skill.deployment.as_deref().map_or_else(of_its_own, of_deployment);
    Rollout { skill: Some(skill.id.to_string()), ..rollout }
}

pub(crate) fn of_subject(subject: &Subject) -> Rollout {
    subject.deployment.as_deref().map_or_else(|| of_skill(&subject.skills[0]), of_deployment)
}

fn role_of(deployment: &Deployment, id: &Label) -> BuildRole {
    let release = &deployment.release;
    let roles = [
        (Some(&release.stable), BuildRole::Stable),
        (release.canary.as_ref().map(|canary| &canary.version), BuildRole::Canary),
        (release.held(), BuildRole::Held),
        (deployment.stand_in().filter(|build| deployment.instances(build) > 0), BuildRole::StandIn),
        (release.rolled_back.iter().find(|barred| *barred == id), BuildRole::RolledBack),
        (release.previous.as_ref(), BuildRole::Previous),
    ];
    roles
        .into_iter()
        .find(|(holder, _)| *holder == Some(id))
        .map_or(BuildRole::Idle, |(_, role)| role)
}

/// Newest first.
pub(crate) fn builds(deployment: &Deployment, caller: &Caller) -> Vec<BuildReport> {
    let describe = |(id, build): (&Label, &BuildState)| {
        let problems = build.problems.iter().filter(|_| caller.admin);
        BuildReport {
            build: id.clone(),
            role: role_of(deployment, id),
            published: build.published_ms.and_then(|ms| jiff::Timestamp::from_millisecond(ms).ok()),
            instances: build.instances.len(),
            skills: build.contracts.len(),
            problems: problems.map(|(name, problem)| format!("{name}: {problem}")).collect(),
        }
    };
    let mut builds: Vec<BuildReport> = deployment.builds.iter().map(describe).collect();
    builds.sort_by_key(|build| Reverse(build.published.unwrap_or(jiff::Timestamp::MAX)));
    builds
}

pub(crate) async fn full_report(
    shared: &Arc<RouterState>,
    caller: Arc<Caller>,
    subject: Subject,
) -> Result<RolloutReport, Refusal> {
    let viewer = Viewer::of(shared, &caller, &subject);
    let release = &subject.release;
    let graces = release.graces.iter().filter(|(name, _)| caller.admin || **name == caller.name);
    let graces = graces.map(|(name, grace)| Grace {
        consumer: name.clone(),
        version: grace.version.clone(),
        until: jiff::Timestamp::from_millisecond(grace.until_ms).ok(),
    });
    let mut report = RolloutReport {
        rollout: of_subject(&subject),
        builds: subject
            .deployment
            .iter()
            .flat_map(|deployment| builds(deployment, &caller))
            .collect(),
        verdict: None,
        shadow: None,
        graces: graces.collect(),
        last_event: release.last_event.clone().map(|event| viewer.event(event)),
        overrides: release.overrides.clone(),
        reviews: Vec::new(),
    };
    let is_on_trial = release.canary.is_some() || release.shadow.is_some();
    if is_on_trial
        && let Some(gathered) =
            unless_away(&shared.pipeline, evidence::gather(shared, &subject)).await
    {
        let by_skill = gathered.by_skill;
        report.shadow =
            release.shadow.as_ref().zip(by_skill.values().next()).map(|(shadow, evidence)| {
                Shadow {
                    version: shadow.version.clone(),
                    percent: shadow.percent,
                    drift: (&evidence.drift).into(),
                }
            });
        if let Some(canary) = release.canary.clone() {
            let judging = shared.off_the_call_path(move |_| judge(&by_skill, &canary, now_ms()));
            report.verdict = Some(viewer.verdict(judging.await?));
        }
    }
    report.reviews = shared.off_the_call_path(move |_| reviews::seen_by(&caller, &subject)).await?;
    Ok(report)
}

/// For one skill: the report of whichever release decides where its calls go.
pub(crate) async fn full_report_of_skill(
    shared: &Arc<RouterState>,
    caller: Arc<Caller>,
    skill: &Arc<Skill>,
) -> Result<RolloutReport, Refusal> {
    let subject = Subject::routing(&shared.pipeline.routing.table.load(), skill);
    let mut report = full_report(shared, caller, subject).await?;
    report.rollout.skill = Some(skill.id.to_string());
    report.overrides = skill.release.as_ref().and_then(|release| release.overrides.clone());
    Ok(report)
}
