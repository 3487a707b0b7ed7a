//! Internal, with no stable API: threads for work on large values, so that it holds up no small call.
//!
//! Use [`compute`] for one step. A future whose large steps are many runs under [`follow`], and says by its
//! [`Offload`] where it belongs.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll};

use futures_util::FutureExt;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio_util::task::AbortOnDropHandle;

/// Parsing and checking this much takes about a millisecond.
const LARGE_BYTES: usize = 128 << 10;
/// For the deepest value against the longest chain of references. Only what is used takes memory.
pub const STACK_BYTES: usize = 16 << 20;

/// One for each core. `None` if the system gives no more threads.
static THREADS: LazyLock<Option<Runtime>> = LazyLock::new(|| {
    let mut builder = Builder::new_multi_thread();
    builder.thread_name("large values").thread_stack_size(STACK_BYTES).on_thread_start(give_way);
    builder.build().ok()
});

/// Only on Linux does a thread have a priority of its own.
fn give_way() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::nice(10);
}

async fn on_offload_threads<T: Send + 'static>(
    work: impl Future<Output = T> + Send + 'static,
) -> T {
    let Some(threads) = &*THREADS else { return work.await };
    let finished = AbortOnDropHandle::new(threads.spawn(work)).await;
    finished.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}

/// Does `work` on data of so many `bytes`. If the future is dropped while the work waits, it is not done.
pub async fn compute<T: Send + 'static>(
    bytes: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    if bytes < LARGE_BYTES {
        return work();
    }
    Box::pin(on_offload_threads(async { work() })).await
}

/// Where a future under [`follow`] is to run.
#[derive(Default)]
pub struct Offload {
    most_bytes: AtomicUsize,
    is_away: AtomicBool,
}

impl Offload {
    /// Moves to the threads for large values, if this or any earlier size was large.
    pub async fn if_large(&self, bytes: usize) {
        let most_bytes = self.most_bytes.fetch_max(bytes, Relaxed).max(bytes);
        if most_bytes >= LARGE_BYTES && !self.is_away.swap(true, Relaxed) {
            tokio::task::yield_now().await;
        }
    }

    /// The same, with no new value.
    pub async fn if_ever_large(&self) {
        self.if_large(0).await
    }

    /// Whether it may be on those threads now.
    pub fn has_been_large(&self) -> bool {
        self.most_bytes.load(Relaxed) >= LARGE_BYTES
    }

    /// Moves back at the next wait. Use it before waiting for something that has to be timed.
    pub fn come_back(&self) {
        self.is_away.store(false, Relaxed);
    }

    fn is_away(&self) -> bool {
        self.is_away.load(Relaxed)
    }
}

/// A future away from its runtime. The tasks, sockets and timers that it makes still belong there, since small
/// calls may come to depend on them.
struct Away<F> {
    /// `None` once it is back.
    future: Option<F>,
    home: Handle,
}

impl<F: Future + Unpin> Future for Away<F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<F::Output> {
        let Self { future, home } = &mut *self;
        let _entered = home.enter();
        future.as_mut().map_or(Poll::Pending, |future| future.poll_unpin(context))
    }
}

impl<F> Drop for Away<F> {
    fn drop(&mut self) {
        let _entered = self.home.enter();
        self.future = None;
    }
}

/// `None` if it has to move first.
async fn run_until<F: Future + Unpin>(
    future: &mut F,
    must_move: impl Fn() -> bool,
) -> Option<F::Output> {
    poll_fn(move |context| match future.poll_unpin(context) {
        Poll::Pending if must_move() => Poll::Ready(None),
        polled => polled.map(Some),
    })
    .await
}

/// Runs `future` here or on the threads for large values, as the [`Offload`] of `owner` says at each wait.
pub async fn follow<F, O>(mut future: F, owner: Arc<O>) -> F::Output
where
    F: Future<Output: Send> + Unpin + Send + 'static,
    O: AsRef<Offload> + Send + Sync + 'static,
{
    loop {
        if let Some(output) = run_until(&mut future, || (*owner).as_ref().is_away()).await {
            return output;
        }
        let mut away = Away { future: Some(future), home: Handle::current() };
        let owner = owner.clone();
        let running = async move {
            let output = run_until(&mut away, || !(*owner).as_ref().is_away()).await;
            output.ok_or(away)
        };
        match Box::pin(on_offload_threads(running)).await {
            Ok(output) => return output,
            Err(mut away) => future = away.future.take().expect("only this takes it"),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    impl AsRef<Self> for Offload {
        fn as_ref(&self) -> &Self {
            self
        }
    }

    #[tokio::test]
    async fn only_large_work_moves_and_its_tasks_stay_at_home() {
        let home = thread::current().id();
        let is_at_home = move || thread::current().id() == home;
        assert!(compute(100, is_at_home).await);
        assert!(!compute(LARGE_BYTES, is_at_home).await);

        let offload = Arc::new(Offload::default());
        let owner = offload.clone();
        let places = async move {
            offload.if_large(100).await;
            let when_small = is_at_home();
            offload.if_large(LARGE_BYTES).await;
            let when_large = is_at_home();
            let of_its_task = tokio::spawn(async move { is_at_home() }).await.unwrap();
            offload.come_back();
            tokio::task::yield_now().await;
            let when_back = is_at_home();
            offload.if_large(0).await;
            [when_small, when_large, of_its_task, when_back, is_at_home()]
        };
        assert_eq!(follow(places.boxed(), owner).await, [true, false, true, true, false]);
    }
}
