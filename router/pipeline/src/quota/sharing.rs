//! Tells the other routers this one's demand and shares, and learns theirs.
//!
//! They do that through the store. A router that cannot reach the store **pins** its shares instead: it
//! says in the registry what it goes on using, and the others divide the rest.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use skillway_callstore::{Error, FleetRecords};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::division::{Stake, next_share};
use super::{Quota, Quotas};
use crate::config::Config;

const ROUND: Duration = Duration::from_millis(250);
/// A registry that is away must not hold up rounds that need only the store.
const REGISTRY_PATIENCE: Duration = Duration::from_millis(500);
/// A router that has been silent for this long, and is not in the registry, has lost its shares.
const RECORD_LIFETIME: Duration = Duration::from_secs(20);
const REWRITE_EVERY: Duration = Duration::from_secs(5);
/// A router that has just come, or come back, takes nothing until the others can have seen it, and
/// after an outage can have come back too.
const ROUNDS_AFTER_JOINING: u32 = 1;
const ROUNDS_AFTER_OUTAGE: u32 = 8;
/// How long the others get to make room for a share that was pinned before it was had.
const TIME_TO_MAKE_ROOM: Duration = Duration::from_secs(1);
/// What a round's own count weighs in the moving average of demand.
const NEWEST_WEIGHT: f64 = 0.3;
/// Demand is told in these steps, so that a steady load causes no writes.
const DEMAND_STEP: f64 = 0.05;

/// One router's stakes, by quota.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Stakes {
    quotas: BTreeMap<String, Stake>,
}

type ByRouter = BTreeMap<String, Stakes>;

fn stakes_in<'a>(routers: &'a ByRouter, quota: &'a Quota) -> impl Iterator<Item = Stake> + 'a {
    routers.values().filter_map(|stakes| stakes.quotas.get(&quota.name)).copied()
}

fn total_share(routers: &ByRouter, quota: &Quota) -> f64 {
    stakes_in(routers, quota).map(|stake| stake.share).sum()
}

/// This router's own record in one place, as it was last written.
#[derive(Default)]
struct OwnRecord {
    stakes: Stakes,
    written_at: Option<Instant>,
}

impl OwnRecord {
    fn age(&self) -> Option<Duration> {
        self.written_at.map(|at| at.elapsed())
    }

    async fn keep_current(
        &mut self,
        place: FleetRecords<'_, Stakes>,
        router: &str,
        stakes: &Stakes,
    ) -> Result<(), Error> {
        let is_current =
            self.stakes == *stakes && self.age().is_some_and(|age| age < REWRITE_EVERY);
        if !is_current {
            self.written_at = None;
            place.put(router, stakes).await?;
            *self = Self { stakes: stakes.clone(), written_at: Some(Instant::now()) };
        }
        Ok(())
    }
}

struct Sharing<'a> {
    quotas: &'a Quotas,
    /// By quota, as a fraction of it.
    demand: BTreeMap<String, f64>,
    measured_at: Instant,
    in_store: OwnRecord,
    in_registry: OwnRecord,
    /// The other routers as last heard: those that take part, and those that have pinned their shares.
    others: ByRouter,
    pinned: ByRouter,
    rounds_to_wait: u32,
}

impl Quotas {
    fn records(&self) -> FleetRecords<'_, Stakes> {
        self.store.fleet_records("quotas", Some(RECORD_LIFETIME))
    }

    fn pinned_records(&self) -> FleetRecords<'_, Stakes> {
        self.store.fleet_records("pinned-quotas", Some(RECORD_LIFETIME)).in_registry()
    }

    pub(crate) async fn keep_sharing(self: Arc<Self>, mut configs: watch::Receiver<Arc<Config>>) {
        let mut sharing = Sharing {
            quotas: &self,
            demand: BTreeMap::new(),
            measured_at: Instant::now(),
            in_store: OwnRecord::default(),
            in_registry: OwnRecord::default(),
            others: ByRouter::new(),
            pinned: ByRouter::new(),
            rounds_to_wait: ROUNDS_AFTER_JOINING,
        };
        self.store.started().await;
        loop {
            self.configure(&configs.borrow_and_update().clone());
            let all = self.all.load_full();
            if all.is_empty() {
                if configs.changed().await.is_err() {
                    return;
                }
                continue;
            }
            {
                let has_left = self.has_left.lock().await;
                if *has_left {
                    return;
                }
                sharing.round(&all).await;
            }
            sleep(ROUND).await;
        }
    }

    /// For a drain: lets the other routers have this one's shares now.
    pub async fn give_up_shares(&self) {
        let mut has_left = self.has_left.lock().await;
        *has_left = true;
        if !self.all.load().is_empty() {
            let router = self.store.router_id();
            let nothing = Stakes::default();
            let records = self.records();
            let pinned_records = self.pinned_records();
            let _ =
                tokio::join!(records.put(router, &nothing), pinned_records.put(router, &nothing));
        }
    }
}

