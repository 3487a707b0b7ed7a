//! An index of the open calls, written in the same transaction as their records.

use std::collections::HashMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use skillway_registry::Presence;
use skillway_registry::raw::{Store, decode, encode};

use super::is_overdue;
use crate::Error;
use crate::backend::readable;
use crate::record::{Record, Waiting};

const RUNNING: &str = "/skillway/v1/idempotency/running/";
const WAITING: &str = "/skillway/v1/idempotency/waiting/";

#[derive(Serialize, Deserialize)]
struct Running {
    router: String,
    deadline_ms: i64,
}

/// The keys to write, or with no value to delete, along with `record`.
pub(super) fn changes(key: &str, record: &Record) -> Vec<(String, Option<Bytes>)> {
    if record.about.is_none() {
        return Vec::new();
    }
    let running = (record.is_open() && record.waiting.is_none())
        .then(|| Running { router: record.router.clone(), deadline_ms: record.deadline_ms });
    vec![
        (format!("{RUNNING}{key}"), running.as_ref().map(encode)),
        (format!("{WAITING}{key}"), record.waiting.as_ref().map(encode)),
    ]
}

pub(super) async fn list_abandoned(store: &dyn Store) -> Result<Vec<String>, Error> {
    let mut is_gone = HashMap::new();
    let mut keys = Vec::new();
    for entry in store.list(RUNNING).await?.0 {
        let Some(Running { router, deadline_ms }) = readable(decode(&entry)) else { continue };
        if !is_gone.contains_key(&router) {
            is_gone.insert(router.clone(), store.get(&Presence::key_of(&router)).await?.is_none());
        }
        if is_gone[&router] || is_overdue(deadline_ms) {
            keys.push(entry.key[RUNNING.len()..].into());
        }
    }
    Ok(keys)
}

pub(super) async fn list_waiting(store: &dyn Store) -> Result<Vec<Waiting>, Error> {
    Ok(store.list(WAITING).await?.0.iter().filter_map(|entry| readable(decode(entry))).collect())
}
