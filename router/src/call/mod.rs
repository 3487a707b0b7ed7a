//! A call, whichever door it came in by: what was asked, what was tried, and what came of it.

mod log;
mod options;
mod outcome;

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use indexmap::IndexMap;
use parking_lot::{Mutex, MutexGuard};
use serde::Serialize;
use skillway_contracts::text::clip;
use skillway_telemetry::Span;
use tokio::time::Instant;

pub(crate) use log::{CallLog, LogWriter};
pub(crate) use options::CallOptions;
pub(crate) use outcome::{Answer, Code, Content, Executed, Failure, Meta, Outcome, Path};

/// Until callers are configured, everyone is this one.
const ANONYMOUS: &str = "anonymous";

/// Takes a skill's reports of progress, for a caller who has asked for them.
pub(crate) type ProgressSink = tokio::sync::mpsc::Sender<skillway_proto::v1::Progress>;

pub(crate) struct Call {
    pub(crate) id: String,
    /// The id or alias, as the caller wrote it.
    pub(crate) skill: String,
    pub(crate) arguments: Bytes,
    pub(crate) options: CallOptions,
    pub(crate) caller: &'static str,
    pub(crate) started: Instant,
    pub(crate) span: Span,
    pub(crate) progress: Option<ProgressSink>,
    door: &'static str,
    trail: Mutex<Trail>,
    log: Option<CallLog>,
}

/// What the pipeline has found out and done so far.
#[derive(Default)]
pub(crate) struct Trail {
    /// The id and version that the request resolved to.
    pub(crate) resolved: Option<(String, String)>,
    pub(crate) checked_arguments: Option<Bytes>,
    pub(crate) repairs: Vec<skillway_contracts::Problem>,
    pub(crate) attempts: Vec<AttemptRecord>,
    pub(crate) flow: FlowProgress,
}

/// How far a flow has come, its inner flows included. This is what is stored to continue it.
#[derive(Clone, Debug, Default, Serialize, serde::Deserialize)]
#[serde(default)]
pub(crate) struct FlowProgress {
    /// The outermost flow's version.
    pub(crate) version: String,
    /// By step path, the digest of each flow that was begun.
    pub(crate) contracts: IndexMap<String, String>,
    /// By step path, the results so far.
    pub(crate) results: IndexMap<String, Box<serde_json::value::RawValue>>,
    /// What was less than healthy about them.
    pub(crate) meta: Meta,
    /// The steps that completed and must not be repeated.
    pub(crate) writes: Vec<String>,
    /// A step that must not be repeated may have run, but left no result.
    pub(crate) is_in_doubt: bool,
    /// In this call, a write ran and answered with an error of its own.
    #[serde(skip)]
    pub(crate) has_tried_a_write: bool,
}

/// One approach to one instance.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct AttemptRecord {
    pub(crate) skill: String,
    pub(crate) version: String,
    pub(crate) instance: String,
    /// Stays `cancelled` if the attempt is dropped.
    pub(crate) outcome: &'static str,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) detail: String,
    /// False where the handshake failed or the worker refused, which is no attempt by the contract's count.
    pub(crate) counted: bool,
    pub(crate) start_ms: f64,
    pub(crate) duration_ms: Option<f64>,
}

fn next_id() -> String {
    static PROCESS: LazyLock<u64> =
        LazyLock::new(|| std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0));
    static CALLS: AtomicU64 = AtomicU64::new(0);
    format!("{:016x}{:08x}", *PROCESS, CALLS.fetch_add(1, Relaxed))
}

impl Call {
    pub(crate) fn new(
        door: &'static str,
        skill: &str,
        headers: &http::HeaderMap,
        log: Option<CallLog>,
    ) -> Self {
        let skill = clip(skill, 420).into_owned();
        let (id, span) = (next_id(), Span::serving(&skill, headers));
        span.set("gen_ai.tool.call.id", &id);
        let (arguments, options, trail) = Default::default();
        Self {
            id,
            skill,
            arguments,
            options,
            caller: ANONYMOUS,
            started: Instant::now(),
            span,
            progress: None,
            door,
            trail,
            log,
        }
    }

    pub(crate) fn trail(&self) -> MutexGuard<'_, Trail> {
        self.trail.lock()
    }

    pub(crate) fn elapsed_ms(&self) -> f64 {
        self.started.elapsed().as_micros() as f64 / 1000.0
    }

    /// Completes the outcome's metadata, and records the call.
    pub(crate) fn finish(mut self, mut outcome: Outcome) -> Outcome {
        let meta = match &mut outcome {
            Ok(answer) => &mut answer.meta,
            Err(failure) => &mut failure.meta,
        };
        // A replay keeps the first call's metadata, so that it can be found in the log.
        if !meta.replayed {
            self.describe(meta);
        }
        self.span.set("skillway.version", &meta.version);
        match &outcome {
            Ok(answer) => self.span.set("skillway.path", answer.meta.path.map_or("", Path::name)),
            Err(failure) => self.span.fail(failure.error.name()),
        }
        if let Some(log) = self.log.take() {
            log.record(&self, Some(&outcome));
        }
        outcome
    }

    pub(crate) fn describe(&self, meta: &mut Meta) {
        let trail = self.trail();
        meta.call_id.clone_from(&self.id);
        meta.repairs.clone_from(&trail.repairs);
        meta.attempts = trail.attempts.iter().filter(|attempt| attempt.counted).count() as u32;
        if let Some((skill, version)) = trail.resolved.as_ref().filter(|_| meta.skill.is_empty()) {
            (meta.skill, meta.version) = (skill.clone(), version.clone());
        }
    }
}

/// A call that is dropped unfinished was given up by its caller, and is logged all the same.
impl Drop for Call {
    fn drop(&mut self) {
        if let Some(log) = self.log.take() {
            log.record(self, None);
        }
    }
}
