//! What the registry says of one skill, and the replicas that follow from it.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use skillway_contracts::{SkillId, Version};
use skillway_registry::{
    Build, DeployedContract, Offer, OfferKey, Release, StoredContract, VersionState,
};

use crate::config::Overrides;
use crate::counters::Meter;
use crate::fleet::{BreakerSettings, Instance, Probing, Replica};
use crate::table::{
    CompiledCache, CompiledContract, Published, RefusedOffer, SkillCounters, SkillVersion,
};
use crate::transport::Connector;

pub(super) struct Entry {
    pub(super) counters: Arc<SkillCounters>,
    pub(super) overrides: Arc<Overrides>,
    compiled: Arc<CompiledCache<CompiledContract>>,
    pub(super) release: Option<Arc<Release>>,
    /// A version has an entry for each build that has it, and one if it was published with no build.
    /// Values here and in `offers` are boxed, since even the smallest map has room for eleven.
    pub(super) versions: BTreeMap<(Version, Option<Build>), Box<VersionEntry>>,
    pub(super) deployed: BTreeMap<Version, DeployedContract>,
    /// What [`Entry::refresh`] last made of all that.
    pub(super) snapshot: Snapshot,
}

#[derive(Default)]
pub(super) struct Snapshot {
    pub(super) versions: Vec<Arc<SkillVersion>>,
    pub(super) refused: Vec<RefusedOffer>,
    /// Some replica's lease is gone.
    pub(super) is_lapsing: bool,
}

#[derive(Default)]
pub(super) struct VersionEntry {
    pub(super) published: Option<Arc<Published>>,
    meter: Arc<Meter>,
    /// By publisher.
    pub(super) offers: BTreeMap<String, Box<Offer>>,
    /// By address. One with no offer has lapsed, and stays for as long as it answers.
    pub(super) replicas: BTreeMap<String, Arc<Replica>>,
    /// By address, when each instance started, if the contract says that they are not replicas.
    seniority: HashMap<String, i64>,
}

/// All replicas at one address share an instance, and so a connection.
pub(super) struct Instances {
    by_address: HashMap<String, Weak<Instance>>,
    connector: Connector,
    probing: Probing,
}

