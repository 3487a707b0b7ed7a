//! Turns the registry's changes into the next snapshot, touching only the skills that changed.

mod deployments;
mod entry;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use deployments::DeploymentEntry;
use entry::{Entry, Instances};
use skillway_contracts::wrapped::Part;
use skillway_contracts::{SkillId, Version};
use skillway_registry::{
    Build, Change, DeployedContract, Key, OffSwitch, OffSwitches, Record, Release, ReleaseId,
    StoredContract,
};

use super::{CompiledCache, CompiledContract, Published, Skill, Table};
use crate::config::{Config, Overrides, Pattern};
use crate::fleet::Probing;
use crate::transport::Connector;

/// A record that this router holds and the registry has lost.
#[expect(clippy::large_enum_variant, reason = "only an emptied registry makes these")]
pub enum Lost {
    OffSwitches(Arc<OffSwitches>),
    Release(ReleaseId, Release),
    Contract(StoredContract),
    Deployed(DeployedContract),
}

pub struct Builder {
    config: Arc<Config>,
    instances: Instances,
    compiled: Arc<CompiledCache<CompiledContract>>,
    entries: HashMap<SkillId, Entry>,
    changed: BTreeSet<SkillId>,
    deployments: HashMap<String, DeploymentEntry>,
    changed_deployments: BTreeSet<String>,
    /// The table's off switches, ready to be matched.
    off_switches: Vec<(Pattern, Arc<OffSwitch>)>,
    has_new_off_switches: bool,
    /// Skills that have a replica whose lease is gone.
    lapsing: HashSet<SkillId>,
    table: Table,
}

impl Builder {
    pub fn new(
        config: Arc<Config>,
        connector: Connector,
        probing: Probing,
        compiled: Arc<CompiledCache<CompiledContract>>,
    ) -> Self {
        Self {
            config,
            instances: Instances::new(connector, probing),
            compiled,
            entries: HashMap::new(),
            changed: BTreeSet::new(),
            deployments: HashMap::new(),
            changed_deployments: BTreeSet::new(),
            off_switches: Vec::new(),
            has_new_off_switches: false,
            lapsing: HashSet::new(),
            table: Table::default(),
        }
    }

    fn entry(&mut self, skill: &SkillId) -> &mut Entry {
        self.entries
            .entry(skill.clone())
            .or_insert_with(|| Entry::new(self.config.overrides_for(skill), self.compiled.clone()))
    }

    pub(crate) fn reconfigure(&mut self, config: Arc<Config>) {
        self.config = config;
        self.changed.extend(self.entries.keys().cloned());
    }

    /// The entry, marked to be built again.
    fn touch(&mut self, skill: &SkillId) -> &mut Entry {
        self.changed.insert(skill.clone());
        self.entry(skill)
    }

    /// The same for a release.
    fn touch_release(&mut self, id: &ReleaseId) -> &mut Option<Arc<Release>> {
        match id {
            ReleaseId::Skill(skill) => &mut self.touch(skill).release,
            ReleaseId::Deployment(name) => {
                self.changed_deployments.insert(name.clone());
                &mut self.deployments.entry(name.clone()).or_default().release
            }
        }
    }

    pub fn apply(&mut self, change: Change) -> Option<Lost> {
        match change {
            Change::Put(Record::Contract(stored)) => {
                self.touch(&stored.skill.clone()).put_contract(stored, None)
            }
            Change::Put(Record::Deployed(record)) => {
                let StoredContract { skill, version, .. } = record.stored.clone();
                return self.follow_deployed(&skill, &version, Some(record));
            }
            Change::Put(Record::Release(id, release)) => match self.touch_release(&id) {
                Some(known) if known.supersedes(&release) => {
                    return Some(Lost::Release(id, Release::clone(known)));
                }
                known => *known = Some(release.into()),
            },
            Change::Put(Record::Offer(key, offer)) => {
                let skill = key.skill.clone();
                if self.entry(&skill).put_offer(key, offer) {
                    self.changed.insert(skill);
                }
            }
            Change::Deleted(Key::Offer(key)) | Change::Vanished(Key::Offer(key)) => {
                let versions = &mut self.touch(&key.skill).versions;
                versions.get_mut(&(key.version, key.build))?.offers.remove(&key.publisher);
            }
            Change::Deleted(Key::Contract(skill, version)) => {
                self.touch(&skill).versions.get_mut(&(version, None))?.published = None
            }
            Change::Deleted(Key::Deployed(skill, version)) => {
                self.touch(&skill).put_deployed(&version, None)
            }
            Change::Deleted(Key::Release(id)) => *self.touch_release(&id) = None,
            // Nobody was seen to delete these, so they are kept, and written back.
            Change::Vanished(Key::Release(id)) => {
                let known = self.touch_release(&id).clone()?;
                return Some(Lost::Release(id, Arc::unwrap_or_clone(known)));
            }
            Change::Vanished(Key::Contract(skill, version)) => {
                let known = self.entries.get(&skill)?.versions.get(&(version, None))?;
                return Some(Lost::Contract(known.published.as_ref()?.stored.clone()));
            }
            Change::Vanished(Key::Deployed(skill, version)) => {
                return self.follow_deployed(&skill, &version, None);
            }
            Change::OffSwitches(stored) => return self.follow_off_switches(stored),
            _ => {}
        }
        None
    }

