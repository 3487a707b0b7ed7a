//! The store inside one process.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::sync::broadcast;
use tokio::time::{Instant, timeout};

use super::disk::{Disk, DiskHealth};
use super::{Condition, Entry, Event, HEARTBEAT, LeaseId, Op, Store, Watch};
use crate::Error;

/// A watcher that falls this many commits behind is cut off, as etcd's compaction would.
const WATCH_BACKLOG: usize = 1024;
const EXPIRY_CHECK: Duration = Duration::from_millis(500);

pub(crate) struct Embedded {
    state: Arc<Mutex<State>>,
    /// `None` if it has no file.
    disk_health: Option<DiskHealth>,
}

struct State {
    revision: i64,
    entries: BTreeMap<String, (Entry, Option<LeaseId>)>,
    leases: BTreeMap<LeaseId, Lease>,
    watchers: broadcast::Sender<Arc<[Event]>>,
    disk: Option<Disk>,
}

struct Lease {
    ttl: Duration,
    expires: Instant,
    keys: HashSet<String>,
}

impl Lease {
    fn new(ttl: Duration) -> Self {
        Self { ttl, expires: Instant::now() + ttl, keys: HashSet::new() }
    }
}

impl Embedded {
    pub(crate) fn open(folder: Option<&Path>) -> Result<Self, Error> {
        let watchers = broadcast::Sender::new(WATCH_BACKLOG);
        let mut state = State {
            revision: 0,
            entries: BTreeMap::new(),
            leases: BTreeMap::new(),
            watchers,
            disk: None,
        };
        if let Some(folder) = folder {
            let (disk, saved) = Disk::open(folder)?;
            state.leases =
                saved.leases.into_iter().map(|(id, left)| (id, Lease::new(left))).collect();
            state.apply(saved.entries)?;
            state.disk = Some(disk);
            state.expire()?;
        }
        let disk_health = state.disk.as_ref().map(|disk| disk.error.clone());
        let store = Self { state: Arc::new(Mutex::new(state)), disk_health };
        tokio::spawn(keep_up(Arc::downgrade(&store.state), store.disk_health.clone()));
        Ok(store)
    }

    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut State) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        if self.disk_health.is_none() {
            return work(&mut self.state.lock());
        }
        // The lock may be held through an fsync. A blocking task also cannot be cancelled halfway.
        let state = self.state.clone();
        tokio::task::spawn_blocking(move || work(&mut state.lock()))
            .await
            .map_err(|error| Error::Away(error.to_string()))?
    }
}

/// Expires leases, and brings the file back after a failed write.
async fn keep_up(state: Weak<Mutex<State>>, disk_health: Option<DiskHealth>) {
    loop {
        tokio::time::sleep(EXPIRY_CHECK).await;
        let Some(state) = state.upgrade() else { return };
        let tend = |state: &mut State| {
            if state.disk.as_mut().is_none_or(Disk::recover) { state.expire() } else { Ok(()) }
        };
        if let Err(error) = (Embedded { state, disk_health: disk_health.clone() }).with(tend).await
        {
            tracing::warn!("could not expire leases: {error}");
        }
    }
}

impl State {
    fn apply(&mut self, ops: Vec<Op>) -> Result<(), Error> {
        if ops.iter().any(|op| matches!(op, Op::Put { lease: Some(lease), .. } if !self.leases.contains_key(lease))) {
            return Err(Error::LeaseGone);
        }
        if let Some(disk) = &mut self.disk {
            disk.apply(&ops)?;
        }
        self.revision += 1;
        let events: Vec<Event> = ops.into_iter().filter_map(|op| self.apply_one(op)).collect();
        let _ = self.watchers.send(events.into());
        Ok(())
    }

    fn apply_one(&mut self, op: Op) -> Option<Event> {
        let (Op::Put { key, .. } | Op::Delete(key)) = &op;
        let old = self.entries.remove(key);
        if let Some(lease) = old.as_ref().and_then(|(_, lease)| self.leases.get_mut(&(*lease)?)) {
            lease.keys.remove(key);
        }
        match op {
            Op::Delete(key) => old.map(|_| Event::Delete { key, revision: self.revision }),
            Op::Put { key, value, lease } => {
                if let Some(lease) = lease.and_then(|lease| self.leases.get_mut(&lease)) {
                    lease.keys.insert(key.clone());
                }
                let entry = Entry { key: key.clone(), value, revision: self.revision };
                self.entries.insert(key, (entry.clone(), lease));
                Some(Event::Put(entry))
            }
        }
    }

