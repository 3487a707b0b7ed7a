//! What the calls that wait on a router may take together.
//!
//! Each holds a connection or a stream, and its arguments. A backlog may grow only while it is smaller than the
//! room that is left. So one takes half at most, two take a third each, and a newcomer always finds some.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

const MAX_CALLS: usize = 6000;
const MAX_BYTES: usize = 96 << 20;

static CALLS: AtomicUsize = AtomicUsize::new(0);
static BYTES: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Copy, Default)]
pub(super) struct Usage {
    pub(super) calls: usize,
    pub(super) bytes: usize,
}

/// The room of one call, which is given back when it is dropped.
pub(super) struct Seat {
    bytes: usize,
}

impl Seat {
    /// `backlog` is what its caller already has in the same line.
    pub(super) fn take(bytes: usize, backlog: Usage) -> Option<Self> {
        let all_calls = CALLS.fetch_add(1, Relaxed);
        let all_bytes = BYTES.fetch_add(bytes, Relaxed) + bytes;
        let seat = Self { bytes };
        let fits = all_calls + backlog.calls < MAX_CALLS && all_bytes + backlog.bytes <= MAX_BYTES;
        fits.then_some(seat)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        CALLS.fetch_sub(1, Relaxed);
        BYTES.fetch_sub(self.bytes, Relaxed);
    }
}
