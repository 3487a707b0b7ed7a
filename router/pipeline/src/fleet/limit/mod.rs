//! Learns how many calls one replica can take at once.
//!
//! A call's latency is the skill's own, plus its delay in whatever queue the skill has: a pool, a lock or a
//! core. The limit keeps that delay about as long as the skill's own latency. That is enough to keep the skill
//! busy, and the other calls wait in the router.
//!
//! A skill may also get slower for reasons of its own. So every cut is a trial, and is taken back if it costs
//! throughput.

mod round;
#[cfg(test)]
mod tests;

use std::time::Duration;

use round::Round;
pub(crate) use round::{Sample, SampleKind};
use tokio::time::Instant;

const LOWEST: u32 = 2;
const FIRST: u32 = 32;
/// Unless the worker declares less.
const HIGHEST: u32 = 512;
/// A slow skill shows nothing for a long time, so a limit that is only a guess doubles this often, or this many
/// times within the skill's timeout if that is sooner.
const GUESS_AGAIN_AFTER: Duration = Duration::from_millis(250);
const GUESSES_PER_TIMEOUT: u32 = 16;
/// What was learnt is out of date once the limit has not been reached for this long.
const FORGET_AFTER: Duration = Duration::from_secs(30);
/// In seconds. A shorter delay harms nobody, and may be the router's own.
const HARMLESS_DELAY: f64 = 0.05;
/// Fewer calls at once than this are not what makes a skill slow, unless they time out.
const CROWD: u32 = 24;
/// Of the delay that is allowed: below the first the limit grows, and each change aims at the second.
const GROW_BELOW: f64 = 0.5;
const AIM_AT: f64 = 0.75;
/// After a cut that was no use, the latency is taken to be this many times the skill's own. The limit then grows
/// only for as long as the latency stays the same, so routers that share a replica do not outbid each other.
const LATENCY_OVER_OWN: f64 = 1.4;
const SEARCH_STEP: f64 = 0.7;
const LEAST_GROWTH: f64 = 1.1;
const GROWTH_AFTER_REFUSAL: f64 = 1.25;
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const MAX_PAUSE_DOUBLINGS: u32 = 5;

/// What has last lowered the limit.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Bound {
    Nothing,
    Refusals,
    Latency,
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    /// The delay is too long.
    Relief,
    /// To find the skill's own latency, since it may have been crowded from its first call.
    Search,
}

/// A lowering of the limit that is still on trial.
#[derive(Clone, Copy)]
struct Cut {
    purpose: Purpose,
    limit_before: u32,
    bound_before: Bound,
    best_per_second: f64,
}

impl Cut {
    fn has_cost_throughput(&self, round: &Round) -> bool {
        let share_to_keep = if self.purpose == Purpose::Search { 0.85 } else { 0.65 };
        round.per_second() < share_to_keep * self.best_per_second
    }
}

pub(super) struct Limit {
    current: u32,
    highest: u32,
    bound: Bound,
    /// In seconds.
    own_latency: Option<f64>,
    round: Round,
    last_latency: Option<f64>,
    last_per_second: f64,
    cut: Option<Cut>,
    has_searched: bool,
    guessed_at: Option<Instant>,
    /// When it was last reached, or lowered.
    mattered_at: Option<Instant>,
    /// When a call was last answered late among many.
    congested_at: Option<Instant>,
    refusals_in_a_row: u32,
    paused_until: Option<Instant>,
}

