//! Calls that are found by their id.
//!
//! A job, or a call that needs approval, is **durable**: its record holds its request, so any router can
//! run it, and the fleet sees it to its end. An unanswered write and a long result use the same record
//! without a request.

mod cancel;
mod carry_on;
mod results;

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
pub(super) use results::TIME_TO_STOP;
pub use results::{CallResult, MAX_WAIT};
use skillway_callstore::{About, Claim, Error, Resource, Snapshot, Ticket};
use skillway_contracts::json::sha256;
use tokio::sync::{Notify, Semaphore, watch};
use tokio::time::Instant;

use super::store::{self, Settlement, Slot, ask_store, cannot_be_stored};
use super::{Pipeline, pending, stored_answer};
use crate::call::{Call, Checkpoint, Durable, Obstacle, StoredRequest};
use crate::clock::now_ms;
use crate::identity::Caller;
use crate::outcome::{Code, Failure, Outcome, meta_mut};

const MAX_WAITERS: usize = 4096;

pub(super) struct DurableCalls {
    /// By id, the way to cancel each that runs on this router.
    running_here: Mutex<HashMap<String, watch::Sender<Option<String>>>>,
    /// Some call needs a router.
    has_news: Notify,
    /// Requests that wait for a result.
    waiters: Semaphore,
}

impl Default for DurableCalls {
    fn default() -> Self {
        Self {
            running_here: Mutex::default(),
            has_news: Notify::new(),
            waiters: Semaphore::new(MAX_WAITERS),
        }
    }
}

fn key_of(call_id: &str) -> String {
    sha256(&[b"call", call_id.as_bytes()])
}

fn new_ticket(call_id: &str, caller: &Caller, skill: &str, time_left: Duration) -> Ticket {
    let about = About { caller: caller.name.clone(), skill: skill.into(), since_ms: now_ms() };
    Ticket::new(&key_of(call_id), call_id, caller.as_owner(), "", time_left).about(about)
}

impl Pipeline {
    pub(super) async fn read_call(&self, call_id: &str) -> Result<Option<Snapshot>, Error> {
        self.store.read(&key_of(call_id)).await
    }

    /// Makes this router look at the fleet's open calls now.
    pub(super) fn look_at_open_calls(&self) {
        self.durable_calls.has_news.notify_one();
    }

    /// Gives the call a record, with no request yet. So if the store's reply is lost, the caller can
    /// still be told that nothing will run.
    pub(super) async fn open_record(
        &self,
        call: &Call,
        skill: &str,
        deadline: Instant,
        keep_for: Duration,
    ) -> Result<Ticket, Failure> {
        let open = async || {
            let slot = self.take_slot()?;
            call.mark_as_stored();
            let call_id = call.id();
            call.state().stored.adopted_id = Some(call_id.clone());
            let time_left = deadline.saturating_duration_since(Instant::now());
            let ticket =
                new_ticket(&call_id, &call.caller, skill, time_left).held_by(call.unique_name());
            ticket.keep_for(keep_for);
            match self
                .or_withdraw(self.store.claim(&ticket), &ticket, &slot, None)
                .await
                .map_err(cannot_be_stored)?
            {
                Claim::Won => {
                    call.state().stored.record_slot = Some(slot);
                    Ok(ticket)
                }
                Claim::Full(shortage) => Err(store::is_full(&shortage, Resource::Keys.name())),
                _ => Err(cannot_be_stored("an earlier try at its record is still in the way")),
            }
        };
        let ticket = call.record.get_or_try_init(open).await?;
        ticket.keep_for(keep_for);
        Ok(ticket.clone())
    }

