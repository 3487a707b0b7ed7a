//! Internal to `skillway-router`, with no stable API: what calls leave behind.
//!
//! A call that matters has one stored record, which any router can read and carry on. [`CallStore`] keeps
//! those records in the registry or in PostgreSQL, whichever the fleet has chosen.
#![allow(missing_docs, reason = "it is public only to the router's crates")]

mod backend;
mod claims;
mod clock;
mod fleet;
mod fleet_records;
pub mod history;
mod history_entry;
mod holding;
mod monitored;
mod record;
mod shares;
mod snapshot;
mod status;
#[cfg(test)]
mod tests;
mod ticket;
mod unanswered;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use backend::postgres::Postgres;
pub use backend::postgres::PostgresUrl;
use backend::registry::InRegistry;
pub use claims::Claim;
pub use clock::{now_ms, simulate_wall_time};
use fleet::FleetChoice;
pub use fleet::{SwitchError, Switched};
pub use fleet_records::FleetRecords;
pub use holding::{Finished, NoRoom};
use monitored::MonitoredStore;
pub use record::{About, Waiting};
use shares::Shares;
pub use shares::{Resource, ShareStatus, Shortage};
use skillway_registry::{Presence, Registry};
pub use snapshot::{Snapshot, Standing};
pub use status::StoreStatus;
pub use ticket::{FirstCall, Owner, Ticket};
use tokio::sync::watch;
pub use unanswered::Notice;

/// A router with this feature follows the fleet's choice of store.
pub const FEATURE: &str = "store";

/// Why a store could not do something. No text here holds a password.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    /// It did not answer. A write may have been applied all the same.
    #[error("{0}")]
    Away(String),
    /// It answers, but takes no writes.
    #[error("{0}")]
    Full(String),
    /// It stays so until an operator acts.
    #[error("{0}")]
    Unusable(String),
}

impl Error {
    /// All that a caller is told. The whole text is for operators, since it describes their database.
    pub fn summary(&self) -> &'static str {
        match self {
            Self::Away(_) => "the store is away",
            Self::Full(_) => "the store takes no writes",
            Self::Unusable(_) => "this router cannot use the store until an operator acts",
        }
    }
}

impl From<skillway_registry::Error> for Error {
    fn from(error: skillway_registry::Error) -> Self {
        match error {
            skillway_registry::Error::Full => Self::Full(error.to_string()),
            _ => Self::Away(error.to_string()),
        }
    }
}

#[derive(Clone)]
pub struct Options {
    /// Without it, records are kept in the registry.
    pub postgres: Option<PostgresUrl>,
    /// The database that the fleet is leaving.
    pub previous_postgres: Option<PostgresUrl>,
    pub key_lifetime: Duration,
    /// By default, as many as suits the store.
    pub max_keys: Option<u64>,
    pub max_connections: usize,
    pub history_lifetime: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            postgres: None,
            previous_postgres: None,
            key_lifetime: Duration::from_secs(3600),
            max_keys: None,
            max_connections: 10,
            history_lifetime: Duration::from_secs(7 * 86_400),
        }
    }
}

/// One router's access to stored calls. It works while [`CallStore::run`] does.
pub struct CallStore {
    registry: Registry,
    presence: Arc<Presence>,
    /// The store that this router was started with. It is among `stores`.
    own: Arc<MonitoredStore>,
    in_registry: Arc<MonitoredStore>,
    /// Every store that it can reach.
    stores: Vec<Arc<MonitoredStore>>,
    history: Option<history::History>,
    /// `None` until the registry has been asked.
    choice: watch::Sender<Option<Result<FleetChoice, Error>>>,
    /// The names of the routers that would not follow the fleet out of the registry, once it has left.
    older_routers: parking_lot::Mutex<Vec<String>>,
    key_lifetime: Duration,
    shares: Shares,
    /// By key, the calls that run here.
    running: parking_lot::Mutex<HashMap<String, Ticket>>,
    notices: unanswered::Notices,
}

impl CallStore {
    pub fn new(registry: &Registry, presence: Arc<Presence>, options: &Options) -> Arc<Self> {
        let open = |url: &PostgresUrl| Postgres::new(url, presence.id(), options);
        let postgres = options.postgres.as_ref().map(open);
        let history_table = postgres.as_ref().map(Postgres::history);

        let in_registry =
            MonitoredStore::new(InRegistry::new(registry, presence.clone()), options.key_lifetime);
        let monitor = |postgres| MonitoredStore::new(postgres, options.key_lifetime);
        let in_postgres = postgres.map(monitor);
        let previous = options.previous_postgres.as_ref().map(open).map(monitor);
        let own = in_postgres.clone().unwrap_or_else(|| in_registry.clone());
        let stores =
            [Some(in_registry.clone()), in_postgres, previous].into_iter().flatten().collect();

        let history = history_table.map(|table| history::History { table, store: own.clone() });
        let limits = own.backend.limits();
        let max_keys = options.max_keys.unwrap_or(limits.keys);
        Arc::new(Self {
            registry: registry.clone(),
            presence,
            own,
            in_registry,
            stores,
            older_routers: Default::default(),
            history,
            choice: watch::Sender::new(None),
            key_lifetime: options.key_lifetime,
            shares: Shares::new(max_keys, limits.large_answer_places),
            running: Default::default(),
            notices: Default::default(),
        })
    }

    /// Keeps in touch with the stores and the other routers. It never completes.
    pub async fn run(self: Arc<Self>) {
        let stores = self.stores.iter().map(|store| store.keep_in_touch());
        tokio::join!(
            biased;
            futures_util::future::join_all(stores),
            self.follow_the_fleet(),
            self.follow_notices(),
            self.keep_sharing_counts(),
            self.keep_logging_trouble(),
        );
    }

    /// Waits for a first answer from its own store, and fails if that store can never be used as it is.
    pub async fn check_usable(&self) -> Result<(), Error> {
        match self.own.first_contact().await {
            Err(error @ Error::Unusable(_)) => Err(error),
            _ => Ok(()),
        }
    }

    /// Completes once the registry and the stores have answered or failed for the first time.
    pub async fn started(&self) {
        let _ = self.placement().await;
    }

    pub fn presence(&self) -> &Arc<Presence> {
        &self.presence
    }

    /// Tells this run of this router from all others.
    pub fn router_id(&self) -> &str {
        self.presence.id()
    }

    /// The fleet's history, if this router has a database to keep it in.
    pub fn history(&self) -> Option<&history::History> {
        self.history.as_ref()
    }

    /// How long a record is kept after its call, unless its ticket says otherwise.
    pub fn key_lifetime(&self) -> Duration {
        self.key_lifetime
    }

    /// The most that a record's answer, or its progress, may take.
    pub fn max_answer_bytes(&self) -> usize {
        self.own.backend.limits().answer_bytes
    }
}

fn as_ms(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX / 2)
}
