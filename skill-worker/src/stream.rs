//! Many calls on one stream.

use std::collections::HashMap;
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream, PollNext};
use http::{HeaderMap, HeaderName};
use prost::Message;
use skillway_proto::v1::invoke_response::Outcome;
use skillway_proto::v1::skill_worker_stream_server::SkillWorkerStream;
use skillway_proto::v1::{InvokeResponse, StreamRequest, StreamResponse};
use skillway_proto::{STREAMED_BYTES, begin_last_field};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tonic::{Request, Response, Status, Streaming};

use crate::SkillError;
use crate::service::Service;

/// Messages that wait for the connection, in each lane.
const BACKLOG: usize = 64;
/// The number of `InvokeResponse.result`.
const RESULT_FIELD: u32 = 1;

/// An answer that fits into one message passes all pieces of larger ones.
#[derive(Clone)]
struct Lanes {
    small: mpsc::Sender<StreamResponse>,
    large: mpsc::Sender<StreamResponse>,
}

#[tonic::async_trait]
impl SkillWorkerStream for Service {
    type InvokeStream = BoxStream<'static, Result<StreamResponse, Status>>;

    async fn invoke(
        &self,
        request: Request<Streaming<StreamRequest>>,
    ) -> Result<Response<Self::InvokeStream>, Status> {
        self.authenticate(&request)?;
        let (small, mut small_ones) = mpsc::channel(BACKLOG);
        let (large, mut large_ones) = mpsc::channel(BACKLOG);
        tokio::spawn(carry(self.clone(), request.into_inner(), Lanes { small, large }));
        let outgoing = stream::select_with_strategy(
            stream::poll_fn(move |context| small_ones.poll_recv(context)),
            stream::poll_fn(move |context| large_ones.poll_recv(context)),
            |(): &mut ()| PollNext::Left,
        );
        Ok(Response::new(outgoing.map(Ok).boxed()))
    }
}

/// Returning drops the calls, which cancels them just as a reset stream would.
async fn carry(service: Service, mut requests: Streaming<StreamRequest>, replies: Lanes) {
    let (mut calls, mut by_id) = (JoinSet::new(), HashMap::new());
    let mut stopping = std::pin::pin!(service.stopping.cancelled());
    loop {
        tokio::select! {
            biased;
            Some(ended) = calls.join_next() => match ended {
                Ok(id) => drop(by_id.remove(&id)),
                Err(error) if error.is_panic() => return,
                Err(_) => {}
            },
            () = &mut stopping => break,
            message = requests.message() => match message {
                Ok(Some(message)) if message.request.is_some() => {
                    by_id.insert(message.id, calls.spawn(serve(service.clone(), message, replies.clone())));
                }
                Ok(Some(cancellation)) => by_id.remove(&cancellation.id).iter().for_each(|call| call.abort()),
                _ => return,
            },
        }
    }
    // The goodbye is a promise about calls with no answer, so every one that began must have its own first.
    while let Some(ended) = calls.join_next().await {
        if ended.is_err_and(|error| error.is_panic()) {
            return;
        }
    }
    // Every small answer is on its way once the whole lane can be had.
    let _ = replies.small.reserve_many(BACKLOG).await;
    let _ = replies.large.send(StreamResponse { goodbye: true, ..Default::default() }).await;
}

async fn serve(service: Service, message: StreamRequest, replies: Lanes) -> u64 {
    let StreamRequest { id, request, timeout_ms, traceparent, tracestate } = message;
    let trace: HeaderMap = [("traceparent", traceparent), ("tracestate", tracestate)]
        .into_iter()
        .filter(|(_, value)| !value.is_empty())
        .filter_map(|(name, value)| Some((HeaderName::from_static(name), value.try_into().ok()?)))
        .collect();
    let time_left = (timeout_ms > 0).then(|| Duration::from_millis(timeout_ms));
    let running = service.run(request.unwrap_or_default(), &trace, time_left, None);
    let response = match timeout(time_left.unwrap_or(Duration::MAX), running).await {
        Ok(Ok(response)) => response,
        Ok(Err(status)) => fault(status.message()),
        Err(_) => fault("the deadline passed"),
    };
    if response.encoded_len() <= STREAMED_BYTES {
        let piece = response.encode_to_vec().into();
        let _ = replies.small.send(StreamResponse { id, piece, ..Default::default() }).await;
        return id;
    }
    let mut rest = encode_without_copying(response);
    while rest.has_remaining() {
        let piece = rest.copy_to_bytes(rest.chunk().len().min(STREAMED_BYTES));
        let message = StreamResponse { id, piece, more: rest.has_remaining(), goodbye: false };
        if replies.large.send(message).await.is_err() {
            break;
        }
    }
    id
}

/// Copying megabytes would hold up other calls.
fn encode_without_copying(mut response: InvokeResponse) -> impl Buf {
    let outcome = response.outcome.take_if(|outcome| matches!(outcome, Outcome::Result(_)));
    let mut head = response.encode_to_vec();
    let Some(Outcome::Result(result)) = outcome else {
        return Bytes::from(head).chain(Bytes::new());
    };
    begin_last_field(RESULT_FIELD, result.len(), &mut head);
    Bytes::from(head).chain(result)
}

fn fault(detail: &str) -> InvokeResponse {
    InvokeResponse {
        outcome: Some(Outcome::Error(SkillError::fault(detail).0)),
        ..Default::default()
    }
}
