//! The call log: one JSON line for each call, written by a thread of its own.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde::Serialize;
use serde_json::value::RawValue;
use skillway_contracts::text::clip;
use tokio::sync::{mpsc, oneshot};

use super::Call;
use crate::effects::AttemptRecord;
use crate::outcome::{Executed, Outcome, Path};
use crate::table::Skill;

const FORMAT: u32 = 1;
/// Lines that may wait for the disk. Past that they are dropped and counted, since a call must not wait.
const BACKLOG: usize = 8192;
const MAX_ARGUMENT_BYTES: usize = 16 << 10;
const PREVIEW_BYTES: usize = 200;

#[derive(Clone)]
pub struct CallLog {
    lines: mpsc::Sender<Message>,
    dropped: Arc<AtomicU64>,
}

enum Message {
    Line(Box<Line>),
    Feedback(serde_json::Value),
    Flush(oneshot::Sender<()>),
}

#[derive(Default, Serialize)]
struct Line {
    format: u32,
    time: jiff::Timestamp,
    call_id: String,
    trace_id: Option<String>,
    door: &'static str,
    caller: String,
    session: Option<String>,
    intent: Option<String>,
    skill: String,
    version: Option<String>,
    requested_version: Option<String>,
    raw_arguments: String,
    arguments: Option<Box<RawValue>>,
    arguments_bytes: usize,
    #[serde(skip)]
    checked_arguments: Option<String>,
    repairs: Vec<skillway_contracts::Problem>,
    ok: bool,
    path: Option<Path>,
    answered_by: Option<String>,
    reason: String,
    fallback_used: bool,
    replayed: bool,
    attempts: Vec<AttemptRecord>,
    duration_ms: f64,
    result: Option<Summary>,
    error: Option<String>,
    detail: Option<String>,
    executed: Option<Executed>,
    /// Its contracts say what is sensitive.
    #[serde(skip)]
    source: Option<Arc<Skill>>,
}

#[derive(Serialize)]
struct Summary {
    bytes: usize,
    preview: String,
}

fn start_of(bytes: &[u8], limit: usize) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(limit)]).into()
}

impl Line {
    fn of(call: &Call, outcome: Option<&Outcome>) -> Self {
        let call_id = call.id();
        let mut state = call.state();
        let skill = state.skill.take();
        let version = state.version.take().map(|it| it.number.to_string());
        let is_known = skill.is_some();
        let checked = state
            .checked_arguments
            .take()
            .filter(|arguments| arguments.len() <= MAX_ARGUMENT_BYTES);
        let executed = state.effects.under("").any_skill;
        let mut line = Self {
            format: FORMAT,
            time: jiff::Timestamp::now(),
            call_id,
            trace_id: call.span.trace_id(),
            door: call.door,
            caller: call.caller.name.clone(),
            session: call.options.session.as_deref().map(|session| clip(session, 200).into()),
            intent: call.options.intent.clone(),
            skill: skill.as_ref().map_or_else(|| call.skill.clone(), |skill| skill.id.to_string()),
            source: skill,
            version,
            requested_version: call.options.version.as_ref().map(ToString::to_string),
            // Nothing says what is sensitive in a call to no known skill.
            raw_arguments: if is_known {
                start_of(&call.arguments, MAX_ARGUMENT_BYTES)
            } else {
                String::new()
            },
            arguments_bytes: call.arguments.len(),
            checked_arguments: checked.map(|arguments| start_of(&arguments, MAX_ARGUMENT_BYTES)),
            repairs: std::mem::take(&mut state.repairs),
            attempts: std::mem::take(&mut state.effects.attempts),
            duration_ms: call.elapsed_ms(),
            ..Self::default()
        };
        let meta = match outcome {
            Some(Ok(answer)) => {
                line.result = Some(Summary {
                    bytes: answer.result.len(),
                    preview: start_of(&answer.result, PREVIEW_BYTES),
                });
                line.answered_by = Some(format!("{}@{}", answer.meta.skill, answer.meta.version));
                line.ok = true;
                &answer.meta
            }
            Some(Err(failure)) => {
                line.error = Some(failure.error.name().into());
                line.detail = Some(failure.detail.clone());
                line.executed = Some(failure.executed);
                &failure.meta
            }
            None => {
                return Self { error: Some("cancelled".into()), executed: Some(executed), ..line };
            }
        };
        Self {
            path: meta.path,
            reason: meta.reason.clone(),
            fallback_used: meta.fallback_used,
            replayed: meta.replayed,
            ..line
        }
    }