impl Sharing<'_> {
    fn router(&self) -> &str {
        self.quotas.store.router_id()
    }

    async fn round(&mut self, all: &[Quota]) {
        self.measure_demand(all);
        self.hear_pinned().await;
        let takes_part =
            self.quotas.store.knows_the_fleets_store() && self.divide(all).await.is_ok();
        if takes_part {
            let _ = timeout(REGISTRY_PATIENCE, self.unpin()).await;
        } else {
            self.rounds_to_wait = ROUNDS_AFTER_OUTAGE;
            self.in_store = OwnRecord::default();
            let _ = self.pin(all).await;
        }
    }

    async fn divide(&mut self, all: &[Quota]) -> Result<(), Error> {
        self.hear_others().await?;
        let may_take = self.rounds_to_wait == 0;
        let mut stakes = Stakes::default();
        for quota in all {
            let demand = (self.demand[&quota.name].min(1.0) / DEMAND_STEP).round() * DEMAND_STEP;
            let own = Stake { demand, share: quota.turns.share() };
            let others: Vec<Stake> = stakes_in(&self.others, quota).collect();
            let next = next_share(own, &others, total_share(&self.pinned, quota));
            // Rounded, so that what is settled is not written again.
            let next = (next * 1e6).round() / 1e6;
            let share = if may_take { next } else { next.min(own.share) };
            // A share shrinks before the others hear of it, and grows only afterwards.
            quota.turns.set_share(share.min(own.share));
            stakes.quotas.insert(quota.name.clone(), Stake { demand, share });
        }
        let router = self.quotas.store.router_id();
        self.in_store.keep_current(self.quotas.records(), router, &stakes).await?;
        for quota in all {
            quota.turns.set_share(stakes.quotas[&quota.name].share);
        }
        self.rounds_to_wait = self.rounds_to_wait.saturating_sub(1);
        Ok(())
    }

    fn measure_demand(&mut self, all: &[Quota]) {
        let seconds = std::mem::replace(&mut self.measured_at, Instant::now())
            .elapsed()
            .max(ROUND)
            .as_secs_f64();
        let earlier = std::mem::take(&mut self.demand);
        for quota in all {
            let newest = quota.turns.take_demand() as f64 / seconds / quota.config.per_second();
            let average = NEWEST_WEIGHT * newest
                + (1.0 - NEWEST_WEIGHT) * earlier.get(&quota.name).unwrap_or(&0.0);
            // Capped, so that a flood is soon forgotten.
            self.demand.insert(quota.name.clone(), average.min(2.0));
        }
    }

    /// While the registry is away, what was last heard stands.
    async fn hear_pinned(&mut self) {
        if let Ok(Ok(mut heard)) =
            timeout(REGISTRY_PATIENCE, self.quotas.pinned_records().all()).await
        {
            heard.retain(|router, stakes| router != self.router() && !stakes.quotas.is_empty());
            self.pinned = heard;
        }
    }

    async fn hear_others(&mut self) -> Result<(), Error> {
        let mut heard = self.quotas.records().all().await?;
        heard.remove(self.router());
        // One that has gone silent, and is still in the registry, may be about to pin its shares.
        if self.others.keys().any(|router| !heard.contains_key(router)) {
            let alive = self.quotas.registry.routers().await.ok();
            for (router, stakes) in &self.others {
                if alive.as_ref().is_none_or(|alive| alive.contains(router)) {
                    heard.entry(router.clone()).or_insert_with(|| stakes.clone());
                }
            }
        }
        heard.retain(|router, _| !self.pinned.contains_key(router));
        self.others = heard;
        Ok(())
    }

    /// It keeps its last shares. Of what no living router is known to hold, it takes up to an equal part,
    /// or the skills of one that has just started would stop.
    async fn pin(&mut self, all: &[Quota]) -> Result<(), Error> {
        let alive = self.quotas.registry.routers().await?;
        self.others.retain(|router, _| alive.contains(router) && !self.pinned.contains_key(router));
        let equal_part = 1.0 / alive.len().max(1) as f64;
        let mut stakes = Stakes::default();
        for quota in all {
            let free = 1.0 - total_share(&self.pinned, quota) - total_share(&self.others, quota);
            let share = quota.turns.share().max(equal_part.min(free));
            stakes.quotas.insert(quota.name.clone(), Stake { demand: 0.0, share });
        }
        let router = self.quotas.store.router_id();
        self.in_registry.keep_current(self.quotas.pinned_records(), router, &stakes).await?;
        if self.in_registry.age().is_some_and(|age| age >= TIME_TO_MAKE_ROOM) {
            for quota in all {
                quota.turns.set_share(stakes.quotas[&quota.name].share);
            }
        }
        Ok(())
    }

    async fn unpin(&mut self) -> Result<(), Error> {
        if self.in_registry.written_at.is_some() {
            self.quotas.pinned_records().put(self.router(), &Stakes::default()).await?;
            self.in_registry = OwnRecord::default();
        }
        Ok(())
    }
}
