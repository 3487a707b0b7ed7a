//! A byte store with leases, watches and compare-and-swap.
#![allow(missing_docs, reason = "it is public only to skillway-callstore")]

mod delayed;
mod disk;
mod embedded;
mod etcd;
mod namespaced;

use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::BoxStream;

use crate::Error;
pub(crate) use delayed::Delayed;
pub(crate) use embedded::Embedded;
pub(crate) use etcd::Etcd;
pub use etcd::EtcdOptions;
pub(crate) use namespaced::Namespaced;

/// etcd's default limit on the operations, and on the conditions, of one transaction.
pub(crate) const MAX_OPS: usize = 128;
/// With one more record of the largest size, a transaction still fits etcd's 1.5 MiB.
const BATCH_BYTES: usize = 768 << 10;

/// How many of the first of some records, at most `max_count`, one transaction can take.
pub(crate) fn batch_len(sizes: impl Iterator<Item = usize>, max_count: usize) -> usize {
    let mut bytes = 0;
    let fits = |size: &usize| {
        let before = bytes;
        bytes += size;
        before < BATCH_BYTES
    };
    sizes.take(max_count).take_while(fits).count()
}

/// How often a quiet watch shows that it is alive.
const HEARTBEAT: Duration = Duration::from_secs(2);

pub type LeaseId = i64;

/// Batches of events in order, and an empty batch at every [`HEARTBEAT`]. An error ends it.
pub type Watch = BoxStream<'static, Result<Vec<Event>, Error>>;

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub key: String,
    pub value: Bytes,
    /// When it was last written.
    pub revision: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Put(Entry),
    Delete { key: String, revision: i64 },
}

impl Event {
    pub(crate) fn revision(&self) -> i64 {
        match self {
            Self::Put(Entry { revision, .. }) | Self::Delete { revision, .. } => *revision,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Condition {
    key: String,
    /// 0 for a key that does not exist.
    revision: i64,
}

impl Condition {
    /// Holds while `key` is still as it was `seen`, or still absent.
    pub fn unchanged(key: &str, seen: Option<&Entry>) -> Self {
        Self { key: key.into(), revision: seen.map_or(0, |entry| entry.revision) }
    }

    pub fn at_revision(key: &str, revision: i64) -> Self {
        Self { key: key.into(), revision }
    }
}

#[derive(Clone, Debug)]
pub enum Op {
    Put { key: String, value: Bytes, lease: Option<LeaseId> },
    Delete(String),
}

impl Op {
    pub fn put(key: &str, value: Bytes, lease: Option<LeaseId>) -> Self {
        Self::Put { key: key.into(), value, lease }
    }
}

#[async_trait::async_trait]
pub trait Store: Send + Sync {
    /// Those of up to [`MAX_OPS`] keys that exist, read at one moment.
    async fn get_many(&self, keys: &[String]) -> Result<Vec<Entry>, Error>;

    async fn get(&self, key: &str) -> Result<Option<Entry>, Error> {
        Ok(self.get_many(&[key.into()]).await?.pop())
    }

    /// Everything under a prefix that ends in `/`, in key order, and the revision it was read at.
    async fn list(&self, prefix: &str) -> Result<(Vec<Entry>, i64), Error>;

    async fn count(&self, prefix: &str) -> Result<u64, Error>;

    /// Applies all of `ops` if all `conditions` hold, and says whether they did. A commit may be sent
    /// twice, so `false` can mean that the first copy was applied.
    async fn commit(&self, conditions: Vec<Condition>, ops: Vec<Op>) -> Result<bool, Error>;

    /// Every change under `prefix` from now on.
    async fn watch(&self, prefix: &str) -> Result<Watch, Error>;

    async fn grant(&self, ttl: Duration) -> Result<LeaseId, Error>;

    /// False if the lease is gone.
    async fn renew(&self, lease: LeaseId) -> Result<bool, Error>;

    async fn revoke(&self, lease: LeaseId) -> Result<(), Error>;

    fn disk_error(&self) -> Option<String> {
        None
    }

    async fn is_full(&self) -> Result<bool, Error> {
        Ok(false)
    }
}
