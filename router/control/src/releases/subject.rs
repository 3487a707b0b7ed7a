//! What is released: a skill by its versions, or a deployment by its builds.
//!
//! Moves, reviews and the judge work on either through this.

use std::sync::Arc;

use skillway_contracts::diff::{Diff, diff};
use skillway_pipeline::clock::now_ms;
use skillway_pipeline::outcome::Failure;
use skillway_pipeline::table::{Deployment, Skill, SkillVersion, Table};
use skillway_registry::{Label, Release, ReleaseId, check_name};

use crate::refusal::{bad_request, version_in};

#[derive(Clone)]
pub(crate) struct Subject {
    pub(crate) id: ReleaseId,
    /// As this router knows it.
    pub(crate) release: Release,
    /// For a deployment, those that any of its builds has.
    pub(crate) skills: Vec<Arc<Skill>>,
    pub(crate) deployment: Option<Arc<Deployment>>,
}

/// What becomes of one skill between two versions or builds.
#[derive(Clone)]
pub(crate) struct SkillChange {
    pub(crate) skill: Arc<Skill>,
    pub(crate) old: Option<Arc<SkillVersion>>,
    /// Another skill's, if this one is renamed.
    pub(crate) new: Option<Arc<SkillVersion>>,
}

impl Subject {
    /// The skill's own release, even if it is in a deployment.
    pub(crate) fn skill(skill: &Arc<Skill>) -> Self {
        Self {
            id: ReleaseId::Skill(skill.id.clone()),
            release: skill
                .release
                .as_deref()
                .cloned()
                .unwrap_or_else(|| Release::first(skill.stable().into(), now_ms())),
            skills: vec![skill.clone()],
            deployment: None,
        }
    }

    pub(crate) fn deployment(table: &Table, deployment: &Arc<Deployment>) -> Self {
        let ids = deployment.builds.values().flat_map(|build| build.contracts.keys());
        let ids: std::collections::BTreeSet<_> = ids.collect();
        Self {
            id: deployment.id(),
            release: deployment.release.clone(),
            skills: ids.into_iter().filter_map(|id| table.find(id.as_str())).cloned().collect(),
            deployment: Some(deployment.clone()),
        }
    }

    /// Whichever decides where the skill's calls go.
    pub(crate) fn routing(table: &Table, skill: &Arc<Skill>) -> Self {
        skill
            .deployment
            .as_ref()
            .map_or_else(|| Self::skill(skill), |it| Self::deployment(table, it))
    }

    pub(crate) fn find(table: &Table, id: &ReleaseId) -> Option<Self> {
        match id {
            ReleaseId::Skill(id) => table.find(id.as_str()).map(Self::skill),
            ReleaseId::Deployment(name) => {
                Some(Self::deployment(table, table.deployments.get(name)?))
            }
        }
    }

    /// Those whose rollouts, reviews or graces are under way.
    pub(crate) fn releasing(table: &Table) -> impl Iterator<Item = Self> {
        table.releasing.iter().filter_map(|id| Self::find(table, id))
    }

    /// The skill, unless it is a deployment.
    pub(crate) fn as_skill(&self) -> Option<&Arc<Skill>> {
        self.skills.first().filter(|_| self.deployment.is_none())
    }

    /// Just after etcd was emptied, this router may know better than it does.
    pub(crate) fn latest_release(&self, stored: Option<Release>) -> Release {
        stored
            .filter(|stored| !self.release.supersedes(stored))
            .unwrap_or_else(|| self.release.clone())
    }

    /// The same, under a release that the table may not have yet.
    pub(crate) fn under(&self, release: Release) -> Self {
        let mut next = Self { release: release.clone(), ..self.clone() };
        match &self.deployment {
            Some(it) => {
                next.deployment =
                    Some(Deployment::new(it.name.clone(), release, it.builds.clone()).into())
            }
            None => {
                next.skills =
                    self.skills.iter().map(|skill| skill.under(release.clone()).into()).collect()
            }
        }
        next
    }

    /// Reads a version or a build, whichever its release chooses between.
    pub(crate) fn label_in(&self, text: &str) -> Result<Label, Failure> {
        if self.deployment.is_none() {
            return Ok(Label::from(&version_in(text)?));
        }
        check_name("build", text).map_err(|error| bad_request(error.to_string()))?;
        Ok(text.into())
    }

    /// A skill that follows its versions has another than its release records.
    pub(crate) fn stable(&self) -> Label {
        self.as_skill().map_or_else(|| self.release.stable.clone(), |skill| skill.stable().into())
    }

    /// The version of `skill` that `label` stands for.
    pub(crate) fn version_of<'a>(
        &self,
        skill: &'a Skill,
        label: &Label,
    ) -> Option<&'a Arc<SkillVersion>> {
        let deployment = self.deployment.as_ref().map(|deployment| &deployment.name);
        let in_it = || {
            skill
                .versions
                .iter()
                .filter(move |it| it.deployment() == deployment && it.label == *label)
        };
        in_it().find(|it| it.is_running()).or(in_it().next())
    }

    pub(crate) fn is_published(&self, label: &Label) -> bool {
        self.skills.iter().any(|skill| self.version_of(skill, label).is_some())
    }

    pub(crate) fn is_running(&self, label: &Label) -> bool {
        self.skills
            .iter()
            .any(|skill| self.version_of(skill, label).is_some_and(|it| it.is_running()))
    }

    /// Whether the calls that no canary takes would have somewhere to go.
    pub(crate) fn can_serve_under(&self, release: &Release) -> bool {
        // In a fleet that deploys without rollouts, a stand-in has been taking them all along.
        let stand_in = self.deployment.as_ref().and_then(|deployment| deployment.stand_in());
        let keeps_its_place = |build: &&Label| {
            release.stable == self.release.stable && !release.rolled_back.contains(build)
        };
        self.is_running(&release.stable)
            || stand_in.filter(keeps_its_place).is_some_and(|build| self.is_running(build))
    }

    pub(crate) fn instances(&self, label: &Label) -> usize {
        let of_skill = || Some(self.version_of(self.as_skill()?, label)?.replicas.len());
        self.deployment.as_ref().map_or_else(|| of_skill().unwrap_or(0), |it| it.instances(label))
    }

    /// One for each skill that either has.
    pub(crate) fn changes(&self, from: &Label, to: &Label) -> Vec<SkillChange> {
        let in_new = || self.skills.iter().filter_map(|skill| self.version_of(skill, to));
        let change = |skill: &Arc<Skill>| {
            let old = self.version_of(skill, from);
            let heir = || {
                in_new().find(|it| old.is_some() && it.published.former_ids().contains(&skill.id))
            };
            let new = self.version_of(skill, to).or_else(heir);
            (old.is_some() || new.is_some()).then(|| SkillChange {
                skill: skill.clone(),
                old: old.cloned(),
                new: new.cloned(),
            })
        };
        self.skills.iter().filter_map(change).collect()
    }
}

impl SkillChange {
    pub(crate) fn keeps_its_contract(&self) -> bool {
        let digest = |version: &Option<Arc<SkillVersion>>| {
            version.as_ref().map(|it| it.published.stored.digest.clone())
        };
        digest(&self.old) == digest(&self.new)
    }

    /// `None` if there is nothing to compare with. It can take a moment, so keep it off the call path.
    pub(crate) fn diff(&self) -> Option<Diff> {
        let old = self.old.as_ref()?;
        match &self.new {
            Some(new) => {
                diff(&old.published.stored.parse().ok()?, &new.published.stored.parse().ok()?).ok()
            }
            None => old.build.is_some().then(Diff::of_removal),
        }
    }
}
