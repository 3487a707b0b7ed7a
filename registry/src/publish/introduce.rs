//! Storing the contracts, aliases and first releases that the registry lacks.

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;
use skillway_contracts::Contract;

use super::Publisher;
use crate::records::{Alias, decode, encode};
use crate::store::{Condition, Entry, Op};
use crate::{
    DeployedContract, Error, Key, Label, Release, ReleaseId, StoredContract, keys, now_ms,
};

pub(super) const KEYS_PER_CONTRACT: usize = 4;

/// Where the records that bear on one contract are.
struct Keys {
    alias: String,
    contract: String,
    deployed: String,
    release: String,
}

/// One transaction, as it is put together.
struct Introduction<'a> {
    publisher: &'a Publisher,
    stored: HashMap<String, Entry>,
    writes: BTreeMap<String, Bytes>,
    /// By alias, the skills that claim one here.
    claims: HashMap<String, String>,
    releases: HashMap<ReleaseId, Release>,
}

impl Publisher {
    /// The release that decides whether `contract` gets calls here, and its name for this instance's version.
    fn release_of(&self, contract: &Contract) -> (ReleaseId, Label) {
        match &self.options.build {
            Some(build) => (ReleaseId::Deployment(build.deployment.clone()), build.id.clone()),
            None => (ReleaseId::Skill(contract.id().clone()), contract.version().into()),
        }
    }

    fn keys_of(&self, contract: &Contract) -> Keys {
        let skill = contract.id();
        Keys {
            alias: keys::alias(skill),
            contract: Key::Contract(skill.clone(), contract.version().clone()).to_string(),
            deployed: Key::Deployed(skill.clone(), contract.version().clone()).to_string(),
            release: Key::Release(self.release_of(contract).0).to_string(),
        }
    }

    /// False if another publisher got in between, in which case nothing was written.
    pub(super) async fn introduce(&mut self, contracts: &[&Contract]) -> Result<bool, Error> {
        let keys = contracts.iter().map(|contract| self.keys_of(contract));
        let keys: Vec<String> =
            keys.flat_map(|it| [it.alias, it.contract, it.deployed, it.release]).collect();
        let entries = self.store.get_many(&keys).await?;
        let mut introduction = Introduction {
            publisher: self,
            stored: entries.into_iter().map(|entry| (entry.key.clone(), entry)).collect(),
            writes: BTreeMap::new(),
            claims: HashMap::new(),
            releases: HashMap::new(),
        };
        let verdicts: Vec<_> =
            contracts.iter().map(|contract| introduction.add(contract)).collect();

        let Introduction { stored, writes, releases, .. } = introduction;
        let conditions =
            writes.keys().map(|key| Condition::unchanged(key, stored.get(key))).collect();
        let ops: Vec<Op> =
            writes.into_iter().map(|(key, value)| Op::put(&key, value, None)).collect();
        if !ops.is_empty() && !self.store.commit(conditions, ops).await? {
            return Ok(false);
        }
        self.releases.extend(releases);
        for (contract, verdict) in contracts.iter().zip(verdicts) {
            match &verdict {
                Ok(_) => self.say_if_it_waits(contract),
                Err(refusal) => tracing::error!("not published: {refusal}"),
            }
            self.verdicts.insert(contract.digest().into(), verdict);
        }
        Ok(true)
    }

    fn say_if_it_waits(&mut self, contract: &Contract) {
        let (id, label) = self.release_of(contract);
        // In development, and for `contract publish`, nobody waits for calls to come.
        let is_a_worker = !self.options.replace && !self.address.is_empty();
        let Some(release) = self.releases.get(&id).filter(|_| is_a_worker) else { return };
        let is_canary = release.canary.as_ref().is_some_and(|canary| canary.version == label);
        if label == release.stable || is_canary || !self.said_to_wait.insert(id.with(&label)) {
            return;
        }
        let is_lone_flow = self.options.build.is_none() && contract.spec().flow.is_some();
        let until = if release.rolled_back.contains(&label) {
            "since it was rolled back".into()
        } else if is_lone_flow {
            format!("since {} is stable", release.stable)
        } else {
            format!("while the stable {} runs", release.stable)
        };
        let command = id.start_command(&label, 10);
        tracing::warn!(
            "{} is published, but takes no traffic {until}. To release it: {command}",
            id.with(&label)
        );
    }
}

