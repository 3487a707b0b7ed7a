//! A deployment: skills that are shipped together, and whose calls one release divides between builds.

use std::collections::{BTreeMap, BTreeSet};

use skillway_contracts::{SkillId, Version};
use skillway_registry::{Label, Release, ReleaseId};

#[derive(Clone)]
pub struct Deployment {
    pub name: String,
    pub release: Release,
    pub builds: BTreeMap<Label, BuildState>,
    /// The running builds that may take stable's calls, in the order in which every router tries them.
    pub stand_ins: Vec<Label>,
}

#[derive(Clone, Default)]
pub struct BuildState {
    /// `None` if nothing of it could be published.
    pub published_ms: Option<i64>,
    /// Its skills, each with its versions.
    pub contracts: BTreeMap<SkillId, Vec<Version>>,
    /// By address.
    pub instances: BTreeSet<String>,
    /// When the oldest of its registered instances started.
    pub running_since_ms: Option<i64>,
    /// What its instances could not load or publish, and why.
    pub problems: BTreeMap<SkillId, String>,
}

impl Deployment {
    pub fn new(name: String, release: Release, builds: BTreeMap<Label, BuildState>) -> Self {
        let may_stand_in = |(id, build): &(&Label, &BuildState)| {
            **id != release.stable
                && !release.rolled_back.contains(id)
                && !build.instances.is_empty()
        };
        let mut running: Vec<_> = builds.iter().filter(may_stand_in).collect();
        // The one that has the place keeps it, so that a newer build does not take over unjudged.
        running.sort_by_key(|(id, build)| {
            (release.stand_in.as_ref() != Some(id), build.running_since_ms)
        });
        let stand_ins = running.into_iter().map(|(id, _)| id.clone()).collect();
        Self { name, release, builds, stand_ins }
    }

    pub fn id(&self) -> ReleaseId {
        ReleaseId::Deployment(self.name.clone())
    }

    pub fn instances(&self, build: &Label) -> usize {
        self.builds.get(build).map_or(0, |build| build.instances.len())
    }

    pub fn has_skill(&self, build: &Label, skill: &SkillId) -> bool {
        self.builds.get(build).is_some_and(|build| build.contracts.contains_key(skill))
    }

    /// The build that has stable's place while stable has no instance. If none runs, the last that had it.
    pub fn stand_in(&self) -> Option<&Label> {
        let release = &self.release;
        let last = release
            .stand_in
            .as_ref()
            .filter(|id| **id != release.stable && !release.rolled_back.contains(id));
        self.stand_ins.first().or(last).filter(|_| self.instances(&release.stable) == 0)
    }

    /// The builds whose skills are in the catalog, stable first.
    pub(super) fn listed_builds(&self) -> impl Iterator<Item = &Label> {
        std::iter::once(&self.release.stable)
            .chain(std::iter::once_with(|| self.stand_in()).flatten())
    }

    pub(super) fn lists(&self, skill: &SkillId) -> bool {
        self.listed_builds().any(|build| self.has_skill(build, skill))
    }

    /// Whether its records must be kept.
    pub fn uses(&self, build: &Label) -> bool {
        let is_running =
            |it: &BuildState| !it.instances.is_empty() || it.running_since_ms.is_some();
        self.release.needs(build) || self.builds.get(build).is_some_and(is_running)
    }
}
