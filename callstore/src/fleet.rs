//! Which store the fleet uses. Two stores at once would let a key run twice, so the registry has the one answer.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::backend::registry;
use crate::monitored::MonitoredStore;
use crate::{CallStore, Error, FEATURE, now_ms};

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// Counting the previous store's records can be a scan.
const LOOKS_BETWEEN_COUNTS: u32 = 60;
const LOOKS_BETWEEN_ROLL_CALLS: u32 = 10;
const KIND: &str = "fleet";
const NAME: &str = "store";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoreName {
    id: String,
    pub(crate) label: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct FleetChoice {
    pub(crate) store: StoreName,
    /// Read for as long as it has records.
    pub(crate) previous: Option<StoreName>,
    /// When `store` was chosen. It only rises, so that a store can be closed to those who chose it earlier.
    generation: i64,
    /// How often the record has been changed.
    changes: u64,
}

impl FleetChoice {
    /// After etcd was emptied, a new router may have chosen afresh before the others wrote theirs back.
    fn supersedes(&self, other: &Self) -> bool {
        (self.changes, other.generation) > (other.changes, self.generation)
    }
}

/// The stores that a stored call has to do with.
pub(crate) struct Placement {
    pub(crate) current: Arc<MonitoredStore>,
    pub(crate) previous: Option<Arc<MonitoredStore>>,
    pub(crate) generation: i64,
}

pub struct Switched {
    pub from: String,
    pub to: String,
    pub has_changed: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum SwitchError {
    #[error("{0}")]
    NotNow(String),
    #[error(transparent)]
    Store(#[from] Error),
}

impl From<skillway_registry::Error> for SwitchError {
    fn from(error: skillway_registry::Error) -> Self {
        Self::Store(error.into())
    }
}

impl CallStore {
    pub(crate) async fn follow_the_fleet(&self) {
        for look in 0.. {
            let known = self.known_choice();
            match self.read_choice(known.as_ref()).await {
                Ok(choice) => self.adopt(choice),
                Err(error) if known.is_none() => _ = self.choice.send_replace(Some(Err(error))),
                // Routers go by what they knew while the registry is away.
                Err(_) => {}
            }
            if look % LOOKS_BETWEEN_COUNTS == 0 {
                let _ = self.forget_previous_if_empty().await;
            }
            if look % LOOKS_BETWEEN_ROLL_CALLS == 0 {
                let _ = self.look_for_older_routers().await;
            }
            sleep(LOOK_EVERY).await;
        }
    }

    /// Nothing can keep such a router from claiming keys in the registry, so operators have to be told.
    async fn look_for_older_routers(&self) -> Result<(), Error> {
        let has_left_registry =
            self.known_choice().is_some_and(|choice| choice.store.id != registry::ID);
        let routers = if has_left_registry {
            self.registry.routers_without(FEATURE).await?
        } else {
            Vec::new()
        };
        if std::mem::replace(&mut *self.older_routers.lock(), routers.clone()) != routers
            && !routers.is_empty()
        {
            tracing::error!(
                ?routers,
                "routers of an older release ignore the fleet's store, so a key could run twice"
            );
        }
        Ok(())
    }

    pub(crate) fn known_choice(&self) -> Option<FleetChoice> {
        self.choice.borrow().clone()?.ok()
    }

    fn adopt(&self, choice: FleetChoice) {
        // An answer that was under way during this router's own switch is older than what it knows.
        if self.known_choice().is_none_or(|known| !known.supersedes(&choice)) {
            self.choice.send_replace(Some(Ok(choice)));
        }
    }

    async fn read_choice(&self, known: Option<&FleetChoice>) -> Result<FleetChoice, Error> {
        let stored = self.registry.shelf::<FleetChoice>(KIND).get(NAME).await?;
        match (stored, known) {
            (Some(stored), Some(known)) if known.supersedes(&stored) => self.propose(known).await,
            (Some(stored), _) => Ok(stored),
            (None, Some(known)) => self.propose(known).await,
            (None, None) => self.propose(&self.first_choice().await?).await,
        }
    }

    /// Stores `choice`, unless the registry has a better claim. Returns whichever holds.
    async fn propose(&self, choice: &FleetChoice) -> Result<FleetChoice, Error> {
        let better = |stored: Option<FleetChoice>| {
            // Of routers that start together, the first to write decides.
            let is_news =
                |stored: &FleetChoice| self.known_choice().is_some() && choice.supersedes(stored);
            Ok::<_, Error>(
                stored.filter(|stored| !is_news(stored)).unwrap_or_else(|| choice.clone()),
            )
        };
        self.registry.shelf(KIND).update(NAME, better).await
    }

    /// A fleet that is older than this record has its keys in the registry.
    async fn first_choice(&self) -> Result<FleetChoice, Error> {
        let in_registry = &self.in_registry;
        let is_in_use = in_registry.backend.has_records().await?
            || !self.registry.routers_without(FEATURE).await?.is_empty();
        let store = if is_in_use {
            StoreName { id: registry::ID.into(), label: in_registry.backend.label() }
        } else {
            self.own_name().await?
        };
        Ok(FleetChoice { store, previous: None, generation: now_ms(), changes: 0 })
    }

    async fn own_name(&self) -> Result<StoreName, Error> {
        Ok(StoreName { id: self.own.first_contact().await?, label: self.own.backend.label() })
    }

    pub(crate) fn store_named(&self, name: &StoreName) -> Option<&Arc<MonitoredStore>> {
        self.stores.iter().find(|store| store.has_id(&name.id))
    }

    async fn forget_previous_if_empty(&self) -> Result<(), Error> {
        let Some(choice) = self.known_choice() else { return Ok(()) };
        let Some(previous) = choice.previous.as_ref().and_then(|it| self.store_named(it)) else {
            return Ok(());
        };
        if !previous.reachable()?.has_records().await? {
            let next =
                FleetChoice { previous: None, changes: choice.changes + 1, ..choice.clone() };
            let unless_changed = |stored: Option<FleetChoice>| {
                Ok::<_, Error>(
                    stored.filter(|stored| *stored != choice).unwrap_or_else(|| next.clone()),
                )
            };
            self.adopt(self.registry.shelf(KIND).update(NAME, unless_changed).await?);
        }
        Ok(())
    }

    /// Waits for the first answers of the registry and the stores.
    pub(crate) async fn placement(&self) -> Result<Placement, Error> {
        if let Ok(placement) = self.placement_now() {
            return Ok(placement);
        }
        let _ = self.choice.subscribe().wait_for(Option::is_some).await;
        for store in &self.stores {
            let _ = store.first_contact().await;
        }
        self.placement_now()
    }

    pub(crate) fn placement_now(&self) -> Result<Placement, Error> {
        let not_yet =
            || Err(Error::Away("the registry has not said which store the fleet uses".into()));
        let choice = self.choice.borrow().clone().unwrap_or_else(not_yet)?;
        if !self.own.has_id(&choice.store.id) {
            self.own.reachable()?;
            return Err(self.mismatch(&choice.store));
        }
        let previous =
            choice.previous.as_ref().map(|previous| self.previous_store(previous)).transpose()?;
        Ok(Placement { current: self.own.clone(), previous, generation: choice.generation })
    }

    fn mismatch(&self, fleets: &StoreName) -> Error {
        let own = self.own.backend.label();
        Error::Unusable(if own == fleets.label {
            format!(
                "{own} is not the database that it was when the fleet chose it, so its keys are gone; \
                 restore it, or run skillway store switch --forget-old against this router"
            )
        } else {
            format!(
                "the fleet keeps its calls in {}, but this router's store is {own}; \
                 correct its --store, or run skillway store switch against it",
                fleets.label
            )
        })
    }

    fn previous_store(&self, previous: &StoreName) -> Result<Arc<MonitoredStore>, Error> {
        if let Some(store) = self.store_named(previous) {
            return Ok(store.clone());
        }
        for store in &self.stores {
            store.reachable()?;
        }
        Err(Error::Unusable(format!(
            "the fleet still has keys in {}; start this router with --previous-store, \
             or give them up with skillway store switch --forget-old",
            previous.label
        )))
    }

    /// Makes this router's store the fleet's. With `forgets_old`, the records in any other are given up.
    pub async fn switch(&self, forgets_old: bool) -> Result<Switched, SwitchError> {
        let behind = self.registry.routers_without(FEATURE).await?;
        if !behind.is_empty() {
            return Err(SwitchError::NotNow(format!(
                "these routers are of a release that would not follow, so upgrade or stop them, and wait 6 s: {}",
                behind.join(", ")
            )));
        }
        let own = self.own_name().await?;
        let choice = self.read_choice(self.known_choice().as_ref()).await?;
        let has_changed = choice.store.id != own.id;
        let next = if has_changed {
            self.leave(&choice, &own, forgets_old).await?;
            FleetChoice {
                store: own,
                previous: (!forgets_old).then(|| choice.store.clone()),
                generation: now_ms().max(choice.generation + 1),
                changes: choice.changes + 1,
            }
        } else if forgets_old {
            FleetChoice { previous: None, changes: choice.changes + 1, ..choice.clone() }
        } else {
            choice.clone()
        };
        let unless_changed = |stored: Option<FleetChoice>| match stored {
            Some(stored) if stored != choice && stored != next => Err(SwitchError::NotNow(
                "the fleet's store was changed meanwhile; run this again".into(),
            )),
            _ => Ok(next.clone()),
        };
        self.adopt(self.registry.shelf(KIND).update(NAME, unless_changed).await?);
        Ok(Switched { from: choice.store.label, to: next.store.label, has_changed })
    }

    /// Closes the fleet's store, so that a router which has yet to hear of the switch claims no key there.
    async fn leave(
        &self,
        choice: &FleetChoice,
        own: &StoreName,
        forgets_old: bool,
    ) -> Result<(), SwitchError> {
        let old = self.store_named(&choice.store);
        if forgets_old {
            if let Some(Ok(backend)) = old.map(|old| old.reachable()) {
                backend.close(choice.generation).await?;
            }
            return Ok(());
        }
        if let Some(previous) = choice.previous.as_ref().filter(|previous| previous.id != own.id) {
            return Err(SwitchError::NotNow(format!(
                "keys from the last switch are still in {}; wait until they have expired, or pass --forget-old",
                previous.label
            )));
        }
        let old = old.ok_or_else(|| {
            SwitchError::NotNow(format!(
                "this router cannot read the keys in {}; start it with --previous-store, or pass --forget-old",
                choice.store.label
            ))
        })?;
        Ok(old.reachable()?.close(choice.generation).await?)
    }
}
