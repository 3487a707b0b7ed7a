//! What a fleet shares: contracts, who serves them, releases and idempotency keys.
//!
//! [`Registry`] speaks in those records. Underneath is a byte store with leases, watches and
//! compare-and-swap, which is etcd or lives in this process.

mod claims;
mod feed;
mod keys;
mod lease;
mod publish;
mod records;
mod release;
mod store;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::Arc;

use skillway_contracts::SkillId;

pub use claims::{Claim, Claims, Ticket};
pub use feed::{Change, Feed, Update};
pub use keys::Key;
pub use publish::{Offering, Publication, PublishOptions};
pub use records::{Health, Offer, Record, Status, StoredContract};
pub use release::{Canary, Release, RolloutError, RolloutState};
use store::{Condition, Op, Store};

/// Why the registry could not do something.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// It did not answer. A write may have been applied all the same.
    #[error("the registry is away: {0}")]
    Away(String),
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
        Ok(Self { store: Arc::new(store::Etcd::new(urls)?) })
    }

    /// A registry in this process, kept in the folder `state` if one is given. Needs a Tokio runtime.
    pub fn embedded(state: Option<&Path>) -> Result<Self, Error> {
        Ok(Self { store: Arc::new(store::Embedded::open(state)?) })
    }

    /// Changes a skill's release by compare-and-swap. `change` sees the stored record, and runs again
    /// if someone else wrote first. Returning the record as it was writes nothing.
    pub async fn update_release<E: From<Error>>(
        &self,
        skill: &SkillId,
        mut change: impl FnMut(Option<Release>) -> Result<Release, E>,
    ) -> Result<Release, E> {
        let key = Key::Release(skill.clone()).to_string();
        let mut written = None;
        for _ in 0..20 {
            let entry = self.store.get(&key).await?;
            let stored: Option<Release> = entry.as_ref().map(records::decode).transpose()?;
            // A commit that was resent after its reply was lost reports a conflict with itself.
            if let Some(ours) = written.take().filter(|ours| stored.as_ref() == Some(ours)) {
                return Ok(ours);
            }
            let next = change(stored.clone())?;
            if stored.as_ref() == Some(&next) {
                return Ok(next);
            }
            let put = Op::put(&key, records::encode(&next), None);
            if self
                .store
                .commit(vec![Condition::unchanged(&key, entry.as_ref())], vec![put])
                .await?
            {
                return Ok(next);
            }
            written = Some(next);
        }
        Err(Error::Away("the release keeps being changed by others".into()).into())
    }

    /// Puts back a release that the registry has lost, unless it now holds a later decision.
    pub async fn restore_release(&self, skill: &SkillId, known: &Release) -> Result<(), Error> {
        let later = |stored: Option<Release>| {
            Ok(stored.filter(|stored| !known.supersedes(stored)).unwrap_or(known.clone()))
        };
        self.update_release(skill, later).await.map(drop)
    }

    /// Puts back a contract that the registry has lost, so that its version cannot be reused.
    pub async fn restore_contract(&self, contract: &StoredContract) -> Result<(), Error> {
        let key = Key::Contract(contract.skill.clone(), contract.version.clone()).to_string();
        let alias = keys::alias(&contract.skill);
        let put = Op::put(&key, contract.encode(), None);
        let claim = Op::put(&alias, records::encode(&records::Alias::of(&contract.skill)), None);
        self.store.commit(vec![Condition::unchanged(&alias, None)], vec![claim]).await?;
        self.store.commit(vec![Condition::unchanged(&key, None)], vec![put]).await.map(drop)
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
