//! Adds what this router has counted of each skill's callers to one record that all routers share.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use skillway_pipeline::clock::now_ms;
pub use skillway_pipeline::counters::usage::{Record, Use};
use skillway_pipeline::table::Skill;
use skillway_registry::{Error, Registry};

use crate::state::RouterState;

/// A new caller or pin is shared within a second. Mere counts wait for this many.
const COUNTS_EVERY: u64 = 300;

pub async fn of(skill: &Skill, registry: &Registry) -> Result<Record, Error> {
    Ok(skill
        .counters
        .usage
        .complete(registry.shelf("usage").get(skill.id.as_str()).await?.unwrap_or_default()))
}

/// With `everything`, also the counts of skills that have no new caller.
pub async fn flush(shared: &RouterState, everything: bool) {
    let table = shared.pipeline.routing.table.load_full();
    let due: Vec<&Arc<Skill>> = table
        .each()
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
                Ok::<_, Error>(record)
            };
            if taken.calls > 0
                && shared.registry.shelf("usage").update(skill.id.as_str(), add).await.is_err()
            {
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
        if shared.pipeline.routing.freshness.borrow().is_up() {
            flush(&shared, tick % COUNTS_EVERY == 0).await;
        }
    }
}
