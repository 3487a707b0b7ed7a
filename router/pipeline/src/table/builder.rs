//! Turns the registry's changes into the next snapshot, touching only the skills that changed.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use skillway_contracts::{SkillId, Version};
use skillway_registry::{
    Change, Key, OffSwitch, OffSwitches, Offer, Record, Release, StoredContract, VersionState,
};

use super::{Published, Skill, SkillCounters, SkillVersion, Table};
use crate::config::{Config, Overrides, Pattern};
use crate::counters::Meter;
use crate::fleet::{BreakerSettings, Instance, Probing, Replica};
use crate::transport::Connector;

const DEFAULT_MAX_PER_INSTANCE: u32 = 512;

/// A record that this router holds and the registry has lost.
#[expect(clippy::large_enum_variant, reason = "only an emptied registry makes these")]
pub enum Lost {
    OffSwitches(Arc<OffSwitches>),
    Release(SkillId, Release),
    Contract(StoredContract),
}

pub struct Builder {
    config: Arc<Config>,
    instances: Instances,
    entries: HashMap<SkillId, Entry>,
    changed: BTreeSet<SkillId>,
    /// The table's off switches, ready to be matched.
    off_switches: Vec<(Pattern, Arc<OffSwitch>)>,
    has_new_off_switches: bool,
    /// Skills that have a replica whose lease is gone.
    lapsing: HashSet<SkillId>,
    table: Table,
}

struct Entry {
    counters: Arc<SkillCounters>,
    overrides: Arc<Overrides>,
    release: Option<Release>,
    versions: BTreeMap<Version, VersionEntry>,
}

#[derive(Default)]
struct VersionEntry {
    published: Option<Arc<Published>>,
    meter: Arc<Meter>,
    /// By publisher.
    offers: BTreeMap<String, Offer>,
    /// By address. One with no offer has lapsed, and stays for as long as it answers.
    replicas: BTreeMap<String, Arc<Replica>>,
    /// By address, when each instance started, if the contract says that they are not replicas.
    seniority: HashMap<String, i64>,
}

/// All replicas at one address share an instance, and so a connection.
struct Instances {
    by_address: HashMap<String, Weak<Instance>>,
    connector: Connector,
    probing: Probing,
}

impl Instances {
    fn at(&mut self, address: &str) -> Arc<Instance> {
        self.by_address.get(address).and_then(Weak::upgrade).unwrap_or_else(|| {
            if self.by_address.len() == self.by_address.capacity() {
                self.by_address.retain(|_, instance| instance.strong_count() > 0);
            }
            let instance = Instance::new(address.into(), (self.connector)(address), self.probing);
            self.by_address.insert(address.into(), Arc::downgrade(&instance));
            instance
        })
    }
}

impl Builder {
    pub fn new(config: Arc<Config>, connector: Connector, probing: Probing) -> Self {
        let instances = Instances { by_address: HashMap::new(), connector, probing };
        Self {
            config,
            instances,
            entries: HashMap::new(),
            changed: BTreeSet::new(),
            off_switches: Vec::new(),
            has_new_off_switches: false,
            lapsing: HashSet::new(),
            table: Table::default(),
        }
    }

