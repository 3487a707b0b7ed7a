//! What a skill can know about the call that it is serving.

use std::sync::Arc;
use std::time::{Duration, Instant};

use skillway_proto::v1 as wire;
use skillway_telemetry::Span;
use tokio_util::sync::CancellationToken;

use crate::Health;
use crate::catalog::Served;

/// One call. Clones are cheap.
#[derive(Clone)]
pub struct Call(pub(crate) Arc<State>);

pub(crate) struct State {
    pub(crate) request: wire::InvokeRequest,
    pub(crate) skill: Arc<Served>,
    /// The health that the call was admitted under.
    pub(crate) health: Arc<wire::Health>,
    /// What the skill itself reported during the call.
    pub(crate) reported: arc_swap::ArcSwapOption<wire::Health>,
    /// Empty when the result is itself the blocks.
    pub(crate) content: std::sync::OnceLock<bytes::Bytes>,
    pub(crate) progress: Option<tokio::sync::mpsc::Sender<wire::Progress>>,
    pub(crate) deadline: Option<Instant>,
    pub(crate) cancel: CancellationToken,
    pub(crate) span: Span,
}

impl Call {
    /// The id in the router's call log. Every attempt of a call has the same one.
    pub fn id(&self) -> &str {
        &self.0.request.call_id
    }

    /// Who is calling.
    pub fn caller(&self) -> &str {
        &self.0.request.caller
    }

    /// Whom the caller acts for.
    pub fn user(&self) -> Option<&str> {
        Some(self.0.request.user.as_str()).filter(|user| !user.is_empty())
    }

    /// The conversation that the call is part of, as the caller names it.
    pub fn session(&self) -> Option<&str> {
        Some(self.0.request.session.as_str()).filter(|session| !session.is_empty())
    }

    /// The arguments, as JSON.
    pub fn arguments(&self) -> &[u8] {
        &self.0.request.arguments
    }

    /// A key to hand to a backend that can ignore repeats, if the caller sent one.
    pub fn idempotency_key(&self) -> Option<&str> {
        Some(self.0.request.idempotency_key.as_str()).filter(|key| !key.is_empty())
    }

    /// Whether `capability` is expected of this call. It is not while the health check says it is lost.
    pub fn has(&self, capability: &str) -> bool {
        self.0.health.capabilities.iter().any(|name| name == capability)
    }

    /// How long the router will go on waiting.
    pub fn time_left(&self) -> Option<Duration> {
        self.0.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()))
    }

    /// Completes once nobody waits for the answer. A `read` or `idempotent` skill is simply dropped
    /// then. A `write` runs on, so that it is never cut off halfway unless it chooses to be.
    pub async fn cancelled(&self) {
        self.0.cancel.cancelled().await;
    }

    /// Reports what this call found out. It marks the call's own answer, and stands for the skill
    /// until its next health check; a skill with no check keeps it to this call.
    pub fn report(&self, health: &Health) {
        let health = Arc::new(health.on_wire(&self.0.skill.contract));
        if self.0.skill.is_checked {
            self.0.skill.set_health(health.clone());
        }
        self.0.reported.store(Some(health));
    }

    /// Whether anyone would see [`Call::progress`].
    pub fn wants_progress(&self) -> bool {
        self.0.progress.is_some()
    }

    /// Tells a caller who is listening how far the work has come. `done` must rise from one report to the next.
    pub fn progress(&self, done: f64, total: Option<f64>, message: &str) {
        if let Some(reports) = &self.0.progress {
            let message = skillway_contracts::text::clip(message, 1000).into();
            let _ = reports.try_send(wire::Progress {
                done,
                total: total.unwrap_or_default(),
                message,
            });
        }
    }

    /// Gives MCP clients these content blocks, a JSON array, beside the result. With `None`, it says that
    /// the result is `{"content": [blocks]}` and nothing more.
    pub fn set_content(&self, blocks: Option<Vec<u8>>) {
        let _ = self.0.content.set(blocks.unwrap_or_default().into());
    }

    /// The request as it arrived, for a skill that passes it on to another worker.
    pub fn request(&self) -> &wire::InvokeRequest {
        &self.0.request
    }

    /// Headers that continue the call's trace in a request to a backend.
    pub fn trace_headers(&self) -> http::HeaderMap {
        self.0.span.headers()
    }
}
