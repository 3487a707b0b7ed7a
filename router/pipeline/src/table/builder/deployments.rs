//! Sums a deployment up from its skills, and decides whose each skill is.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use skillway_contracts::SkillId;
use skillway_registry::{Build, Label, Release};

use super::entry::Entry;
use crate::table::{BuildState, Deployment, SkillVersion, Table};

#[derive(Default)]
pub(super) struct DeploymentEntry {
    pub(super) release: Option<Arc<Release>>,
    /// The skills that any of its builds has, or has failed to load.
    pub(super) members: BTreeSet<SkillId>,
}

impl DeploymentEntry {
    /// `None` while it has neither a release nor a build.
    pub(super) fn sum_up<'a>(
        &self,
        name: &str,
        entry_of: impl Fn(&SkillId) -> Option<&'a Entry>,
    ) -> Option<Deployment> {
        let mut builds = BTreeMap::<Label, BuildState>::new();
        for (id, entry) in self.members.iter().filter_map(|id| Some((id, entry_of(id)?))) {
            add_skill(&mut builds, name, id, entry);
        }
        // With no release on record, as just after etcd was emptied, the oldest build is the safest guess.
        let guess = || {
            let published = builds.iter().filter_map(|(id, build)| Some((build.published_ms?, id)));
            published.min().map(|(since_ms, oldest)| Release::first(oldest.clone(), since_ms))
        };
        let release = self.release.as_deref().cloned().or_else(guess)?;
        Some(Deployment::new(name.into(), release, builds))
    }
}

fn add_skill(
    builds: &mut BTreeMap<Label, BuildState>,
    deployment: &str,
    id: &SkillId,
    entry: &Entry,
) {
    let earliest = |known: Option<i64>, ms: Option<i64>| known.into_iter().chain(ms).min();
    for ((number, build), version) in &entry.versions {
        let Some(build) = build.as_ref().filter(|build| build.deployment == deployment) else {
            continue;
        };
        let state = builds.entry(build.id.clone()).or_default();
        if let Some(published_ms) =
            entry.deployed.get(number).and_then(|record| record.builds.get(build))
        {
            state.published_ms = earliest(state.published_ms, Some(*published_ms));
            state.contracts.entry(id.clone()).or_default().push(number.clone());
        }
        state.instances.extend(version.replicas.keys().cloned());
        for offer in version.offers.values() {
            state.running_since_ms = earliest(state.running_since_ms, offer.started_ms);
            state.problems.extend(offer.refused.clone().map(|reason| (id.clone(), reason)));
        }
    }
}

/// The deployment that decides where the skill's calls go. With `None`, its own release does.
///
/// A skill can be in several while it moves, from workers with no deployment or from one to another. Whoever
/// had it first then keeps it for as long as it has an instance.
pub(super) fn owner_of(id: &SkillId, entry: &Entry, table: &Table) -> Option<Arc<Deployment>> {
    let versions = &entry.snapshot.versions;
    let names: BTreeSet<&String> = versions.iter().filter_map(|it| it.deployment()).collect();
    let mut deployments: Vec<_> =
        names.into_iter().filter_map(|name| table.deployments.get(name)).collect();
    deployments.sort_by_key(|deployment| deployment.release.created_at_ms());
    let runs_in = |name: Option<&String>| {
        versions.iter().any(|it| it.deployment() == name && !it.replicas.is_empty())
    };

    let mut listing = deployments.iter().copied().filter(|deployment| deployment.lists(id));
    let running = listing.clone().find(|deployment| runs_in(Some(&deployment.name)));
    if runs_in(None) {
        let own_since_ms = entry.release.as_deref().map_or(0, Release::created_at_ms);
        return running
            .filter(|deployment| deployment.release.created_at_ms() < own_since_ms)
            .cloned();
    }
    let has_own_versions = versions.iter().any(|it| it.build.is_none());
    let unlisted = deployments.last().copied();
    running.or(listing.next_back()).or(unlisted.filter(|_| !has_own_versions)).cloned()
}

/// Whether the skill went into a deployment, which has since dropped it. What it had published before that
/// must not come back.
pub(super) fn was_dropped(entry: &Entry, table: &Table) -> bool {
    let is_behind_stable = |build: &Build| {
        let Some(deployment) = table.deployments.get(&build.deployment) else { return false };
        let published_ms = |id: &Label| deployment.builds.get(id).and_then(|it| it.published_ms);
        published_ms(&build.id) < published_ms(&deployment.release.stable)
    };
    let has_own_instance = |it: &Arc<SkillVersion>| it.build.is_none() && !it.replicas.is_empty();
    entry
        .deployed
        .values()
        .any(|record| record.builds.is_empty() || record.builds.keys().any(is_behind_stable))
        && !entry.snapshot.versions.iter().any(has_own_instance)
}