    fn entry(&mut self, skill: &SkillId) -> &mut Entry {
        let new = || Entry {
            counters: SkillCounters::new().into(),
            overrides: self.config.overrides_for(skill).into(),
            release: None,
            versions: BTreeMap::new(),
        };
        self.entries.entry(skill.clone()).or_insert_with(new)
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

    pub fn apply(&mut self, change: Change) -> Option<Lost> {
        match change {
            Change::Put(Record::Contract(stored)) => {
                let entry = self.touch(&stored.skill);
                let version = entry.versions.entry(stored.version.clone()).or_default();
                if version
                    .published
                    .as_ref()
                    .is_none_or(|known| known.stored.digest != stored.digest)
                {
                    version.seniority.clear();
                    version.published =
                        Some(Published::new(stored, entry.overrides.clone()).into());
                }
            }
            Change::Put(Record::Release(skill, release)) => match &mut self.touch(&skill).release {
                Some(known) if known.supersedes(&release) => {
                    return Some(Lost::Release(skill, known.clone()));
                }
                known => *known = Some(release),
            },
            Change::Put(Record::Offer(skill, version, publisher, offer)) => {
                self.put_offer(&skill, version, publisher, offer)
            }
            Change::Deleted(Key::Offer(skill, version, publisher))
            | Change::Vanished(Key::Offer(skill, version, publisher)) => {
                self.touch(&skill).versions.get_mut(&version)?.offers.remove(&publisher);
            }
            Change::Deleted(Key::Contract(skill, version)) => {
                self.touch(&skill).versions.get_mut(&version)?.published = None
            }
            Change::Deleted(Key::Release(skill)) => self.touch(&skill).release = None,
            // Nobody was seen to delete these, so they are kept, and written back.
            Change::Vanished(Key::Release(skill)) => {
                return Some(Lost::Release(
                    skill.clone(),
                    self.entries.get(&skill)?.release.clone()?,
                ));
            }
            Change::Vanished(Key::Contract(skill, version)) => {
                return Some(Lost::Contract(
                    self.entries
                        .get(&skill)?
                        .versions
                        .get(&version)?
                        .published
                        .as_ref()?
                        .stored
                        .clone(),
                ));
            }
            Change::OffSwitches(stored) => return self.follow_off_switches(stored),
            _ => {}
        }
        None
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
        let is_touched = |id: &&SkillId| {
            self.table.disabled.contains(*id) || closest_switch(&self.off_switches, id).is_some()
        };
        let touched: Vec<SkillId> = self.entries.keys().filter(is_touched).cloned().collect();
        self.changed.extend(touched);
        None
    }

    fn put_offer(&mut self, skill: &SkillId, version: Version, publisher: String, offer: Offer) {
        let version = self.entry(skill).versions.entry(version).or_default();
        let is_same = |old: &Offer| {
            (&old.address, &old.digest, &old.refused)
                == (&offer.address, &offer.digest, &offer.refused)
        };
        let only_health = !offer.leaving && version.offers.get(&publisher).is_some_and(is_same);
        if offer.leaving {
            version.offers.remove(&publisher);
            if version.offers.values().all(|other| other.address != offer.address) {
                version.replicas.remove(&offer.address);
            }
        } else {
            if let Some(replica) = version.replicas.get(&offer.address) {
                replica.announce(offer.health.clone());
            }
            version.offers.insert(publisher, offer);
        }
        if !only_health {
            self.changed.insert(skill.clone());
        }
    }

    pub(crate) fn has_lapsed_replicas(&self) -> bool {
        !self.lapsing.is_empty()
    }

    /// Drops the lapsed replicas that no longer answer.
    pub(crate) fn evict(&mut self) {
        for skill in &self.lapsing {
            let Some(entry) = self.entries.get_mut(skill) else { continue };
            for VersionEntry { replicas, .. } in entry.versions.values_mut() {
                let before = replicas.len();
                replicas.retain(|_, replica| {
                    !(replica.is_lapsed() && (replica.instance.is_down() || replica.is_leaving()))
                });
                if replicas.len() != before {
                    self.changed.insert(skill.clone());
                }
            }
        }
    }

    /// The next snapshot, if anything has changed.
    pub fn build(&mut self) -> Option<Table> {
        let changed = std::mem::take(&mut self.changed);
        for skill in &changed {
            self.build_skill(skill);
        }
        let has_news = std::mem::take(&mut self.has_new_off_switches) || !changed.is_empty();
        has_news.then(|| self.table.clone())
    }

    fn build_skill(&mut self, id: &SkillId) {
        let Some(entry) = self.entries.get_mut(id) else { return };
        entry.follow_overrides(self.config.overrides_for(id));
        let mut versions = Vec::new();
        let mut refused = Vec::new();
        let mut is_lapsing = false;
        for (number, version) in &mut entry.versions {
            let new = |address: &str| {
                new_replica(self.instances.at(address), id, number, &entry.overrides)
            };
            is_lapsing |= version.match_replicas_to_offers(new);
            let refusals = version.offers.values().filter_map(|offer| {
                Some((number.clone(), offer.address.clone(), offer.refused.clone()?))
            });
            refused.extend(refusals);
            let is_withdrawn = |published: &Arc<Published>| {
                self.config.is_for_development && published.is_flow && version.offers.is_empty()
            };
            let is_retired = entry
                .release
                .as_ref()
                .is_some_and(|it| *it.state_of(number) == VersionState::Retired);
            if is_retired {
                let reason = || format!("{number} is retired; give this a new version");
                refused.extend(
                    version
                        .offers
                        .values()
                        .map(|offer| (number.clone(), offer.address.clone(), reason())),
                );
            } else if let Some(published) = version.published.clone().filter(|it| !is_withdrawn(it))
            {
                let replicas = version.serving();
                versions.push(Arc::new(SkillVersion {
                    number: number.clone(),
                    published,
                    replicas,
                    meter: version.meter.clone(),
                }));
            }
        }
        entry
            .versions
            .retain(|_, version| version.published.is_some() || !version.offers.is_empty());

        if is_lapsing {
            self.lapsing.insert(id.clone());
        } else {
            self.lapsing.remove(id);
        }
        if refused.is_empty() {
            self.table.refused.remove(id);
        } else {
            self.table.refused.insert(id.clone(), refused);
        }
        let needs_controller = |it: &Release| {
            it.canary.is_some()
                || it.shadow.is_some()
                || !it.reviews.is_empty()
                || !it.graces.is_empty()
        };
        let is_releasing = entry.release.as_ref().is_some_and(needs_controller);
        set_member(&mut self.table.releasing, id, is_releasing);
        let disabled =
            closest_switch(&self.off_switches, id).or_else(|| switch_in_file(&entry.overrides));
        set_member(&mut self.table.disabled, id, disabled.is_some() && !versions.is_empty());
        let any_version =
            |has: fn(&Published) -> bool| versions.iter().any(|it| has(&it.published));
        set_member(&mut self.table.with_approval, id, any_version(Published::has_approval));
        let has_guards = any_version(|it| it.has_approval() || it.has_idempotency() || it.is_job());
        if versions.is_empty() {
            self.table.skills.remove(id);
            if self.table.aliases.get(&id.alias()) == Some(id) {
                self.table.aliases.remove(&id.alias());
            }
            if entry.versions.is_empty() && entry.release.is_none() {
                self.entries.remove(id);
            }
        } else {
            let skill = Skill {
                id: id.clone(),
                versions,
                release: entry.release.clone(),
                counters: entry.counters.clone(),
                overrides: entry.overrides.clone(),
                disabled,
                has_guards,
                redactor: Default::default(),
            };
            if self.table.skills.insert(id.clone(), skill.into()).is_none() {
                self.table.aliases.entry(id.alias()).or_insert_with(|| id.clone());
            }
        }
    }
}

fn set_member(set: &mut imbl::OrdSet<SkillId>, id: &SkillId, is_member: bool) {
    if is_member {
        set.insert(id.clone());
    } else {
        set.remove(id);
    }
}

fn closest_switch(switches: &[(Pattern, Arc<OffSwitch>)], id: &SkillId) -> Option<Arc<OffSwitch>> {
    let matching =
        switches.iter().filter_map(|(pattern, switch)| Some((pattern.closeness(id)?, switch)));
    matching.max_by_key(|(closeness, _)| *closeness).map(|(_, switch)| switch.clone())
}

fn switch_in_file(overrides: &Overrides) -> Option<Arc<OffSwitch>> {
    let mut switch = OffSwitch::default();
    switch.reason = "disabled = true in this router's config file".into();
    (overrides.disabled == Some(true)).then(|| switch.into())
}

impl Entry {
    /// Those in the release win over the file's. Whatever was made under others is made again.
    fn follow_overrides(&mut self, from_file: Overrides) {
        let stored = self.release.as_ref().and_then(|release| release.overrides.clone());
        let stored: Option<Overrides> =
            stored.and_then(|stored| serde_json::from_value(stored).ok());
        let overrides = Arc::new(stored.unwrap_or_default().or(&from_file));
        if overrides == self.overrides {
            return;
        }
        let of_replicas = |it: &Overrides| (it.breaker.clone(), it.max_concurrency_per_instance);
        for VersionEntry { published, replicas, .. } in self.versions.values_mut() {
            *published = published
                .take()
                .map(|it| Published::new(it.stored.clone(), overrides.clone()).into());
            // One that has lapsed could not be made again.
            replicas.retain(|_, replica| {
                replica.is_lapsed() || of_replicas(&overrides) == of_replicas(&self.overrides)
            });
        }
        self.overrides = overrides;
    }
}

impl VersionEntry {
    /// Instances with state of their own must not share calls. Every router picks the same one.
    fn serving(&self) -> Vec<Arc<Replica>> {
        match self.seniority.iter().min_by_key(|(address, since)| (*since, *address)) {
            Some((address, _)) => self.replicas.get(address).into_iter().cloned().collect(),
            None => self.replicas.values().cloned().collect(),
        }
    }
    /// Returns whether any replica is left without an offer.
    fn match_replicas_to_offers(&mut self, mut new: impl FnMut(&str) -> Arc<Replica>) -> bool {
        let Some(published) = &self.published else {
            self.replicas.clear();
            return false;
        };
        let is_sound =
            |offer: &&Offer| offer.refused.is_none() && offer.digest == published.stored.digest;
        let (sound, unsound): (Vec<&Offer>, Vec<&Offer>) = self.offers.values().partition(is_sound);
        for offer in &sound {
            if !self.replicas.contains_key(&offer.address) {
                let replica = new(&offer.address);
                replica.announce(offer.health.clone());
                self.replicas.insert(offer.address.clone(), replica);
            }
        }
        // Whatever was offered at such an address before, another contract is served there now.
        for offer in unsound {
            self.replicas.remove(&offer.address);
        }
        self.seniority.extend(
            sound.iter().filter_map(|offer| Some((offer.address.clone(), offer.sole_since_ms?))),
        );
        self.seniority.retain(|address, _| self.replicas.contains_key(address));
        let offered: HashSet<&String> = sound.iter().map(|offer| &offer.address).collect();
        for (address, replica) in &self.replicas {
            replica.set_lapsed(!offered.contains(address));
        }
        self.replicas.keys().any(|address| !offered.contains(address))
    }
}

fn new_replica(
    instance: Arc<Instance>,
    skill: &SkillId,
    version: &Version,
    set: &Overrides,
) -> Arc<Replica> {
    let breaker = BreakerSettings {
        consecutive_faults: set.breaker.consecutive_faults.map_or(5, |count| count.0 as u32),
        open: Duration::from_millis(set.breaker.open_ms.map_or(500, |ms| ms.0)),
        max_open: Duration::from_millis(set.breaker.max_open_ms.map_or(8_000, |ms| ms.0)),
    };
    let max_in_flight =
        set.max_concurrency_per_instance.map_or(DEFAULT_MAX_PER_INSTANCE, |limit| limit.0 as u32);
    Replica::new(instance, skill.clone(), version.to_string(), breaker, max_in_flight)
}
