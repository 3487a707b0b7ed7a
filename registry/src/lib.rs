//! What a fleet shares: contracts, who serves them, releases, and which routers there are.
//!
//! [`Registry`] speaks in those records. Underneath is a byte store with leases, watches and
//! compare-and-swap, which is etcd or lives in this process.

mod deployed;
mod feed;
mod follower;
mod keys;
mod lease;
mod names;
mod off_switches;
mod presence;
mod publish;
mod records;
mod release;
mod shelf;
mod store;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::Arc;

pub use deployed::DeployedContract;
pub use feed::{Change, Changes, Feed, Update};
pub use keys::{Key, OfferKey};
pub use names::{BadName, Build, Label, ReleaseId, check_name};
pub use off_switches::{OffSwitch, OffSwitches};
#[doc(hidden)]
pub use presence::Presence;
pub use publish::{Offering, Publication, PublishOptions};
pub use records::{Health, Offer, Record, Status, StoredContract};
pub use release::{
    Answer, Auto, Canary, Event, Grace, Notice, Plan, Release, Review, RolloutError, RolloutState,
    Standing, VersionState,
};
pub use shelf::Shelf;
use skillway_contracts::SkillId;
pub use store::EtcdOptions;
use store::{Condition, Op, Store};

/// The byte store underneath, for `skillway-callstore` alone.
#[doc(hidden)]
pub mod raw {
    pub use crate::follower::{Difference, Follower};
    pub use crate::records::{decode, encode};
    pub use crate::store::{Condition, Entry, Event, LeaseId, Op, Store, Watch};
}

/// Why the registry could not do something.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// It did not answer. A write may have been applied all the same.
    #[error("the registry is away: {0}")]
    Away(String),
    /// etcd has reached its quota, and takes no writes.
    #[error(
        "etcd is full (NOSPACE), and takes no writes until it is compacted and its alarm disarmed"
    )]
    Full,
    /// The lease of a write has expired or was revoked.
    #[error("the lease is gone")]
    LeaseGone,
    /// An address or folder that cannot be used.
    #[error("{0}")]
    Setup(String),
    /// A stored record that this release cannot read.
    #[error("cannot read the record {key}: {cause}")]
    Unreadable {
        /// Where it is.
        key: String,
        /// What is wrong with it.
        cause: String,
    },
}

/// A handle to the registry. Clones share their connections.
#[derive(Clone)]
pub struct Registry {
    store: Arc<dyn Store>,
}

impl Registry {
    /// A registry in etcd. Nothing connects until it is used.
    pub fn etcd(urls: &[String]) -> Result<Self, Error> {
        Self::etcd_with(urls, EtcdOptions::default())
    }

    /// The same, with TLS or a user.
    pub fn etcd_with(urls: &[String], options: EtcdOptions) -> Result<Self, Error> {
        Ok(Self { store: Arc::new(store::Etcd::new(urls, options)?) })
    }

    /// A registry in this process, kept in the folder `state` if one is given. Needs a Tokio runtime.
    pub fn embedded(state: Option<&Path>) -> Result<Self, Error> {
        Ok(Self { store: Arc::new(store::Embedded::open(state)?) })
    }

    /// The part of this registry that belongs to the fleet `namespace`.
    pub fn in_namespace(self, namespace: &str) -> Result<Self, Error> {
        check_name("namespace", namespace).map_err(|error| Error::Setup(error.to_string()))?;
        Ok(Self { store: Arc::new(store::Namespaced::new(self.store, namespace)) })
    }

    #[doc(hidden)]
    pub fn raw(&self) -> Arc<dyn Store> {
        self.store.clone()
    }

    /// Why the embedded registry's file takes no writes, while it does not.
    #[doc(hidden)]
    pub fn disk_error(&self) -> Option<String> {
        self.store.disk_error()
    }

    /// Whether etcd has raised its NOSPACE alarm.
    #[doc(hidden)]
    pub async fn is_full(&self) -> Result<bool, Error> {
        self.store.is_full().await
    }

    /// For tests: the same registry, with each write held up by `delay` on its way there and back.
    #[doc(hidden)]
    pub fn delayed(&self, delay: impl Fn() -> std::time::Duration + Send + Sync + 'static) -> Self {
        Self {
            store: Arc::new(store::Delayed { store: self.store.clone(), delay: Box::new(delay) }),
        }
    }

    /// Puts back a contract that the registry has lost, so that its version cannot be reused.
    pub async fn restore_contract(&self, contract: &StoredContract) -> Result<(), Error> {
        let key = Key::Contract(contract.skill.clone(), contract.version.clone()).to_string();
        let put = Op::put(&key, contract.encode(), None);
        self.claim_alias(&contract.skill).await?;
        self.store.commit(vec![Condition::unchanged(&key, None)], vec![put]).await.map(drop)
    }

    /// Unless some skill has it.
    async fn claim_alias(&self, skill: &SkillId) -> Result<(), Error> {
        let alias = keys::alias(skill);
        let claim = Op::put(&alias, records::encode(&records::Alias::of(skill)), None);
        self.store.commit(vec![Condition::unchanged(&alias, None)], vec![claim]).await.map(drop)
    }
}

fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

fn random_id() -> String {
    // The generator's own seed comes from the clock, which processes that start together can share.
    let entropy =
        std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), std::process::id());
    format!("{entropy:016x}")
}