    /// A build that runs, or that its release needs, is never forgotten on purpose. So a record without one was
    /// made anew, by another build's worker in an emptied registry.
    fn follow_deployed(
        &mut self,
        skill: &SkillId,
        version: &Version,
        stored: Option<DeployedContract>,
    ) -> Option<Lost> {
        let is_lost = |build: &Build| {
            let is_in_use =
                self.table.deployments.get(&build.deployment).is_some_and(|it| it.uses(&build.id));
            is_in_use && stored.as_ref().is_none_or(|stored| !stored.builds.contains_key(build))
        };
        let mut lost =
            self.entries.get(skill).and_then(|entry| entry.deployed.get(version)).cloned();
        if let Some(lost) = &mut lost {
            lost.builds.retain(|build, _| is_lost(build));
        }
        let lost = lost.filter(|lost| !lost.builds.is_empty());
        let mut record = stored.or(lost.clone());
        if let Some((record, lost)) = record.as_mut().zip(lost.as_ref()) {
            record.builds.extend(lost.builds.clone());
        }
        self.touch(skill).put_deployed(version, record);
        lost.map(Lost::Deployed)
    }

    fn follow_off_switches(&mut self, stored: Option<OffSwitches>) -> Option<Lost> {
        let known = &self.table.off_switches;
        let Some(stored) = stored.filter(|stored| stored.changed_ms >= known.changed_ms) else {
            return Some(Lost::OffSwitches(known.clone()));
        };
        let ready = |(pattern, switch): (&String, &OffSwitch)| {
            Some((Pattern::try_from(pattern.clone()).ok()?, Arc::new(switch.clone())))
        };
        self.off_switches = stored.by_pattern.iter().filter_map(ready).collect();
        self.table.off_switches = stored.into();
        self.has_new_off_switches = true;
        // Only these are built again, so that a large catalog does not hold a switch up.
        let is_touched = |(id, entry): &(&SkillId, &Entry)| {
            self.table.disabled.contains(*id)
                || closest_switch(&self.off_switches, id, &entry.former_ids()).is_some()
        };
        let touched: Vec<SkillId> =
            self.entries.iter().filter(is_touched).map(|(id, _)| id.clone()).collect();
        self.changed.extend(touched);
        None
    }

    pub(crate) fn has_lapsed_replicas(&self) -> bool {
        !self.lapsing.is_empty()
    }

    /// Drops the lapsed replicas that no longer answer.
    pub(crate) fn evict(&mut self) {
        for skill in &self.lapsing {
            if self.entries.get_mut(skill).is_some_and(Entry::evict) {
                self.changed.insert(skill.clone());
            }
        }
    }

    /// The next snapshot, if anything has changed.
    pub fn build(&mut self) -> Option<Table> {
        let mut changed = std::mem::take(&mut self.changed);
        for skill in &changed {
            self.refresh_entry(skill);
        }
        let changed_deployments = std::mem::take(&mut self.changed_deployments);
        for name in &changed_deployments {
            changed.extend(self.build_deployment(name));
        }
        for skill in &changed {
            self.build_skill(skill);
        }
        let has_news = std::mem::take(&mut self.has_new_off_switches)
            || !changed.is_empty()
            || !changed_deployments.is_empty();
        has_news.then(|| self.table.clone())
    }

    fn refresh_entry(&mut self, id: &SkillId) {
        let Some(entry) = self.entries.get_mut(id) else { return };
        // Before the refresh, which drops what a deployment no longer has.
        for name in entry.deployments() {
            self.deployments.entry(name.clone()).or_default().members.insert(id.clone());
            self.changed_deployments.insert(name.clone());
        }
        entry.follow_overrides(self.config.overrides_for_renamed(id, &entry.former_ids()));
        entry.refresh(id, &mut self.instances, self.config.is_for_development);
        if entry.snapshot.is_lapsing {
            self.lapsing.insert(id.clone());
        } else {
            self.lapsing.remove(id);
        }
    }

