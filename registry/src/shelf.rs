//! Records that routers keep for each other, and read when they need them.

use std::collections::BTreeMap;
use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::records::{decode, encode};
use crate::store::{Condition, MAX_OPS, Op, batch_len};
use crate::{Error, Presence, Registry};

/// Records of one kind, by name. `T` must be written as a JSON object.
pub struct Shelf<'a, T> {
    registry: &'a Registry,
    kind: &'static str,
    record: PhantomData<fn() -> T>,
}

impl Registry {
    /// The records under `/skillway/v1/KIND/`.
    pub fn shelf<T>(&self, kind: &'static str) -> Shelf<'_, T> {
        Shelf { registry: self, kind, record: PhantomData }
    }
}

impl<T: Serialize + DeserializeOwned> Shelf<'_, T> {
    pub(crate) fn key(&self, name: &str) -> String {
        format!("/skillway/v1/{}/{name}", self.kind)
    }

    /// One record.
    pub async fn get(&self, name: &str) -> Result<Option<T>, Error> {
        self.registry.store.get(&self.key(name)).await?.as_ref().map(decode).transpose()
    }

    /// Every record, by name.
    pub async fn all(&self) -> Result<BTreeMap<String, T>, Error> {
        self.with_prefix(self.key("")).await
    }

    /// The records named `FOLDER/…`, by the rest of their names.
    pub async fn under(&self, folder: &str) -> Result<BTreeMap<String, T>, Error> {
        self.with_prefix(self.key(&format!("{folder}/"))).await
    }

    async fn with_prefix(&self, prefix: String) -> Result<BTreeMap<String, T>, Error> {
        let entries = self.registry.store.list(&prefix).await?.0;
        entries
            .iter()
            .map(|entry| Ok((entry.key[prefix.len()..].to_owned(), decode(entry)?)))
            .collect()
    }

    /// How many there are.
    pub async fn count(&self) -> Result<u64, Error> {
        self.registry.store.count(&self.key("")).await
    }

    /// Stores a record, or with `None` removes it, whatever was there.
    pub async fn put(&self, name: &str, record: Option<&T>) -> Result<(), Error> {
        self.put_many([(name.to_owned(), record)]).await
    }

    /// Stores a record that goes when the router of `presence` does.
    #[doc(hidden)]
    pub async fn put_while(
        &self,
        presence: &Presence,
        name: &str,
        record: &T,
    ) -> Result<(), Error> {
        let put = Op::put(&self.key(name), encode(record), Some(presence.announced().await?));
        self.registry.store.commit(Vec::new(), vec![put]).await.map(drop)
    }

    /// Like [`Shelf::put`] for several, in as few transactions as they fit.
    pub async fn put_many<'r>(
        &self,
        records: impl IntoIterator<Item = (String, Option<&'r T>)>,
    ) -> Result<(), Error>
    where
        T: 'r,
    {
        let op = |(name, record): (String, Option<&T>)| {
            let key = self.key(&name);
            record.map_or(Op::Delete(key.clone()), |record| Op::put(&key, encode(record), None))
        };
        let size = |op: &Op| if let Op::Put { value, .. } = op { value.len() } else { 0 };
        let mut ops: Vec<Op> = records.into_iter().map(op).collect();
        while !ops.is_empty() {
            let count = batch_len(ops.iter().map(size), MAX_OPS);
            let batch = ops.drain(..count).collect();
            self.registry.store.commit(Vec::new(), batch).await?;
        }
        Ok(())
    }

    /// Removes a record that `is_unwanted`, unless someone changes it meanwhile.
    #[doc(hidden)]
    pub async fn remove_if(
        &self,
        name: &str,
        is_unwanted: impl Fn(&T) -> bool,
    ) -> Result<(), Error> {
        let key = self.key(name);
        let Some(entry) = self.registry.store.get(&key).await? else { return Ok(()) };
        if is_unwanted(&decode(&entry)?) {
            let seen = Condition::unchanged(&key, Some(&entry));
            self.registry.store.commit(vec![seen], vec![Op::Delete(key)]).await?;
        }
        Ok(())
    }

    /// Changes a record by compare-and-swap. `change` runs again if someone else wrote first.
    pub async fn update<E: From<Error>>(
        &self,
        name: &str,
        mut change: impl FnMut(Option<T>) -> Result<T, E>,
    ) -> Result<T, E> {
        let (key, store) = (self.key(name), &self.registry.store);
        for _ in 0..20 {
            let entry = store.get(&key).await?;
            let next = change(entry.as_ref().map(decode).transpose()?)?;
            let (seen, put) =
                (Condition::unchanged(&key, entry.as_ref()), Op::put(&key, encode(&next), None));
            if store.commit(vec![seen], vec![put]).await? {
                return Ok(next);
            }
        }
        Err(Error::Away("the record keeps being changed by others".into()).into())
    }
}
