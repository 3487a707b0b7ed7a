//! A runtime for each core, on which connections and their calls run.
//!
//! On a single thread, tasks run in the order in which they were woken, so the replies that are ready
//! together leave in one write. A shared runtime runs the last woken first, and pays for a system call
//! and often for waking another thread with every reply.

use std::sync::Arc;

use tokio::runtime::{Builder, Handle};
use tokio_util::sync::{CancellationToken, DropGuard};

/// Dropping it ends the threads, and whatever runs on them.
pub(crate) struct CallThreads {
    /// Each connection holds a clone of its core's.
    handles: Vec<Arc<Handle>>,
    _stop: DropGuard,
}

impl CallThreads {
    pub(crate) fn start() -> std::io::Result<Arc<Self>> {
        let stop = CancellationToken::new();
        let mut call_threads = Self { handles: Vec::new(), _stop: stop.clone().drop_guard() };
        for _ in 0..Handle::current().metrics().num_workers() {
            let runtime = Builder::new_current_thread().enable_all().build()?;
            let stopped = stop.clone().cancelled_owned();
            call_threads.handles.push(runtime.handle().clone().into());
            std::thread::Builder::new()
                .name("calls".into())
                .stack_size(skillway_offload::STACK_BYTES)
                .spawn(move || runtime.block_on(stopped))?;
        }
        Ok(call_threads.into())
    }

    /// It counts as one connection more until it is dropped.
    pub(super) fn least_busy(&self) -> Option<Arc<Handle>> {
        self.handles.iter().min_by_key(|handle| Arc::strong_count(handle)).cloned()
    }
}
