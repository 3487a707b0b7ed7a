//! How a skill's release stands, as the routes show it.

use std::sync::Arc;

use serde_json::{Value, json};
use skillway_contracts::Version;
use skillway_pipeline::clock::now_ms;
use skillway_pipeline::identity::Caller;
use skillway_pipeline::table::Skill;
use skillway_registry::{Event, Release, RolloutState};

use super::judge::judge;
use super::{describe_review, evidence, narrow_to};
use crate::refusal::Refusal;
use crate::state::RouterState;

/// What anyone who may call the skill may know.
pub(crate) fn report(skill: &Skill) -> Value {
    let release = skill.release.as_ref();
    let canary = skill.canary();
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
        "auto": canary.and_then(|canary| canary.auto.as_ref()),
        "held": release.and_then(Release::held),
        "previous": release.and_then(|release| release.previous.as_ref()),
        "rolled_back": release.map_or(&[][..], |release| &release.rolled_back),
    })
}

/// The report, with the verdict so far, drift, reviews and grace periods.
pub(crate) async fn full_report(
    shared: &Arc<RouterState>,
    caller: Arc<Caller>,
    skill: Skill,
) -> Result<Value, Refusal> {
    let mut report = report(&skill);
    let release = skill.latest_release(None);
    if skill.canary().or(release.shadow.as_ref()).is_some()
        && shared.pipeline.routing.freshness.borrow().is_up()
    {
        let (evidence, _) = evidence::gather(&skill, &shared.registry, &shared.id).await?;
        let drift = &evidence.drift;
        report["verdict"] = json!(skill.canary().map(|canary| judge(&evidence, canary, now_ms())));
        let shadow = |it: &skillway_registry::Canary| json!({"version": it.version, "percent": it.percent, "compared": drift.compared(), "findings": drift.findings(), "ignored": drift.ignored()});
        report["shadow"] = json!(release.shadow.as_ref().map(shadow));
    }
    let graces = release.graces.iter().filter(|(name, _)| caller.admin || **name == caller.name);
    report["graces"] = graces.map(|(name, it)| json!({"consumer": name, "version": it.version, "until": jiff::Timestamp::from_millisecond(it.until_ms).ok()})).collect();
    report["last_event"] = json!(release.last_event.map(|it| event_for(&caller, it)));
    report["overrides"] = json!(release.overrides);
    report["reviews"] = shared.off_the_call_path(move |_| seen_by(&caller, &skill)).await?.into();
    Ok(report)
}

/// A skill's reviews as `caller` may see them: all for an admin, and otherwise its own, with only the
/// names and answers of the other consumers.
pub(crate) fn seen_by(caller: &Caller, skill: &Skill) -> Vec<Value> {
    let reviews = skill.release.iter().flat_map(|release| &release.reviews);
    let describe = |(version, review)| {
        let mut described = describe_review(skill, version, review);
        if !caller.admin {
            narrow_to(&caller.name, &mut described);
        }
        described
    };
    reviews
        .filter(|(_, review)| caller.admin || review.consumers.contains_key(&caller.name))
        .map(describe)
        .collect()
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
