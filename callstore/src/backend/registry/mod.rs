//! Records in the registry: etcd, or the embedded one.

mod large_answers;
mod open_calls;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use skillway_registry::raw::{Condition, Entry, LeaseId, Op, Store, decode, encode};
use skillway_registry::{Presence, Registry};
use tokio::time::Instant;

use super::{Backend, Expect, Found, Limits, OVERDUE_AFTER};
use crate::record::{Record, Waiting};
use crate::{Error, as_ms, now_ms};

pub(crate) const ID: &str = "registry";

const CLAIMS: &str = "/skillway/v1/idempotency/claims/";
const CLOSED: &str = "/skillway/v1/idempotency/closed";

/// At worst 400 MiB of keys and 256 MiB of large answers, within etcd's usual quota of 2 GiB.
const LIMITS: Limits = Limits {
    keys: 100_000,
    small_answer_bytes: 4 << 10,
    answer_bytes: 256 << 10,
    result_bytes: 4 << 20,
    large_answer_places: 1024,
};
/// A commit that took longer may have been sent twice, with the first copy still on its way.
const PROMPT_COMMIT: Duration = Duration::from_millis(500);

#[derive(Serialize, Deserialize)]
struct Closed {
    generation: i64,
}

/// The two records that every insert requires to be as they were last read.
#[derive(Clone, Default, PartialEq)]
struct Fences {
    /// Rewriting it voids this router's inserts that are still on their way.
    presence: Option<Entry>,
    closed: Option<Entry>,
}

pub(crate) struct InRegistry {
    store: Arc<dyn Store>,
    presence: Arc<Presence>,
    fences: Mutex<Fences>,
    /// By holder, the condition on `presence` of each insert that may yet arrive.
    in_transit: Mutex<HashMap<String, Condition>>,
    /// By lifetime. Records written at about the same time expire together, which spares a lease for each.
    leases: tokio::sync::Mutex<HashMap<Duration, (LeaseId, Instant)>>,
}

fn claim_key(key: &str) -> String {
    format!("{CLAIMS}{key}")
}

fn is_overdue(deadline_ms: i64) -> bool {
    now_ms() > deadline_ms.saturating_add(as_ms(OVERDUE_AFTER))
}

fn shared_key(kind: &str, name: &str) -> String {
    format!("/skillway/v1/{kind}/{name}")
}

fn without_format(entry: &Entry) -> Result<Value, Error> {
    let mut members: serde_json::Map<String, Value> = decode(entry)?;
    members.remove("format");
    Ok(members.into())
}

impl InRegistry {
    pub(crate) fn new(registry: &Registry, presence: Arc<Presence>) -> Self {
        Self {
            store: registry.raw(),
            presence,
            fences: Mutex::default(),
            in_transit: Mutex::default(),
            leases: Default::default(),
        }
    }

    /// Returns whether they have changed.
    async fn read_fences(&self) -> Result<bool, Error> {
        let found = self.store.get_many(&[self.presence.key(), CLOSED.into()]).await?;
        let fences = Fences {
            presence: found.iter().find(|entry| entry.key != CLOSED).cloned(),
            closed: found.iter().find(|entry| entry.key == CLOSED).cloned(),
        };
        Ok(std::mem::replace(&mut *self.fences.lock(), fences.clone()) != fences)
    }

    async fn insert_once(
        &self,
        key: &str,
        record: &Record,
        keep_for: Duration,
        generation: i64,
    ) -> Result<bool, Error> {
        let Fences { presence, closed } = self.fences.lock().clone();
        if closed
            .as_ref()
            .map(decode::<Closed>)
            .transpose()?
            .is_some_and(|it| it.generation >= generation)
        {
            return Ok(false);
        }
        // The record can go missing a second time, so a claim that required its absence could never be voided.
        if presence.is_none() && !record.done {
            return Ok(false);
        }
        let presence = Condition::unchanged(&self.presence.key(), presence.as_ref());
        let conditions = vec![
            Condition::unchanged(&claim_key(key), None),
            Condition::unchanged(CLOSED, closed.as_ref()),
            presence.clone(),
        ];
        self.in_transit.lock().insert(record.holder.clone(), presence);
        let started = Instant::now();
        let is_written = self.write(key, record, keep_for, conditions).await?;
        if !is_written || record.done || started.elapsed() < PROMPT_COMMIT {
            self.in_transit.lock().remove(&record.holder);
        }
        Ok(is_written)
    }

