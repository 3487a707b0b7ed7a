//! A call, whichever door it came in by: what was asked, what was tried, and what came of it.

mod checkpoint;
mod log;
mod options;
mod stored;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
pub(crate) use checkpoint::Checkpoint;
use indexmap::IndexMap;
pub use log::{CallLog, HistoryWriter, MAX_LOGGED_SESSION_BYTES};
pub use options::CallOptions;
use parking_lot::{Mutex, MutexGuard};
use serde_json::value::RawValue;
use skillway_contracts::text::clip;
use skillway_telemetry::Span;
pub(crate) use stored::{Obstacle, Orphan, SentWrite, StoredCall};
use tokio::time::Instant;

use crate::counters::UNROUTED;
use crate::effects::{EffectRecord, Effects};
use crate::identity::Caller;
use crate::outcome::{Meta, Outcome, Path, meta_mut};
use crate::table::{Skill, SkillVersion};
use crate::transport::ProgressSink;

pub struct Call {
    id: String,
    /// The id or alias, as the caller wrote it.
    pub skill: String,
    pub arguments: Bytes,
    pub options: CallOptions,
    pub caller: Arc<Caller>,
    pub started: Instant,
    pub span: Span,
    pub progress: Option<ProgressSink>,
    door: &'static str,
    state: Mutex<CallState>,
    log: Option<CallLog>,
}

/// What the pipeline has found out and done so far.
#[derive(Default)]
pub struct CallState {
    /// What the request resolved to.
    pub skill: Option<Arc<Skill>>,
    pub version: Option<Arc<SkillVersion>>,
    /// Ends the id of a call that a rollout placed, so that any router can credit feedback about it.
    pub trial_tag: Option<String>,
    pub checked_arguments: Option<Bytes>,
    pub repairs: Vec<skillway_contracts::Problem>,
    pub effects: EffectRecord,
    pub flow: FlowProgress,
    /// A flow has begun, for the caller's skill or for a fallback.
    pub has_flow: bool,
    pub(crate) stored: StoredCall,
    is_recorded: bool,
}

/// How far a flow has come, its inner flows included.
#[derive(Clone, Debug, Default)]
pub struct FlowProgress {
    /// The outermost flow's version. Empty unless the caller's own skill is a flow that has begun.
    pub version: String,
    /// By step path, the digest of each flow that was begun.
    pub contracts: IndexMap<String, String>,
    /// By step path, the results so far.
    pub results: IndexMap<String, Box<RawValue>>,
    /// What was less than healthy about them.
    pub meta: Meta,
}

fn next_id() -> String {
    static PROCESS: LazyLock<u64> =
        LazyLock::new(|| std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0));
    static CALLS: AtomicU64 = AtomicU64::new(0);
    format!("{:016x}{:08x}", *PROCESS, CALLS.fetch_add(1, Relaxed))
}

/// For a call that is stored, and for a resume token.
pub(crate) fn unguessable_id() -> Option<String> {
    let mut bits = [0; 16];
    getrandom::fill(&mut bits).ok()?;
    Some(format!("{:032x}", u128::from_le_bytes(bits)))
}

impl Call {
    pub fn new(
        door: &'static str,
        skill: &str,
        headers: &http::HeaderMap,
        caller: Arc<Caller>,
        log: Option<CallLog>,
    ) -> Self {
        let skill = clip(skill, 420).into_owned();
        let is_stored =
            headers.contains_key(options::IDEMPOTENCY_KEY) || headers.contains_key(options::RESUME);
        let id = is_stored.then(unguessable_id).flatten().unwrap_or_else(next_id);
        let span = Span::serving(&skill, headers);

        Self {
            id,
            skill,
            arguments: Bytes::new(),
            options: CallOptions::default(),
            caller,
            started: Instant::now(),
            span,
            progress: None,
            door,
            state: Mutex::default(),
            log,
        }
    }

    /// One that the router makes for itself, and that shows in no log or count.
    pub(crate) fn unrecorded(skill: &str, caller: Arc<Caller>) -> Self {
        let mut call = Self::new("shadow", skill, &http::HeaderMap::new(), caller, None);
        call.state.get_mut().is_recorded = true;
        call
    }

    pub fn id(&self) -> String {
        let state = self.state();
        match (&state.stored.adopted_id, &state.trial_tag) {
            (Some(id), _) => id.clone(),
            (None, Some(tag)) => format!("{}-{tag}", self.id),
            (None, None) => self.id.clone(),
        }
    }

    pub fn state(&self) -> MutexGuard<'_, CallState> {
        self.state.lock()
    }

    /// All that has been done for `step`. For the empty step, that is the whole call.
    pub(crate) fn effects_under(&self, step: &str) -> Effects {
        self.state().effects.under(step)
    }

    pub(crate) fn elapsed_ms(&self) -> f64 {
        self.started.elapsed().as_micros() as f64 / 1000.0
    }

    /// Completes the outcome's metadata, and records the call.
    pub fn finish(&self, mut outcome: Outcome) -> Outcome {
        let meta = meta_mut(&mut outcome);
        // A replay keeps the first call's metadata, so that it can be found in the log.
        if !meta.replayed {
            self.describe(meta);
        }
        self.span.set("skillway.version", &meta.version);
        match &outcome {
            Ok(answer) => self.span.set("skillway.path", answer.meta.path.map_or("", Path::name)),
            Err(failure) => self.span.fail(failure.error.name()),
        }
        self.record(Some(&outcome));
        outcome
    }

    /// With no outcome, its caller gave it up.
    fn record(&self, outcome: Option<&Outcome>) {
        let took = self.started.elapsed();
        let mut state = self.state();
        state.is_recorded = true;
        let meter = match (&state.version, &state.skill) {
            (Some(version), _) => &version.meter,
            (None, Some(skill)) => &skill.counters.meter,
            (None, None) => &UNROUTED,
        };
        let promised_p95 = state
            .version
            .as_ref()
            .and_then(|version| version.published.compiled().ok()?.promised_p95);
        let label = meter.record(outcome, took, promised_p95);
        let skill_id = state.skill.as_ref().map_or("", |skill| skill.id.as_str());
        let error = outcome.is_none_or(Result::is_err).then_some(label);
        skillway_telemetry::record_call(skill_id, error, took);
        if let Some((skill, version)) = state.skill.as_ref().zip(state.version.as_ref()) {
            let pinned = self.options.version.as_ref().map(|_| &version.number);
            skill.counters.usage.note(&self.caller, pinned, outcome);
        }
        if self.span.is_recording() {
            self.span.rename(skill_id);
        }
        drop(state);

        if self.span.is_recording() {
            self.span.set("gen_ai.tool.call.id", &self.id());
        }
        if let Some(log) = &self.log {
            log.record(self, outcome);
        }
    }

    pub fn describe(&self, meta: &mut Meta) {
        meta.call_id = self.id();
        let state = self.state();
        meta.repairs.clone_from(&state.repairs);
        meta.attempts =
            state.effects.attempts.iter().filter(|attempt| attempt.counted).count() as u32;
        let Some((skill, version)) = state.skill.as_ref().zip(state.version.as_ref()) else {
            return;
        };
        meta.notice = skill.notice(&self.caller, &version.number).unwrap_or_default();
        if meta.skill.is_empty() {
            meta.skill = skill.id.to_string();
            meta.version = version.number.to_string();
        }
    }
}

/// A call that is dropped unfinished was given up by its caller, and is logged all the same.
impl Drop for Call {
    fn drop(&mut self) {
        if !self.state.get_mut().is_recorded {
            self.record(None);
        }
    }
}
