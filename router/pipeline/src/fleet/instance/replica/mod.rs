//! One skill version on one instance.

mod permit;

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
pub use permit::{Permit, Verdict};
use schemars::JsonSchema;
use serde::Serialize;
use skillway_contracts::SkillId;
use skillway_proto::{DRAINING, NOT_ANSWERING, NOT_SERVED, v1 as wire};
use skillway_registry::{Build, Health, Status};
use tokio::time::Instant;

use super::Instance;
use crate::fleet::balance::{Candidate, Class};
use crate::fleet::breaker::Breaker;
use crate::fleet::fault::Fault;
use crate::fleet::limit::Limit;
use crate::fleet::load::Load;
use crate::fleet::{BreakerSettings, BreakerState, balance};

pub struct Replica {
    pub instance: Arc<Instance>,
    pub skill: SkillId,
    pub version: String,
    build: Option<Build>,
    /// The operator's, in place of the learnt one. No call waits for a replica that is at it.
    fixed_limit: Option<u32>,
    state: Mutex<State>,
    /// The probe that waiting calls share.
    probing: Mutex<Option<SharedProbe>>,
}

type SharedProbe = Shared<BoxFuture<'static, Result<(), String>>>;

struct State {
    health: Health,
    /// When the worker itself last said so. The registry's word does not count.
    confirmed_at: Option<Instant>,
    /// Its lease is gone, and only its answers to probes keep it in the table.
    lapsed: bool,
    breaker: Breaker,
    load: Load,
    limit: Limit,
    last_fault: Option<Fault>,
    last_fault_at: Option<Instant>,
    last_answer_at: Option<Instant>,
}

impl State {
    fn last_fault(&self) -> String {
        self.last_fault.as_ref().map(Fault::to_string).unwrap_or_default()
    }
}

/// What a call asks of a replica.
pub(crate) struct Need<'a> {
    pub(crate) required: &'a [String],
    /// To be used again only if there is no other.
    pub(crate) tried: &'a [Arc<Replica>],
    /// Not to be used.
    pub(crate) barred: &'a [Arc<Replica>],
    /// Otherwise it takes a worse replica that has room, such as a degraded one.
    pub(crate) can_wait: bool,
    /// The contract's. `None` for a mere look, which shows no demand.
    pub(crate) timeout: Option<Duration>,
}

pub(crate) struct Speed {
    pub(crate) latency_seconds: f64,
    /// The most calls that it may be able to finish.
    pub(crate) per_second: f64,
}

pub(crate) enum Choice {
    Taken(Permit),
    /// The best replicas are at their learnt limits.
    Full,
    Nothing,
}

impl Choice {
    pub(crate) fn permit(self) -> Option<Permit> {
        match self {
            Self::Taken(permit) => Some(permit),
            Self::Full | Self::Nothing => None,
        }
    }
}

/// A replica, as reports show it.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Instance")]
pub struct Report {
    pub address: String,
    pub status: Status,
    pub reason: String,
    pub capabilities: Option<Vec<String>>,
    pub breaker: BreakerState,
    pub last_fault: String,
    /// How long ago an attempt on it last ended in a fault, and in a proper answer.
    pub last_fault_age_ms: Option<u64>,
    pub last_answer_age_ms: Option<u64>,
    pub registered: bool,
    pub in_flight: u32,
    /// The most calls that this router now sends it at once.
    pub concurrency_limit: u32,
    pub latency_ms: Option<f64>,
    pub slower_than_promised: bool,
}

pub(crate) fn health_from_wire(health: &wire::Health) -> Health {
    match health.status() {
        wire::Status::Healthy => Health::default(),
        wire::Status::Degraded => {
            Health::new(Status::Degraded, &health.reason, health.capabilities.clone())
        }
        wire::Status::Unavailable => Health::new(Status::Unavailable, &health.reason, Vec::new()),
        wire::Status::Unspecified => {
            Health::new(Status::Unavailable, "it reported no status", Vec::new())
        }
    }
}

/// Why a replica in this health cannot take a call that requires these capabilities.
fn shortfall(health: &Health, required: &[String]) -> Option<String> {
    let reason = if health.reason.is_empty() { "no reason given" } else { &health.reason };
    match health.status {
        Status::Healthy => None,
        Status::Degraded => required
            .iter()
            .find(|name| !health.capabilities.contains(name))
            .map(|lost| format!("{lost} is lost ({reason})")),
        Status::Unavailable => Some(reason.into()),
    }
}

