//! Watches for etcd's NOSPACE alarm. A full etcd still answers reads, so nothing else would show it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::state::RouterState;

const LOOK_EVERY: Duration = Duration::from_secs(5);

pub async fn watch(shared: Arc<RouterState>) {
    loop {
        if let Ok(is_full) = shared.registry.is_full().await
            && shared.is_registry_full.swap(is_full, Relaxed) != is_full
        {
            if is_full {
                tracing::error!("{}", skillway_registry::Error::Full);
            } else {
                tracing::info!("etcd takes writes again");
            }
        }
        tokio::time::sleep(LOOK_EVERY).await;
    }
}
