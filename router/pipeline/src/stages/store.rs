//! How the stages deal with the call store: how long they wait for it, and how a record is made final.

use std::sync::Arc;
use std::time::Duration;

use serde_json::value::RawValue;
use skillway_callstore::{CallStore, Claim, Finished, NoRoom, Shortage, Ticket};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::Pipeline;
use crate::outcome::{Code, Failure};

/// The longest that a caller waits for the call store, before the call and again after it.
pub(super) const STORE_PATIENCE: Duration = Duration::from_secs(4);
pub(super) const STORE_AGAIN_AFTER: Duration = Duration::from_millis(250);
/// Records outlive connections, so those that a router holds or waits for have a limit of their own. One
/// counts until it is final, so that no outage leaves a key unsettled.
pub(super) const MAX_SLOTS: usize = 4096;
const FIRST_POLL_AFTER: Duration = Duration::from_millis(10);
const LONGEST_POLL: Duration = Duration::from_millis(400);

pub(super) type Slot = Arc<OwnedSemaphorePermit>;

/// Gives up after [`STORE_PATIENCE`], or at a `deadline` that is sooner. The error is fit for a caller.
pub(super) async fn ask_store<T>(
    request: impl Future<Output = Result<T, skillway_callstore::Error>>,
    deadline: Option<Instant>,
) -> Result<T, &'static str> {
    let out_of_patience = Instant::now() + STORE_PATIENCE;
    match timeout_at(deadline.map_or(out_of_patience, |at| at.min(out_of_patience)), request).await
    {
        Ok(answer) => answer.map_err(|error| error.summary()),
        Err(_) => Err("the store gave no answer in time"),
    }
}

/// The pauses between looks at a record that another call holds.
pub(super) struct Polling {
    pause: Duration,
    until: Instant,
}

impl Polling {
    pub(super) fn until(until: Instant) -> Self {
        Self { pause: FIRST_POLL_AFTER, until }
    }

    /// False once the time is up.
    pub(super) async fn pause(&mut self) -> bool {
        let now = Instant::now();
        if now >= self.until {
            return false;
        }
        sleep_until(self.until.min(now + self.pause)).await;
        self.pause = (self.pause * 3 / 2).min(LONGEST_POLL);
        true
    }
}

/// What is to become of a record.
pub(super) enum Settlement {
    Finish(Box<RawValue>),
    /// Another run is to carry the call on from this progress.
    Suspend(Box<RawValue>),
    /// The key is free for another try.
    Release,
    /// The record is to be as this call found it.
    Withdraw,
}

/// Tries for as long as the store takes. False if another router has taken the record over.
async fn settle(
    store: Arc<CallStore>,
    ticket: Ticket,
    settlement: Settlement,
    _slot: Slot,
) -> bool {
    loop {
        let settled = match &settlement {
            Settlement::Finish(answer) => {
                store.finish(&ticket, answer).await.map(|it| it != Finished::KeyLost)
            }
            Settlement::Suspend(progress) => {
                store.suspend(&ticket, progress.clone()).await.map(|()| true)
            }
            Settlement::Release => store.release(&ticket).await.map(|()| true),
            Settlement::Withdraw => store.withdraw(&ticket).await.map(|()| true),
        };
        match settled {
            Ok(is_ours) => return is_ours,
            Err(_) => sleep(STORE_AGAIN_AFTER).await,
        }
    }
}

impl Pipeline {
    pub(super) fn take_slot(&self) -> Result<Slot, Failure> {
        let slot = self.store_slots.clone().try_acquire_owned();
        slot.map(Arc::new).map_err(|_| {
            Failure::overloaded(format!(
                "{MAX_SLOTS} stored calls are running or wait for the store"
            ))
        })
    }

    /// Waits a while, so that a repeat right after the answer finds it. True if the store took it by then.
    pub(super) async fn settle(&self, ticket: Ticket, settlement: Settlement, slot: Slot) -> bool {
        let settling = self.settling.spawn(settle(self.store.clone(), ticket, settlement, slot));
        matches!(timeout(STORE_PATIENCE, settling).await, Ok(Ok(true)))
    }

    /// For a write that may have claimed or taken over a record, although it failed.
    pub(super) async fn or_withdraw<T>(
        &self,
        claiming: impl Future<Output = Result<T, skillway_callstore::Error>>,
        ticket: &Ticket,
        slot: &Slot,
        deadline: Option<Instant>,
    ) -> Result<T, &'static str> {
        ask_store(claiming, deadline).await.inspect_err(|_| {
            self.settling.spawn(settle(
                self.store.clone(),
                ticket.clone(),
                Settlement::Withdraw,
                slot.clone(),
            ));
        })
    }

    /// Stores a record that is final from the start. True if it is there, now or from before.
    pub(super) async fn store_at_once(&self, ticket: &Ticket, content: &RawValue) -> bool {
        let storing = async {
            Ok(match self.store.claim(ticket).await? {
                Claim::Won => self.store.finish(ticket, content).await? == Finished::Kept,
                claim => matches!(claim, Claim::Answered(_)),
            })
        };
        ask_store(storing, None).await.unwrap_or(false)
    }

    /// For a drain: waits until the store has every answer, and has freed every key that it should.
    pub async fn settled(&self) {
        self.settling.close();
        self.settling.wait().await;
    }
}

pub(super) fn cannot_be_stored(cause: &str) -> Failure {
    Failure::overloaded(format!("the call has to be stored, and cannot be: {cause}"))
        .hint("Nothing ran. Wait a moment, then send the same call again.")
}

pub(super) fn is_full(shortage: &Shortage, what: &str) -> Failure {
    let Shortage { caller, held, room_in } = shortage;
    let seconds = room_in.as_secs() + 1;
    let (code, whose) = match caller {
        Some(caller) => (Code::RateLimited, format!("{caller}'s share of the {what}")),
        None => (Code::Unavailable, format!("the fleet's store of {what}")),
    };
    Failure::new(code, format!("{whose} is full, at {held}, and has room again in {seconds} s"))
        .hint(
            "Nothing ran. Wait for retry_after_ms, or tell the user that this cannot be done now.",
        )
        .retry_after(*room_in)
}

pub(super) fn has_no_room(no_room: NoRoom) -> Failure {
    match no_room {
        NoRoom::TooLarge { limit } => Failure::new(
            Code::TooLarge,
            format!(
                "this call has to be stored, and what is stored of it may take at most {limit} bytes"
            ),
        ),
        NoRoom::Full(shortage) => {
            is_full(&shortage, skillway_callstore::Resource::LargeAnswers.name())
        }
    }
}
