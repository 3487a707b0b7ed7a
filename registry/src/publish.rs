//! Keeps an instance's contracts and health in the registry, under one lease.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use skillway_contracts::{Contract, SkillId};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::lease::{Lease, pause};
use crate::records::{Alias, ContractRecord, decode, encode};
use crate::store::{Condition, LeaseId, MAX_OPS, Op, Store};
use crate::{
    Error, Health, Key, Offer, Registry, Release, StoredContract, keys, now_ms, random_id,
};

/// With one more contract of the largest size, a transaction still fits etcd's 1.5 MiB.
const BATCH_BYTES: usize = 768 << 10;
/// Polled, because a watch from every worker would cost etcd far more.
const REVIEW_EVERY: Duration = Duration::from_secs(15);
const WITHDRAW_WITHIN: Duration = Duration::from_secs(2);

/// One skill version that an instance serves.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Offering {
    /// What it promises.
    pub contract: Contract,
    /// How it is doing.
    pub health: Health,
    /// Why it cannot be served at all. Then only its id is published, with this reason, for `status`.
    pub broken: Option<String>,
}

impl Offering {
    /// Pairs a contract with its health.
    pub fn new(contract: Contract, health: Health) -> Self {
        Self { contract, health, broken: None }
    }
}

impl PartialEq for Offering {
    fn eq(&self, other: &Self) -> bool {
        self.contract.digest() == other.contract.digest()
            && self.health == other.health
            && self.broken == other.broken
    }
}

/// How to publish.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PublishOptions {
    /// Overwrite a published version that has other content. Only for development.
    pub replace: bool,
}

/// A running publisher. Dropping it lets the lease lapse.
pub struct Publication {
    /// The digests of the offerings that were last written, once any have been.
    published: watch::Receiver<Option<HashSet<String>>>,
    stop: CancellationToken,
    task: AbortOnDropHandle<()>,
}

impl Publication {
    /// Completes once the first offerings are in the registry.
    pub async fn published(&self) {
        self.published_all(&[]).await;
    }

    /// Completes once an offering for each of `contracts` is in the registry, taken or refused.
    pub async fn published_all(&self, contracts: &[Contract]) {
        let has_all =
            |digests: &HashSet<String>| contracts.iter().all(|it| digests.contains(it.digest()));
        let _ =
            self.published.clone().wait_for(|digests| digests.as_ref().is_some_and(has_all)).await;
    }

    /// Removes the offers, giving up after two seconds if the registry is away.
    pub async fn withdraw(self) {
        self.stop.cancel();
        let _ = tokio::time::timeout(WITHDRAW_WITHIN, self.task).await;
    }
}

impl Registry {
    fn publisher(&self, address: String, options: PublishOptions) -> Publisher {
        let (releases, verdicts, written) = Default::default();
        let (store, id, started_ms) = (self.store.clone(), random_id(), now_ms());
        Publisher { store, id, started_ms, address, options, releases, verdicts, written }
    }

    /// Publishes a contract that no worker need serve yet. The inner error says why it is refused.
    pub async fn publish_contract(&self, contract: &Contract) -> Result<Result<(), String>, Error> {
        let mut publisher = self.publisher(String::new(), PublishOptions::default());
        while !publisher.introduce(&[contract]).await? {}
        Ok(publisher.verdicts.remove(contract.digest()).flatten().map_or(Ok(()), Err))
    }

    /// Publishes what the worker at `address` offers, and keeps doing so as that changes and whenever
    /// the registry forgets it.
    pub fn publish(
        &self,
        address: String,
        offerings: watch::Receiver<Vec<Offering>>,
        options: PublishOptions,
    ) -> Publication {
        let publisher = self.publisher(address, options);
        let (announce, published) = watch::channel(None);
        let stop = CancellationToken::new();
        let task =
            AbortOnDropHandle::new(tokio::spawn(publisher.run(offerings, announce, stop.clone())));
        Publication { published, stop, task }
    }
}

struct Publisher {
    store: Arc<dyn Store>,
    id: String,
    started_ms: i64,
    address: String,
    options: PublishOptions,
    /// The release of each of its skills, as last seen. If etcd is emptied and no router survives, these
    /// are what keeps a rolled-back or breaking version from becoming stable by being first to return.
    releases: HashMap<SkillId, Release>,
    /// By digest, each contract that was put forward under this lease, and why it was refused.
    verdicts: HashMap<String, Option<String>>,
    /// By key, the offers that may be stored, and whether each is known to be.
    written: HashMap<String, (Offer, bool)>,
}

