//! What a store must be able to do. All the rules are above this, so that they are the same for both.

pub(crate) mod postgres;
pub(crate) mod registry;

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;

use crate::Error;
use crate::record::{Record, Waiting};

/// How long past its deadline a call is still taken to be running. It allows for storing the answer.
const OVERDUE_AFTER: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    /// The default for `idempotency.max_keys`.
    pub(crate) keys: u64,
    /// An answer up to this size counts only as its key.
    pub(crate) small_answer_bytes: usize,
    pub(crate) answer_bytes: usize,
    /// The same for an answer that is fetched by its call's id, which may be the only way to it.
    pub(crate) result_bytes: usize,
    /// A larger answer takes one for each 256 KiB.
    pub(crate) large_answer_places: u64,
}

/// A record as it was read.
#[derive(Clone)]
pub(crate) struct Found {
    pub(crate) record: Record,
    /// The call is unfinished, and its router is gone or long past the deadline.
    pub(crate) is_abandoned: bool,
    /// Only the backend that gave it knows what it means.
    revision: i64,
}

/// When a shared record may be written.
#[derive(Clone, Copy)]
pub(crate) enum Expect {
    Anything,
    Absent,
    Revision(i64),
}

/// Each `keep_for` counts from the end of the call.
#[async_trait::async_trait]
pub(crate) trait Backend: Send + Sync {
    /// For people, with no secret in it.
    fn label(&self) -> String;

    fn limits(&self) -> Limits;

    /// Shows that this router lives, and returns an id that tells this store from any other.
    async fn check_in(&self) -> Result<String, Error>;

    /// Removes what has expired, in small batches. It never completes.
    async fn keep_sweeping(&self) {
        std::future::pending().await
    }

    async fn get(&self, key: &str) -> Result<Option<Found>, Error>;

    /// False if the key has a record, or if the store is closed to this `generation`.
    async fn insert(
        &self,
        key: &str,
        record: &Record,
        keep_for: Duration,
        generation: i64,
    ) -> Result<bool, Error>;

    /// False unless the stored record [may be replaced](Record::may_be_replaced_by) by this one.
    async fn update(&self, key: &str, record: &Record, keep_for: Duration) -> Result<bool, Error>;

    /// False if the record has changed in any way since it was `seen`.
    async fn take_over(
        &self,
        key: &str,
        seen: &Found,
        record: &Record,
        keep_for: Duration,
    ) -> Result<bool, Error>;

    /// Makes sure that no insert of `holder` which is still on its way succeeds. Only a store that can
    /// lose records gets inserts for one that exists.
    async fn void_inserts(&self, _holder: &str) -> Result<(), Error> {
        Ok(())
    }

    /// Frees the key if `holder` has it, even if its insert has yet to arrive.
    async fn release(&self, key: &str, holder: &str) -> Result<(), Error>;

    /// Once this returns, no insert of this generation or an earlier one succeeds.
    async fn close(&self, generation: i64) -> Result<(), Error>;

    async fn has_records(&self) -> Result<bool, Error>;

    /// The keys of the [open](Record::is_open) calls that do not wait, and that are abandoned.
    async fn list_abandoned(&self) -> Result<Vec<String>, Error>;

    async fn list_waiting(&self) -> Result<Vec<Waiting>, Error>;

    /// A record that routers keep for each other, and its revision.
    async fn read_shared(&self, kind: &str, name: &str) -> Result<Option<(Value, i64)>, Error>;

    async fn list_shared(&self, kind: &str) -> Result<BTreeMap<String, Value>, Error>;

    /// With no `lifetime`, it is kept for good.
    async fn write_shared(
        &self,
        kind: &str,
        name: &str,
        value: &Value,
        expect: Expect,
        lifetime: Option<Duration>,
    ) -> Result<bool, Error>;
}

/// For a list, in which one record that cannot be read must not hold up the rest.
pub(crate) fn readable<T>(record: Result<T, impl std::fmt::Display>) -> Option<T> {
    record.inspect_err(|error| tracing::debug!(%error, "passing over a stored call")).ok()
}
