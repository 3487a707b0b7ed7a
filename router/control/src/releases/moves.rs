//! Changes to releases, made by compare-and-swap so that any router can take them.

use std::sync::Arc;
use std::time::Duration;

use skillway_contracts::diff::Verdict;
use skillway_pipeline::clock::now_ms;
use skillway_pipeline::table::{Skill, Table};
use skillway_registry::{Event, Label, Release};

use super::subject::{SkillChange, Subject};
use super::viewer::Viewer;
use super::{consumers, evidence};
use crate::refusal::{Refusal, bad_request};
use crate::state::RouterState;

const MAX_DRIFT_FINDINGS: usize = 20;

/// Waits, for two seconds at most, until this router's table has caught up.
pub(crate) async fn in_force(shared: &RouterState, holds: impl Fn(&Table) -> bool) {
    let routing = &shared.pipeline.routing;
    let mut updates = routing.freshness.subscribe();
    let _ = tokio::time::timeout(
        Duration::from_secs(2),
        updates.wait_for(|_| holds(&routing.table.load())),
    )
    .await;
}

/// Returns the subject under its new release. Whoever made the move finds it in force on this router.
pub(crate) async fn change_release(
    shared: &RouterState,
    subject: &Subject,
    mut change: impl FnMut(Release) -> Result<Release, Refusal>,
) -> Result<Subject, Refusal> {
    let written = shared
        .registry
        .update_release(&subject.id, |stored| change(subject.latest_release(stored)))
        .await?;
    let has_it = |table: &Table| {
        Subject::find(table, &subject.id).is_some_and(|known| !written.supersedes(&known.release))
    };
    in_force(shared, has_it).await;
    Ok(subject.under(written))
}

/// Refuses a move whose sender has `seen` another state of the release than this.
pub(crate) fn check_revision(
    viewer: &Viewer,
    seen: Option<i64>,
    release: &Release,
) -> Result<(), Refusal> {
    if seen.is_none_or(|seen| seen == release.revision()) {
        return Ok(());
    }
    let mut detail = String::from("the release has changed since you saw it");
    if let Some(Event { by, action, version, time, detail: particulars, .. }) =
        release.last_event.clone().map(|it| viewer.event(it))
    {
        let particulars =
            if particulars.is_empty() { String::new() } else { format!(" ({particulars})") };
        detail +=
            &format!(". The last change was {action} {version}{particulars}, by {by} at {time:.0}");
    }
    detail += &format!(". Its revision is now {}", release.revision());
    Err(Refusal::conflict(detail, "Look at it again, and then decide."))
}

pub(crate) fn check_override(reason: Option<&str>) -> Result<(), Refusal> {
    if reason.is_some_and(|reason| reason.trim().is_empty()) {
        return Err(bad_request("an override needs its reason").into());
    }
    Ok(())
}

/// Whom to ask about a version or a build, and what to tell them beyond its diff.
#[derive(Default)]
pub(crate) struct Asking {
    consumers: Vec<String>,
    /// For a build, the ids of the skills that it may break.
    skills: Vec<String>,
    drift: Vec<(String, String)>,
}

impl Asking {
    pub(crate) fn asks_nobody(&self) -> bool {
        self.consumers.is_empty()
    }

    pub(crate) fn open(&self, release: &Release, label: &Label) -> Result<Release, Refusal> {
        let mut next = release.ask(label, &self.consumers, now_ms())?;
        if let Some(review) = next.reviews.get_mut(label) {
            if !self.drift.is_empty() {
                review.drift.clone_from(&self.drift);
            }
            if !self.skills.is_empty() {
                review.skills.clone_from(&self.skills);
            }
        }
        Ok(next)
    }
}

/// The consumers who must agree before `label` is released: none, unless it may break a skill of theirs, a
/// shadow has shown it to answer differently, or the operator `insists`.
pub(crate) async fn must_agree(
    shared: &Arc<RouterState>,
    subject: &Subject,
    label: &Label,
    insists: bool,
) -> Result<Asking, Refusal> {
    if *label == subject.stable() {
        return Ok(Asking::default());
    }
    if !subject.is_published(label) {
        if consumers::of(shared, &subject.skills).await?.is_empty() {
            return Ok(Asking::default());
        }
        let detail = format!(
            "{} is not published, so nothing can be said to its consumers",
            subject.id.with(label)
        );
        return Err(Refusal::conflict(
            detail,
            "Start a worker with it, or run skillway contract publish.",
        ));
    }
    let drift = drift_of(shared, subject, label).await?;
    let concerns_all = insists || !drift.is_empty();
    let review = subject.release.reviews.get(label).cloned();
    let is_concerned = move |change: &SkillChange| {
        // Nobody calls a skill that is new in a build.
        let is_new =
            change.old.is_none() && change.new.as_ref().is_some_and(|it| it.build.is_some());
        let may_break = || {
            !change.keeps_its_contract()
                && change.diff().is_none_or(|diff| diff.verdict != Verdict::Compatible)
        };
        !is_new
            && (concerns_all
                || review.as_ref().is_some_and(|it| it.is_about(&change.skill.id))
                || may_break())
    };
    let changes = subject.changes(&subject.stable(), label);
    let find_concerned = move |_: &RouterState| {
        changes.into_iter().filter(is_concerned).map(|change| change.skill).collect()
    };
    let concerned: Vec<Arc<Skill>> = shared.off_the_call_path(find_concerned).await?;
    let ids =
        concerned.iter().filter(|_| subject.deployment.is_some()).map(|skill| skill.id.to_string());
    Ok(Asking { consumers: consumers::of(shared, &concerned).await?, skills: ids.collect(), drift })
}

/// Where and how a running shadow has found the answers of `label` to differ.
async fn drift_of(
    shared: &RouterState,
    subject: &Subject,
    label: &Label,
) -> Result<Vec<(String, String)>, Refusal> {
    if subject.release.shadow.as_ref().is_none_or(|shadow| shadow.version != *label) {
        return Ok(Vec::new());
    }
    let gathered = evidence::gather(shared, subject).await?;
    let findings = gathered.by_skill.values().flat_map(|evidence| evidence.drift.findings());
    Ok(findings.take(MAX_DRIFT_FINDINGS).map(|it| (it.place, it.message)).collect())
}
