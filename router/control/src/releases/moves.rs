//! Changes to releases, made by compare-and-swap so that any router can take them.

use std::sync::Arc;
use std::time::Duration;

use skillway_contracts::Version;
use skillway_contracts::diff::Verdict;
use skillway_pipeline::table::Skill;
use skillway_registry::Release;

use super::reviews::diff_of;
use super::{consumers, evidence};
use crate::refusal::{Refusal, bad_request};
use crate::state::RouterState;

/// Waits, for two seconds at most, until this router's table has caught up.
pub(crate) async fn in_force(shared: &RouterState, id: &str, holds: impl Fn(&Skill) -> bool) {
    let mut updates = shared.pipeline.routing.freshness.subscribe();
    let _ = tokio::time::timeout(
        Duration::from_secs(2),
        updates.wait_for(|_| shared.pipeline.skill(id).is_some_and(|skill| holds(&skill))),
    )
    .await;
}

/// Returns the skill under its new release. Whoever made the move finds it in force on this router.
pub(crate) async fn change_release(
    shared: &RouterState,
    skill: &Skill,
    mut change: impl FnMut(Release) -> Result<Release, Refusal>,
) -> Result<Skill, Refusal> {
    let written = shared
        .registry
        .update_release(&skill.id, |stored| change(skill.latest_release(stored)))
        .await?;
    in_force(shared, skill.id.as_str(), |skill| {
        skill.release.as_ref().is_some_and(|known| !written.supersedes(known))
    })
    .await;
    Ok(skill.under(written))
}

pub(crate) fn check_override(reason: Option<&str>) -> Result<(), Refusal> {
    if reason.is_some_and(|reason| reason.trim().is_empty()) {
        return Err(bad_request("an override needs its reason").into());
    }
    Ok(())
}

/// Whom to ask about a version, and what to tell them beyond its diff.
#[derive(Default)]
pub(crate) struct Asking {
    consumers: Vec<String>,
    drift: Vec<(String, String)>,
}

impl Asking {
    pub(crate) fn open(&self, release: &Release, version: &Version) -> Result<Release, Refusal> {
        let mut next = release.ask(version, &self.consumers, skillway_pipeline::clock::now_ms())?;
        if let Some(review) = next.reviews.get_mut(version).filter(|_| !self.drift.is_empty()) {
            review.drift.clone_from(&self.drift);
        }
        Ok(next)
    }
}

/// The consumers who must agree before `version` is released: none, unless it may break them, a shadow
/// has shown it to answer differently, or the operator `insists`.
pub(crate) async fn must_agree(
    shared: &Arc<RouterState>,
    skill: &Arc<Skill>,
    version: &Version,
    insists: bool,
) -> Result<Asking, Refusal> {
    let consumers = consumers::of(shared, skill).await?;
    if consumers.is_empty() || version == skill.stable() {
        return Ok(Asking::default());
    }
    if skill.version(version).is_none() {
        let detail = format!(
            "{} {version} is not published, so nothing can be said to its consumers",
            skill.id
        );
        return Err(Refusal::conflict(
            detail,
            "Start a worker with it, or run skillway contract publish.",
        ));
    }
    let release = skill.latest_release(None);
    let is_shadowed = release.shadow.as_ref().is_some_and(|shadow| shadow.version == *version);
    let findings = if is_shadowed {
        evidence::gather(skill, &shared.registry, &shared.id).await?.0.drift.findings()
    } else {
        Vec::new()
    };
    let drift: Vec<_> = findings.into_iter().take(20).map(|it| (it.place, it.message)).collect();
    let compared = skill.clone();
    let to = version.clone();
    let diff =
        shared.off_the_call_path(move |_| diff_of(&compared, compared.stable(), &to)).await?;
    let is_high_impact = insists
        || !drift.is_empty()
        || release.reviews.contains_key(version)
        || diff.is_none_or(|diff| diff.verdict != Verdict::Compatible);
    Ok(if is_high_impact { Asking { consumers, drift } } else { Asking::default() })
}
