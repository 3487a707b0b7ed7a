//! One worker process, and the watch on whether it answers.
//!
//! The watch runs only while there is a reason: a call is waiting, or something there is unwell. A
//! fleet that is well and idle costs nothing.

pub(super) mod replica;

use std::collections::HashMap;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use replica::{Replica, health_from_wire};
use skillway_contracts::text::clip;
use skillway_proto::{NOT_SERVED, v1 as wire};
use skillway_registry::{Health, Status};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use crate::transport::{Link, LinkError};

/// A worker that owes answers and has sent nothing for this long is probed.
const QUIET: Duration = Duration::from_millis(200);
/// How often whatever is unwell is probed.
const RECHECK: Duration = Duration::from_millis(500);
const MISSES_TO_EJECT: u32 = 2;

#[derive(Clone, Copy, Debug)]
pub struct Probing {
    pub max_age: Duration,
    pub timeout: Duration,
}

#[derive(Clone, Debug, PartialEq)]
enum Reachability {
    Answering,
    /// It takes no connections, though calls on an older one may still finish.
    Closed(String),
    /// It has missed probes, so calls that wait on it probably wait in vain.
    Silent(String),
}

pub struct Instance {
    pub address: String,
    pub link: Box<dyn Link>,
    pub(super) probing: Probing,
    reachability: Mutex<Reachability>,
    /// Fires when it, or one of its replicas, may have gone silent.
    pub(super) reachability_changed: Notify,
    /// `reachability` is not `Answering`. Kept apart so that choosing takes no lock.
    down: AtomicBool,
    misses: AtomicU32,
    last_miss: Mutex<Option<Instant>>,
    /// Calls sent and replies received, whose movement the watch compares from tick to tick.
    sent: AtomicU64,
    heard: AtomicU64,
    watched: AtomicBool,
    /// Something has asked for the watch since it last looked.
    wanted: AtomicBool,
    replicas: Mutex<Vec<Weak<Replica>>>,
}

impl Instance {
    pub fn new(address: String, link: Box<dyn Link>, probing: Probing) -> Arc<Self> {
        Arc::new(Self {
            address,
            link,
            probing,
            reachability: Mutex::new(Reachability::Answering),
            reachability_changed: Notify::new(),
            down: AtomicBool::new(false),
            misses: AtomicU32::new(0),
            last_miss: Mutex::default(),
            sent: AtomicU64::new(0),
            heard: AtomicU64::new(0),
            watched: AtomicBool::new(false),
            wanted: AtomicBool::new(false),
            replicas: Mutex::default(),
        })
    }

    pub(super) fn adopt(&self, replica: &Arc<Replica>) {
        let mut replicas = self.replicas.lock();
        if replicas.len() == replicas.capacity() {
            replicas.retain(|replica| replica.strong_count() > 0);
        }
        replicas.push(Arc::downgrade(replica));
    }

    pub(crate) fn is_down(&self) -> bool {
        self.down.load(Relaxed)
    }

    pub(crate) fn is_silent(&self) -> bool {
        self.is_down() && matches!(*self.reachability.lock(), Reachability::Silent(_))
    }

    /// Nothing listens at its address.
    pub(crate) fn is_closed(&self) -> bool {
        self.is_down() && !self.is_silent()
    }

    pub(crate) fn has_missed(&self) -> bool {
        self.misses.load(Relaxed) > 0
    }

    pub(super) fn trouble(&self) -> Option<String> {
        match &*self.reachability.lock() {
            Reachability::Answering => None,
            Reachability::Closed(reason) | Reachability::Silent(reason) => Some(reason.clone()),
        }
    }

    fn set_reachability(&self, next: Reachability) {
        let mut reachability = self.reachability.lock();
        self.down.store(next != Reachability::Answering, Relaxed);
        let before = std::mem::replace(&mut *reachability, next.clone());
        drop(reachability);
        if std::mem::discriminant(&before) == std::mem::discriminant(&next) {
            return;
        }
        self.reachability_changed.notify_waiters();
        match next {
            Reachability::Answering => {
                tracing::info!(instance = %self.address, "the worker answers again")
            }
            Reachability::Closed(reason) | Reachability::Silent(reason) => {
                tracing::warn!(instance = %self.address, ?reason, "the worker is out")
            }
        }
    }

    pub(crate) fn note_sent(self: &Arc<Self>) {
        self.sent.fetch_add(1, Relaxed);
        self.watch();
    }

    pub(crate) fn note_reply(&self) {
        self.heard.fetch_add(1, Relaxed);
        if self.has_missed() {
            self.misses.store(0, Relaxed);
        }
    }

    pub(crate) fn note_unreachable(self: &Arc<Self>, reason: String) {
        self.set_reachability(Reachability::Closed(reason));
        self.watch();
    }