impl Publisher {
    async fn run(
        mut self,
        mut offerings: watch::Receiver<Vec<Offering>>,
        published: watch::Sender<Option<HashSet<String>>>,
        stop: CancellationToken,
    ) {
        let mut lease = Lease::hold(self.store.clone());
        stop.run_until_cancelled(async {
            let (mut under, mut warned) = (None, false);
            let mut reviews =
                tokio::time::interval_at(tokio::time::Instant::now() + REVIEW_EVERY, REVIEW_EVERY);
            reviews.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
            loop {
                let current = *lease.current.borrow_and_update();
                if std::mem::replace(&mut under, current) != current {
                    self.verdicts.clear();
                    self.written.values_mut().for_each(|(_, certain)| *certain = false);
                }
                let wanted = offerings.borrow_and_update().clone();
                if let Some(current) = current {
                    if let Err(error) = self.sync(current, &wanted).await {
                        if !std::mem::replace(&mut warned, true) {
                            tracing::warn!("could not publish, and will keep trying: {error}");
                        }
                        pause().await;
                        continue;
                    }
                    warned = false;
                    let digests = wanted.iter().map(|offering| offering.contract.digest().into());
                    published.send_replace(Some(digests.collect()));
                }
                tokio::select! {
                    biased;
                    _ = lease.current.changed() => {}
                    Ok(()) = offerings.changed() => {}
                    _ = reviews.tick() => self.review_releases().await,
                }
            }
        })
        .await;
        let current = *lease.current.borrow();
        if let Some(current) = current
            && self.sync(current, &[]).await.is_ok()
        {
            let _ = self.store.revoke(current).await;
        }
    }

    async fn review_releases(&mut self) {
        let keys: Vec<String> =
            self.releases.keys().map(|skill| Key::Release(skill.clone()).to_string()).collect();
        for batch in keys.chunks(MAX_OPS) {
            let Ok(entries) = self.store.get_many(batch).await else { return };
            for (key, found) in entries
                .iter()
                .filter_map(|entry| Key::parse(&entry.key).zip(decode::<Release>(entry).ok()))
            {
                if let Some(known) =
                    self.releases.get_mut(key.skill()).filter(|known| found.supersedes(known))
                {
                    *known = found;
                }
            }
        }
    }

    async fn sync(&mut self, lease: LeaseId, wanted: &[Offering]) -> Result<(), Error> {
        let digests: HashSet<&str> =
            wanted.iter().map(|offering| offering.contract.digest()).collect();
        self.verdicts.retain(|digest, _| digests.contains(digest.as_str()));
        let mut new: Vec<&Contract> = wanted
            .iter()
            .filter(|offering| offering.broken.is_none())
            .map(|offering| &offering.contract)
            .collect();
        new.retain(|contract| !self.verdicts.contains_key(contract.digest()));
        // Of several versions that arrive together, the lowest becomes stable.
        new.sort_by_key(|contract| (contract.id(), contract.version()));
        while !new.is_empty() {
            let mut bytes = 0;
            let fits = |contract: &&&Contract| {
                let before = bytes;
                bytes += contract.as_json().len();
                before < BATCH_BYTES
            };
            let count = new.iter().take(MAX_OPS / 3).take_while(fits).count();
            if self.introduce(&new[..count]).await? {
                new.drain(..count);
            }
        }
        self.write_offers(lease, wanted).await
    }