impl Introduction<'_> {
    /// Returns the digest that `contract` is published under, or why it cannot be.
    fn add(&mut self, contract: &Contract) -> Result<String, String> {
        let keys = self.publisher.keys_of(contract);
        self.check_alias(contract, &keys.alias)?;
        let digest = self.add_contract(contract, &keys)?;
        if !self.stored.contains_key(&keys.alias) {
            self.writes.insert(keys.alias, encode(&Alias::of(contract.id())));
        }
        self.add_release(contract, keys.release);
        Ok(digest)
    }

    fn check_alias(&mut self, contract: &Contract, key: &str) -> Result<(), String> {
        let skill = contract.id();
        let owner = match self.stored.get(key) {
            Some(entry) => decode::<Alias>(entry).map_err(|error| error.to_string())?.skill,
            None => self.claims.entry(key.into()).or_insert_with(|| skill.to_string()).clone(),
        };
        if owner != skill.as_str() {
            return Err(format!(
                "{skill} and {owner} would both be {} to a model; rename {skill}",
                skill.alias()
            ));
        }
        Ok(())
    }

    fn add_contract(&mut self, contract: &Contract, keys: &Keys) -> Result<String, String> {
        let skill = contract.id();
        let version = contract.version();
        let plain = self.stored.get(&keys.contract);
        let plain = plain.map(|entry| StoredContract::read(skill.clone(), version.clone(), entry));
        let plain = plain.transpose().map_err(|error| error.to_string())?;
        let deployed = self.stored.get(&keys.deployed);
        let deployed =
            deployed.map(|entry| DeployedContract::read(skill.clone(), version.clone(), entry));
        let deployed = deployed.transpose().map_err(|error| error.to_string())?;

        let options = &self.publisher.options;
        let in_builds = deployed.as_ref().map(|it| &it.stored);
        let earlier = if options.build.is_some() {
            in_builds.or(plain.as_ref())
        } else {
            plain.as_ref().or(in_builds)
        };
        let published = match earlier.filter(|_| !options.replace) {
            None => StoredContract::from(contract),
            Some(earlier) if means_the_same(earlier, contract) => earlier.clone(),
            Some(_) => {
                return Err(format!(
                    "{skill} {version} is already published with other content; give this one a new version"
                ));
            }
        };
        let digest = published.digest.clone();
        if let Some(build) = &options.build {
            let mut record =
                deployed.unwrap_or(DeployedContract { stored: published, builds: BTreeMap::new() });
            if record.builds.insert(build.clone(), self.publisher.started_ms).is_none() {
                self.writes.insert(keys.deployed.clone(), record.encode());
            }
        } else if plain.is_none_or(|plain| plain.digest != digest) {
            self.writes.insert(keys.contract.clone(), published.encode());
        }
        Ok(digest)
    }

    fn add_release(&mut self, contract: &Contract, key: String) {
        let (id, label) = self.publisher.release_of(contract);
        let remembered = self.publisher.releases.get(&id).or(self.releases.get(&id)).cloned();
        let missing = match (self.stored.get(&key).map(decode::<Release>), remembered) {
            (Some(Ok(found)), Some(remembered)) if remembered.supersedes(&found) => remembered,
            (Some(found), _) => return self.releases.extend(found.ok().map(|found| (id, found))),
            (None, remembered) => remembered.unwrap_or_else(|| Release::first(label, now_ms())),
        };
        self.writes.insert(key, encode(&missing));
        self.releases.insert(id, missing);
    }
}

fn means_the_same(earlier: &StoredContract, contract: &Contract) -> bool {
    earlier.digest == contract.digest()
        || earlier.parse().is_ok_and(|it| it.meaning() == contract.meaning())
}