    fn redact(&mut self) {
        let mut redactor =
            self.source.take().map(|skill| skill.redactor().clone()).unwrap_or_default();
        let is_as_sent = self.checked_arguments.as_ref() == Some(&self.raw_arguments);
        self.raw_arguments = redactor.json(&self.raw_arguments);
        if let Some(checked) = &mut self.checked_arguments {
            *checked = if is_as_sent { self.raw_arguments.clone() } else { redactor.json(checked) };
        }
        if let Some(Summary { preview, .. }) = &mut self.result {
            *preview = redactor.json(preview);
            *preview = redactor.words(preview);
        }
        let details = self.attempts.iter_mut().map(|attempt| &mut attempt.detail);
        for text in
            details.chain(&mut self.detail).chain(&mut self.intent).chain([&mut self.reason])
        {
            if !text.is_empty() {
                *text = redactor.words(text);
            }
        }
    }

    fn append_to(mut self, out: &mut Vec<u8>) {
        self.redact();
        // In valid JSON a bare line break can only be spacing.
        self.arguments = self
            .checked_arguments
            .take()
            .and_then(|text| RawValue::from_string(text.replace(['\n', '\r'], " ")).ok());
        if serde_json::to_writer(&mut *out, &self).is_ok() {
            out.push(b'\n');
        }
    }
}

impl CallLog {
    pub fn start(out: impl Write + Send + 'static) -> Self {
        let (lines, messages) = mpsc::channel(BACKLOG);
        let log = Self { lines, dropped: Arc::default() };
        let dropped = log.dropped.clone();
        std::thread::spawn(move || write_lines(messages, out, &dropped));
        log
    }

    pub(super) fn record(&self, call: &Call, outcome: Option<&Outcome>) {
        match self.lines.try_reserve() {
            Ok(slot) => slot.send(Message::Line(Box::new(Line::of(call, outcome)))),
            Err(_) => _ = self.dropped.fetch_add(1, Relaxed),
        }
    }

    pub fn record_feedback(&self, caller: &str, feedback: &impl Serialize) {
        let line = serde_json::json!({"format": FORMAT, "time": jiff::Timestamp::now(), "caller": caller, "feedback": feedback});
        if self.lines.try_send(Message::Feedback(line)).is_err() {
            self.dropped.fetch_add(1, Relaxed);
        }
    }

    pub fn dropped(&self) -> u64 {
        self.dropped.load(Relaxed)
    }

    /// Waits, for ten seconds at most, until all that was recorded is written.
    pub async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        let flush = async {
            if self.lines.send(Message::Flush(done)).await.is_ok() {
                let _ = flushed.await;
            }
        };
        let _ = tokio::time::timeout(Duration::from_secs(10), flush).await;
    }
}

/// A file is rotated only between batches.
const BATCH_LINES: usize = 32;

fn write_lines(mut messages: mpsc::Receiver<Message>, mut out: impl Write, dropped: &AtomicU64) {
    let mut batch = Vec::new();
    let mut text = Vec::new();
    let mut warned = false;
    while messages.blocking_recv_many(&mut batch, BATCH_LINES) > 0 {
        let count = batch.len();
        let mut waiting = Vec::new();
        for message in batch.drain(..) {
            match message {
                Message::Line(line) => line.append_to(&mut text),
                Message::Feedback(line) => text.extend(format!("{line}\n").bytes()),
                Message::Flush(done) => waiting.push(done),
            }
        }
        // Whole lines in one piece, so that routers which share a file do not mix them.
        let flushed: io::Result<()> = out.write_all(&text).and_then(|()| out.flush());
        text.clear();
        text.shrink_to(1 << 20);
        if let Err(error) = &flushed {
            dropped.fetch_add(count as u64, Relaxed);
            if !warned {
                tracing::error!(%error, "cannot write the call log");
            }
        }
        warned = flushed.is_err();
        drop(waiting);
        if count < BATCH_LINES {
            // Lets lines gather, so that calls do not pay for waking this thread one by one.
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A disk that takes nothing until its sender is dropped.
    struct Stuck(std::sync::mpsc::Receiver<()>);

    impl Write for Stuck {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            let _ = self.0.recv();
            Ok(bytes.len())
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    #[tokio::test]
    async fn a_stuck_disk_drops_lines_and_blocks_no_call() {
        let (_hold, stuck) = std::sync::mpsc::channel();
        let log = CallLog::start(Stuck(stuck));
        for _ in 0..2 * BACKLOG {
            drop(Call::new(
                "http",
                "a.b",
                &http::HeaderMap::new(),
                crate::identity::Caller::anonymous(false),
                Some(log.clone()),
            ));
        }
        assert!(log.dropped() >= (BACKLOG - 1024) as u64);
    }
}
