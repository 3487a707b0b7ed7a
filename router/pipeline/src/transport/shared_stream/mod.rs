//! Many calls on one long-lived stream, for workers that offer it.
//!
//! Calls append their requests to one buffer, and a task hands h2 whatever has gathered there. Until
//! it has, a request is certainly unsent. After that, only the worker's goodbye can say so.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use h2::client::SendRequest;
use http::HeaderMap;
use parking_lot::Mutex;
use prost::Message;
use skillway_proto::{MAX_MESSAGE_BYTES, append_frame, v1 as wire};
use tokio::sync::{Notify, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::LinkError;
use super::frames::Frames;
use crate::memory_budget::{BudgetedBuffer, RESULTS};

/// A buffer is copied as it grows. Past this size, that would hold up the other calls on the stream.
const MAX_COPIED_BYTES: usize = 1 << 20;

/// Dropping it ends the stream.
pub(super) struct SharedStream {
    shared: Arc<Shared>,
    _driver: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    has_output: Notify,
}

#[derive(Default)]
struct State {
    is_open: bool,
    last_id: u64,
    /// Requests up to this one have been handed to h2.
    last_sent: u64,
    output: Vec<u8>,
    waiting: BTreeMap<u64, Waiter>,
}

struct Waiter {
    answer: oneshot::Sender<Result<Bytes, LinkError>>,
    pieces: BudgetedBuffer,
}

/// A call on the shared stream. Dropping it before the answer tells the worker that it is cancelled.
pub(super) struct Pending {
    shared_stream: Arc<SharedStream>,
    id: u64,
    answer: oneshot::Receiver<Result<Bytes, LinkError>>,
    is_over: bool,
}

impl SharedStream {
    /// It takes no call until the worker has accepted `request`, and none ever if the worker does not.
    /// `on_end` is called if it was open and has ended.
    pub(super) fn open(
        connection: SendRequest<Bytes>,
        request: http::Request<()>,
        on_end: impl FnOnce() + Send + 'static,
    ) -> Arc<Self> {
        let shared = Arc::<Shared>::default();
        let driven = shared.clone();
        let driver = tokio::spawn(async move {
            if let Some((output, input)) = accepted(connection, request).await {
                driven.state.lock().is_open = true;
                let cause = driven.carry(output, input).await;
                on_end();
                driven.close(&cause);
            }
        });
        Arc::new(Self { shared, _driver: AbortOnDropHandle::new(driver) })
    }

    /// Gives the request back if the shared stream is not open.
    #[expect(clippy::result_large_err, reason = "it is the caller's own value, and is moved once")]
    pub(super) fn send(
        self: Arc<Self>,
        request: wire::InvokeRequest,
        trace: &HeaderMap,
        time_left: Duration,
    ) -> Result<Pending, wire::InvokeRequest> {
        let header =
            |name| trace.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default().into();
        let traceparent = header("traceparent");
        let tracestate = header("tracestate");
        let (answer, answered) = oneshot::channel();
        let mut state = self.shared.state.lock();
        if !state.is_open {
            return Err(request);
        }
        state.last_id += 1;
        let id = state.last_id;
        let timeout_ms = time_left.as_millis() as u64;
        state.waiting.insert(id, Waiter { answer, pieces: RESULTS.buffer() });
        self.shared.push(
            &mut state,
            &wire::StreamRequest {
                id,
                request: Some(request),
                timeout_ms,
                traceparent,
                tracestate,
            },
        );
        drop(state);
        Ok(Pending { shared_stream: self, id, answer: answered, is_over: false })
    }
}

async fn accepted(
    connection: SendRequest<Bytes>,
    request: http::Request<()>,
) -> Option<(h2::SendStream<Bytes>, h2::RecvStream)> {
    let (reply, output) = connection.ready().await.ok()?.send_request(request, false).ok()?;
    let (head, input) = reply.await.ok()?.into_parts();
    (head.status.is_success() && !head.headers.contains_key("grpc-status"))
        .then_some((output, input))
}

impl Shared {
    fn push(&self, state: &mut State, message: &wire::StreamRequest) {
        if state.output.is_empty() {
            self.has_output.notify_one();
        }
        append_frame(message, &mut state.output);
    }

    /// Runs until the stream ends, and returns what that means for the calls that were sent.
    async fn carry(
        &self,
        mut output: h2::SendStream<Bytes>,
        mut input: h2::RecvStream,
    ) -> LinkError {
        let broken =
            |error: h2::Error| LinkError::Broken(format!("the connection failed: {error}"));
        let writing = async {
            loop {
                self.has_output.notified().await;
                let mut state = self.state.lock();
                state.last_sent = state.last_id;
                let gathered = std::mem::take(&mut state.output);
                drop(state);
                // If this fails, reading says why, and may yet find a goodbye.
                let _ = output.send_data(gathered.into(), false);
            }
        };
        let reading = async {
            let mut frames = Frames::default();
            let mut end = Ok(());
            while let Some(chunk) = input.data().await.transpose().map_err(broken)? {
                let _ = input.flow_control().release_capacity(chunk.len());
                let mut state = self.state.lock();
                let take = |message| {
                    if end.is_ok() {
                        end = state.deliver(message);
                    }
                };
                frames.feed(chunk, take).map_err(|_| LinkError::garbled())?;
                end.clone()?;
            }
            Ok(())
        };
        let ended: Result<(), LinkError> = tokio::select! {
            biased;
            ended = reading => ended,
            never = writing => never,
        };
        ended.err().unwrap_or_else(|| LinkError::Broken("it ended the stream".into()))
    }

    fn close(&self, cause: &LinkError) {
        let mut state = self.state.lock();
        let State { waiting, last_sent, .. } = std::mem::take(&mut *state);
        for (id, waiter) in waiting {
            let error = if id > last_sent {
                LinkError::NeverSent(cause.to_string())
            } else if waiter.pieces.as_ref().is_empty() {
                cause.clone()
            } else {
                // Whatever a goodbye says, a call that was half answered has run.
                LinkError::Broken(cause.to_string())
            };
            let _ = waiter.answer.send(Err(error));
        }
    }
}

impl State {
    /// An error ends the stream.
    fn deliver(&mut self, message: Bytes) -> Result<(), LinkError> {
        let wire::StreamResponse { id, piece, more, goodbye } =
            Message::decode(message).map_err(|_| LinkError::garbled())?;
        if goodbye {
            return Err(LinkError::NeverSent("it is shutting down".into()));
        }
        // With no waiter, the answer has crossed its cancellation.
        let Some(mut waiter) = self.waiting.remove(&id) else { return Ok(()) };
        let before = waiter.pieces.as_ref().len();
        if before >= MAX_COPIED_BYTES {
            waiter.pieces.reserve(MAX_MESSAGE_BYTES);
        }
        let answer = if before == 0 && !more {
            Ok(piece)
        } else if before + piece.len() > MAX_MESSAGE_BYTES {
            Err(LinkError::ReplyTooLarge)
        } else if waiter.pieces.push(&piece).is_err() {
            Err(LinkError::NoRoom)
        } else if more {
            self.waiting.insert(id, waiter);
            return Ok(());
        } else {
            Ok(waiter.pieces.freeze())
        };
        let _ = waiter.answer.send(answer);
        Ok(())
    }
}

impl Pending {
    pub(super) async fn answer(mut self) -> Result<wire::InvokeResponse, LinkError> {
        let answer = (&mut self.answer).await;
        self.is_over = true;
        let bytes =
            answer.unwrap_or_else(|_| Err(LinkError::Broken("the stream was dropped".into())))?;
        Message::decode(bytes).map_err(|_| LinkError::garbled())
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        if self.is_over {
            return;
        }
        let mut state = self.shared_stream.shared.state.lock();
        if state.waiting.remove(&self.id).is_some() {
            self.shared_stream
                .shared
                .push(&mut state, &wire::StreamRequest { id: self.id, ..Default::default() });
        }
    }
}

#[cfg(test)]
mod tests;
