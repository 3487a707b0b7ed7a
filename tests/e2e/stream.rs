//! The Rust SDK's side of the stream that many calls share.

use futures_util::stream::poll_fn;
use nix::sys::signal::Signal::SIGTERM;
use prost::Message;
use serde_json::{Value, json};
use skillway_proto::STREAMED_BYTES;
use skillway_proto::v1::invoke_response::Outcome;
use skillway_proto::v1::skill_worker_stream_client::SkillWorkerStreamClient;
use skillway_proto::v1::{InvokeRequest, InvokeResponse, StreamRequest, StreamResponse};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tonic::Streaming;

use crate::support::worker::Worker;
use crate::support::{until, weather};

async fn open() -> (Worker, UnboundedSender<StreamRequest>, Streaming<StreamResponse>) {
    let worker = Worker::start(&[weather(json!({}))]).await;
    let (requests, mut queued) = unbounded_channel();
    let mut client =
        SkillWorkerStreamClient::connect(format!("http://{}", worker.address)).await.unwrap();
    let replies = client.invoke(poll_fn(move |context| queued.poll_recv(context))).await.unwrap();
    (worker, requests, replies.into_inner())
}

fn call(id: u64, arguments: Value) -> StreamRequest {
    let request = InvokeRequest {
        skill: "weather.get".into(),
        version: "1.0.0".into(),
        arguments: arguments.to_string().into(),
        ..Default::default()
    };
    StreamRequest { id, request: Some(request), ..Default::default() }
}

#[tokio::test]
async fn a_large_answer_comes_in_small_pieces() {
    let (_worker, requests, mut replies) = open().await;
    let text = "x".repeat(10 * STREAMED_BYTES);
    requests.send(call(7, json!({"text": text}))).unwrap();
    let (mut whole, mut more) = (Vec::new(), true);
    while more {
        let message = replies.message().await.unwrap().unwrap();
        assert!(message.id == 7 && message.piece.len() <= STREAMED_BYTES);
        whole.extend(message.piece);
        more = message.more;
    }
    let Some(Outcome::Result(result)) = InvokeResponse::decode(&whole[..]).unwrap().outcome else {
        panic!("no result")
    };
    assert_eq!(serde_json::from_slice::<Value>(&result).unwrap()["echo"]["text"], text);
}

#[tokio::test]
async fn a_call_ends_by_its_cancellation_its_deadline_or_the_end_of_the_stream() {
    let (worker, requests, replies) = open().await;
    let slow = |id| call(id, json!({"sleep_ms": 600_000}));
    for id in [1, 2] {
        requests.send(slow(id)).unwrap();
    }
    until("both run", async || worker.count("running").await == 2).await;
    requests.send(StreamRequest { id: 1, ..Default::default() }).unwrap();
    until("one is cancelled", async || worker.count("cancelled").await == 1).await;
    requests.send(StreamRequest { timeout_ms: 50, ..slow(3) }).unwrap();
    until("one runs out of time", async || worker.count("cancelled").await == 2).await;
    assert_eq!(worker.count("running").await, 1);
    drop((requests, replies));
    until("the last is cancelled", async || worker.count("running").await == 0).await;
}

#[tokio::test]
async fn a_draining_worker_answers_what_it_began_and_then_says_goodbye() {
    let (worker, requests, mut replies) = open().await;
    requests.send(call(1, json!({"sleep_ms": 1500}))).unwrap();
    until("it has begun", async || worker.count("runs").await == 1).await;
    worker.process.signal(SIGTERM);
    let answer = replies.message().await.unwrap().unwrap();
    assert!(matches!(
        InvokeResponse::decode(answer.piece).unwrap().outcome,
        Some(Outcome::Result(_))
    ));
    assert!(replies.message().await.unwrap().unwrap().goodbye);
}
