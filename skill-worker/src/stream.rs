//! Many calls on one stream.

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use http::{HeaderMap, HeaderName};
use prost::Message;
use skillway_proto::STREAMED_BYTES;
use skillway_proto::v1::invoke_response::Outcome;
use skillway_proto::v1::skill_worker_stream_server::SkillWorkerStream;
use skillway_proto::v1::{InvokeResponse, StreamRequest, StreamResponse};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tonic::{Request, Response, Status, Streaming};

use crate::SkillError;
use crate::service::Service;

/// Pieces that wait for the connection. It is all that a large answer can put before a small one.
const BACKLOG: usize = 64;

#[tonic::async_trait]
impl SkillWorkerStream for Service {
    type InvokeStream = BoxStream<'static, Result<StreamResponse, Status>>;

    async fn invoke(
        &self,
        request: Request<Streaming<StreamRequest>>,
    ) -> Result<Response<Self::InvokeStream>, Status> {
        self.authenticate(&request)?;
        let (replies, mut outgoing) = mpsc::channel(BACKLOG);
        tokio::spawn(carry(self.clone(), request.into_inner(), replies));
        Ok(Response::new(
            stream::poll_fn(move |context| outgoing.poll_recv(context)).map(Ok).boxed(),
        ))
    }
}

/// Returning drops the calls, which cancels them just as a reset stream would.
async fn carry(
    service: Service,
    mut requests: Streaming<StreamRequest>,
    replies: mpsc::Sender<StreamResponse>,
) {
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
    let _ = replies.send(StreamResponse { goodbye: true, ..Default::default() }).await;
}

async fn serve(
    service: Service,
    message: StreamRequest,
    replies: mpsc::Sender<StreamResponse>,
) -> u64 {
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
    let mut rest = Bytes::from(response.encode_to_vec());
    loop {
        let piece = rest.split_to(rest.len().min(STREAMED_BYTES));
        let message = StreamResponse { id, piece, more: !rest.is_empty(), goodbye: false };
        if replies.send(message).await.is_err() || rest.is_empty() {
            return id;
        }
    }
}

fn fault(detail: &str) -> InvokeResponse {
    InvokeResponse {
        outcome: Some(Outcome::Error(SkillError::fault(detail).0)),
        ..Default::default()
    }
}
