//! The call log: one JSON line for each call, written by a thread of its own.

use std::fs::OpenOptions;
use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use serde::Serialize;
use serde_json::value::RawValue;
use skillway_contracts::text::clip;
use tokio::sync::{mpsc, oneshot};

use super::{AttemptRecord, Call, Executed, Outcome, Path};

const FORMAT: u32 = 1;
/// Lines that may wait for the disk. Past that they are dropped and counted, since a call must not wait.
const BACKLOG: usize = 8192;
const MAX_ARGUMENT_BYTES: usize = 16 << 10;
const PREVIEW_BYTES: usize = 200;

#[derive(Clone)]
pub(crate) struct CallLog {
    lines: mpsc::Sender<Message>,
    dropped: Arc<AtomicU64>,
}

enum Message {
    Line(Box<Line>),
    Flush(oneshot::Sender<()>),
}

/// Where lines go.
pub(crate) struct LogWriter(Box<dyn Write + Send>);

impl LogWriter {
    /// Appends to a file that only its owner can read, or with `-` to standard output.
    pub(crate) fn open(path: &std::path::Path) -> io::Result<Self> {
        if path.as_os_str() == "-" {
            return Ok(Self(Box::new(io::stdout())));
        }
        let mut options = OpenOptions::new();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        Ok(Self(Box::new(options.create(true).append(true).open(path)?)))
    }
}

#[derive(Default, Serialize)]
struct Line {
    format: u32,
    time: jiff::Timestamp,
    call_id: String,
    trace_id: Option<String>,
    door: &'static str,
    caller: &'static str,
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
        let mut trail = call.trail();
        let (skill, version) = trail.resolved.take().unzip();
        let checked = trail
            .checked_arguments
            .take()
            .filter(|arguments| arguments.len() <= MAX_ARGUMENT_BYTES);
        let mut line = Self {
            format: FORMAT,
            time: jiff::Timestamp::now(),
            call_id: call.id.clone(),
            trace_id: call.span.trace_id(),
            door: call.door,
            caller: call.caller,
            session: call.options.session.as_deref().map(|session| clip(session, 200).into()),
            intent: call.options.intent.clone(),
            skill: skill.unwrap_or_else(|| call.skill.clone()),
            version,
            requested_version: call.options.version.as_ref().map(ToString::to_string),
            raw_arguments: start_of(&call.arguments, MAX_ARGUMENT_BYTES),
            arguments_bytes: call.arguments.len(),
            checked_arguments: checked.map(|arguments| start_of(&arguments, MAX_ARGUMENT_BYTES)),
            repairs: std::mem::take(&mut trail.repairs),
            attempts: std::mem::take(&mut trail.attempts),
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
                (line.detail, line.executed) =
                    (Some(failure.detail.clone()), Some(failure.executed));
                &failure.meta
            }
            None => return Self { error: Some("cancelled".into()), ..line },
        };
        Self {
            path: meta.path,
            reason: meta.reason.clone(),
            fallback_used: meta.fallback_used,
            replayed: meta.replayed,
            ..line
        }
    }

    fn write_to(mut self, out: &mut impl Write) -> io::Result<()> {
        // In valid JSON a bare line break can only be spacing.
        self.arguments = self
            .checked_arguments
            .take()
            .and_then(|text| RawValue::from_string(text.replace(['\n', '\r'], " ")).ok());
        // In one piece, so that routers which share a file do not mix their lines.
        let mut text = serde_json::to_vec(&self)?;
        text.push(b'\n');
        out.write_all(&text)
    }
}

impl CallLog {
    pub(crate) fn start(LogWriter(out): LogWriter) -> Self {
        let (lines, messages) = mpsc::channel(BACKLOG);
        let log = Self { lines, dropped: Arc::default() };
        let dropped = log.dropped.clone();
        std::thread::spawn(move || {
            write_lines(messages, BufWriter::with_capacity(256 << 10, out), &dropped)
        });
        log
    }

    pub(super) fn record(&self, call: &Call, outcome: Option<&Outcome>) {
        match self.lines.try_reserve() {
            Ok(slot) => slot.send(Message::Line(Box::new(Line::of(call, outcome)))),
            Err(_) => _ = self.dropped.fetch_add(1, Relaxed),
        }
    }

    pub(crate) fn dropped(&self) -> u64 {
        self.dropped.load(Relaxed)
    }

    /// Waits, for two seconds at most, until all that was recorded is written.
    pub(crate) async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        let flush = async { (self.lines.send(Message::Flush(done)).await.is_ok(), flushed.await) };
        let _ = tokio::time::timeout(Duration::from_secs(2), flush).await;
    }
}

fn write_lines(mut messages: mpsc::Receiver<Message>, mut out: impl Write, dropped: &AtomicU64) {
    let (mut batch, mut warned) = (Vec::new(), false);
    while messages.blocking_recv_many(&mut batch, 1024) > 0 {
        let (is_busy, mut waiting) = (batch.len() > 100, Vec::new());
        for message in batch.drain(..) {
            match message {
                Message::Line(line) => {
                    _ = dropped.fetch_add(line.write_to(&mut out).is_err().into(), Relaxed)
                }
                Message::Flush(done) => waiting.push(done),
            }
        }
        let flushed = out.flush();
        if let (Err(error), false) = (&flushed, warned) {
            tracing::error!("cannot write the call log: {error}");
        }
        warned = flushed.is_err();
        drop(waiting);
        if !is_busy {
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
        let log = CallLog::start(LogWriter(Box::new(Stuck(stuck))));
        for _ in 0..2 * BACKLOG {
            drop(Call::new("http", "a.b", &http::HeaderMap::new(), Some(log.clone())));
        }
        assert!(log.dropped() >= (BACKLOG - 1024) as u64);
    }
}
