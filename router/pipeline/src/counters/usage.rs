//! Who calls each skill: counted here, and added now and then to one record that all routers share.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use skillway_contracts::Version;

use crate::clock::now_ms;
use crate::identity::Caller;
use crate::outcome::{Code, Outcome};

/// For one skill. Past that, those who called longest ago are forgotten.
const MAX_CALLERS: usize = 1000;
/// For one caller, likewise.
const MAX_PINS: usize = 8;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    pub callers: BTreeMap<String, Use>,
    /// Every team that has ever made a call that was not refused, up to the same limit.
    pub teams: std::collections::BTreeSet<String>,
    pub calls: u64,
    pub faults: u64,
    /// Those of `calls` that the router refused, so that the skill never saw them.
    pub refused: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Use {
    pub team: String,
    pub calls: u64,
    /// All its calls were refused. It is a consumer, but has not used the skill.
    pub is_only_refused: bool,
    /// When it last called with no version.
    pub unpinned_ms: i64,
    /// When it last reached each version by asking for it.
    pub pinned_ms: BTreeMap<Version, i64>,
}

/// A time in the local record that stands for "since the last flush". It spares each call the clock.
const JUST_NOW: i64 = -1;

#[derive(Default)]
pub struct Usage {
    /// Callers stay after a flush, with nothing counted, so that only a new one is news.
    pub unshared: Mutex<Record>,
    pub has_news: AtomicBool,
}

impl Use {
    fn before_any_answer(team: &str) -> Self {
        Self { team: team.into(), is_only_refused: true, ..Self::default() }
    }

    fn last_ms(&self) -> i64 {
        self.pinned_ms.values().copied().fold(self.unpinned_ms, i64::max)
    }
}

impl Record {
    pub fn add(&mut self, local: &Self, now_ms: i64) {
        self.calls += local.calls;
        self.faults += local.faults;
        self.refused += local.refused;
        let when = |ms: i64| if ms == JUST_NOW { now_ms } else { ms };
        // Also those with nothing counted, whose calls may be on their way to the registry.
        for (name, fresh) in &local.callers {
            if self.teams.len() < MAX_CALLERS
                && name != crate::identity::ANONYMOUS
                && !fresh.is_only_refused
            {
                self.teams.insert(fresh.team.clone());
            }
            let known = self
                .callers
                .entry(name.clone())
                .or_insert_with(|| Use::before_any_answer(&fresh.team));
            known.is_only_refused &= fresh.is_only_refused;
            known.team = fresh.team.clone();
            known.calls += fresh.calls;
            known.unpinned_ms = known.unpinned_ms.max(when(fresh.unpinned_ms));
            for (version, at) in &fresh.pinned_ms {
                let latest = known.pinned_ms.entry(version.clone()).or_default();
                *latest = when(*at).max(*latest);
            }
            let mut pins: Vec<_> = std::mem::take(&mut known.pinned_ms).into_iter().collect();
            pins.sort_by_key(|(_, at)| *at);
            known.pinned_ms.extend(pins.into_iter().rev().take(MAX_PINS));
        }
        let mut by_age: Vec<(i64, String)> =
            self.callers.iter().map(|(name, it)| (it.last_ms(), name.clone())).collect();
        by_age.sort_by(|a, b| b.cmp(a));
        for (_, name) in by_age.iter().skip(MAX_CALLERS) {
            self.callers.remove(name);
        }
    }
}

impl Usage {
    pub fn note(&self, caller: &Caller, pinned: Option<&Version>, outcome: Option<&Outcome>) {
        let error =
            outcome.and_then(|outcome| outcome.as_ref().err()).map(|failure| &failure.error);
        if error == Some(&Code::PermissionDenied) {
            return;
        }
        let record = &mut *self.unshared.lock();
        let is_refused = matches!(
            error,
            Some(
                Code::InvalidParameters
                    | Code::TooLarge
                    | Code::RateLimited
                    | Code::IdempotencyConflict
                    | Code::SkillDisabled
                    | Code::CallPending
                    | Code::CallDenied
            )
        );
        record.calls += 1;
        record.refused += u64::from(is_refused);
        record.faults += u64::from(error.is_some_and(Code::is_fault));
        let has_room = record.callers.len() < 2 * MAX_CALLERS;
        let known = match record.callers.get_mut(&caller.name) {
            Some(known) => known,
            None if has_room => record
                .callers
                .entry(caller.name.clone())
                .or_insert(Use::before_any_answer(&caller.team)),
            None => return,
        };
        known.calls += 1;
        if !is_refused && std::mem::take(&mut known.is_only_refused) {
            self.has_news.store(true, Relaxed);
        }
        let at = match pinned {
            Some(version) => known.pinned_ms.entry(version.clone()).or_default(),
            None => &mut known.unpinned_ms,
        };
        if std::mem::replace(at, JUST_NOW) == 0 {
            self.has_news.store(true, Relaxed);
        }
    }

    /// As far as this router has seen lately.
    pub(crate) fn has_several_callers(&self) -> bool {
        self.unshared.lock().callers.len() > 1
    }

    /// Takes what has been counted. With `forgets_idle`, those who have not called since the last time go.
    pub fn take(&self, now_ms: i64, forgets_idle: bool) -> Record {
        let record = &mut *self.unshared.lock();
        self.has_news.store(false, Relaxed);
        let taken = record.clone();
        record.callers.retain(|_, it| it.calls > 0 || !forgets_idle);
        record.calls = 0;
        record.faults = 0;
        record.refused = 0;
        for it in record.callers.values_mut() {
            it.calls = 0;
            for at in
                it.pinned_ms.values_mut().chain([&mut it.unpinned_ms]).filter(|at| **at == JUST_NOW)
            {
                *at = now_ms;
            }
        }
        taken
    }

    /// Adds what this router has not shared yet.
    pub fn complete(&self, mut stored: Record) -> Record {
        stored.add(&self.unshared.lock(), now_ms());
        stored
    }
}
