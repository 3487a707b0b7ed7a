//! What becomes of a call whose caller leaves, or is told that the call is pending.
//!
//! Most are cancelled. A stored call runs on, so that its records are settled. So does one that may have
//! written or has a step to undo, since stopping would lose the answer or leave a flow half done.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::time::{Sleep, sleep_until};

use super::{Pipeline, pending};
use crate::call::Call;
use crate::outcome::Outcome;

/// A running call, which gets a task of its own only if it is dropped and must go on.
pub(super) struct RunToEnd {
    /// `None` once it has ended.
    running: Option<BoxFuture<'static, Outcome>>,
    call: Arc<Call>,
    pipeline: Arc<Pipeline>,
    /// A job's, from when it has a record.
    patience: Option<Pin<Box<Sleep>>>,
}

impl RunToEnd {
    pub(super) fn new(
        running: impl Future<Output = Outcome> + Send + 'static,
        call: Arc<Call>,
        pipeline: Arc<Pipeline>,
    ) -> Self {
        Self { running: Some(running.boxed()), call, pipeline, patience: None }
    }

    fn must_go_on(&self) -> bool {
        let state = self.call.state();
        self.call.is_stored()
            || state.effects.under("").may_have_written()
            || state.has_step_with_undo
    }
}

impl Future for RunToEnd {
    type Output = Outcome;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Outcome> {
        let Some(running) = &mut self.running else { return Poll::Pending };
        if let Poll::Ready(outcome) = running.poll_unpin(context) {
            self.running = None;
            return Poll::Ready(outcome);
        }
        // Only `running` sets it, so nothing has to wake this for it.
        let Some(&answer_by) = self.call.answer_by.get() else { return Poll::Pending };
        ready!(
            self.patience
                .get_or_insert_with(|| Box::pin(sleep_until(answer_by)))
                .poll_unpin(context)
        );
        // The caller now knows where the answer will be.
        self.call.state().unkeyed_write_until = None;
        Poll::Ready(Err(pending::running(&self.call.id(), &self.call.skill_id())))
    }
}

impl Drop for RunToEnd {
    fn drop(&mut self) {
        if let Some(running) = self.running.take()
            && !std::thread::panicking()
            && self.must_go_on()
            && Handle::try_current().is_ok()
        {
            self.call.state().stored.has_lost_its_caller = true;
            let running = skillway_offload::follow(running, self.call.clone()).boxed();
            self.pipeline.go_on_without_caller(&self.call, running);
        }
    }
}

/// While a call is on the threads for large values, its [`RunToEnd`] learns only later that the caller has left.
/// A repeat could come meanwhile, so this keeps the answer of a write with no key as soon as it is dropped.
pub(super) struct PromptNotice<'a> {
    /// `None` once it has ended.
    running: Option<BoxFuture<'static, Outcome>>,
    call: &'a Arc<Call>,
    pipeline: &'a Arc<Pipeline>,
}

impl<'a> PromptNotice<'a> {
    pub(super) fn new(
        running: impl Future<Output = Outcome> + Send + 'static,
        call: &'a Arc<Call>,
        pipeline: &'a Arc<Pipeline>,
    ) -> Self {
        Self { running: Some(running.boxed()), call, pipeline }
    }

    fn is_due(&self) -> bool {
        let state = self.call.state();
        self.call.offload.has_been_large()
            && !self.call.is_stored()
            && state.unkeyed_write_until.is_some()
            && state.effects.under("").may_have_written()
    }
}

impl Future for PromptNotice<'_> {
    type Output = Outcome;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Outcome> {
        let Some(running) = &mut self.running else { return Poll::Pending };
        let outcome = ready!(running.poll_unpin(context));
        self.running = None;
        Poll::Ready(outcome)
    }
}

impl Drop for PromptNotice<'_> {
    fn drop(&mut self) {
        if let Some(running) = self.running.take()
            && !std::thread::panicking()
            && self.is_due()
            && Handle::try_current().is_ok()
        {
            self.call.state().stored.has_lost_its_caller = true;
            self.pipeline.go_on_without_caller(self.call, running);
        }
    }
}