    /// Returns its skills, each of which holds the deployment as it was.
    fn build_deployment(&mut self, name: &String) -> BTreeSet<SkillId> {
        let Some(entry) = self.deployments.get_mut(name) else { return BTreeSet::new() };
        let is_member = |skill: &Entry| skill.deployments().any(|of| of == name);
        entry.members.retain(|id| self.entries.get(id).is_some_and(is_member));
        let members = entry.members.clone();
        let deployment = entry.sum_up(name, |id| self.entries.get(id));
        let is_releasing = deployment.as_ref().is_some_and(|it| needs_controller(&it.release));
        set_member(&mut self.table.releasing, &ReleaseId::Deployment(name.clone()), is_releasing);
        match deployment {
            Some(deployment) => self.table.deployments.insert(name.clone(), deployment.into()),
            None => self.table.deployments.remove(name),
        };
        if members.is_empty() && entry.release.is_none() {
            self.deployments.remove(name);
        }
        members
    }

    fn build_skill(&mut self, id: &SkillId) {
        let Some(entry) = self.entries.get(id) else { return };
        let table = &mut self.table;
        if entry.snapshot.refused.is_empty() {
            table.refused.remove(id);
        } else {
            table.refused.insert(id.clone(), entry.snapshot.refused.clone());
        }
        let deployment = deployments::owner_of(id, entry, table);
        let is_releasing =
            deployment.is_none() && entry.release.as_deref().is_some_and(needs_controller);
        set_member(&mut table.releasing, &ReleaseId::Skill(id.clone()), is_releasing);

        let mut versions = entry.snapshot.versions.clone();
        let deployment = if deployment.is_none() && deployments::was_dropped(entry, table) {
            versions.retain(|version| version.build.is_some());
            versions
                .last()
                .and_then(|version| table.deployments.get(version.deployment()?).cloned())
        } else {
            deployment
        };
        let former_ids = entry.former_ids();
        let disabled = closest_switch(&self.off_switches, id, &former_ids)
            .or_else(|| switch_in_file(&entry.overrides));
        set_member(&mut table.disabled, id, disabled.is_some() && !versions.is_empty());
        let any_version =
            |has: fn(&Published) -> bool| versions.iter().any(|it| has(&it.published));
        set_member(&mut table.with_approval, id, any_version(Published::has_approval));
        set_member(
            &mut table.server_parts,
            id,
            Part::named(id).is_some() && any_version(Published::is_server_part),
        );
        if versions.is_empty() {
            table.remove(id);
            if entry.is_empty() {
                self.entries.remove(id);
            }
            return;
        }
        table.insert(Skill {
            id: id.clone(),
            former_ids,
            has_guards: any_version(|it| it.has_approval() || it.has_idempotency() || it.is_job()),
            has_internal_version: any_version(Published::is_internal),
            versions,
            release: entry.release.clone(),
            deployment,
            counters: entry.counters.clone(),
            overrides: entry.overrides.clone(),
            disabled,
            redactor: Default::default(),
        });
    }
}

fn needs_controller(release: &Release) -> bool {
    release.canary.is_some()
        || release.shadow.is_some()
        || !release.reviews.is_empty()
        || !release.graces.is_empty()
}

fn set_member<T: Ord + Clone>(set: &mut imbl::OrdSet<T>, id: &T, is_member: bool) {
    if is_member {
        set.insert(id.clone());
    } else {
        set.remove(id);
    }
}

fn closest_switch(
    switches: &[(Pattern, Arc<OffSwitch>)],
    id: &SkillId,
    former_ids: &[SkillId],
) -> Option<Arc<OffSwitch>> {
    let closeness = |pattern: &Pattern| {
        former_ids.iter().chain([id]).filter_map(|id| pattern.closeness(id)).max()
    };
    let matching =
        switches.iter().filter_map(|(pattern, switch)| Some((closeness(pattern)?, switch)));
    matching.max_by_key(|(closeness, _)| *closeness).map(|(_, switch)| switch.clone())
}

fn switch_in_file(overrides: &Overrides) -> Option<Arc<OffSwitch>> {
    let mut switch = OffSwitch::default();
    switch.reason = "disabled = true in this router's config file".into();
    (overrides.disabled == Some(true)).then(|| switch.into())
}