    /// Ties the call's keys to it until `until`, and puts its request in its next write to `ticket`.
    pub(super) async fn make_durable(
        &self,
        call: &Call,
        ticket: &Ticket,
        until: Instant,
    ) -> Result<(), Failure> {
        let request = call.durable().is_none().then(|| StoredRequest::of(call).to_json());
        if let Some(request) = &request {
            self.store.reserve_room(ticket, request.get().len()).map_err(store::has_no_room)?;
        }
        let keys = call.state().stored.keys.clone();
        for key in keys {
            key.ticket.follow(&call.id());
            key.ticket.extend(until.saturating_duration_since(Instant::now()));
            let (obstacle, failure) = match ask_store(self.store.save(&key.ticket), None).await {
                Ok(true) => continue,
                Ok(false) => (
                    Obstacle::RecordIsLost,
                    Failure::new(
                        Code::IdempotencyConflict,
                        "another router has taken this call over",
                    ),
                ),
                Err(cause) => (Obstacle::StoreIsAway, cannot_be_stored(cause)),
            };
            call.state().stored.obstacle = Some(obstacle);
            return Err(failure);
        }
        if let Some(request) = request {
            ticket.set_request(request);
            self.run_here(call, ticket);
        }
        Ok(())
    }

    fn run_here(&self, call: &Call, ticket: &Ticket) {
        let (cancel, cancellation) = watch::channel(None);
        self.durable_calls.running_here.lock().insert(call.id(), cancel);
        call.state().stored.durable = Some(Durable { ticket: ticket.clone(), cancellation });
    }

    /// From `answer_by` on, the caller is told that the call is pending.
    pub(super) async fn start_job(
        &self,
        call: &Call,
        deadline: Instant,
        answer_by: Instant,
    ) -> Result<(), Failure> {
        if call.durable().is_some() {
            return Ok(());
        }
        let ticket =
            self.open_record(call, &call.skill_id(), deadline, self.store.key_lifetime()).await?;
        self.make_durable(call, &ticket, deadline).await?;
        let progress =
            Checkpoint::whole(&call.state()).into_json_within(self.store.max_answer_bytes());
        // If this fails, the first attempt stores the same, or else the job is left for later.
        let _ = ask_store(self.store.save_progress(&ticket, progress), None).await;
        call.answer_by.get_or_init(|| answer_by);
        Ok(())
    }

    /// Whether this run has stopped short of the call's end: for approval, or for trouble with the store.
    pub(super) fn is_left_for_later(&self, call: &Call, outcome: &Outcome) -> bool {
        let state = call.state();
        let stored = &state.stored;
        let is_held_back = || {
            stored.obstacle.is_some()
                && outcome.is_err()
                && Checkpoint::whole(&state).fits(self.store.max_answer_bytes())
        };
        stored.durable.is_some() && (stored.waiting.is_some() || is_held_back())
    }

    /// Stores how this run has ended, and returns what its caller is told.
    pub(super) async fn settle_record(&self, call: &Call, mut outcome: Outcome) -> Outcome {
        let Some(ticket) = call.record.get() else { return outcome };
        let Some(slot): Option<Slot> = call.state().stored.record_slot.take() else {
            return outcome;
        };
        if self.is_left_for_later(call, &outcome) {
            return Err(self.leave_for_later(call, ticket, slot).await);
        }
        if outcome.as_ref().is_err_and(Failure::is_pending) {
            // It has joined another call.
            self.settle(ticket.clone(), Settlement::Release, slot).await;
            return outcome;
        }
        if call.durable().is_some() {
            outcome = outcome.map_err(|failure| carry_on::as_final(call, failure));
        }
        let meta = meta_mut(&mut outcome);
        if !meta.replayed {
            call.describe(meta);
        }
        self.settle(ticket.clone(), Settlement::Finish(stored_answer::encode(&outcome)), slot)
            .await;
        outcome
    }

    async fn leave_for_later(&self, call: &Call, ticket: &Ticket, slot: Slot) -> Failure {
        let checkpoint = Checkpoint::whole(&call.state());
        let waiting = call.state().stored.waiting.clone();
        let pending = match waiting.zip(checkpoint.approvals.last()) {
            Some((waiting, approval)) => {
                ticket.set_waiting(waiting);
                pending::awaiting(&call.id(), &call.skill_id(), approval, checkpoint.executed())
            }
            None => pending::running(&call.id(), &call.skill_id()),
        };
        self.settle(ticket.clone(), Settlement::Suspend(checkpoint.to_json()), slot).await;
        // Whoever announces approvals can now read this one.
        self.waiting.send_modify(|_| {});
        pending
    }
}
