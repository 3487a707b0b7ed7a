//! A part of a store that no other fleet sees.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};

use super::{Condition, Entry, Event, LeaseId, Op, Store, Watch};
use crate::Error;

/// Every key starts with this.
const ROOT: &str = "/skillway";

pub(crate) struct Namespaced {
    store: Arc<dyn Store>,
    /// What stands for [`ROOT`] in the store.
    root: Arc<str>,
}

impl Namespaced {
    pub(crate) fn new(store: Arc<dyn Store>, namespace: &str) -> Self {
        Self { store, root: format!("{ROOT}/namespaces/{namespace}").into() }
    }

    fn stored_key(&self, key: &str) -> String {
        key.replacen(ROOT, &self.root, 1)
    }
}

fn own_entry(root: &str, entry: Entry) -> Entry {
    Entry { key: entry.key.replacen(root, ROOT, 1), ..entry }
}

#[async_trait::async_trait]
impl Store for Namespaced {
    async fn get_many(&self, keys: &[String]) -> Result<Vec<Entry>, Error> {
        let keys: Vec<String> = keys.iter().map(|key| self.stored_key(key)).collect();
        let entries = self.store.get_many(&keys).await?;
        Ok(entries.into_iter().map(|entry| own_entry(&self.root, entry)).collect())
    }

    async fn list(&self, prefix: &str) -> Result<(Vec<Entry>, i64), Error> {
        let (entries, revision) = self.store.list(&self.stored_key(prefix)).await?;
        Ok((entries.into_iter().map(|entry| own_entry(&self.root, entry)).collect(), revision))
    }

    async fn count(&self, prefix: &str) -> Result<u64, Error> {
        self.store.count(&self.stored_key(prefix)).await
    }

    async fn commit(
        &self,
        mut conditions: Vec<Condition>,
        mut ops: Vec<Op>,
    ) -> Result<bool, Error> {
        for Condition { key, .. } in &mut conditions {
            *key = self.stored_key(key);
        }
        for Op::Put { key, .. } | Op::Delete(key) in &mut ops {
            *key = self.stored_key(key);
        }
        self.store.commit(conditions, ops).await
    }

    async fn watch(&self, prefix: &str) -> Result<Watch, Error> {
        let root = self.root.clone();
        let own_event = move |event| match event {
            Event::Put(entry) => Event::Put(own_entry(&root, entry)),
            Event::Delete { key, revision } => {
                Event::Delete { key: key.replacen(&*root, ROOT, 1), revision }
            }
        };
        let batches = self.store.watch(&self.stored_key(prefix)).await?;
        Ok(batches.map_ok(move |batch| batch.into_iter().map(&own_event).collect()).boxed())
    }

    async fn grant(&self, ttl: Duration) -> Result<LeaseId, Error> {
        self.store.grant(ttl).await
    }

    async fn renew(&self, lease: LeaseId) -> Result<bool, Error> {
        self.store.renew(lease).await
    }

    async fn revoke(&self, lease: LeaseId) -> Result<(), Error> {
        self.store.revoke(lease).await
    }

    fn disk_error(&self) -> Option<String> {
        self.store.disk_error()
    }

    async fn is_full(&self) -> Result<bool, Error> {
        self.store.is_full().await
    }
}
