//! What all routers have seen of a canary or a shadow.

use std::collections::BTreeMap;

use skillway_contracts::SkillId;
use skillway_pipeline::counters::canary_stats::Evidence;
use skillway_pipeline::table::Skill;
use skillway_registry::{Error, Shelf};

use super::subject::Subject;
use crate::state::RouterState;

fn shelf(shared: &RouterState) -> Shelf<'_, Evidence> {
    shared.registry.shelf("trials")
}

/// That of one router's record about one skill, within the subject's folder.
fn name_of(subject: &Subject, skill: &Skill, router: &str) -> String {
    if subject.deployment.is_some() { format!("{}/{router}", skill.id) } else { router.into() }
}

/// The skills that both sides have, and whose calls this release divides.
fn on_trial(subject: &Subject) -> impl Iterator<Item = &Skill> {
    let is_on_trial = |skill: &&Skill| {
        let has_both_sides = || skill.canary_version().is_some() && skill.is_in_catalog();
        subject.deployment.is_none()
            || (skill.routing_release_id() == subject.id && has_both_sides())
    };
    subject.skills.iter().map(|skill| &**skill).filter(is_on_trial)
}

/// By name, what this router has seen.
fn own_records(shared: &RouterState, subject: &Subject) -> BTreeMap<String, Evidence> {
    let record = |skill: &Skill| {
        Some((name_of(subject, skill, &shared.id), skill.counters.canary_stats.seen_here()?))
    };
    on_trial(subject).filter_map(record).collect()
}

/// Writes those of this router's records that differ from what it has `published`, and brings that up to date.
pub(super) async fn share(
    shared: &RouterState,
    subject: &Subject,
    published: &mut BTreeMap<String, Evidence>,
) -> Result<(), Error> {
    let own = own_records(shared, subject);
    let folder = subject.id.folder();
    let news: Vec<_> = own
        .iter()
        .filter(|(name, record)| published.get(*name) != Some(record))
        .map(|(name, record)| (format!("{folder}/{name}"), Some(record)))
        .collect();
    shelf(shared).put_many(news).await?;
    *published = own;
    Ok(())
}

pub(crate) struct Gathered {
    /// All routers' evidence about the trials that are on now.
    pub(crate) by_skill: BTreeMap<SkillId, Evidence>,
    /// The names of the records that are about earlier ones.
    stale: Vec<String>,
}

impl Gathered {
    pub(super) async fn remove_stale(&self, shared: &RouterState) -> Result<(), Error> {
        let removals: Vec<_> = self.stale.iter().map(|name| (name.clone(), None)).collect();
        shelf(shared).put_many(removals).await
    }
}

pub(crate) async fn gather(shared: &RouterState, subject: &Subject) -> Result<Gathered, Error> {
    let folder = subject.id.folder();
    let stored = shelf(shared).under(&folder).await?;
    let canary = subject.release.canary.as_ref().map(|trial| trial.since_ms);
    let shadow = subject.release.shadow.as_ref().map(|trial| trial.since_ms);
    // A record can also be ahead of this router's table.
    let is_stale = |record: &Evidence| {
        canary != Some(record.since_ms)
            && shadow != Some(record.shadow_since_ms)
            && Some(record.since_ms.max(record.shadow_since_ms)) < canary.max(shadow)
    };
    let stale = stored
        .iter()
        .filter(|(_, record)| is_stale(record))
        .map(|(name, _)| format!("{folder}/{name}"))
        .collect();

    let mut records = stored;
    records.extend(own_records(shared, subject));
    let sum_for = |skill: &Skill| {
        let prefix = name_of(subject, skill, "");
        let mut sum = Evidence::default();
        for (_, record) in
            records.range(prefix.clone()..).take_while(|(name, _)| name.starts_with(&prefix))
        {
            if canary == Some(record.since_ms) {
                sum.has_several_callers |= record.has_several_callers;
                for (since_ms, step) in &record.steps {
                    sum.steps.entry(*since_ms).or_default().add(step);
                }
            }
            if shadow == Some(record.shadow_since_ms) {
                sum.drift.merge(&record.drift);
            }
        }
        (skill.id.clone(), sum)
    };
    Ok(Gathered { by_skill: on_trial(subject).map(sum_for).collect(), stale })
}
