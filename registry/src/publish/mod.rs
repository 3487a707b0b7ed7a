//! Keeps an instance's contracts and health in the registry, under one lease.

mod introduce;
mod offers;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use skillway_contracts::Contract;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::lease::{Backoff, Lease, USUAL_TTL};
use crate::records::decode;
use crate::store::{LeaseId, MAX_OPS, Store, batch_len};
use crate::{Build, Error, Health, Key, Offer, Registry, Release, ReleaseId, now_ms, random_id};

/// Releases are polled, because a watch from every worker would cost etcd far more.
const LEASES_PER_REVIEW: f64 = 2.5;
const LONGEST_TTL: Duration = Duration::from_secs(600);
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
    /// The build that the instance runs, if it is part of a deployment.
    pub build: Option<Build>,
    /// How long its offers outlast it if it dies: from 6 s, the default, to ten minutes.
    pub lease: Option<Duration>,
}

/// By the digest of each contract that was put forward: the digest that it is published under, which is
/// another if the registry has the same meaning in other words, or why it was refused.
type Verdicts = HashMap<String, Result<String, String>>;

/// A running publisher. Dropping it lets the lease lapse.
pub struct Publication {
    /// Those on the offerings that were last written, once any have been.
    published: watch::Receiver<Option<Verdicts>>,
    /// Why the last try to write them failed.
    last_error: watch::Receiver<Option<String>>,
    stop: CancellationToken,
    _task: AbortOnDropHandle<()>,
}

impl Publication {
    /// Completes once the first offerings are in the registry.
    pub async fn published(&self) {
        self.published_all(&[]).await;
    }

    /// Completes once an offering for each of `contracts` is in the registry, taken or refused.
    pub async fn published_all(&self, contracts: &[Contract]) {
        let has_all =
            |verdicts: &Verdicts| contracts.iter().all(|it| verdicts.contains_key(it.digest()));
        let _ = self
            .published
            .clone()
            .wait_for(|verdicts| verdicts.as_ref().is_some_and(has_all))
            .await;
    }

    /// Why routers cannot call all of `contracts` here. `None` once they can.
    pub fn obstacle(&self, contracts: &[Contract]) -> Option<String> {
        let published = self.published.borrow();
        contracts.iter().find_map(|contract| {
            match published.as_ref().and_then(|all| all.get(contract.digest())) {
                Some(verdict) => verdict.clone().err(),
                None => {
                    let cause = self.last_error.borrow().as_ref().map(|error| format!(": {error}"));
                    Some(format!(
                        "{} is not in the registry yet{}",
                        contract.id(),
                        cause.unwrap_or_default()
                    ))
                }
            }
        })
    }

    /// Removes the offers, giving up after two seconds if the registry is away.
    pub async fn withdraw(&self) {
        self.stop.cancel();
        // The channel closes when the publisher ends.
        let mut published = self.published.clone();
        let _ = tokio::time::timeout(WITHDRAW_WITHIN, published.wait_for(|_| false)).await;
    }
}

impl Registry {
    fn publisher(&self, address: String, options: PublishOptions) -> Publisher {
        Publisher {
            store: self.store.clone(),
            id: random_id(),
            started_ms: now_ms(),
            address,
            options,
            releases: HashMap::new(),
            verdicts: Verdicts::new(),
            written: HashMap::new(),
            said_to_wait: HashSet::new(),
        }
    }

    /// Publishes a contract that no worker need serve yet. The inner error says why it is refused.
    pub async fn publish_contract(&self, contract: &Contract) -> Result<Result<(), String>, Error> {
        let mut publisher = self.publisher(String::new(), PublishOptions::default());
        while !publisher.introduce(&[contract]).await? {}
        Ok(publisher.verdicts.remove(contract.digest()).map_or(Ok(()), |verdict| verdict.map(drop)))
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
        let (report, last_error) = watch::channel(None);
        let stop = CancellationToken::new();
        let task = AbortOnDropHandle::new(tokio::spawn(publisher.run(
            offerings,
            announce,
            report,
            stop.clone(),
        )));
        Publication { published, last_error, stop, _task: task }
    }
}

struct Publisher {
    store: Arc<dyn Store>,
    id: String,
    started_ms: i64,
    address: String,
    options: PublishOptions,
    /// The release of each of its skills, or of its deployment, as last seen. If etcd is emptied and no router
    /// survives, these keep a rolled-back or breaking version from becoming stable by being first to return.
    releases: HashMap<ReleaseId, Release>,
    /// Those that were given under this lease.
    verdicts: Verdicts,
    /// The versions, or the build, of which the log has said that they wait for a rollout.
    said_to_wait: HashSet<String>,
    /// By key, the offers that may be stored, and whether each is known to be.
    written: HashMap<String, (Offer, bool)>,
}

impl Publisher {
    async fn run(
        mut self,
        mut offerings: watch::Receiver<Vec<Offering>>,
        published: watch::Sender<Option<Verdicts>>,
        last_error: watch::Sender<Option<String>>,
        stop: CancellationToken,
    ) {
        let ttl = self.options.lease.unwrap_or_default().clamp(USUAL_TTL, LONGEST_TTL);
        let review_every = ttl.mul_f64(LEASES_PER_REVIEW);
        let mut lease = Lease::hold(self.store.clone(), ttl);
        stop.run_until_cancelled(async {
            let mut under = None;
            let mut backoff = Backoff::within(ttl);
            let mut must_look_again = self.options.build.is_some();
            let mut reviews =
                tokio::time::interval_at(tokio::time::Instant::now() + review_every, review_every);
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
                        if last_error.send_replace(Some(error.to_string())).is_none() {
                            tracing::warn!("could not publish, and will keep trying: {error}");
                        }
                        tokio::time::sleep(backoff.next_pause()).await;
                        continue;
                    }
                    backoff.reset();
                    last_error.send_replace(None);
                    published.send_replace(Some(self.verdicts.clone()));
                }
                tokio::select! {
                    biased;
                    _ = lease.current.changed() => {}
                    Ok(()) = offerings.changed() => {}
                    _ = reviews.tick() => {
                        self.review_releases().await;
                        // A router may have forgotten an old build just as this instance brought it back.
                        if std::mem::take(&mut must_look_again) {
                            self.verdicts.clear();
                        }
                    }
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
            self.releases.keys().map(|id| Key::Release(id.clone()).to_string()).collect();
        for batch in keys.chunks(MAX_OPS) {
            let Ok(entries) = self.store.get_many(batch).await else { return };
            for entry in entries {
                if let Some(Key::Release(id)) = Key::parse(&entry.key)
                    && let Ok(found) = decode::<Release>(&entry)
                    && let Some(known) = self.releases.get_mut(&id)
                    && found.supersedes(known)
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
            let sizes = new.iter().map(|contract| contract.as_json().len());
            let count = batch_len(sizes, MAX_OPS / introduce::KEYS_PER_CONTRACT);
            if self.introduce(&new[..count]).await? {
                new.drain(..count);
            }
        }
        self.write_offers(lease, wanted).await
    }
}
