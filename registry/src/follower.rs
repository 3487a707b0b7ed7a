//! Follows the keys under one prefix, as a stream of differences that survives any outage.
#![allow(missing_docs, reason = "it is public only to skillway-callstore")]

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use tokio::time::Instant;

use crate::Error;
use crate::lease::pause;
use crate::store::{Entry, Event, Store, Watch};

/// A safety net under the watch, for events that etcd itself drops.
const RELIST_SECONDS: std::ops::Range<u64> = 240..360;

#[derive(Debug)]
pub enum Difference {
    Put(Entry),
    Deleted(String),
    /// The key is missing from a fresh list.
    Vanished(String),
}

pub struct Follower {
    store: Arc<dyn Store>,
    prefix: &'static str,
    /// A hash of each value that was delivered, so that a fresh list yields only what differs.
    delivered: HashMap<String, u64>,
    hasher: RandomState,
    following: Option<Following>,
    failed: bool,
}

struct Following {
    watch: Watch,
    listed_revision: i64,
    until: Instant,
}

impl Follower {
    pub fn new(store: Arc<dyn Store>, prefix: &'static str) -> Self {
        Self {
            store,
            prefix,
            delivered: HashMap::new(),
            hasher: RandomState::new(),
            following: None,
            failed: false,
        }
    }

    /// Waits for the next differences, which may be none. After an error, call it again.
    pub async fn next(&mut self) -> Result<Vec<Difference>, Error> {
        if std::mem::take(&mut self.failed) {
            pause().await;
        }
        let outcome =
            match self.following.take().filter(|following| Instant::now() < following.until) {
                Some(following) => self.follow(following).await,
                None => self.list().await,
            };
        self.failed = outcome.is_err();
        outcome
    }

    /// The watch opens first, from the present. Resuming one from a revision fails silently when that
    /// revision has been compacted, or lies in the future of an emptied store.
    async fn list(&mut self) -> Result<Vec<Difference>, Error> {
        let watch = self.store.watch(self.prefix).await?;
        let (entries, listed_revision) = self.store.list(self.prefix).await?;
        let mut before = std::mem::take(&mut self.delivered);
        let mut differences = Vec::new();
        for entry in entries {
            self.delivered.extend(before.remove_entry(&entry.key));
            differences.extend(self.put(entry));
        }
        differences.extend(before.into_keys().map(Difference::Vanished));
        let until = Instant::now() + Duration::from_secs(fastrand::u64(RELIST_SECONDS));
        self.following = Some(Following { watch, listed_revision, until });
        Ok(differences)
    }

    async fn follow(&mut self, mut following: Following) -> Result<Vec<Difference>, Error> {
        let events = following
            .watch
            .next()
            .await
            .unwrap_or_else(|| Err(Error::Away("the watch ended".into())))?;
        let fresh = events.into_iter().filter(|event| event.revision() > following.listed_revision);
        let difference = |event| match event {
            Event::Put(entry) => self.put(entry),
            Event::Delete { key, .. } => {
                self.delivered.remove(&key).map(|_| Difference::Deleted(key))
            }
        };
        let differences = fresh.filter_map(difference).collect();
        self.following = Some(following);
        Ok(differences)
    }

    fn put(&mut self, entry: Entry) -> Option<Difference> {
        let hash = self.hasher.hash_one(&entry.value);
        let is_news = self.delivered.insert(entry.key.clone(), hash) != Some(hash);
        is_news.then_some(Difference::Put(entry))
    }
}