    /// Asks how `replicas` are, and records the answer or the lack of one.
    pub(super) async fn probe(self: &Arc<Self>, replicas: &[Arc<Replica>]) -> Result<(), String> {
        let request = match replicas {
            [one] => {
                wire::ProbeRequest { skill: one.skill.to_string(), version: one.version.clone() }
            }
            _ => wire::ProbeRequest::default(),
        };
        let started = Instant::now();
        let heard = self.heard.load(Relaxed);
        let reason = match within_own_time(self.probing.timeout, self.link.probe(request)).await {
            Some(Ok(reply)) => {
                self.note_reply();
                if self.is_down() {
                    self.set_reachability(Reachability::Answering);
                }
                confirm(replicas, &reply.health);
                return Ok(());
            }
            Some(Err(LinkError::Unreachable(reason))) => {
                self.note_unreachable(reason.clone());
                return Err(reason);
            }
            Some(Err(error)) => clip(&error.to_string(), 300).into_owned(),
            None => "it does not answer probes".into(),
        };
        // A worker that answered something else meanwhile is busy, not gone.
        if self.heard.load(Relaxed) == heard {
            self.note_miss(started, &reason);
        }
        Err(reason)
    }

    fn note_miss(self: &Arc<Self>, started: Instant, reason: &str) {
        let mut last_miss = self.last_miss.lock();
        // Probes that were under way together met the same hiccup, and count once.
        if last_miss.is_none_or(|last| started >= last) {
            *last_miss = Some(Instant::now());
            if self.misses.fetch_add(1, Relaxed) + 1 >= MISSES_TO_EJECT {
                self.set_reachability(Reachability::Silent(reason.into()));
                // The connection itself may be what is dead.
                self.link.disconnect();
            }
        }
        self.watch();
    }

    /// Starts the watch, if it is not running.
    pub(super) fn watch(self: &Arc<Self>) {
        if !self.wanted.load(SeqCst) {
            self.wanted.store(true, SeqCst);
        }
        if !self.watched.load(SeqCst) && !self.watched.swap(true, SeqCst) {
            tokio::spawn(keep_watch(Arc::downgrade(self), Watch::new(self)));
        }
    }
}

/// A timeout towards which a stall of this router counts for little, so that no worker is blamed for one.
async fn within_own_time<T>(limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    const SLICES: u32 = 10;
    let mut work = std::pin::pin!(work);
    for _ in 0..SLICES {
        if let Ok(output) = timeout(limit / SLICES, &mut work).await {
            return Some(output);
        }
    }
    None
}

fn confirm(replicas: &[Arc<Replica>], reports: &[wire::Health]) {
    let by_name: HashMap<_, _> = reports
        .iter()
        .map(|health| ((health.skill.as_str(), health.version.as_str()), health))
        .collect();
    for replica in replicas {
        let report = by_name.get(&(replica.skill.as_str(), replica.version.as_str()));
        if let Some(report) = report.filter(|report| report.max_concurrency > 0) {
            replica.declare(report.max_concurrency);
        }
        replica.confirm(report.map_or_else(
            || Health::new(Status::Unavailable, NOT_SERVED, Vec::new()),
            |health| health_from_wire(health),
        ));
    }
}

struct Watch {
    sent: u64,
    heard: u64,
    /// At the last tick the worker owed an answer.
    owed: bool,
    rechecked_at: Instant,
}

async fn keep_watch(instance: Weak<Instance>, mut watch: Watch) {
    let mut pause = QUIET;
    loop {
        sleep(pause).await;
        let Some(instance) = instance.upgrade() else { return };
        match watch.tick(&instance).await {
            Some(next) => pause = next,
            None => {
                instance.watched.store(false, SeqCst);
                // Whoever asked during this tick saw the watch running, and relies on it.
                if !instance.wanted.load(SeqCst) || instance.watched.swap(true, SeqCst) {
                    return;
                }
            }
        }
    }
}

impl Watch {
    fn new(instance: &Instance) -> Self {
        let sent = instance.sent.load(Relaxed);
        let heard = instance.heard.load(Relaxed);
        Self { sent, heard, owed: true, rechecked_at: Instant::now() }
    }

    /// Probes if there is cause. Returns the pause before the next tick, or `None` if all is well and idle.
    async fn tick(&mut self, instance: &Arc<Instance>) -> Option<Duration> {
        instance.wanted.store(false, SeqCst);
        let all: Vec<Arc<Replica>> =
            instance.replicas.lock().iter().filter_map(Weak::upgrade).collect();
        let mut unwell = Vec::new();
        let mut awaited = None;
        for replica in &all {
            let (is_unwell, is_awaited) = replica.concerns();
            if is_unwell {
                unwell.push(replica.clone());
            }
            awaited = awaited.or(is_awaited.then_some(replica));
        }
        let sent = instance.sent.load(Relaxed);
        let heard = instance.heard.load(Relaxed);
        let is_quiet = self.owed && heard == self.heard;
        // Calls that a hedge has overtaken are no longer waiting, but went unanswered all the same.
        self.owed = awaited.is_some() || (sent != self.sent && heard == self.heard);
        self.sent = sent;
        self.heard = heard;

        let is_ailing = instance.is_down() || !unwell.is_empty();
        let is_suspect = instance.has_missed() && !instance.is_down();
        let is_due = is_ailing && self.rechecked_at.elapsed() >= RECHECK;
        if is_due || is_suspect || (is_quiet && !instance.is_down()) {
            if unwell.is_empty() {
                unwell.extend(awaited.or(all.first()).cloned());
            }
            self.rechecked_at = Instant::now();
            let _ = instance.probe(&unwell).await;
            self.heard = instance.heard.load(Relaxed);
        }
        if instance.has_missed() && !instance.is_down() {
            Some(Duration::from_millis(10))
        } else if self.owed {
            Some(QUIET)
        } else {
            (is_ailing || instance.is_down()).then_some(RECHECK)
        }
    }
}
