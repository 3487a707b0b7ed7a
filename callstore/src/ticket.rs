//! One call's stake in a key.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::backend::Found;
use crate::connection::Connection;
use crate::record::Record;
use crate::shares::Charge;
use crate::{as_ms, now_ms};

/// Whose a record is.
#[derive(Clone, Default)]
pub struct Owner {
    /// Whose share it counts against. `None` on an open router, where callers cannot be told apart.
    pub caller: Option<String>,
    /// Differs between owners who share a caller's name.
    pub digest: String,
}

/// Clones share what the call has stored.
#[derive(Clone)]
pub struct Ticket {
    pub(crate) key: String,
    pub(crate) caller: Option<String>,
    pub(crate) stake: Arc<Mutex<Stake>>,
}

pub(crate) struct Stake {
    /// As it was last written, or is to be.
    pub(crate) record: Record,
    /// The store that it may have been written to, and the fleet's generation at that time.
    pub(crate) placed: Option<(Arc<Connection>, i64)>,
    pub(crate) charge: Option<Charge>,
    /// The record as it was read, if it was another call's first.
    pub(crate) inherited: Option<Found>,
}

impl Ticket {
    /// `key` and `arguments` are digests. `time_left` is the longest that the call can run.
    pub fn new(
        key: &str,
        call_id: &str,
        owner: Owner,
        arguments: &str,
        time_left: Duration,
    ) -> Self {
        let record = Record {
            call: call_id.into(),
            holder: call_id.into(),
            owner: Some(owner.digest),
            arguments: arguments.into(),
            deadline_ms: now_ms() + as_ms(time_left),
            ..Record::default()
        };
        let stake = Stake { record, placed: None, charge: None, inherited: None };
        Self { key: key.into(), caller: owner.caller, stake: Arc::new(stake.into()) }
    }

    /// Adds a digest of the arguments before their repairs and defaults, which differ by version.
    pub fn sent_as(self, digest: &str) -> Self {
        self.stake.lock().record.sent = Some(digest.into());
        self
    }

    pub(crate) fn record(&self) -> Record {
        self.stake.lock().record.clone()
    }

    /// Makes the record's next version, and returns it with its store.
    pub(crate) fn revise(
        &self,
        change: impl FnOnce(&mut Record),
    ) -> Option<(Record, Arc<Connection>, i64)> {
        let mut stake = self.stake.lock();
        change(&mut stake.record);
        stake.record.sequence += 1;
        let (connection, generation) = stake.placed.clone()?;
        Some((stake.record.clone(), connection, generation))
    }
}
