//! A socket that a child inherits, and on which all its requests travel. It costs Python far less than gRPC.
//!
//! A request is certainly unsent until the socket has taken its last byte. After that, only the child's goodbye
//! can say that it did not start.

mod frame;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use frame::{Frame, Kind};
use parking_lot::Mutex;
use prost::Message;
use skillway_proto::v1 as wire;
use skillway_worker::Call;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::{ReadHalf, WriteHalf};
use tokio::sync::{Notify, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::LinkError;

/// Each write has at most one request of this size, so that probes and small calls pass a queue of them.
const LARGE_BYTES: usize = 64 << 10;

/// Dropping it closes the socket.
pub(super) struct Channel {
    shared: Arc<Shared>,
    last_id: AtomicU64,
    _driver: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    has_output: Notify,
}

#[derive(Default)]
struct State {
    has_greeted: bool,
    is_closed: bool,
    /// The frames that wait for the socket, by id.
    small: BTreeMap<u64, Vec<u8>>,
    large: BTreeMap<u64, Vec<u8>>,
    /// All the bytes that the socket has taken.
    written: u64,
    waiting: HashMap<u64, Waiter>,
}

struct Waiter {
    answer: oneshot::Sender<Result<Bytes, LinkError>>,
    progress: Option<Call>,
    /// What `written` will be once its request has left. `None` while it is in a queue.
    sent_at: Option<u64>,
}

/// Withdraws or cancels a request that is dropped before its answer.
struct Pending<'a> {
    shared: &'a Shared,
    id: u64,
}

impl Channel {
    /// With the child's end.
    pub(super) fn pair() -> io::Result<(Self, OwnedFd)> {
        let (near, far) = std::os::unix::net::UnixStream::pair()?;
        near.set_nonblocking(true)?;
        let socket = UnixStream::from_std(near)?;
        let shared = Arc::<Shared>::default();
        let driver = AbortOnDropHandle::new(tokio::spawn(shared.clone().drive(socket)));
        Ok((Self { shared, last_id: AtomicU64::new(0), _driver: driver }, far.into()))
    }

    /// Whether the child has chosen it over gRPC.
    pub(super) fn is_taken_up(&self) -> bool {
        self.shared.state.lock().has_greeted
    }

    pub(super) async fn describe(&self) -> Result<wire::DescribeResponse, LinkError> {
        self.request(Kind::Describe, wire::DescribeRequest {}, None).await
    }

    pub(super) async fn probe(&self) -> Result<wire::ProbeResponse, LinkError> {
        self.request(Kind::Probe, wire::ProbeRequest::default(), None).await
    }

    pub(super) async fn invoke(
        &self,
        request: wire::InvokeRequest,
        call: &Call,
    ) -> Result<wire::InvokeResponse, LinkError> {
        let trace = call.trace_headers();
        let header =
            |name| trace.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default().into();
        let envelope = wire::StreamRequest {
            request: Some(request),
            timeout_ms: call.time_left().map_or(0, |left| left.as_millis().max(1) as u64),
            traceparent: header("traceparent"),
            tracestate: header("tracestate"),
            ..Default::default()
        };
        if call.wants_progress() {
            self.request(Kind::InvokeWithProgress, envelope, Some(call.clone())).await
        } else {
            self.request(Kind::Invoke, envelope, None).await
        }
    }

    async fn request<R: Message + Default>(
        &self,
        kind: Kind,
        body: impl Message,
        progress: Option<Call>,
    ) -> Result<R, LinkError> {
        let id = self.last_id.fetch_add(1, Relaxed) + 1;
        let frame = frame::encode(kind, id, &body);
        let (answer, answered) = oneshot::channel();
        {
            let mut state = self.shared.state.lock();
            if state.is_closed {
                return Err(LinkError::NeverSent);
            }
            state.waiting.insert(id, Waiter { answer, progress, sent_at: None });
            self.shared.queue(&mut state, id, frame);
        }
        let _pending = Pending { shared: &self.shared, id };
        let reply = answered.await.unwrap_or_else(|_| Err(hung_up()))?;
        R::decode(reply).map_err(|_| LinkError::Broken("its reply is garbled".into()))
    }
}

fn hung_up() -> LinkError {
    LinkError::Broken("it hung up".into())
}

impl Shared {
    fn queue(&self, state: &mut State, id: u64, frame: Vec<u8>) {
        let lane = if frame.len() < LARGE_BYTES { &mut state.small } else { &mut state.large };
        lane.insert(id, frame);
        self.has_output.notify_one();
    }

    async fn drive(self: Arc<Self>, mut socket: UnixStream) {
        let (input, output) = socket.split();
        let mut reading = std::pin::pin!(self.read(input));
        let has_said_goodbye = tokio::select! {
            biased;
            ending = &mut reading => ending.is_ok(),
            // Answers and a goodbye may be there to read yet.
            _ = self.write(output) => reading.await.is_ok(),
        };
        self.state.lock().close(has_said_goodbye);
    }

    /// Ends well only at a goodbye.
    async fn read(&self, input: ReadHalf<'_>) -> io::Result<()> {
        let mut input = BufReader::with_capacity(LARGE_BYTES, input);
        loop {
            let frame = frame::read(&mut input).await?;
            if frame.kind == Kind::Goodbye {
                return Ok(());
            }
            self.state.lock().deliver(frame);
        }
    }

    /// Ends only if it fails.
    async fn write(&self, mut output: WriteHalf<'_>) -> io::Result<()> {
        loop {
            let mut batch = Bytes::from(self.state.lock().next_batch());
            if batch.is_empty() {
                self.has_output.notified().await;
            }
            while !batch.is_empty() {
                let count = output.write_buf(&mut batch).await?;
                self.state.lock().written += count as u64;
            }
        }
    }
}

impl State {
    fn next_batch(&mut self) -> Vec<u8> {
        let mut batch = Vec::new();
        for (id, frame) in std::mem::take(&mut self.small).into_iter().chain(self.large.pop_first())
        {
            batch.extend(frame);
            if let Some(waiter) = self.waiting.get_mut(&id) {
                waiter.sent_at = Some(self.written + batch.len() as u64);
            }
        }
        batch
    }

    /// A frame with no waiter has crossed its cancellation.
    fn deliver(&mut self, Frame { kind, id, body }: Frame) {
        if kind == Kind::Hello {
            self.has_greeted = true;
        } else if kind == Kind::Answer
            && let Some(waiter) = self.waiting.remove(&id)
        {
            let _ = waiter.answer.send(Ok(body));
        } else if kind == Kind::Progress
            && let Some(Waiter { progress: Some(call), .. }) = self.waiting.get(&id)
            && let Ok(wire::InvokeResponse { progress: Some(report), .. }) = Message::decode(body)
        {
            call.progress(report.done, Some(report.total), &report.message);
        }
    }

    fn close(&mut self, has_said_goodbye: bool) {
        self.is_closed = true;
        self.small.clear();
        self.large.clear();
        for (_, waiter) in self.waiting.drain() {
            let has_left = waiter.sent_at.is_some_and(|end| end <= self.written);
            let error =
                if has_left && !has_said_goodbye { hung_up() } else { LinkError::NeverSent };
            let _ = waiter.answer.send(Err(error));
        }
    }
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        let mut state = self.shared.state.lock();
        let Some(waiter) = state.waiting.remove(&self.id) else { return };
        if waiter.sent_at.is_some() {
            self.shared.queue(&mut state, self.id, frame::encode(Kind::Cancel, self.id, &()));
        } else {
            state.small.remove(&self.id);
            state.large.remove(&self.id);
        }
    }
}
