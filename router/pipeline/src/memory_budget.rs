//! Limits on the memory that large requests, and large results, take together.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;

use crate::outcome::Failure;

pub static REQUESTS: MemoryBudget = MemoryBudget::new("requests", 8 << 10);
/// From their first byte out of a worker until their caller has read them.
pub static RESULTS: MemoryBudget = MemoryBudget::new("results", 128 << 10);
const LIMIT_BYTES: usize = 128 << 20;

pub struct MemoryBudget {
    what: &'static str,
    /// A buffer this small takes none, so that large ones cannot crowd out ordinary calls.
    pub free_bytes: usize,
    used: AtomicUsize,
}

/// A buffer that gives its room back when it is dropped.
pub struct BudgetedBuffer {
    bytes: Vec<u8>,
    budget: &'static MemoryBudget,
    taken: usize,
}

pub struct Full;

impl MemoryBudget {
    const fn new(what: &'static str, free_bytes: usize) -> Self {
        Self { what, free_bytes, used: AtomicUsize::new(0) }
    }

    pub fn buffer(&'static self) -> BudgetedBuffer {
        BudgetedBuffer { bytes: Vec::new(), budget: self, taken: 0 }
    }

    /// Counts what exists already, even past the limit.
    pub fn count(&'static self, bytes: Vec<u8>) -> Bytes {
        let taken = if bytes.len() > self.free_bytes { bytes.len() } else { 0 };
        if taken > 0 {
            self.used.fetch_add(taken, Relaxed);
        }
        BudgetedBuffer { bytes, budget: self, taken }.freeze()
    }

    pub fn is_empty(&self) -> bool {
        self.used.load(Relaxed) == 0
    }

    pub fn refusal(&self) -> Failure {
        Failure::overloaded(format!(
            "large {} already take this router's {} MiB",
            self.what,
            LIMIT_BYTES >> 20
        ))
    }
}

impl BudgetedBuffer {
    /// Spares copying as it grows to `length`. It is bounded, since the bytes may never come.
    pub fn expect(&mut self, length: usize) {
        self.reserve(length.min(128 << 10));
    }

    /// Makes room for `length` bytes in all. Only what is written takes memory.
    pub(crate) fn reserve(&mut self, length: usize) {
        self.bytes.reserve_exact(length.saturating_sub(self.bytes.len()));
    }

    pub fn push(&mut self, chunk: &[u8]) -> Result<(), Full> {
        let length = self.bytes.len() + chunk.len();
        if length > self.budget.free_bytes {
            let more = length - self.taken;
            self.budget
                .used
                .fetch_update(Relaxed, Relaxed, |used| {
                    Some(used + more).filter(|used| *used <= LIMIT_BYTES)
                })
                .map_err(|_| Full)?;
            self.taken = length;
        }
        self.bytes.extend_from_slice(chunk);
        Ok(())
    }

    pub fn freeze(mut self) -> Bytes {
        if self.taken == 0 {
            std::mem::take(&mut self.bytes).into()
        } else {
            Bytes::from_owner(self)
        }
    }
}

impl AsRef<[u8]> for BudgetedBuffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for BudgetedBuffer {
    fn drop(&mut self) {
        if self.taken > 0 {
            self.budget.used.fetch_sub(self.taken, Relaxed);
        }
    }
}
