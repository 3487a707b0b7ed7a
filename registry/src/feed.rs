//! Follows the registry, as a stream of differences that survives any outage.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use tokio::time::Instant;

use crate::lease::pause;
use crate::store::{Entry, Event, Store, Watch};
use crate::{Error, Key, Record, Registry, keys};

/// A safety net under the watch, for events that etcd itself drops.
const RELIST_SECONDS: std::ops::Range<u64> = 240..360;

/// One difference.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[expect(clippy::large_enum_variant, reason = "most changes are the large kind")]
pub enum Change {
    /// A record is new or has changed.
    Put(Record),
    /// A record was seen to be deleted, by someone or by its lease.
    Deleted(Key),
    /// A record is missing from a fresh list. The registry may have lost its data.
    Vanished(Key),
}

/// What happened next.
#[derive(Debug)]
#[non_exhaustive]
pub enum Update {
    /// With these changes, which may be none, the follower is up to date. Comes every few seconds.
    Current(Vec<Change>),
    /// The registry is not answering. The feed keeps trying.
    Away(Error),
}

/// The contracts, releases and offers, and then each change to them.
pub struct Feed {
    store: Arc<dyn Store>,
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

impl Registry {
    /// Starts following.
    pub fn feed(&self) -> Feed {
        Feed {
            store: self.store.clone(),
            delivered: HashMap::new(),
            hasher: RandomState::new(),
            following: None,
            failed: false,
        }
    }
}

impl Feed {
    /// Waits for the next update.
    pub async fn next(&mut self) -> Update {
        if std::mem::take(&mut self.failed) {
            pause().await;
        }
        let outcome =
            match self.following.take().filter(|following| Instant::now() < following.until) {
                Some(following) => self.follow(following).await,
                None => self.list().await,
            };
        self.failed = outcome.is_err();
        outcome.map_or_else(Update::Away, Update::Current)
    }

    /// The watch opens first, from the present. Resuming one from a revision fails silently when that
    /// revision has been compacted, or lies in the future of an emptied store.
    async fn list(&mut self) -> Result<Vec<Change>, Error> {
        let watch = self.store.watch(keys::DOMAINS).await?;
        let (entries, listed_revision) = self.store.list(keys::DOMAINS).await?;
        let mut before = std::mem::take(&mut self.delivered);
        let mut changes = Vec::new();
        for entry in entries {
            self.delivered.extend(before.remove_entry(&entry.key));
            changes.extend(self.put(entry));
        }
        changes.extend(before.keys().filter_map(|key| Key::parse(key)).map(Change::Vanished));
        let until = Instant::now() + Duration::from_secs(fastrand::u64(RELIST_SECONDS));
        self.following = Some(Following { watch, listed_revision, until });
        Ok(changes)
    }

    async fn follow(&mut self, mut following: Following) -> Result<Vec<Change>, Error> {
        let events = following
            .watch
            .next()
            .await
            .unwrap_or_else(|| Err(Error::Away("the watch ended".into())))?;
        let fresh = events.into_iter().filter(|event| event.revision() > following.listed_revision);
        let change = |event| match event {
            Event::Put(entry) => self.put(entry),
            Event::Delete { key, .. } => {
                self.delivered.remove(&key).and(Key::parse(&key)).map(Change::Deleted)
            }
        };
        let changes = fresh.filter_map(change).collect();
        self.following = Some(following);
        Ok(changes)
    }

    fn put(&mut self, entry: Entry) -> Option<Change> {
        let hash = self.hasher.hash_one(&entry.value);
        if self.delivered.insert(entry.key.clone(), hash) == Some(hash) {
            return None;
        }
        // One bad record must not cost anyone the rest.
        Record::read(Key::parse(&entry.key)?, &entry)
            .inspect_err(|error| tracing::warn!("{error}"))
            .ok()
            .map(Change::Put)
    }
}
