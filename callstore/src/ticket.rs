//! One call's hold on a key.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::backend::Found;
use crate::monitored::MonitoredStore;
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
    pub(crate) state: Arc<Mutex<TicketState>>,
}

#[derive(Default)]
pub(crate) struct TicketState {
    /// As it was last written, or is to be.
    pub(crate) record: Record,
    /// Where it may have been written.
    pub(crate) place: Option<Place>,
    pub(crate) charge: Option<Charge>,
    /// The record as it was read, if it was another call's first.
    pub(crate) inherited: Option<Found>,
}

#[derive(Clone)]
pub(crate) struct Place {
    pub(crate) store: Arc<MonitoredStore>,
    /// That of the fleet's choice of store, when the key was claimed.
    pub(crate) generation: i64,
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
        let state = TicketState { record, ..TicketState::default() };
        Self { key: key.into(), caller: owner.caller, state: Arc::new(state.into()) }
    }

    /// Adds a digest of the arguments before their repairs and defaults, which differ by version.
    pub fn sent_as(self, digest: &str) -> Self {
        self.state.lock().record.sent = Some(digest.into());
        self
    }

    pub(crate) fn record(&self) -> Record {
        self.state.lock().record.clone()
    }

    pub(crate) fn place(&self) -> Option<Place> {
        self.state.lock().place.clone()
    }

    /// Makes the record's next version.
    pub(crate) fn revise(&self, change: impl FnOnce(&mut Record)) -> Record {
        let record = &mut self.state.lock().record;
        change(record);
        record.sequence += 1;
        record.clone()
    }
}
