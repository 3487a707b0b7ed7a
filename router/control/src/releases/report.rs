//! How a skill's release stands, as the routes show it.

use std::sync::Arc;

use skillway_contracts::Version;
use skillway_pipeline::clock::now_ms;
use skillway_pipeline::identity::Caller;
use skillway_pipeline::table::Skill;
use skillway_registry::{Event, Release, RolloutState};

use super::judge::judge;
use super::{evidence, reviews};
use crate::api::releases::{Grace, Rollout, RolloutReport, Shadow};
use crate::refusal::Refusal;
use crate::state::RouterState;

pub(crate) fn rollout(skill: &Skill) -> Rollout {
    let release = skill.release.as_ref();
    let canary = skill.canary();
    let instances =
        |number: &Version| skill.version(number).map_or(0, |version| version.replicas.len());
    Rollout {
        skill: skill.id.to_string(),
        state: release.map_or(RolloutState::None, |release| release.state),
        stable: skill.stable().clone(),
        stable_instances: instances(skill.stable()),
        canary: canary.map(|canary| canary.version.clone()),
        canary_instances: canary.map(|canary| instances(&canary.version)),
        percent: canary.map(|canary| canary.percent),
        auto: canary.and_then(|canary| canary.auto.clone()),
        held: release.and_then(Release::held).cloned(),
        previous: release.and_then(|release| release.previous.clone()),
        rolled_back: release.map(|release| release.rolled_back.clone()).unwrap_or_default(),
    }
}

pub(crate) async fn full_report(
    shared: &Arc<RouterState>,
    caller: Arc<Caller>,
    skill: Skill,
) -> Result<RolloutReport, Refusal> {
    let release = skill.latest_release(None);
    let graces = release.graces.iter().filter(|(name, _)| caller.admin || **name == caller.name);
    let graces = graces.map(|(name, grace)| Grace {
        consumer: name.clone(),
        version: grace.version.clone(),
        until: jiff::Timestamp::from_millisecond(grace.until_ms).ok(),
    });
    let mut report = RolloutReport {
        rollout: rollout(&skill),
        verdict: None,
        shadow: None,
        graces: graces.collect(),
        last_event: release.last_event.map(|event| event_for(&caller, event)),
        overrides: release.overrides,
        reviews: Vec::new(),
    };
    let is_on_trial = skill.canary().is_some() || release.shadow.is_some();
    if is_on_trial && shared.pipeline.routing.freshness.borrow().is_up() {
        let (evidence, _) = evidence::gather(&skill, &shared.registry, &shared.id).await?;
        report.verdict = skill.canary().map(|canary| judge(&evidence, canary, now_ms()));
        report.shadow = release.shadow.map(|shadow| Shadow {
            version: shadow.version,
            percent: shadow.percent,
            drift: (&evidence.drift).into(),
        });
    }
    report.reviews = shared.off_the_call_path(move |_| reviews::seen_by(&caller, &skill)).await?;
    Ok(report)
}

/// An entry of the history, without another consumer's words.
pub(crate) fn event_for(caller: &Caller, mut event: Event) -> Event {
    if !caller.admin
        && event.by != caller.name
        && ["accept", "reject", "grace"].contains(&event.action.as_str())
    {
        event.detail.truncate(event.detail.find("; ").unwrap_or(event.detail.len()));
    }
    event
}