impl Limit {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            current: FIRST,
            highest: HIGHEST,
            bound: Bound::Nothing,
            own_latency: None,
            round: Round::first(now),
            last_latency: None,
            last_per_second: 0.0,
            cut: None,
            has_searched: false,
            guessed_at: None,
            mattered_at: None,
            congested_at: None,
            refusals_in_a_row: 0,
            paused_until: None,
        }
    }

    pub(super) fn current(&self) -> u32 {
        self.current.min(self.highest)
    }

    pub(super) fn declare(&mut self, max_concurrency: u32) {
        self.highest = max_concurrency.min(HIGHEST);
    }

    pub(super) fn forget(&mut self, now: Instant) {
        *self = Self { current: self.current.max(FIRST), highest: self.highest, ..Self::new(now) };
    }

    pub(super) fn has_room(&self, in_flight: u32, now: Instant) -> bool {
        in_flight < self.current() && self.paused_until.is_none_or(|until| now >= until)
    }

    /// A call wants a place. The limit grows only while it is in the way.
    pub(super) fn note_demand(&mut self, in_flight: u32, timeout: Duration, now: Instant) {
        if in_flight < self.current() {
            return;
        }
        if self.mattered_at.is_some_and(|at| now - at > FORGET_AFTER) {
            self.forget(now);
        }
        self.mattered_at = Some(now);
        self.round.has_reached_limit = true;
        let pause = GUESS_AGAIN_AFTER.min(timeout / GUESSES_PER_TIMEOUT);
        let is_time_to_guess = now - *self.guessed_at.get_or_insert(now) >= pause;
        if is_time_to_guess && self.bound != Bound::Latency && self.delay_share() < GROW_BELOW {
            self.grow_to(2.0 * f64::from(self.current()));
            self.guessed_at = Some(now);
        }
    }

    /// The worker was busy, with `others` of this router's calls there. Other routers may hold the rest.
    pub(super) fn note_refusal(&mut self, others: u32, now: Instant) {
        self.current = self.current().min(others.max(1));
        self.guessed_at = Some(now);
        if self.bound == Bound::Nothing {
            self.bound = Bound::Refusals;
        }
        // With no call there, no answer would say when to try again.
        if others == 0 {
            let doublings = self.refusals_in_a_row.min(MAX_PAUSE_DOUBLINGS);
            self.paused_until = Some(now + FIRST_PAUSE * (1 << doublings));
            self.refusals_in_a_row = doublings + 1;
        }
    }

    pub(super) fn record(&mut self, sample: Sample, in_flight: u32, now: Instant) {
        let is_late = self.share_of_allowed_delay(sample.took.as_secs_f64(), sample.timeout) > 1.0;
        match sample.kind {
            // A caller's own impatience says nothing.
            SampleKind::CutShort if !is_late => return,
            SampleKind::Answered if is_late && in_flight >= self.crowd() => {
                self.congested_at = Some(now)
            }
            _ => {}
        }
        self.refusals_in_a_row = 0;
        self.round.add(sample, in_flight, now);
        let is_urgent = self.own_latency.is_none()
            || (self.bound != Bound::Latency && self.delay_share() > 1.0);
        if self.round.is_over(is_urgent) {
            let before = self.current;
            self.adjust();
            if self.current < before {
                self.mattered_at = Some(now);
            }
            self.last_latency = Some(self.round.latency());
            self.last_per_second = self.round.per_second();
            self.round = self.round.next(now);
        }
    }

    /// Whether a call that has timed out was sent while the replica had too many. One that hangs
    /// gives no late answers, and is not excused.
    pub(super) fn explains_timeout(&self, sent_at: Instant, timeout: Duration) -> bool {
        self.congested_at.is_some_and(|at| sent_at < at + timeout)
    }

    /// In seconds.
    pub(super) fn latency(&self) -> Option<f64> {
        self.last_latency
    }

    /// The most calls that it may be able to finish in a second.
    pub(super) fn per_second(&self, latency: f64) -> f64 {
        let places = if self.bound == Bound::Nothing { self.highest } else { self.current() };
        (f64::from(places) / latency).max(self.last_per_second)
    }

    fn allowed_delay(own_latency: f64, timeout: Duration) -> f64 {
        let within_timeout = (timeout.as_secs_f64() / 2.0 - own_latency).max(own_latency / 4.0);
        own_latency.min(within_timeout).max(HARMLESS_DELAY)
    }

    fn share_of_allowed_delay(&self, latency: f64, timeout: Duration) -> f64 {
        self.own_latency.map_or(0.0, |own| (latency - own) / Self::allowed_delay(own, timeout))
    }

    /// Where calls vary, it errs towards more of them at once.
    fn delay_share(&self) -> f64 {
        self.share_of_allowed_delay(self.round.latency() - self.round.margin(), self.round.timeout)
    }

    fn adjust(&mut self) {
        let round = self.round;
        if round.has_mostly_timed_out() {
            self.cut = None;
            return self.lower_to(self.in_use() / 2.0);
        }
        let at_most = round.latency() + round.margin();
        let Some(own) = &mut self.own_latency else {
            self.own_latency = Some(at_most);
            return;
        };
        *own = own.min(at_most);
        match self.cut.take() {
            Some(cut) => self.judge(cut),
            None => self.choose_change(),
        }
    }

    fn judge(&mut self, mut cut: Cut) {
        if cut.has_cost_throughput(&self.round) {
            return self.take_back(cut);
        }
        let has_calls_from_before = self.round.most_in_flight > self.current();
        if cut.purpose == Purpose::Relief || !has_calls_from_before {
            cut.best_per_second = cut.best_per_second.max(self.round.per_second());
        }
        if has_calls_from_before {
            self.cut = Some(cut);
        } else if cut.purpose == Purpose::Search {
            self.search_lower(cut.best_per_second);
        } else if self.needs_relief() {
            self.relieve(cut);
        } else {
            self.choose_change();
        }
    }

    fn choose_change(&mut self) {
        if self.needs_relief() {
            self.relieve(self.new_cut(Purpose::Relief, self.round.per_second()));
        } else if self.is_search_due() {
            self.search_lower(self.round.per_second());
        } else if self.round.has_reached_limit && self.delay_share() < GROW_BELOW {
            self.grow_to(self.aimed_limit().max(LEAST_GROWTH * self.in_use()));
        }
    }

    /// By Little's law, the calls at once that would give this throughput at the latency that is aimed at.
    fn aimed_limit(&self) -> f64 {
        let own = self.own_latency.unwrap_or_default();
        self.round.per_second() * (own + AIM_AT * Self::allowed_delay(own, self.round.timeout))
    }

    fn in_use(&self) -> f64 {
        self.current().min(self.round.most_in_flight).into()
    }

    fn crowd(&self) -> u32 {
        CROWD.min(self.current())
    }

    fn needs_relief(&self) -> bool {
        let is_crowded = self.round.has_timeouts() || self.round.most_in_flight >= self.crowd();
        is_crowded && self.delay_share() > 1.0
    }

    fn new_cut(&self, purpose: Purpose, best_per_second: f64) -> Cut {
        Cut { purpose, limit_before: self.current(), bound_before: self.bound, best_per_second }
    }

    fn relieve(&mut self, cut: Cut) {
        self.cut = Some(cut);
        self.lower_to(self.aimed_limit().max(self.in_use() / 4.0));
    }

    /// A worker that declares a small limit is taken at its word.
    fn is_search_due(&self) -> bool {
        let is_at_a_high_ceiling = self.current >= self.highest && self.highest > CROWD;
        let has_stopped_growing = self.bound == Bound::Latency || is_at_a_high_ceiling;
        self.round.has_reached_limit && has_stopped_growing && !self.has_searched
    }

    fn search_lower(&mut self, best_per_second: f64) {
        let limit_before = self.current();
        self.has_searched = true;
        if limit_before > LOWEST && self.round.latency() > HARMLESS_DELAY {
            self.cut = Some(self.new_cut(Purpose::Search, best_per_second));
            self.lower_to((SEARCH_STEP * f64::from(limit_before)).floor());
        }
    }

    fn take_back(&mut self, cut: Cut) {
        self.current = cut.limit_before;
        if cut.purpose == Purpose::Relief {
            self.own_latency = Some(self.round.latency() / LATENCY_OVER_OWN);
            self.has_searched = false;
        } else {
            self.bound = cut.bound_before;
        }
    }

    fn lower_to(&mut self, limit: f64) {
        self.current = self.current().min((limit.round() as u32).max(LOWEST));
        self.bound = Bound::Latency;
    }

    fn grow_to(&mut self, limit: f64) {
        let most = if self.bound == Bound::Refusals { GROWTH_AFTER_REFUSAL } else { 2.0 };
        let limit = limit.min(most * f64::from(self.current())).ceil() as u32;
        self.current = limit.max(self.current).min(HIGHEST);
    }
}