impl Instances {
    pub(super) fn new(connector: Connector, probing: Probing) -> Self {
        Self { by_address: HashMap::new(), connector, probing }
    }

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

impl Entry {
    pub(super) fn new(
        overrides: Overrides,
        compiled: Arc<CompiledCache<CompiledContract>>,
    ) -> Self {
        Self {
            counters: SkillCounters::new().into(),
            overrides: overrides.into(),
            compiled,
            release: None,
            versions: BTreeMap::new(),
            deployed: BTreeMap::new(),
            snapshot: Snapshot::default(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.versions.is_empty() && self.deployed.is_empty() && self.release.is_none()
    }

    pub(super) fn put_contract(&mut self, stored: StoredContract, build: Option<Build>) {
        // Builds that have the same contract compile it once.
        let mut known = self.versions.values().filter_map(|version| version.published.as_ref());
        let same = known.find(|known| known.stored.digest == stored.digest).cloned();
        let version = self.versions.entry((stored.version.clone(), build)).or_default();
        if version.published.as_ref().is_none_or(|known| known.stored.digest != stored.digest) {
            version.seniority.clear();
            version.published = same.or_else(|| {
                Some(Published::new(stored, self.overrides.clone(), &self.compiled).into())
            });
        }
    }

    /// With `None`, no build has the version any more.
    pub(super) fn put_deployed(&mut self, number: &Version, record: Option<DeployedContract>) {
        let has = |build| record.as_ref().is_some_and(|record| record.builds.contains_key(build));
        for ((of, build), version) in &mut self.versions {
            if of == number && build.as_ref().is_some_and(|build| !has(build)) {
                version.published = None;
            }
        }
        let Some(record) = record else { return drop(self.deployed.remove(number)) };
        for build in record.builds.keys() {
            self.put_contract(record.stored.clone(), Some(build.clone()));
        }
        self.deployed.insert(number.clone(), record);
    }

    /// Returns whether more than an instance's health has changed.
    pub(super) fn put_offer(&mut self, key: OfferKey, offer: Offer) -> bool {
        let is_of_build = key.build.is_some();
        let version = self.versions.entry((key.version, key.build)).or_default();
        let is_same = |old: &Offer| {
            (&old.address, &old.digest, &old.refused)
                == (&offer.address, &offer.digest, &offer.refused)
        };
        let only_health =
            !offer.leaving && version.offers.get(&key.publisher).is_some_and(|old| is_same(old));
        if offer.leaving {
            version.offers.remove(&key.publisher);
            if version.offers.values().all(|other| other.address != offer.address) {
                version.replicas.remove(&offer.address);
            }
            return true;
        }
        if let Some(replica) = version.replicas.get(&offer.address) {
            replica.announce(offer.health.clone());
        }
        let address = offer.address.clone();
        version.offers.insert(key.publisher, offer.into());
        if is_of_build && !only_health {
            self.forget_other_builds_at(&address);
        }
        !only_health
    }

    /// Another build may have been started where one was killed. It would answer that one's calls and probes.
    fn forget_other_builds_at(&mut self, address: &str) {
        let newest_there = |version: &VersionEntry| {
            let there = version.offers.values().filter(|offer| offer.address == address);
            there.map(|offer| offer.started_ms).max()
        };
        let Some(Some(newest)) = self.versions.values().filter_map(|it| newest_there(it)).max()
        else {
            return;
        };
        for ((_, build), version) in &mut self.versions {
            if build.is_some() && newest_there(version) != Some(Some(newest)) {
                version.offers.retain(|_, offer| offer.address != address);
                version.replicas.remove(address);
            }
        }
    }

    /// Drops the lapsed replicas that no longer answer, and says whether there were any.
    pub(super) fn evict(&mut self) -> bool {
        let mut has_evicted = false;
        for version in self.versions.values_mut() {
            let replicas = &mut version.replicas;
            let before = replicas.len();
            replicas.retain(|_, replica| {
                !(replica.is_lapsed() && (replica.instance.is_down() || replica.is_leaving()))
            });
            has_evicted |= replicas.len() != before;
        }
        has_evicted
    }

    /// In development, a flow goes with its file.
    pub(super) fn refresh(
        &mut self,
        id: &SkillId,
        instances: &mut Instances,
        is_for_development: bool,
    ) {
        let mut snapshot = Snapshot::default();
        for ((number, build), version) in &mut self.versions {
            let new = |address: &str| {
                new_replica(instances.at(address), id, number, build, &self.overrides)
            };
            snapshot.is_lapsing |= version.match_replicas_to_offers(new);
            let is_retired = self
                .release
                .as_ref()
                .is_some_and(|it| *it.state_of(number) == VersionState::Retired);
            let retirement =
                is_retired.then(|| format!("{number} is retired; give this a new version"));
            let refusal = |offer: &Offer| {
                let reason = offer.refused.clone().or(retirement.clone())?;
                Some(RefusedOffer {
                    version: number.clone(),
                    build: build.clone(),
                    address: offer.address.clone(),
                    reason,
                })
            };
            snapshot.refused.extend(version.offers.values().filter_map(|it| refusal(it)));
            let is_withdrawn =
                |it: &Published| is_for_development && it.is_flow && version.offers.is_empty();
            if let Some(published) =
                version.published.clone().filter(|it| !is_retired && !is_withdrawn(it))
            {
                snapshot.versions.push(Arc::new(SkillVersion {
                    number: number.clone(),
                    build: build.clone(),
                    label: build.as_ref().map_or_else(|| number.into(), |build| build.id.clone()),
                    published,
                    replicas: version.serving(),
                    meter: version.meter.clone(),
                }));
            }
        }
        self.versions
            .retain(|_, version| version.published.is_some() || !version.offers.is_empty());
        self.snapshot = snapshot;
    }

    /// Those that any of its versions has under `formerly`.
    pub(super) fn former_ids(&self) -> Vec<SkillId> {
        let contracts = self.versions.values().filter_map(|version| version.published.as_ref());
        let ids: BTreeSet<SkillId> = contracts.flat_map(|it| it.former_ids()).collect();
        ids.into_iter().collect()
    }

    /// The deployments that have a build with this skill.
    pub(super) fn deployments(&self) -> impl Iterator<Item = &String> {
        self.versions.keys().filter_map(|(_, build)| Some(&build.as_ref()?.deployment))
    }

    /// Those in the release win over the file's. Whatever was made under others is made again.
    pub(super) fn follow_overrides(&mut self, from_file: Overrides) {
        let stored = self.release.as_ref().and_then(|release| release.overrides.clone());
        let stored: Option<Overrides> =
            stored.and_then(|stored| serde_json::from_value(stored).ok());
        let overrides = Arc::new(stored.unwrap_or_default().or(&from_file));
        if overrides == self.overrides {
            return;
        }
        let of_replicas = |it: &Overrides| (it.breaker.clone(), it.max_concurrency_per_instance);
        for version in self.versions.values_mut() {
            let VersionEntry { published, replicas, .. } = &mut **version;
            *published = published.take().map(|it| {
                Published::new(it.stored.clone(), overrides.clone(), &self.compiled).into()
            });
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
        let (sound, unsound): (Vec<&Offer>, Vec<&Offer>) =
            self.offers.values().map(Box::as_ref).partition(is_sound);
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
    build: &Option<Build>,
    set: &Overrides,
) -> Arc<Replica> {
    let breaker = BreakerSettings {
        consecutive_faults: set.breaker.consecutive_faults.map_or(5, |count| count.0 as u32),
        open: Duration::from_millis(set.breaker.open_ms.map_or(500, |ms| ms.0)),
        max_open: Duration::from_millis(set.breaker.max_open_ms.map_or(8_000, |ms| ms.0)),
    };
    let fixed_limit = set.max_concurrency_per_instance.map(|limit| limit.0 as u32);
    Replica::new(instance, skill.clone(), version.to_string(), build.clone(), breaker, fixed_limit)
}
