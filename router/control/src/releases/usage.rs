//! Adds what this router has counted of each skill's callers to one record that all routers share.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use skillway_pipeline::clock::now_ms;
pub use skillway_pipeline::counters::usage::{Record, Use};
use skillway_pipeline::table::Skill;
use skillway_registry::{Error, Registry};

use crate::state::Shared;

/// A new caller or pin is shared within a second. Mere counts wait for this many.
const COUNTS_EVERY: u64 = 300;

pub async fn of(skill: &Skill, registry: &Registry) -> Result<Record, Error> {
    Ok(skill
        .limits
        .usage
        .complete(registry.shelf("usage").get(skill.id.as_str()).await?.unwrap_or_default()))
}

/// With `everything`, also the counts of skills that have no new caller.
pub async fn flush(shared: &Shared, everything: bool) {
    let table = shared.pipeline.current.table.load_full();
    let due: Vec<&Arc<Skill>> = table
        .each()
        .filter(|skill| everything || skill.limits.usage.has_news.load(Relaxed))
        .collect();
    let share = |skill: &Arc<Skill>| {
        let (skill, now_ms) = (skill.clone(), now_ms());
        async move {
            let taken = skill.limits.usage.take(now_ms, everything);
            let add = |stored: Option<Record>| {
                let mut record = stored.unwrap_or_default();
                record.add(&taken, now_ms);
                Ok::<_, Error>(record)
            };
            if taken.calls > 0
                && shared.registry.shelf("usage").update(skill.id.as_str(), add).await.is_err()
            {
                skill.limits.usage.unshared.lock().add(&taken, now_ms);
                skill.limits.usage.has_news.store(true, Relaxed);
            }
        }
    };
    stream::iter(due).for_each_concurrent(8, share).await;
}

pub async fn keep_sharing(shared: Arc<Shared>) {
    for tick in 1.. {
        tokio::time::sleep(Duration::from_secs(1)).await;
        if shared.pipeline.current.freshness.borrow().is_up() {
            flush(&shared, tick % COUNTS_EVERY == 0).await;
        }
    }
}