    async fn write(
        &self,
        key: &str,
        record: &Record,
        keep_for: Duration,
        conditions: Vec<Condition>,
    ) -> Result<bool, Error> {
        let mut record = record.clone();
        let large = record.answer.take_if(|answer| answer.get().len() > LIMITS.small_answer_bytes);
        // In whole steps of `keep_for`, so that calls with different deadlines can share a lease.
        let steps = 1 + record.time_left().as_millis().div_ceil(keep_for.as_millis());
        let lifetime = keep_for * steps as u32;

        let mut changes = vec![(claim_key(key), Some(encode(&record)))];
        if let Some(answer) = large {
            let (head, pieces) = large_answers::split(key, &record, answer);
            // Each in a request of its own, and all before the record that leads to them.
            for (key, piece) in pieces {
                let put = |lease| vec![Op::put(&key, piece.clone(), Some(lease))];
                self.commit_under_lease(lifetime, Vec::new(), put).await?;
            }
            changes.push((large_answers::key_of(key), Some(head)));
        }
        changes.extend(open_calls::changes(key, &record));
        let ops = |lease| {
            let op = |(key, value): &(String, Option<Bytes>)| match value {
                Some(value) => Op::put(key, value.clone(), Some(lease)),
                None => Op::Delete(key.clone()),
            };
            changes.iter().map(op).collect()
        };
        self.commit_under_lease(lifetime, conditions, ops).await
    }

    async fn commit_under_lease(
        &self,
        lifetime: Duration,
        conditions: Vec<Condition>,
        ops: impl Fn(LeaseId) -> Vec<Op>,
    ) -> Result<bool, Error> {
        let lease = self.lease(lifetime, None).await?;
        match self.store.commit(conditions.clone(), ops(lease)).await {
            Err(skillway_registry::Error::LeaseGone) => {
                let lease = self.lease(lifetime, Some(lease)).await?;
                Ok(self.store.commit(conditions, ops(lease)).await?)
            }
            outcome => Ok(outcome?),
        }
    }

    /// One that lasts for `lifetime` from now, or up to a twentieth longer.
    async fn lease(&self, lifetime: Duration, lost: Option<LeaseId>) -> Result<LeaseId, Error> {
        let shared_for = (lifetime / 20).max(Duration::from_secs(1));
        let mut leases = self.leases.lock().await;
        let now = Instant::now();
        leases.retain(|_, (lease, shared_until)| now < *shared_until && Some(*lease) != lost);
        if let Some((lease, _)) = leases.get(&lifetime) {
            return Ok(*lease);
        }
        let lease = self.store.grant(lifetime + shared_for).await?;
        leases.insert(lifetime, (lease, now + shared_for));
        Ok(lease)
    }
}

#[async_trait::async_trait]
impl Backend for InRegistry {
    fn label(&self) -> String {
        "the registry".into()
    }

    fn limits(&self) -> Limits {
        LIMITS
    }

    async fn check_in(&self) -> Result<String, Error> {
        self.read_fences().await?;
        Ok(ID.into())
    }

    async fn get(&self, key: &str) -> Result<Option<Found>, Error> {
        let Some(entry) = self.store.get(&claim_key(key)).await? else { return Ok(None) };
        let mut record: Record = decode(&entry)?;
        if record.done && record.answer.is_none() {
            record.answer = large_answers::read(&*self.store, key, &record.call).await?;
        }
        let is_abandoned = !record.done
            && (is_overdue(record.deadline_ms)
                || self.store.get(&Presence::key_of(&record.router)).await?.is_none());
        Ok(Some(Found { record, is_abandoned, revision: entry.revision }))
    }