    fn revoke(&mut self, id: LeaseId) -> Result<(), Error> {
        let keys = &self.leases.get(&id).ok_or(Error::LeaseGone)?.keys;
        self.apply(keys.iter().cloned().map(Op::Delete).collect())?;
        self.leases.remove(&id);
        self.disk.as_mut().map_or(Ok(()), |disk| disk.set_lease(id, None))
    }

    fn expire(&mut self) -> Result<(), Error> {
        let now = Instant::now();
        let due: Vec<LeaseId> = self
            .leases
            .iter()
            .filter(|(_, lease)| lease.expires <= now)
            .map(|(id, _)| *id)
            .collect();
        due.into_iter().try_for_each(|id| self.revoke(id))
    }

    fn under<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = &'a Entry> {
        self.entries
            .range(prefix.to_owned()..)
            .map(|(_, (entry, _))| entry)
            .take_while(move |entry| entry.key.starts_with(prefix))
    }
}

#[async_trait::async_trait]
impl Store for Embedded {
    fn disk_error(&self) -> Option<String> {
        self.disk_health.as_ref()?.lock().clone()
    }

    async fn get_many(&self, keys: &[String]) -> Result<Vec<Entry>, Error> {
        let keys = keys.to_vec();
        self.with(move |state| {
            Ok(keys.iter().filter_map(|key| Some(state.entries.get(key)?.0.clone())).collect())
        })
        .await
    }

    async fn list(&self, prefix: &str) -> Result<(Vec<Entry>, i64), Error> {
        let prefix = prefix.to_owned();
        self.with(move |state| Ok((state.under(&prefix).cloned().collect(), state.revision))).await
    }

    async fn count(&self, prefix: &str) -> Result<u64, Error> {
        let prefix = prefix.to_owned();
        self.with(move |state| Ok(state.under(&prefix).count() as u64)).await
    }

    async fn commit(&self, conditions: Vec<Condition>, ops: Vec<Op>) -> Result<bool, Error> {
        self.with(move |state| {
            let holds = |c: &Condition| {
                state.entries.get(&c.key).map_or(0, |(entry, _)| entry.revision) == c.revision
            };
            if conditions.iter().all(holds) { state.apply(ops).map(|()| true) } else { Ok(false) }
        })
        .await
    }

    async fn watch(&self, prefix: &str) -> Result<Watch, Error> {
        let commits = self.with(|state| Ok(state.watchers.subscribe())).await?;
        let batches = futures_util::stream::try_unfold(
            (commits, prefix.to_owned()),
            |(mut commits, prefix)| async move {
                let events = match timeout(HEARTBEAT, commits.recv()).await {
                    Ok(commit) => commit.map_err(|error| Error::Away(error.to_string()))?,
                    Err(_) => Arc::default(),
                };
                let is_watched = |event: &&Event| {
                    let (Event::Put(Entry { key, .. }) | Event::Delete { key, .. }) = event;
                    key.starts_with(&prefix)
                };
                Ok(Some((events.iter().filter(is_watched).cloned().collect(), (commits, prefix))))
            },
        );
        Ok(batches.boxed())
    }

    async fn grant(&self, ttl: Duration) -> Result<LeaseId, Error> {
        self.with(move |state| {
            let id = fastrand::i64(1..);
            state.disk.as_mut().map_or(Ok(()), |disk| disk.set_lease(id, Some(ttl)))?;
            state.leases.insert(id, Lease::new(ttl));
            Ok(id)
        })
        .await
    }

    /// Renewals are not saved: whoever renews lives in this process, and ends with it.
    async fn renew(&self, lease: LeaseId) -> Result<bool, Error> {
        let renew = |lease: &mut Lease| lease.expires = Instant::now() + lease.ttl;
        self.with(move |state| Ok(state.leases.get_mut(&lease).map(renew).is_some())).await
    }

    async fn revoke(&self, lease: LeaseId) -> Result<(), Error> {
        self.with(move |state| state.revoke(lease)).await
    }
}
