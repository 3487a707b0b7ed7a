//! Keeps the table in step with the registry, and the registry in step with what it should not forget.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use futures_util::{StreamExt, stream};
use skillway_registry::{Error, Registry, Update};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};

use super::builder::Lost;
use super::{Builder, Table};
use crate::clock::now_ms;
use crate::config::Config;

const EVICT_EVERY: Duration = Duration::from_millis(250);
const MAX_UPDATES_FOR_ONE_TABLE: usize = 256;

/// The newest snapshot, and how far it can be trusted.
#[derive(Default)]
pub struct Routing {
    pub table: ArcSwap<Table>,
    /// Changes after every update of the table.
    pub freshness: watch::Sender<Freshness>,
}

#[derive(Clone, Default)]
pub struct Freshness {
    /// When the registry last vouched for the table. `None` until the first list.
    pub confirmed_at: Option<Instant>,
    /// Why it cannot now.
    pub outage: Option<String>,
}

impl Freshness {
    pub fn is_up(&self) -> bool {
        self.confirmed_at.is_some() && self.outage.is_none()
    }
}

impl Routing {
    pub fn is_loaded(&self) -> bool {
        self.freshness.borrow().confirmed_at.is_some()
    }

    pub async fn loaded(&self) {
        let _ =
            self.freshness.subscribe().wait_for(|freshness| freshness.confirmed_at.is_some()).await;
    }

    /// Waits for a table whose [fingerprint](Table::fingerprint) is not `known`.
    pub async fn listing_changed(&self, known: Option<u64>) {
        let mut updates = self.freshness.subscribe();
        loop {
            let table = self.table.load_full();
            if Some(table.fingerprint()) != known {
                return;
            }
            // By the clock, so that all who wait look together, and share one table's fingerprint.
            let interval_ms = table.scan_interval().as_millis() as u64;
            drop(table);
            let _ = updates.changed().await;
            if let Some(elapsed_ms) = now_ms().unsigned_abs().checked_rem(interval_ms) {
                sleep(Duration::from_millis(interval_ms - elapsed_ms)).await;
            }
        }
    }
}

pub async fn follow(
    registry: Registry,
    mut builder: Builder,
    routing: Arc<Routing>,
    mut configs: watch::Receiver<Arc<Config>>,
) {
    // As a stream, a wait for the feed survives being interrupted by the timer.
    let mut updates =
        stream::unfold(registry.feed(), |mut feed| async { Some((feed.next().await, feed)) })
            // A router that has fallen behind builds one table for all that has come meanwhile.
            .ready_chunks(MAX_UPDATES_FOR_ONE_TABLE)
            .boxed();
    let mut evictions = interval(EVICT_EVERY);
    evictions.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut restoring = JoinSet::new();
    loop {
        let mut freshness = routing.freshness.borrow().clone();
        tokio::select! {
            biased;
            _ = evictions.tick(), if builder.has_lapsed_replicas() => builder.evict(),
            Some(_) = restoring.join_next() => {}
            Ok(()) = configs.changed() => builder.reconfigure(configs.borrow_and_update().clone()),
            Some(ready) = updates.next() => {
                let lost: Vec<Lost> = ready.into_iter().flat_map(|update| apply(update, &mut builder, &mut freshness)).collect();
                if !lost.is_empty() {
                    tracing::warn!(records = lost.len(), "the registry has lost records; writing them back");
                    restoring.spawn(restore(registry.clone(), lost));
                }
            }
        }
        if let Some(table) = builder.build() {
            routing.table.store(table.into());
        }
        routing.freshness.send_replace(freshness);
    }
}

fn apply(update: Update, builder: &mut Builder, freshness: &mut Freshness) -> Vec<Lost> {
    match update {
        Update::Current(changes) => {
            if freshness.outage.is_some() {
                tracing::info!("following the registry again");
            }
            *freshness = Freshness { confirmed_at: Some(Instant::now()), outage: None };
            return changes.filter_map(|change| builder.apply(change)).collect();
        }
        Update::Away(error) if freshness.outage.is_none() => {
            tracing::warn!(%error, "routing by the last table");
            freshness.outage = Some(error.to_string());
        }
        _ => {}
    }
    Vec::new()
}

async fn restore(registry: Registry, mut lost: Vec<Lost>) {
    // Contracts last: until the rest is back, a new router has to guess what is stable and enabled.
    lost.sort_by_key(|record| matches!(record, Lost::Contract(_) | Lost::Deployed(_)));
    let registry = &registry;
    let restore_one = |record: Lost| async move {
        loop {
            let outcome = match &record {
                Lost::OffSwitches(known) => {
                    registry.update_off_switches(known, |_| Ok(())).await.map(drop)
                }
                Lost::Release(id, release) => registry.restore_release(id, release).await,
                Lost::Deployed(contract) => registry.restore_deployed(contract).await,
                Lost::Contract(contract) => registry.restore_contract(contract).await,
            };
            match outcome {
                Err(Error::Away(_) | Error::Full) => sleep(Duration::from_secs(1)).await,
                Err(error) => return tracing::warn!(%error, "cannot write a record back"),
                Ok(()) => return,
            }
        }
    };
    stream::iter(lost).for_each_concurrent(16, restore_one).await;
}
