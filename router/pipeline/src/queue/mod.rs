//! Where a skill's calls wait while its instances are full.
//!
//! Waiting here is cheap, and a call that is refused here has certainly not run. Only the call at the head of a
//! [line] looks for a place. When it has one, or gives up, the next caller's oldest call becomes the head.

mod line;
mod patience;
mod room;
mod tally;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use line::{Line, Ticket};
use parking_lot::Mutex;
pub(crate) use patience::{Pace, Patience};
use room::{Seat, Usage};
use tally::Tally;
pub use tally::{Cause, Counts, Overload};
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, timeout_at};

use crate::fleet::{Choice, Permit};

/// Limits grow, and instances come and go, with no call ending.
const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(25);

/// Who takes one turn.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Party {
    pub(crate) caller: String,
    /// A user or a session, where the caller's name stands for many.
    pub(crate) member: Option<String>,
}

/// Calls that may need different instances wait apart, so that none is stuck behind a fussier one.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Wish {
    pub(crate) version: String,
    pub(crate) required: Vec<String>,
    pub(crate) is_retry: bool,
}

pub(crate) struct Waiter {
    pub(crate) party: Party,
    pub(crate) wish: Wish,
    /// When the call came to the router, so that a retry or a flow's next step keeps its rank.
    pub(crate) came_at: Instant,
    pub(crate) bytes: usize,
    pub(crate) patience: Patience,
}

pub(crate) struct Refusal {
    pub(crate) cause: Cause,
    pub(crate) retry_after: Duration,
}

/// Takes no room until it has been needed.
#[derive(Default)]
pub struct Queue(OnceLock<Box<Inner>>);

#[derive(Default)]
struct Inner {
    length: AtomicUsize,
    place_freed: Notify,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    lines: BTreeMap<Wish, Line>,
    tickets: u64,
    tally: Tally,
}

/// A call in its line. Dropping it takes the call out.
struct Standing<'a> {
    queue: &'a Inner,
    waiter: &'a Waiter,
    ticket: Ticket,
    /// `None` if it was the head from the start.
    at_the_head: Option<oneshot::Receiver<()>>,
    pace: Pace,
    _seat: Seat,
}

impl Queue {
    pub fn length(&self) -> usize {
        self.0.get().map_or(0, |inner| inner.length.load(SeqCst))
    }

    /// `None` if no call has ever waited or been refused.
    pub fn counts(&self) -> Option<Counts> {
        Some(self.0.get()?.state.lock().tally.counts.clone())
    }

    pub fn overload(&self) -> Option<Overload> {
        self.0.get()?.state.lock().tally.overload()
    }

    pub(crate) fn note_refusal(&self, caller: &str, cause: Cause) {
        self.0.get_or_init(Box::default).state.lock().tally.note_refusal(caller, cause);
    }

    pub(crate) fn note_place_freed(&self) {
        if let Some(inner) = self.0.get().filter(|_| self.length() > 0) {
            inner.place_freed.notify_waiters();
        }
    }

    /// Waits until `choose` gives a place. `None` if it finds nothing left to wait for.
    pub(crate) async fn wait(
        &self,
        waiter: &Waiter,
        choose: impl Fn() -> Choice,
        measure_pace: impl Fn() -> Pace,
    ) -> Result<Option<Permit>, Refusal> {
        let queue = self.0.get_or_init(Box::default);
        let mut standing = queue.join(waiter)?;
        standing.reach_the_head().await?;
        loop {
            let place_freed = queue.place_freed.notified();
            match choose() {
                Choice::Full => standing.note_still_waiting(measure_pace()),
                choice => return Ok(choice.permit()),
            }
            let look_again_at = standing.latest_start().min(Instant::now() + LOOK_AGAIN_AFTER);
            let _ = timeout_at(look_again_at, place_freed).await;
            standing.check_in_time()?;
        }
    }
}

impl Inner {
    fn join<'a>(&'a self, waiter: &'a Waiter) -> Result<Standing<'a>, Refusal> {
        let mut state = self.state.lock();
        state.tickets += 1;
        let ticket = (waiter.came_at, state.tickets);
        let line = state.lines.get(&waiter.wish);
        let pace = line.map(|line| line.pace).unwrap_or_default();
        let calls_before = line.map_or(0, |line| line.calls_before(&waiter.party, ticket));
        let refuse = |cause| Refusal { cause, retry_after: pace.retry_after(calls_before) };
        let expected_start = waiter.patience.from + pace.time_for(calls_before);
        if expected_start > waiter.patience.latest_start(pace) {
            return Err(refuse(Cause::Deadline));
        }
        let backlog = line.map_or(Usage::default(), |line| line.usage_of(&waiter.party));
        let seat = Seat::take(waiter.bytes, backlog).ok_or_else(|| refuse(Cause::QueueFull))?;

        let at_the_head = match state.lines.entry(waiter.wish.clone()) {
            Entry::Occupied(line) => {
                Some(line.into_mut().join(waiter.party.clone(), ticket, waiter.bytes))
            }
            Entry::Vacant(place) => {
                place.insert(Line::new(ticket));
                None
            }
        };
        self.length.fetch_add(1, SeqCst);
        Ok(Standing { queue: self, waiter, ticket, at_the_head, pace, _seat: seat })
    }
}

impl Standing<'_> {
    fn latest_start(&self) -> Instant {
        self.waiter.patience.latest_start(self.pace)
    }

    async fn reach_the_head(&mut self) -> Result<(), Refusal> {
        let Some(at_the_head) = self.at_the_head.take() else { return Ok(()) };
        let has_reached_it = timeout_at(self.latest_start(), at_the_head).await.is_ok();
        if !has_reached_it {
            return Err(self.too_late());
        }
        let state = self.queue.state.lock();
        self.pace = state.lines.get(&self.waiter.wish).map_or(self.pace, |line| line.pace);
        drop(state);
        self.check_in_time()
    }

    fn note_still_waiting(&mut self, pace: Pace) {
        self.pace = pace;
        let mut state = self.queue.state.lock();
        if let Some(line) = state.lines.get_mut(&self.waiter.wish) {
            line.pace = pace;
        }
        let waited = self.waiter.patience.from.elapsed();
        state.tally.note_still_waiting(&self.waiter.party.caller, waited);
    }

    fn check_in_time(&self) -> Result<(), Refusal> {
        if Instant::now() < self.latest_start() { Ok(()) } else { Err(self.too_late()) }
    }

    fn too_late(&self) -> Refusal {
        let state = self.queue.state.lock();
        let as_if_new = (Instant::now(), u64::MAX);
        let line = state.lines.get(&self.waiter.wish);
        let calls_before = line.map_or(0, |line| line.calls_before(&self.waiter.party, as_if_new));
        Refusal { cause: Cause::Deadline, retry_after: self.pace.retry_after(calls_before) }
    }
}

impl Drop for Standing<'_> {
    fn drop(&mut self) {
        let Waiter { party, wish, patience, .. } = self.waiter;
        let mut state = self.queue.state.lock();
        let line = state.lines.get_mut(wish);
        if line.is_some_and(|line| !line.leave(party, self.ticket)) {
            state.lines.remove(wish);
        }
        state.tally.note_wait(&party.caller, patience.from.elapsed());
        self.queue.length.fetch_sub(1, SeqCst);
    }
}