impl Replica {
    pub fn new(
        instance: Arc<Instance>,
        skill: SkillId,
        version: String,
        build: Option<Build>,
        breaker: BreakerSettings,
        fixed_limit: Option<u32>,
    ) -> Arc<Self> {
        let now = Instant::now();

        let state = State {
            health: Health::default(),
            confirmed_at: None,
            lapsed: false,
            breaker: Breaker::new(breaker, now),
            load: Load::new(now),
            limit: Limit::new(now),
            last_fault: None,
            last_fault_at: None,
            last_answer_at: None,
        };
        let replica = Arc::new(Self {
            instance,
            skill,
            version,
            build,
            fixed_limit,
            state: state.into(),
            probing: Mutex::default(),
        });
        replica.instance.adopt(&replica);
        replica
    }

    /// Takes a place on the best of `replicas`, if any can take the call.
    pub(crate) fn pick(replicas: &[Arc<Self>], need: &Need, rng: &mut fastrand::Rng) -> Choice {
        let now = Instant::now();
        // Another call can take the last place between the look and the claim.
        for _ in 0..4 {
            let candidate_at = |index: usize| replicas[index].candidate_for(need, now);
            let Some((index, chosen)) = balance::choose(replicas.len(), candidate_at, now, rng)
            else {
                return Choice::Nothing;
            };
            if chosen.class.full {
                break;
            }
            if let Some(permit) = replicas[index].claim(chosen.class.out, now) {
                return Choice::Taken(permit);
            }
        }
        Choice::Full
    }

    fn has_room(&self, state: &State, now: Instant) -> bool {
        match self.fixed_limit {
            Some(limit) => state.load.in_flight < limit,
            None => state.limit.has_room(state.load.in_flight, now),
        }
    }

    pub(crate) fn has_fixed_limit(&self) -> bool {
        self.fixed_limit.is_some()
    }

    pub(super) fn declare(&self, max_concurrency: u32) {
        self.state.lock().limit.declare(max_concurrency);
    }

    /// `None` until it has answered.
    pub(crate) fn speed(&self) -> Option<Speed> {
        let state = self.state.lock();
        let latency = state
            .limit
            .latency()
            .or(state.load.latency.filter(|_| state.last_answer_at.is_some()))?;
        Some(Speed { latency_seconds: latency, per_second: state.limit.per_second(latency) })
    }

    fn candidate_for(self: &Arc<Self>, need: &Need, now: Instant) -> Option<Candidate> {
        let is_among = |list: &[Arc<Self>]| list.iter().any(|other| Arc::ptr_eq(other, self));
        if self.instance.is_down() || is_among(need.barred) {
            return None;
        }
        let mut state = self.state.lock();
        if shortfall(&state.health, need.required).is_some() {
            return None;
        }
        if let Some(timeout) = need.timeout {
            let in_flight = state.load.in_flight;
            state.limit.note_demand(in_flight, timeout, now);
        }
        let full = !self.has_room(&state, now);
        if full && (self.has_fixed_limit() || !need.can_wait) {
            return None;
        }
        let out = !state.breaker.would_admit(false, now);
        let on_trial = state.breaker.state() != BreakerState::Closed;
        let doubtful = self.instance.has_missed() || (on_trial && !need.tried.is_empty());
        let class = Class {
            out,
            tried: is_among(need.tried),
            degraded: state.health.status == Status::Degraded,
            doubtful,
            full,
        };
        (!out || state.breaker.would_admit(true, now)).then_some(Candidate {
            class,
            load: state.load,
            wants_trial: on_trial,
        })
    }

    fn claim(self: &Arc<Self>, last_resort: bool, now: Instant) -> Option<Permit> {
        let mut state = self.state.lock();
        if !self.has_room(&state, now) {
            return None;
        }
        let pass = state.breaker.admit(last_resort, now)?;
        state.load.in_flight += 1;
        let accepts_degraded = state.health.status == Status::Degraded;
        Some(Permit {
            replica: self.clone(),
            accepts_degraded,
            pass,
            taken_at: now,
            verdict: Verdict::Abandoned,
            sample: None,
        })
    }

    /// Whether a call that goes elsewhere would find this replica worth going to.
    pub(crate) fn could_serve(self: &Arc<Self>, required: &[String]) -> bool {
        self.candidate_for(
            &Need { required, tried: &[], barred: &[], can_wait: true, timeout: None },
            Instant::now(),
        )
        .is_some_and(|candidate| !candidate.class.out)
    }

    /// Why it cannot take such a call now. `None` if nothing is wrong, except perhaps that it is full.
    pub(crate) fn obstacle(&self, required: &[String]) -> Option<String> {
        let state = self.state.lock();
        let open = || {
            (state.breaker.state() != BreakerState::Closed)
                .then(|| format!("its breaker is open after: {}", state.last_fault()))
        };
        self.instance.trouble().or_else(|| shortfall(&state.health, required)).or_else(open)
    }

