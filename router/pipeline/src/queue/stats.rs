//! What a skill's queue has to report.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::clock::now_ms;
use crate::counters::Latency;

/// A shorter wait is a burst being smoothed out.
const LONG_WAIT: Duration = Duration::from_secs(1);
const OVER_AFTER: Duration = Duration::from_secs(10);
const MAX_CALLERS_COUNTED: usize = 256;
const MAX_CALLERS_NAMED: usize = 3;

/// Why a call was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    /// It could not have started in time.
    Deadline,
    QueueFull,
    MaxConcurrency,
    /// Every instance was at `max_concurrency_per_instance`, or kept refusing.
    InstancesBusy,
}

impl Cause {
    pub fn name(self) -> &'static str {
        match self {
            Self::Deadline => "deadline",
            Self::QueueFull => "queue_full",
            Self::MaxConcurrency => "max_concurrency",
            Self::InstancesBusy => "instances_busy",
        }
    }
}

pub struct Overload {
    /// In milliseconds since 1970.
    pub since_ms: i64,
    /// Those with at least a tenth of the calls that were refused or waited long, the largest first.
    pub callers: Vec<String>,
}

#[derive(Clone, Default)]
pub struct Counts {
    pub waits: Latency,
    pub total_wait: Duration,
    pub refusals: BTreeMap<Cause, u64>,
}

struct Episode {
    since_ms: i64,
    last_seen: Instant,
    calls_by_caller: BTreeMap<String, u64>,
}

#[derive(Default)]
pub(super) struct Stats {
    pub(super) counts: Counts,
    episode: Option<Episode>,
}

impl Stats {
    pub(super) fn note_refusal(&mut self, caller: &str, cause: Cause) {
        *self.counts.refusals.entry(cause).or_default() += 1;
        self.note_overload(caller, Duration::ZERO);
    }

    pub(super) fn note_still_waiting(&mut self, caller: &str, waited: Duration) {
        if waited >= LONG_WAIT {
            self.note_overload(caller, waited);
        }
    }

    pub(super) fn note_wait(&mut self, caller: &str, waited: Duration) {
        self.counts.waits.note(waited);
        self.counts.total_wait += waited;
        self.note_still_waiting(caller, waited);
    }

    fn note_overload(&mut self, caller: &str, lasted: Duration) {
        self.episode.take_if(|episode| episode.last_seen.elapsed() > OVER_AFTER);
        let episode = self.episode.get_or_insert_with(|| Episode {
            since_ms: now_ms() - lasted.as_millis() as i64,
            last_seen: Instant::now(),
            calls_by_caller: BTreeMap::new(),
        });
        episode.last_seen = Instant::now();
        if let Some(calls) = episode.calls_by_caller.get_mut(caller) {
            *calls += 1;
        } else if episode.calls_by_caller.len() < MAX_CALLERS_COUNTED {
            episode.calls_by_caller.insert(caller.into(), 1);
        }
    }

    pub(super) fn overload(&self) -> Option<Overload> {
        let episode = self.episode.as_ref().filter(|it| it.last_seen.elapsed() <= OVER_AFTER)?;
        let all_calls: u64 = episode.calls_by_caller.values().sum();
        let mut callers = Vec::from_iter(&episode.calls_by_caller);
        callers.retain(|(_, calls)| **calls * 10 >= all_calls);
        callers.sort_by_key(|(_, calls)| Reverse(**calls));
        let callers = callers.into_iter().take(MAX_CALLERS_NAMED).map(|(name, _)| name.clone());
        Some(Overload { since_ms: episode.since_ms, callers: callers.collect() })
    }
}