    async fn insert(
        &self,
        key: &str,
        record: &Record,
        keep_for: Duration,
        generation: i64,
    ) -> Result<bool, Error> {
        // Without its presence record, this router's running calls would look abandoned.
        self.presence.announced().await?;
        let tried_with = self.fences.lock().clone();
        if self.insert_once(key, record, keep_for, generation).await? {
            return Ok(true);
        }
        let has_moved = self.read_fences().await? || *self.fences.lock() != tried_with;
        Ok(has_moved && self.insert_once(key, record, keep_for, generation).await?)
    }

    async fn update(&self, key: &str, record: &Record, keep_for: Duration) -> Result<bool, Error> {
        if record.done {
            self.in_transit.lock().remove(&record.holder);
        }
        loop {
            let Some(entry) = self.store.get(&claim_key(key)).await? else { return Ok(false) };
            if !decode::<Record>(&entry)?.may_be_replaced_by(record) {
                return Ok(false);
            }
            let unchanged = vec![Condition::unchanged(&entry.key, Some(&entry))];
            if self.write(key, record, keep_for, unchanged).await? {
                return Ok(true);
            }
        }
    }

    async fn take_over(
        &self,
        key: &str,
        seen: &Found,
        record: &Record,
        keep_for: Duration,
    ) -> Result<bool, Error> {
        self.presence.announced().await?;
        self.write(
            key,
            record,
            keep_for,
            vec![Condition::at_revision(&claim_key(key), seen.revision)],
        )
        .await
    }

    async fn void_inserts(&self, holder: &str) -> Result<(), Error> {
        let in_transit = self.in_transit.lock().get(holder).cloned();
        if let Some(presence) = in_transit {
            // If the condition fails, the record has changed already, which is all that is wanted.
            self.store.commit(vec![presence], vec![self.presence.rewrite().await?]).await?;
            self.in_transit.lock().remove(holder);
        }
        Ok(())
    }

    async fn release(&self, key: &str, holder: &str) -> Result<(), Error> {
        self.void_inserts(holder).await?;
        while let Some(entry) = self.store.get(&claim_key(key)).await?
            && decode::<Record>(&entry)?.holder == holder
        {
            let unchanged = vec![Condition::unchanged(&entry.key, Some(&entry))];
            if self.store.commit(unchanged, vec![Op::Delete(entry.key)]).await? {
                break;
            }
        }
        Ok(())
    }

    async fn close(&self, generation: i64) -> Result<(), Error> {
        self.store
            .commit(Vec::new(), vec![Op::put(CLOSED, encode(&Closed { generation }), None)])
            .await?;
        Ok(())
    }

    async fn has_records(&self) -> Result<bool, Error> {
        Ok(self.store.count(CLAIMS).await? > 0)
    }

    async fn list_abandoned(&self) -> Result<Vec<String>, Error> {
        open_calls::list_abandoned(&*self.store).await
    }

    async fn list_waiting(&self) -> Result<Vec<Waiting>, Error> {
        open_calls::list_waiting(&*self.store).await
    }

    async fn read_shared(&self, kind: &str, name: &str) -> Result<Option<(Value, i64)>, Error> {
        let Some(entry) = self.store.get(&shared_key(kind, name)).await? else { return Ok(None) };
        Ok(Some((without_format(&entry)?, entry.revision)))
    }

    async fn list_shared(&self, kind: &str) -> Result<BTreeMap<String, Value>, Error> {
        let prefix = shared_key(kind, "");
        let (entries, _) = self.store.list(&prefix).await?;
        entries
            .iter()
            .map(|entry| Ok((entry.key[prefix.len()..].into(), without_format(entry)?)))
            .collect()
    }

    async fn write_shared(
        &self,
        kind: &str,
        name: &str,
        value: &Value,
        expect: Expect,
        lifetime: Option<Duration>,
    ) -> Result<bool, Error> {
        let key = shared_key(kind, name);
        let conditions = match expect {
            Expect::Anything => Vec::new(),
            Expect::Absent => vec![Condition::unchanged(&key, None)],
            Expect::Revision(revision) => vec![Condition::at_revision(&key, revision)],
        };
        let put = |lease| vec![Op::put(&key, encode(value), lease)];
        match lifetime {
            Some(lifetime) => {
                self.commit_under_lease(lifetime, conditions, |lease| put(Some(lease))).await
            }
            None => Ok(self.store.commit(conditions, put(None)).await?),
        }
    }
}
