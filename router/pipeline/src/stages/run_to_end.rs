//! What becomes of a call whose caller leaves.
//!
//! Most are cancelled. A call with an idempotency key runs on, so that the caller's next try finds its
//! answer. So does a flow that has written, since stopping would leave its work half done.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio_util::task::TaskTracker;

use crate::call::Call;
use crate::outcome::Outcome;

/// A running call, which gets a task of its own only if it is dropped and must go on.
pub(super) struct RunToEnd<'a> {
    /// `None` once it has ended.
    running: Option<BoxFuture<'static, Outcome>>,
    call: &'a Call,
    work: &'a TaskTracker,
}

impl<'a> RunToEnd<'a> {
    pub(super) fn new(
        running: impl Future<Output = Outcome> + Send + 'static,
        call: &'a Call,
        work: &'a TaskTracker,
    ) -> Self {
        Self { running: Some(running.boxed()), call, work }
    }

    fn must_go_on(&self) -> bool {
        let state = self.call.state();
        let is_a_flow_that_has_written =
            state.has_flow && state.effects.under("").may_have_written();
        self.call.options.idempotency_key.is_some() || is_a_flow_that_has_written
    }
}

impl Future for RunToEnd<'_> {
    type Output = Outcome;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Outcome> {
        let Some(running) = &mut self.running else { return Poll::Pending };
        let outcome = ready!(running.poll_unpin(context));
        self.running = None;
        Poll::Ready(outcome)
    }
}

impl Drop for RunToEnd<'_> {
    fn drop(&mut self) {
        if let Some(running) = self.running.take()
            && !std::thread::panicking()
            && self.must_go_on()
            && let Ok(runtime) = Handle::try_current()
        {
            self.work.spawn_on(running, &runtime);
        }
    }
}
