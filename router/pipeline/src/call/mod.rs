//! A call, whichever door it came in by: what was asked, what was tried, and what came of it.

mod approval;
mod checkpoint;
mod flow_progress;
mod log;
mod options;
mod request;
mod stored;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, LazyLock, OnceLock};

pub use approval::Approval;
use bytes::Bytes;
pub(crate) use checkpoint::Checkpoint;
pub(crate) use flow_progress::{DerivedKeyUse, FlowProgress, SpentKey, is_undo, undo_path};
pub use log::{CallLog, HistoryWriter, MAX_LOGGED_SESSION_BYTES};
pub use options::{CallOptions, prefers_async};
use parking_lot::{Mutex, MutexGuard};
pub(crate) use request::StoredRequest;
use skillway_callstore::Ticket;
use skillway_contracts::SkillId;
use skillway_contracts::text::clip;
use skillway_offload::Offload;
use skillway_telemetry::Span;
pub(crate) use stored::{Durable, HeldKey, Obstacle, Orphan, SentAttempt, StoredCall};
use tokio::sync::OnceCell;
use tokio::time::Instant;

use crate::counters::UNROUTED;
use crate::effects::{EffectRecord, Effects};
use crate::identity::Caller;
use crate::outcome::{Meta, Outcome, Path, meta_mut};
use crate::table::{Draw, Placement, Skill, SkillVersion};
use crate::transport::ProgressSink;

const UNGUESSABLE_ID_BYTES: usize = 32;
const SHADOW: &str = "shadow";

pub struct Call {
    /// The id or alias, as the caller wrote it.
    pub skill: String,
    pub arguments: Bytes,
    pub options: CallOptions,
    pub caller: Arc<Caller>,
    pub started: Instant,
    pub span: Span,
    pub progress: Option<ProgressSink>,
    pub(crate) door: &'static str,
    /// Places it beside a canary, if it has no session.
    lot: u64,
    state: Mutex<CallState>,
    /// It holds or seeks something in the store, so it goes on if its caller leaves.
    is_stored: AtomicBool,
    /// The record that is found by its id, once it has one.
    pub(crate) record: OnceCell<Ticket>,
    /// For a job: when its caller is told that it is pending.
    pub(crate) answer_by: OnceLock<Instant>,
    /// Keeps the work on its large values off the threads that serve small calls.
    pub(crate) offload: Offload,
    log: Option<CallLog>,
}

/// What the pipeline has found out and done so far.
#[derive(Default)]
pub struct CallState {
    /// This run's own. A call that is carried on goes by the first one's.
    id: String,
    /// What the request resolved to.
    pub skill: Option<Arc<Skill>>,
    pub version: Option<Arc<SkillVersion>>,
    /// Ends the id of a call that a rollout placed, so that any router can credit feedback about it.
    pub trial_tag: Option<String>,
    /// The id that the skill used to have, if the caller has named it by that.
    pub(crate) former_id: Option<SkillId>,
    pub checked_arguments: Option<Bytes>,
    pub repairs: Vec<skillway_contracts::Problem>,
    pub effects: EffectRecord,
    pub(crate) flow: FlowProgress,
    /// A fallback has failed after a write, which no resume token goes on from.
    pub(crate) has_failed_in_fallback: bool,
    /// A flow has come to a step that it would take back after a failure.
    pub(crate) has_step_with_undo: bool,
    /// The deadline of a write that has no key, whose answer must be kept if its caller leaves.
    pub(crate) unkeyed_write_until: Option<Instant>,
    pub(crate) stored: StoredCall,
    is_recorded: bool,
}

static PROCESS: LazyLock<u64> =
    LazyLock::new(|| std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0));

/// How the id of every call that comes to this run of this router begins.
pub fn call_id_prefix() -> String {
    format!("{:08x}", *PROCESS >> 32)
}

fn next_id() -> String {
    static CALLS: AtomicU64 = AtomicU64::new(0);
    format!("{:016x}{:08x}", *PROCESS, CALLS.fetch_add(1, Relaxed))
}

/// For a call that is stored, and for a resume token.
pub(crate) fn unguessable_id() -> String {
    // Ids decide the order of lists, and in the simulation a seed must decide everything.
    let bits: u128 = if cfg!(test) { fastrand::u128(..) } else { rand::random() };
    format!("{bits:032x}")
}