    /// Stores the contracts, aliases and first releases that are missing. False if another publisher
    /// got in between, in which case nothing was written.
    async fn introduce(&mut self, contracts: &[&Contract]) -> Result<bool, Error> {
        let keys_of = |contract: &Contract| {
            let (skill, version) = (contract.id().clone(), contract.version().clone());
            [
                keys::alias(&skill),
                Key::Contract(skill.clone(), version).to_string(),
                Key::Release(skill).to_string(),
            ]
        };
        let keys: Vec<String> = contracts.iter().flat_map(|contract| keys_of(contract)).collect();
        let stored: HashMap<_, _> =
            self.store.get_many(&keys).await?.into_iter().map(|e| (e.key.clone(), e)).collect();

        let mut writes = BTreeMap::new();
        let (mut owners, mut releases) = (HashMap::new(), HashMap::new());
        let mut verdicts = Vec::new();
        for contract in contracts {
            let (skill, version) = (contract.id(), contract.version());
            let [alias, key, release] = keys_of(contract);
            let owner = match stored.get(&alias) {
                Some(entry) => decode::<Alias>(entry).map(|alias| alias.skill),
                None => {
                    Ok(owners.entry(alias.clone()).or_insert_with(|| skill.to_string()).clone())
                }
            };
            let digest = stored
                .get(&key)
                .map(|entry| decode::<ContractRecord>(entry).map(|record| record.digest));
            let refusal = match (owner, digest.transpose()) {
                (Err(error), _) | (_, Err(error)) => Some(error.to_string()),
                (Ok(owner), _) if owner != skill.as_str() => Some(format!(
                    "{skill} and {owner} would both be {} to a model; rename {skill}",
                    skill.alias()
                )),
                (_, Ok(Some(digest))) if digest != contract.digest() && !self.options.replace => {
                    Some(format!(
                        "{skill} {version} is already published with other content; give this one a new version"
                    ))
                }
                (_, Ok(digest)) => {
                    if digest.as_deref() != Some(contract.digest()) {
                        writes.insert(key, StoredContract::from(*contract).encode());
                    }
                    if !stored.contains_key(&alias) {
                        writes.insert(alias, encode(&Alias::of(skill)));
                    }
                    let found = stored.get(&release).map(decode::<Release>);
                    let remembered = self.releases.get(skill).or(releases.get(skill)).cloned();
                    let (kept, is_stored) = match (found, remembered) {
                        (Some(Ok(found)), Some(remembered)) if remembered.supersedes(&found) => {
                            (Some(remembered), false)
                        }
                        (Some(found), _) => (found.ok(), true),
                        (None, remembered) => (
                            remembered.or_else(|| Some(Release::first(version.clone(), now_ms()))),
                            false,
                        ),
                    };
                    writes.extend(
                        kept.as_ref().filter(|_| !is_stored).map(|kept| (release, encode(kept))),
                    );
                    releases.extend(kept.map(|kept| (skill.clone(), kept)));
                    None
                }
            };
            verdicts.push((contract, refusal));
        }

        let conditions =
            writes.keys().map(|key| Condition::unchanged(key, stored.get(key))).collect();
        let ops: Vec<Op> =
            writes.into_iter().map(|(key, value)| Op::put(&key, value, None)).collect();
        if !ops.is_empty() && !self.store.commit(conditions, ops).await? {
            return Ok(false);
        }
        self.releases.extend(releases);
        for (contract, refusal) in verdicts {
            if let Some(refusal) = &refusal {
                tracing::error!("not published: {refusal}");
            }
            self.verdicts.insert(contract.digest().into(), refusal);
        }
        Ok(true)
    }

    async fn write_offers(&mut self, lease: LeaseId, wanted: &[Offering]) -> Result<(), Error> {
        let offer = |Offering { contract, health, broken }: &Offering| {
            let key =
                Key::Offer(contract.id().clone(), contract.version().clone(), self.id.clone())
                    .to_string();
            let refusal = self.verdicts.get(contract.digest()).and_then(Option::as_ref);
            let refused = broken
                .clone()
                .or_else(|| refusal.map(|refusal| format!("not published: {refusal}")));
            let sole_since_ms =
                (contract.spec().replicas == Some(false)).then_some(self.started_ms);
            let (address, digest) = (self.address.clone(), contract.digest().into());
            (
                key,
                Offer {
                    address,
                    digest,
                    health: health.clone(),
                    refused,
                    sole_since_ms,
                    leaving: false,
                },
            )
        };
        let mut offers: HashMap<String, Offer> = wanted.iter().map(offer).collect();
        let gone: Vec<String> =
            self.written.keys().filter(|key| !offers.contains_key(*key)).cloned().collect();
        offers.extend(
            gone.iter()
                .map(|key| (key.clone(), Offer { leaving: true, ..self.written[key].0.clone() })),
        );
        offers.retain(|key, offer| {
            self.written.get(key).is_none_or(|(written, certain)| !certain || written != offer)
        });

        for batch in Vec::from_iter(offers).chunks(MAX_OPS) {
            self.written
                .extend(batch.iter().map(|(key, offer)| (key.clone(), (offer.clone(), false))));
            let puts = batch.iter().map(|(key, offer)| Op::put(key, encode(offer), Some(lease)));
            self.store.commit(Vec::new(), puts.collect()).await?;
            self.written
                .extend(batch.iter().map(|(key, offer)| (key.clone(), (offer.clone(), true))));
        }
        for batch in gone.chunks(MAX_OPS) {
            self.store.commit(Vec::new(), batch.iter().cloned().map(Op::Delete).collect()).await?;
            batch.iter().for_each(|key| drop(self.written.remove(key)));
        }
        Ok(())
    }
}
