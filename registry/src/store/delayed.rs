//! A store behind a slow network, for tests and simulations.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::{Condition, Entry, LeaseId, Op, Store, Watch};
use crate::Error;

pub(crate) struct Delayed {
    pub(crate) store: Arc<dyn Store>,
    /// Asked once for the way there of each commit, once for its way back, and before each renewal.
    pub(crate) delay: Box<dyn Fn() -> Duration + Send + Sync>,
}

#[async_trait::async_trait]
impl Store for Delayed {
    /// It arrives even if its sender has given up, and later requests may overtake it.
    async fn commit(&self, conditions: Vec<Condition>, ops: Vec<Op>) -> Result<bool, Error> {
        let store = self.store.clone();
        let way_there = (self.delay)();
        let arrival = tokio::spawn(async move {
            sleep(way_there).await;
            store.commit(conditions, ops).await
        });
        let outcome = arrival.await.map_err(|error| Error::Away(error.to_string()))?;
        sleep((self.delay)()).await;
        outcome
    }

    async fn get_many(&self, keys: &[String]) -> Result<Vec<Entry>, Error> {
        self.store.get_many(keys).await
    }

    async fn list(&self, prefix: &str) -> Result<(Vec<Entry>, i64), Error> {
        self.store.list(prefix).await
    }

    async fn count(&self, prefix: &str) -> Result<u64, Error> {
        self.store.count(prefix).await
    }

    async fn watch(&self, prefix: &str) -> Result<Watch, Error> {
        self.store.watch(prefix).await
    }

    async fn grant(&self, ttl: Duration) -> Result<LeaseId, Error> {
        self.store.grant(ttl).await
    }

    async fn renew(&self, lease: LeaseId) -> Result<bool, Error> {
        sleep((self.delay)()).await;
        self.store.renew(lease).await
    }

    async fn revoke(&self, lease: LeaseId) -> Result<(), Error> {
        self.store.revoke(lease).await
    }
}
