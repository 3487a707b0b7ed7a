//! One call's hold on a key.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::value::RawValue;

use crate::backend::Found;
use crate::monitored::MonitoredStore;
use crate::record::{About, Record, Waiting};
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

/// The call that holds a key, or held it.
#[derive(Default)]
pub struct FirstCall {
    pub id: String,
    pub has_same_owner: bool,
    pub is_done: bool,
    /// The key is tied to that call, which has a record of its own.
    pub is_durable: bool,
    /// After a mismatch.
    pub answer: Option<Box<RawValue>>,
    pub last_attempt: String,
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
    /// The record that turned its last claim down.
    pub(crate) first: Option<Record>,
    /// The same as it was read, unless its call runs on this router.
    pub(crate) seen: Option<(Found, Place)>,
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

    /// For a call that may hold several keys, or one key twice. `holder` is never used again.
    pub fn held_by(self, holder: String) -> Self {
        self.state.lock().record.holder = holder;
        self
    }

    /// For a record that is found by its call's id.
    pub fn about(self, about: About) -> Self {
        self.state.lock().record.about = Some(about);
        self
    }

    // What is set from here on reaches the store with the ticket's next write.

    /// Keeps the record at least this long after the call.
    pub fn keep_for(&self, lifetime: Duration) {
        let record = &mut self.state.lock().record;
        record.keep_ms = record.keep_ms.max(Some(as_ms(lifetime).unsigned_abs()));
    }

    /// The call is not overdue for this long.
    pub fn extend(&self, time_left: Duration) {
        let record = &mut self.state.lock().record;
        record.deadline_ms = record.deadline_ms.max(now_ms() + as_ms(time_left));
    }

    pub fn note_attempt(&self, attempt_id: &str) {
        self.state.lock().record.last_attempt = attempt_id.into();
    }

    /// Ties the key to a durable call.
    pub fn follow(&self, call_id: &str) {
        self.state.lock().record.follows = Some(call_id.into());
    }

    /// Makes the call durable: any router can then run it.
    pub fn set_request(&self, request: Box<RawValue>) {
        self.state.lock().record.request = Some(request);
    }

    /// No router runs the call until it has been answered, or has expired.
    pub fn set_waiting(&self, waiting: Waiting) {
        let record = &mut self.state.lock().record;
        record.deadline_ms = waiting.until_ms;
        record.waiting = Some(waiting);
    }

    /// For a call that has done some of the work before it claims the key.
    pub fn start_from(&self, progress: Box<RawValue>) {
        self.state.lock().record.set_progress(progress);
    }

    /// The call that the last claim found in its way, or took over from.
    pub fn first_call(&self) -> FirstCall {
        let state = self.state.lock();
        let describe = |first: &Record| FirstCall {
            id: first.follows.clone().unwrap_or_else(|| first.call.clone()),
            has_same_owner: first.owner == state.record.owner,
            is_done: first.done,
            is_durable: first.follows.is_some(),
            answer: first.answer.clone(),
            last_attempt: first.last_attempt.clone(),
        };
        state.first.as_ref().map(describe).unwrap_or_default()
    }

    pub fn last_attempt(&self) -> String {
        self.state.lock().record.last_attempt.clone()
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