pub(crate) fn is_unguessable(call_id: &str) -> bool {
    call_id.split('-').next().is_some_and(|own| own.len() == UNGUESSABLE_ID_BYTES)
}

impl CallState {
    /// For a call that may be stored, before anyone has seen its id. Others keep the counted ids, which
    /// cost the history's index less.
    pub(crate) fn make_id_unguessable(&mut self) {
        if !is_unguessable(&self.id) {
            self.id = unguessable_id();
            // 96 random bits remain. The simulation's ids must follow from its seed alone.
            if !cfg!(test) {
                let prefix = call_id_prefix();
                self.id.replace_range(..prefix.len(), &prefix);
            }
        }
    }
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
        let span = Span::serving(&skill, headers);

        Self {
            skill,
            arguments: Bytes::new(),
            options: CallOptions::default(),
            caller,
            started: Instant::now(),
            span,
            progress: None,
            door,
            lot: fastrand::u64(..),
            state: Mutex::new(CallState { id: next_id(), ..CallState::default() }),
            is_stored: AtomicBool::new(false),
            record: OnceCell::new(),
            answer_by: OnceLock::new(),
            offload: Offload::default(),
            log,
        }
    }

    /// One that the router makes for itself, and that shows in no log or count.
    pub(crate) fn unrecorded(skill: &str, caller: Arc<Caller>) -> Self {
        let mut call = Self::new(SHADOW, skill, &http::HeaderMap::new(), caller, None);
        call.state.get_mut().is_recorded = true;
        call
    }

    pub(crate) fn start_recording(&mut self, log: Option<CallLog>) {
        self.log = log;
        self.state.get_mut().is_recorded = false;
    }

    pub(crate) fn is_shadow(&self) -> bool {
        self.door == SHADOW
    }

    pub fn id(&self) -> String {
        let state = self.state();
        match (&state.stored.adopted_id, &state.trial_tag) {
            (Some(id), _) => id.clone(),
            (None, Some(tag)) => format!("{}-{tag}", state.id),
            (None, None) => state.id.clone(),
        }
    }

    pub(crate) fn placement(&self) -> Placement<'_> {
        let draw = self.options.session.as_deref().map_or(Draw::ByCall(self.lot), Draw::BySession);
        Placement { draw, ..self.options.placement(&self.caller.name) }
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
        let is_pending = outcome.as_ref().is_err_and(|failure| failure.is_pending());
        let meta = meta_mut(&mut outcome);
        // A replay keeps the first call's metadata, so that it can be found in the log. So does a call
        // that has joined a pending one.
        if !meta.replayed && !is_pending {
            self.describe(meta);
        }
        self.span.set("skillway.version", &meta.version);
        if !meta.build.is_empty() {
            self.span.set("skillway.build", &meta.build);
        }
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
        let promised_p95 =
            state.version.as_ref().and_then(|version| version.published.promised_p95());
        let label = meter.record(outcome, took, promised_p95);
        if let Some(skill) = &state.skill {
            skill.counters.direct_traffic.count(outcome);
        }
        let skill_id = state.skill.as_ref().map_or("", |skill| skill.id.as_str());
        let error = outcome.is_none_or(Result::is_err).then_some(label);
        skillway_telemetry::record_call(skill_id, error, took);
        if let Some((skill, version)) = state.skill.as_ref().zip(state.version.as_ref()) {
            let is_pinned = self.options.version.is_some() || self.options.build.is_some();
            let pinned = is_pinned.then_some(&version.number);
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
        meta.approvals = state.stored.decisions();
        meta.attempts =
            state.effects.attempts.iter().filter(|attempt| attempt.counted).count() as u32;
        let Some((skill, version)) = state.skill.as_ref().zip(state.version.as_ref()) else {
            return;
        };
        let renaming = state
            .former_id
            .as_ref()
            .map(|_| format!("{} is now {}; call it by that name", self.skill, skill.id));
        meta.notice =
            Vec::from_iter(renaming.into_iter().chain(skill.notice(&self.caller, version)))
                .join(". ");
        if meta.skill.is_empty() {
            meta.skill = skill.id.to_string();
            meta.version = version.number.to_string();
            meta.build = version.build_id().into();
        }
    }
}

impl AsRef<Offload> for Call {
    fn as_ref(&self) -> &Offload {
        &self.offload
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
