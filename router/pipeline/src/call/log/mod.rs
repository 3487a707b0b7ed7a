//! The call log: one JSON line for each call, for a file and for the fleet's history. A thread of its own
//! redacts and writes the lines.

mod history;
mod line;

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

pub use history::HistoryWriter;
pub use line::MAX_LOGGED_SESSION_BYTES;
use line::{FORMAT, Line};
use serde::Serialize;
use skillway_callstore::history::{Entry, is_troubled};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::Call;
use crate::identity::Caller;
use crate::outcome::{Outcome, Path};

/// Lines that may wait for the thread. Past that they are dropped and counted, since a call must not wait.
const BACKLOG: usize = 8192;
/// A file is rotated only between batches.
const BATCH_LINES: usize = 32;
/// So that calls do not pay for waking the thread one by one.
const GATHER_FOR: Duration = Duration::from_millis(2);

type File = Box<dyn Write + Send>;

#[derive(Clone)]
pub struct CallLog(Arc<Inner>);

struct Inner {
    lines: mpsc::Sender<Message>,
    writer: std::thread::Thread,
    /// Of the file. `None` if there is none.
    dropped: Option<Arc<AtomicU64>>,
    history: Option<Arc<HistoryWriter>>,
}

enum Message {
    Call { line: Box<Line>, is_for_history: bool },
    Feedback(Box<Entry>),
    Flush(oneshot::Sender<()>),
}

impl CallLog {
    /// `None` if there is nowhere to write.
    pub fn start(file: Option<File>, history: Option<Arc<HistoryWriter>>) -> Option<Self> {
        if file.is_none() && history.is_none() {
            return None;
        }
        let (lines, messages) = mpsc::channel(BACKLOG);
        let dropped = file.is_some().then(Arc::default);
        let file = file.zip(dropped.clone()).map(|(out, dropped)| FileWriter {
            out,
            dropped,
            text: Vec::new(),
            has_warned: false,
        });
        let for_thread = history.clone();
        let writer =
            std::thread::spawn(move || write_lines(messages, file, for_thread)).thread().clone();
        Some(Self(Arc::new(Inner { lines, writer, dropped, history })))
    }

    pub(super) fn record(&self, call: &Call, outcome: Option<&Outcome>) {
        let is_for_history = self.0.history.as_ref().is_some_and(|history| {
            let answer = outcome.and_then(|outcome| outcome.as_ref().ok());
            let attempts = call.state().effects.attempts.len();
            // A sample must not lose who approved a call, or leave one pending for good.
            call.record.initialized()
                || is_troubled(
                    answer.is_some_and(|it| it.meta.path == Some(Path::Healthy)),
                    None,
                    attempts,
                )
                || history.keeps_untroubled(call.options.session.as_deref())
        });
        if is_for_history || self.0.dropped.is_some() {
            self.send(is_for_history, || Message::Call {
                line: Box::new(Line::of(call, outcome)),
                is_for_history,
            });
        }
    }

    pub fn record_feedback(&self, caller: &Caller, feedback: &impl Serialize) {
        let time = jiff::Timestamp::now();
        let mut line = serde_json::json!({"format": FORMAT, "time": time, "caller": caller.name, "feedback": feedback});
        if !caller.owner.is_empty() {
            line["owner"] = caller.owner.as_str().into();
        }
        if let Some(user) = &caller.user {
            line["user"] = user.as_str().into();
        }
        let entry = Entry {
            time,
            caller: caller.name.clone(),
            user: caller.user.clone(),
            owner: caller.owner.clone(),
            skill: line["feedback"]["skill"].as_str().unwrap_or_default().into(),
            is_feedback: true,
            line: line.to_string(),
            ..Entry::default()
        };
        self.send(true, || Message::Feedback(Box::new(entry)));
    }

    fn send(&self, is_for_history: bool, message: impl FnOnce() -> Message) {
        let Ok(slot) = self.0.lines.try_reserve() else {
            if let Some(dropped) = &self.0.dropped {
                dropped.fetch_add(1, Relaxed);
            }
            if let Some(history) = self.0.history.as_ref().filter(|_| is_for_history) {
                history.count_dropped(1);
            }
            return;
        };
        slot.send(message());
    }

    /// The lines that the file lacks.
    pub fn dropped(&self) -> u64 {
        self.0.dropped.as_ref().map_or(0, |dropped| dropped.load(Relaxed))
    }

    pub fn dropped_from_history(&self) -> u64 {
        self.0.history.as_ref().map_or(0, |history| history.dropped())
    }

    /// Waits, for `patience` at most, until all that was recorded is written.
    pub async fn flush(&self, patience: Duration) {
        let (done, flushed) = oneshot::channel();
        let flush = async {
            if self.0.lines.send(Message::Flush(done)).await.is_ok() {
                self.0.writer.unpark();
                let _ = flushed.await;
            }
            if let Some(history) = self.0.history.clone() {
                // A task of its own, so that giving up on it loses no batch.
                let _ = tokio::spawn(async move { history.send_waiting().await }).await;
            }
        };
        let _ = timeout(patience, flush).await;
    }
}

struct FileWriter {
    out: File,
    dropped: Arc<AtomicU64>,
    text: Vec<u8>,
    has_warned: bool,
}

impl FileWriter {
    fn add(&mut self, line: &str) {
        self.text.extend(line.as_bytes());
        self.text.push(b'\n');
    }

    /// Whole lines in one piece, so that routers which share a file do not mix them.
    fn write(&mut self, lines: usize) {
        let written = self.out.write_all(&self.text).and_then(|()| self.out.flush());
        self.text.clear();
        self.text.shrink_to(1 << 20);
        if let Err(error) = &written {
            self.dropped.fetch_add(lines as u64, Relaxed);
            if !self.has_warned {
                tracing::error!(%error, "cannot write the call log");
            }
        }
        self.has_warned = written.is_err();
    }
}

fn write_lines(
    mut messages: mpsc::Receiver<Message>,
    mut file: Option<FileWriter>,
    history: Option<Arc<HistoryWriter>>,
) {
    let mut batch = Vec::new();
    while messages.blocking_recv_many(&mut batch, BATCH_LINES) > 0 {
        let count = batch.len();
        let mut waiting = Vec::new();
        for message in batch.drain(..) {
            let (entry, is_for_history) = match message {
                Message::Call { line, is_for_history } => (line.into_entry(), is_for_history),
                Message::Feedback(entry) => (*entry, true),
                Message::Flush(done) => {
                    waiting.push(done);
                    continue;
                }
            };
            if let Some(file) = &mut file {
                file.add(&entry.line);
            }
            if let Some(history) = history.as_ref().filter(|_| is_for_history) {
                history.add(entry);
            }
        }
        if let Some(file) = &mut file {
            file.write(count - waiting.len());
        }
        drop(waiting);
        if count < BATCH_LINES {
            std::thread::park_timeout(GATHER_FOR);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io;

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
        let log = CallLog::start(Some(Box::new(Stuck(stuck))), None).unwrap();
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
