//! Where a skill's calls wait while its instances are full.
//!
//! Waiting here is cheap, and a call that is refused here has certainly not run. Only the call at the head of a
//! [line] looks for a place. When it has one, or gives up, the next caller's oldest call becomes the head.

mod capacity;
mod line;
mod stats;
mod timing;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use capacity::{HeldTo, Reservation};
use line::{Line, Ticket};
use parking_lot::Mutex;
use stats::Stats;
pub use stats::{Cause, Counts, Overload};
pub(crate) use timing::{Pace, WaitBudget};
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, timeout_at};

use crate::fleet::{Choice, Permit};

/// Limits grow, and instances come and go, with no call ending.
const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(25);
/// A caller that floods one skill may still have this many calls wait for another.
const SHORT_BACKLOG: usize = 8;

/// Who takes one turn.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct FairnessKey {
    pub(crate) caller: String,
    /// A user or a session, where the caller's name stands for many.
    pub(crate) member: Option<String>,
}

/// Calls that may need different instances wait apart, so that none is stuck behind a fussier one.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LineKey {
    pub(crate) version: String,
    pub(crate) required: Vec<String>,
    pub(crate) is_retry: bool,
}

pub(crate) struct Waiter {
    pub(crate) fairness_key: FairnessKey,
    pub(crate) line_key: LineKey,
    /// When the call came to the router, so that a retry or a flow's next step keeps its rank.
    pub(crate) came_at: Instant,
    pub(crate) bytes: usize,
    /// It finishes or undoes work that has begun, so it is refused only when its time is up.
    pub(crate) is_admitted: bool,
    pub(crate) budget: WaitBudget,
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
    lines: BTreeMap<LineKey, Line>,
    tickets: u64,
    stats: Stats,
}

/// A call in its line. Dropping it takes the call out.
struct Queued<'a> {
    queue: &'a Inner,
    waiter: &'a Waiter,
    ticket: Ticket,
    /// `None` if it was the head from the start.
    at_the_head: Option<oneshot::Receiver<()>>,
    pace: Pace,
    _reservation: Reservation<'a>,
}

impl Queue {
    pub fn length(&self) -> usize {
        self.0.get().map_or(0, |inner| inner.length.load(SeqCst))
    }

    /// `None` if no call has ever waited or been refused.
    pub fn counts(&self) -> Option<Counts> {
        Some(self.0.get()?.state.lock().stats.counts.clone())
    }

    pub fn overload(&self) -> Option<Overload> {
        self.0.get()?.state.lock().stats.overload()
    }

    pub(crate) fn note_refusal(&self, caller: &str, cause: Cause) {
        self.0.get_or_init(Box::default).state.lock().stats.note_refusal(caller, cause);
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
        let mut queued = queue.join(waiter)?;
        queued.reach_the_head().await?;
        loop {
            let place_freed = queue.place_freed.notified();
            match choose() {
                Choice::Full => queued.note_still_waiting(measure_pace()),
                choice => return Ok(choice.permit()),
            }
            let look_again_at = queued.latest_start().min(Instant::now() + LOOK_AGAIN_AFTER);
            let _ = timeout_at(look_again_at, place_freed).await;
            queued.check_in_time()?;
        }
    }
}

impl Inner {
    fn join<'a>(&'a self, waiter: &'a Waiter) -> Result<Queued<'a>, Refusal> {
        let mut state = self.state.lock();
        state.tickets += 1;
        let ticket = (waiter.came_at, state.tickets);
        let line = state.lines.get(&waiter.line_key);
        let pace = line.map(|line| line.pace).unwrap_or_default();
        let calls_before = line.map_or(0, |line| line.calls_before(&waiter.fairness_key, ticket));
        let refuse = |cause| Refusal { cause, retry_after: pace.retry_after(calls_before) };
        let expected_start = waiter.budget.from + pace.time_for(calls_before);
        if expected_start > waiter.budget.latest_start(pace) && !waiter.is_admitted {
            return Err(refuse(Cause::Deadline));
        }
        let held_to = match line.map_or(0, |line| line.backlog_of(&waiter.fairness_key)) {
            _ if waiter.is_admitted => HeldTo::Nothing,
            ..SHORT_BACKLOG => HeldTo::RoutersTotal,
            _ => HeldTo::CallersShare,
        };
        let reservation = Reservation::take(&waiter.fairness_key, waiter.bytes, held_to)
            .ok_or_else(|| refuse(Cause::QueueFull))?;

        let at_the_head = match state.lines.entry(waiter.line_key.clone()) {
            Entry::Occupied(line) => {
                Some(line.into_mut().join(waiter.fairness_key.clone(), ticket))
            }
            Entry::Vacant(place) => {
                place.insert(Line::new(ticket));
                None
            }
        };
        self.length.fetch_add(1, SeqCst);
        Ok(Queued { queue: self, waiter, ticket, at_the_head, pace, _reservation: reservation })
    }
}

impl Queued<'_> {
    fn latest_start(&self) -> Instant {
        self.waiter.budget.latest_start(self.pace)
    }

    async fn reach_the_head(&mut self) -> Result<(), Refusal> {
        let Some(at_the_head) = self.at_the_head.take() else { return Ok(()) };
        let has_reached_it = timeout_at(self.latest_start(), at_the_head).await.is_ok();
        if !has_reached_it {
            return Err(self.too_late());
        }
        let state = self.queue.state.lock();
        self.pace = state.lines.get(&self.waiter.line_key).map_or(self.pace, |line| line.pace);
        drop(state);
        self.check_in_time()
    }

    fn note_still_waiting(&mut self, pace: Pace) {
        self.pace = pace;
        let mut state = self.queue.state.lock();
        if let Some(line) = state.lines.get_mut(&self.waiter.line_key) {
            line.pace = pace;
        }
        let waited = self.waiter.budget.from.elapsed();
        state.stats.note_still_waiting(&self.waiter.fairness_key.caller, waited);
    }

    fn check_in_time(&self) -> Result<(), Refusal> {
        if Instant::now() < self.latest_start() { Ok(()) } else { Err(self.too_late()) }
    }

    fn too_late(&self) -> Refusal {
        let state = self.queue.state.lock();
        let as_if_new = (Instant::now(), u64::MAX);
        let line = state.lines.get(&self.waiter.line_key);
        let calls_before =
            line.map_or(0, |line| line.calls_before(&self.waiter.fairness_key, as_if_new));
        Refusal { cause: Cause::Deadline, retry_after: self.pace.retry_after(calls_before) }
    }
}

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        let Waiter { fairness_key, line_key, budget, .. } = self.waiter;
        let mut state = self.queue.state.lock();
        let line = state.lines.get_mut(line_key);
        if line.is_some_and(|line| !line.leave(fairness_key, self.ticket)) {
            state.lines.remove(line_key);
        }
        state.stats.note_wait(&fairness_key.caller, budget.from.elapsed());
        self.queue.length.fetch_sub(1, SeqCst);
    }
}
