//! The part that each of a skill's versions plays under its release.
//!
//! A release chooses between labels: the skill's own between its versions, a deployment's between builds.

use std::sync::Arc;

use skillway_contracts::{Selector, Version};
use skillway_registry::{Canary, Label, Release, ReleaseId, VersionState};

use super::{Skill, SkillVersion};
use crate::clock::now_ms;
use crate::config::ReleaseMode;

pub(super) fn allows(selector: Option<&Selector>, version: &SkillVersion) -> bool {
    selector.is_none_or(|selector| selector.matches(&version.number))
}

impl Skill {
    fn mode(&self) -> ReleaseMode {
        self.overrides.release.unwrap_or_default()
    }

    pub fn is_strict(&self) -> bool {
        self.mode() == ReleaseMode::Strict
    }

    pub fn follows(&self) -> bool {
        self.mode() == ReleaseMode::Follow && self.deployment.is_none()
    }

    /// The release that decides where its calls go.
    pub fn routing_release(&self) -> Option<&Release> {
        self.deployment.as_ref().map(|deployment| &deployment.release).or(self.release.as_deref())
    }

    pub fn routing_release_id(&self) -> ReleaseId {
        self.deployment.as_ref().map_or_else(|| ReleaseId::Skill(self.id.clone()), |it| it.id())
    }

    /// Whether that release has a say about `version`, which it has not about another deployment's.
    pub fn is_own(&self, version: &SkillVersion) -> bool {
        version.deployment() == self.deployment.as_ref().map(|deployment| &deployment.name)
    }

    pub fn own_versions(&self) -> impl DoubleEndedIterator<Item = &Arc<SkillVersion>> + Clone {
        self.versions.iter().filter(|version| self.is_own(version))
    }

    /// Without those of builds that neither run nor have a part in the release.
    pub fn current_versions(&self) -> impl Iterator<Item = &Arc<SkillVersion>> {
        let is_needed = |it: &SkillVersion| {
            self.is_own(it)
                && self.routing_release().is_some_and(|release| release.needs(&it.label))
        };
        self.versions
            .iter()
            .filter(move |it| it.build.is_none() || !it.replicas.is_empty() || is_needed(it))
    }

    /// If a build has several versions of the skill, the lowest that runs.
    pub fn labelled(
        &self,
        label: &Label,
        selector: Option<&Selector>,
    ) -> Option<&Arc<SkillVersion>> {
        let mut all =
            self.own_versions().filter(|it| it.label == *label && allows(selector, it)).peekable();
        let lowest = all.next()?;
        if all.peek().is_none() || lowest.is_running() {
            return Some(lowest);
        }
        all.find(|version| version.is_running()).or(Some(lowest))
    }

    /// If several builds have this number, stable's before any other.
    pub fn version(&self, number: &Version) -> Option<&Arc<SkillVersion>> {
        let stable = self.deployment.as_ref().map(|deployment| &deployment.release.stable);
        let rank = |it: &&Arc<SkillVersion>| {
            (!self.is_own(it), Some(&it.label) != stable, !it.is_running())
        };
        self.versions.iter().filter(|version| version.number == *number).min_by_key(rank)
    }

    pub fn state_of(&self, number: &Version) -> &VersionState {
        self.release.as_ref().map_or(&VersionState::Active, |release| release.state_of(number))
    }

    /// A build's versions are released with the build, whatever they were published as.
    pub fn is_draft(&self, version: &SkillVersion) -> bool {
        version.build.is_none() && *self.state_of(&version.number) == VersionState::Draft
    }

    pub fn is_rolled_back(&self, version: &SkillVersion) -> bool {
        self.routing_release().is_some_and(|release| release.rolled_back.contains(&version.label))
    }

    /// Highest first.
    pub(super) fn in_service(&self) -> impl Iterator<Item = &Arc<SkillVersion>> {
        self.own_versions().rev().filter(|it| !self.is_rolled_back(it) && !self.is_draft(it))
    }

    /// With no release on record, as just after etcd was emptied, the lowest version is the safest guess.
    pub fn stable(&self) -> &Version {
        let lowest = || &self.own_versions().next().unwrap_or(&self.versions[0]).number;
        if self.deployment.is_some() {
            return self.stable_version().map_or_else(lowest, |version| &version.number);
        }
        let follows = self.follows() && self.canary().is_none();
        let newest = follows.then(|| self.in_service().find(|version| version.is_live())).flatten();
        let recorded = self.release.as_ref().and_then(|release| release.stable.version());
        newest.map(|version| &version.number).or(recorded).unwrap_or_else(lowest)
    }

    /// The contract that callers know, which is a stand-in's if the stable build lacks the skill.
    pub fn stable_version(&self) -> Option<&Arc<SkillVersion>> {
        self.stable_within(None)
    }

    pub(crate) fn is_stable(&self, version: &SkillVersion) -> bool {
        self.is_own(version) && self.stable_version().is_some_and(|it| it.label == version.label)
    }

    pub(super) fn stable_within(&self, selector: Option<&Selector>) -> Option<&Arc<SkillVersion>> {
        let Some(deployment) = &self.deployment else {
            let number = self.stable();
            return self.own_versions().find(|it| it.number == *number && allows(selector, it));
        };
        let has_it = |build: &&Label| self.own_versions().any(|it| it.label == **build);
        let release = &deployment.release;
        if has_it(&&release.stable) {
            return self.labelled(&release.stable, selector);
        }
        let stand_in = deployment.stand_in().filter(has_it).filter(|_| !self.is_strict())?;
        let first_to_have_it = release.introduced_by.get(self.id.as_str()).filter(has_it);
        let first_to_have_it = first_to_have_it.filter(|it| !release.rolled_back.contains(it));
        self.labelled(first_to_have_it.unwrap_or(stand_in), selector)
    }

    pub fn canary(&self) -> Option<&Canary> {
        self.routing_release()?.canary.as_ref()
    }

    /// `None` also if the canary is a build that lacks the skill.
    pub fn canary_version(&self) -> Option<&Arc<SkillVersion>> {
        self.labelled(&self.canary()?.version, None)
    }

    /// The older version that a consumer is kept on for now.
    pub(crate) fn grace_of(
        &self,
        consumer: &str,
        selector: Option<&Selector>,
    ) -> Option<&Arc<SkillVersion>> {
        let grace = self.routing_release()?.graces.get(consumer)?;
        let kept = self.labelled(&grace.version, selector).filter(|_| now_ms() < grace.until_ms)?;
        // Grace is for a whole build, and must not cost its holder the skills that have not changed.
        let is_unchanged = |stable: &Arc<SkillVersion>| stable.number == kept.number;
        let is_needless = kept.build.is_some()
            && !kept.is_running()
            && self.stable_version().is_some_and(is_unchanged);
        (!is_needless).then_some(kept)
    }
}
