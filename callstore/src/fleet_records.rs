//! Records that routers keep for each other, in the store that the fleet uses.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::backend::{Backend, Expect};
use crate::{CallStore, Error};

const MAX_TRIES: usize = 20;

/// Records of one kind, by name. `T` must be written as a JSON object.
pub struct FleetRecords<'a, T> {
    store: &'a CallStore,
    kind: &'static str,
    /// From each record's last write. With none, they are kept for good.
    lifetime: Option<Duration>,
    record: PhantomData<fn() -> T>,
    is_in_registry: bool,
}

impl CallStore {
    pub fn fleet_records<T>(
        &self,
        kind: &'static str,
        lifetime: Option<Duration>,
    ) -> FleetRecords<'_, T> {
        FleetRecords { store: self, kind, lifetime, record: PhantomData, is_in_registry: false }
    }

    /// Whether what this router shares reaches the rest of the fleet, and not only those with the same wrong store.
    pub fn knows_the_fleets_store(&self) -> bool {
        self.known_choice().is_some_and(|choice| self.store_named(&choice.store).is_some())
    }
}

impl<T: Serialize + DeserializeOwned> FleetRecords<'_, T> {
    /// For what must reach the others even from a router that cannot reach their store.
    pub fn in_registry(self) -> Self {
        Self { is_in_registry: true, ..self }
    }

    /// A router that has not been switched yet still shares with the others, if it can reach their store.
    fn backend(&self) -> Result<&dyn Backend, Error> {
        if self.is_in_registry {
            return self.store.in_registry.reachable();
        }
        let choice = self.store.known_choice();
        let choice = choice.ok_or_else(|| {
            Error::Away("the registry has not said which store the fleet uses".into())
        })?;
        self.store.store_named(&choice.store).unwrap_or(&self.store.own).reachable()
    }

    fn parse(&self, value: Value) -> Result<T, Error> {
        serde_json::from_value(value).map_err(|error| {
            Error::Away(format!("a record of {} cannot be read: {error}", self.kind))
        })
    }

    /// The record from each store that this router can reach, for what is added up across a switch.
    pub async fn get_from_every_store(&self, name: &str) -> Result<Vec<T>, Error> {
        if let Some(choice) = self.store.known_choice()
            && self.store.store_named(&choice.store).is_none()
        {
            self.store.placement().await?;
        }
        let mut records = Vec::new();
        for store in &self.store.stores {
            if let Some((value, _)) = store.reachable()?.read_shared(self.kind, name).await? {
                records.push(self.parse(value)?);
            }
        }
        Ok(records)
    }

    /// The record from the fleet's store, and from any earlier one whose calls are still read.
    pub async fn get_across_a_switch(&self, name: &str) -> Result<Vec<T>, Error> {
        let mut records = Vec::new();
        for store in self.store.placement().await?.stores() {
            if let Some((value, _)) = store.reachable()?.read_shared(self.kind, name).await? {
                records.push(self.parse(value)?);
            }
        }
        Ok(records)
    }

    pub async fn get(&self, name: &str) -> Result<Option<T>, Error> {
        let found = self.backend()?.read_shared(self.kind, name).await?;
        found.map(|(value, _)| self.parse(value)).transpose()
    }

    pub async fn all(&self) -> Result<BTreeMap<String, T>, Error> {
        let all = self.backend()?.list_shared(self.kind).await?;
        all.into_iter().map(|(name, value)| Ok((name, self.parse(value)?))).collect()
    }

    pub async fn put(&self, name: &str, record: &T) -> Result<(), Error> {
        let value = serde_json::json!(record);
        self.backend()?
            .write_shared(self.kind, name, &value, Expect::Anything, self.lifetime)
            .await
            .map(drop)
    }

    /// Changes a record by compare-and-swap. `change` runs again if someone else wrote first. If it gives
    /// `None`, nothing is written.
    pub async fn update(
        &self,
        name: &str,
        mut change: impl FnMut(Option<T>) -> Option<T>,
    ) -> Result<(), Error> {
        let backend = self.backend()?;
        for _ in 0..MAX_TRIES {
            let (stored, revision) = backend.read_shared(self.kind, name).await?.unzip();
            let Some(next) = change(stored.map(|value| self.parse(value)).transpose()?) else {
                return Ok(());
            };
            let expect = revision.map_or(Expect::Absent, Expect::Revision);
            if backend
                .write_shared(self.kind, name, &serde_json::json!(next), expect, self.lifetime)
                .await?
            {
                return Ok(());
            }
        }
        Err(Error::Away(format!("a record of {} keeps being changed by others", self.kind)))
    }
}
