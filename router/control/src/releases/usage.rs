//! Adds what this router has counted of each skill's callers to one record that all routers share.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use skillway_callstore::{Error, FleetRecords};
use skillway_pipeline::clock::now_ms;
pub use skillway_pipeline::counters::usage::{Record, Use};
use skillway_pipeline::table::Skill;

use crate::state::RouterState;

/// A new caller or pin is shared within a second. Mere counts wait for this many.
const COUNTS_EVERY: u64 = 300;

fn records(shared: &RouterState) -> FleetRecords<'_, Record> {
    shared.pipeline.store.fleet_records("usage", None)
}

/// What the routers have shared. A store that the fleet has left keeps its part, so all are added up.
pub(crate) async fn stored(shared: &RouterState, skill: &str) -> Result<Record, Error> {
    let mut sum = Record::default();
    for part in records(shared).get_from_every_store(skill).await? {
        sum.add(&part, now_ms());
        sum.teams.extend(part.teams);
    }
    Ok(sum)
}

pub(crate) async fn of(shared: &RouterState, skill: &Skill) -> Result<Record, Error> {
    Ok(skill.counters.usage.complete(stored(shared, skill.id.as_str()).await?))
}

/// With `everything`, also the counts of skills that have no new caller.
pub async fn flush(shared: &RouterState, everything: bool) {
    let table = shared.pipeline.routing.table.load_full();
    let due: Vec<&Arc<Skill>> = table
        .all()
        .filter(|skill| everything || skill.counters.usage.has_news.load(Relaxed))
        .collect();
    let share = |skill: &Arc<Skill>| {
        let skill = skill.clone();
        let now_ms = now_ms();
        async move {
            let taken = skill.counters.usage.take(now_ms, everything);
            let add = |stored: Option<Record>| {
                let mut record = stored.unwrap_or_default();
                record.add(&taken, now_ms);
                Some(record)
            };
            if taken.calls > 0 && records(shared).update(skill.id.as_str(), add).await.is_err() {
                skill.counters.usage.unshared.lock().add(&taken, now_ms);
                skill.counters.usage.has_news.store(true, Relaxed);
            }
        }
    };
    stream::iter(due).for_each_concurrent(8, share).await;
}

pub async fn keep_sharing(shared: Arc<RouterState>) {
    for tick in 1.. {
        tokio::time::sleep(Duration::from_secs(1)).await;
        if shared.pipeline.routing.is_loaded() {
            flush(&shared, tick % COUNTS_EVERY == 0).await;
        }
    }
}
