//! Sends lines to the fleet's history, in batches. What the store cannot take in time is dropped and counted.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use skillway_callstore::history::{Entry, History};

const SEND_EVERY: Duration = Duration::from_millis(200);
const MAX_WAITING_BYTES: usize = 32 << 20;
const BATCH_BYTES: usize = 1 << 20;

pub struct HistoryWriter {
    history: History,
    untroubled_share: f64,
    waiting: Mutex<Waiting>,
    /// Held while batches are sent. True if the last one failed.
    has_failed: tokio::sync::Mutex<bool>,
    dropped: AtomicU64,
}

#[derive(Default)]
struct Waiting {
    entries: VecDeque<Entry>,
    bytes: usize,
}

impl HistoryWriter {
    pub fn new(history: History, untroubled_share: f64) -> Arc<Self> {
        Arc::new(Self {
            history,
            untroubled_share,
            waiting: Mutex::default(),
            has_failed: false.into(),
            dropped: AtomicU64::new(0),
        })
    }

    /// A session is kept whole or not at all, on every router.
    pub(super) fn keeps_untroubled(&self, session: Option<&str>) -> bool {
        if self.untroubled_share >= 1.0 {
            return true;
        }
        let lot = session.map_or_else(fastrand::f64, |session| {
            let mut hasher = DefaultHasher::new();
            session.hash(&mut hasher);
            hasher.finish() as f64 / u64::MAX as f64
        });
        lot < self.untroubled_share
    }

    pub(super) fn add(&self, entry: Entry) {
        let mut waiting = self.waiting.lock();
        if waiting.bytes + entry.line.capacity() > MAX_WAITING_BYTES {
            return self.count_dropped(1);
        }
        waiting.bytes += entry.line.capacity();
        waiting.entries.push_back(entry);
    }

    pub(super) fn count_dropped(&self, lines: usize) {
        let before = self.dropped.fetch_add(lines as u64, Relaxed);
        // Ever more rarely, so that a long overload does not fill the log.
        if (before + lines as u64).checked_ilog10() != before.checked_ilog10() {
            tracing::warn!(
                dropped = before + lines as u64,
                "the store is not keeping up, so history is dropped"
            );
        }
    }

    pub(super) fn dropped(&self) -> u64 {
        self.dropped.load(Relaxed)
    }

    pub async fn keep_sending(self: Arc<Self>) {
        loop {
            tokio::time::sleep(SEND_EVERY).await;
            self.send_waiting().await;
        }
    }

    /// Sends what waits now. While the store is away, lines stay here.
    pub(super) async fn send_waiting(&self) {
        let mut has_failed = self.has_failed.lock().await;
        let mut left = self.waiting.lock().entries.len();
        while left > 0 && self.history.is_up() {
            let batch = self.take_batch();
            left = left.saturating_sub(batch.len());
            let sent = self.history.append(&batch).await;
            let had_failed = std::mem::replace(&mut *has_failed, sent.is_err());
            if let Err(error) = sent {
                // It may have been written all the same, so it is not sent again.
                self.count_dropped(batch.len());
                if !had_failed {
                    tracing::warn!(%error, "cannot write the history");
                }
                return;
            }
        }
    }

    fn take_batch(&self) -> Vec<Entry> {
        let mut waiting = self.waiting.lock();
        let mut batch = Vec::new();
        let mut bytes = 0;
        while bytes < BATCH_BYTES
            && let Some(entry) = waiting.entries.pop_front()
        {
            bytes += entry.line.capacity();
            batch.push(entry);
        }
        waiting.bytes -= bytes;
        batch
    }
}
