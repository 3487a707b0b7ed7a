//! The way to one worker. The simulation supplies its own.

mod frames;
mod h2_link;
mod read_to_end;
mod shared_stream;
pub mod write_coalescing;

use std::sync::Arc;
use std::time::Duration;

pub use h2_link::H2Link;
use http::HeaderMap;
use skillway_proto::v1 as wire;

/// Makes the link to the worker at an address.
pub type Connector = Arc<dyn Fn(&str) -> Box<dyn Link> + Send + Sync>;

/// The one thing that matters about a failed request is whether the worker may have seen it.
#[derive(Clone, Debug, thiserror::Error)]
pub enum LinkError {
    /// No connection could be made.
    #[error("{0}")]
    Unreachable(String),
    /// There was a connection, but it is certain that the worker did not take up the request.
    #[error("{0}")]
    NeverSent(String),
    /// The request may have been acted on.
    #[error("{0}")]
    Broken(String),
    /// It is certain that the worker takes no request of this size.
    #[error("{0}")]
    TooLarge(String),
    #[error("its reply is over the limit")]
    ReplyTooLarge,
    /// The worker answered, and this router has no room for so much now.
    #[error("there is no room for its reply")]
    NoRoom,
    /// The worker ended the request with a gRPC error, perhaps after acting on it.
    #[error("it answered {0:?}: {1}")]
    Status(tonic::Code, String),
}

impl LinkError {
    pub(super) fn garbled() -> Self {
        Self::Broken("its reply is not the protocol's message".into())
    }
}

#[async_trait::async_trait]
pub trait Link: Send + Sync {
    fn is_connected(&self) -> bool;

    /// Makes the next request use a new connection. Requests under way keep theirs.
    fn disconnect(&self);

    async fn probe(&self, request: wire::ProbeRequest) -> Result<wire::ProbeResponse, LinkError>;

    /// The answer that the worker gave to an earlier attempt, once that has ended. `None` if it has none.
    async fn recall(&self, attempt_id: &str) -> Result<Option<wire::InvokeResponse>, LinkError>;

    /// Stops an attempt that would outlive its request. Nothing says whether the worker did.
    async fn cancel(&self, _attempt_id: &str) {}

    /// Dropping the future tells the worker that the call is cancelled.
    async fn invoke(
        &self,
        request: wire::InvokeRequest,
        trace: HeaderMap,
        time_left: Duration,
        progress: Option<&ProgressSink>,
    ) -> Result<wire::InvokeResponse, LinkError>;
}

/// Takes a skill's reports of progress, for a caller who has asked for them.
pub type ProgressSink = tokio::sync::mpsc::Sender<skillway_proto::v1::Progress>;