    /// Whether its health allows a call that was chosen on these terms.
    pub(crate) fn suits(&self, accepts_degraded: bool, required: &[String]) -> Result<(), String> {
        let health = &self.state.lock().health;
        match shortfall(health, required) {
            Some(reason) => Err(reason),
            None if health.status == Status::Degraded && !accepts_degraded => {
                Err(format!("degraded: {}", health.reason))
            }
            None => Ok(()),
        }
    }

    pub fn is_fresh(&self) -> bool {
        let max_age = self.instance.probing.max_age;
        self.state.lock().confirmed_at.is_some_and(|at| at.elapsed() < max_age)
            && self.instance.link.is_connected()
    }

    /// Probes, unless what is known is fresh.
    pub async fn handshake(self: &Arc<Self>) -> Result<(), String> {
        if self.is_fresh() {
            return Ok(());
        }
        if self.instance.probing.max_age.is_zero() {
            return self.instance.probe(std::slice::from_ref(self)).await;
        }
        let start = || {
            let replica = self.clone();
            // A task of its own, so that it is not lost with the call that happened to start it.
            let probe = tokio::spawn(async move {
                let outcome = replica.instance.probe(std::slice::from_ref(&replica)).await;
                replica.probing.lock().take();
                outcome
            });
            probe
                .map(|outcome| outcome.unwrap_or_else(|error| Err(error.to_string())))
                .boxed()
                .shared()
        };
        let shared = self.probing.lock().get_or_insert_with(start).clone();
        shared.await
    }

    /// Takes the worker's own word.
    pub fn confirm(&self, health: Health) {
        self.update(|state| {
            state.health = health;
            state.confirmed_at = Some(Instant::now());
        });
    }

    /// Takes the registry's word.
    pub(crate) fn announce(&self, health: Health) {
        self.update(|state| state.health = health);
    }

    pub(crate) fn set_lapsed(&self, lapsed: bool) {
        self.update(|state| state.lapsed = lapsed);
    }

    pub(crate) fn is_lapsed(&self) -> bool {
        self.state.lock().lapsed
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        let was_unavailable = state.health.status == Status::Unavailable;
        change(&mut state);
        if was_unavailable && state.health.status != Status::Unavailable {
            state.load.cold_at = Instant::now();
        }
        let needs_watching = state.lapsed || state.health.status != Status::Healthy;
        let is_stuck = state.health.reason == NOT_ANSWERING;
        drop(state);
        if is_stuck {
            self.instance.reachability_changed.notify_waiters();
        }
        if needs_watching {
            self.instance.watch();
        }
    }

    /// Completes when its instance has stopped answering probes, or says that its own child has.
    pub(crate) async fn silence(&self) {
        loop {
            let changed = self.instance.reachability_changed.notified();
            if self.instance.is_silent() || self.state.lock().health.reason == NOT_ANSWERING {
                return;
            }
            changed.await;
        }
    }

    /// Whether it is unwell or lapsed, and whether calls are waiting on it.
    pub(super) fn concerns(&self) -> (bool, bool) {
        let state = self.state.lock();
        (state.lapsed || state.health.status != Status::Healthy, state.load.in_flight > 0)
    }

    /// Whether it has said that it will serve this version no more.
    pub(crate) fn is_leaving(&self) -> bool {
        let health = &self.state.lock().health;
        health.status == Status::Unavailable
            && [DRAINING, NOT_SERVED].contains(&health.reason.as_str())
    }

    pub(crate) fn is_being_withdrawn(&self) -> bool {
        let state = self.state.lock();
        state.health.reason == NOT_SERVED && !state.lapsed
    }

    pub fn report(&self) -> Report {
        let state = self.state.lock();
        let (status, reason) = match self.instance.trouble() {
            Some(trouble) => (Status::Unavailable, trouble),
            None => (state.health.status, state.health.reason.clone()),
        };
        let age_ms = |at: Instant| at.elapsed().as_millis() as u64;
        Report {
            address: self.instance.address.clone(),
            status,
            reason,
            capabilities: (status == Status::Degraded).then(|| state.health.capabilities.clone()),
            breaker: state.breaker.state(),
            last_fault: state.last_fault(),
            last_fault_age_ms: state.last_fault_at.map(age_ms),
            last_answer_age_ms: state.last_answer_at.map(age_ms),
            registered: !state.lapsed,
            in_flight: state.load.in_flight,
            concurrency_limit: self.fixed_limit.unwrap_or(state.limit.current()),
            latency_ms: state.load.latency.map(|seconds| (seconds * 1e4).round() / 10.0),
            slower_than_promised: state.load.breaks_promise,
        }
    }

    #[cfg(test)]
    pub(crate) fn permits_out(&self) -> u32 {
        let state = self.state.lock();
        state.load.in_flight + state.breaker.trials_out()
    }
}
