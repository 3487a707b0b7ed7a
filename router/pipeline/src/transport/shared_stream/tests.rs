use wire::invoke_response::Outcome;

use super::*;

/// The worker's end of an open shared stream.
struct Far {
    input: h2::RecvStream,
    output: h2::SendStream<Bytes>,
    read: std::collections::VecDeque<wire::StreamRequest>,
}

async fn connect(grpc_status: Option<&str>) -> (Arc<SharedStream>, Far) {
    let (near, far) = tokio::io::duplex(1 << 20);
    let (requests, driver) = h2::client::handshake(near).await.unwrap();
    tokio::spawn(driver);
    let shared_stream = SharedStream::open(
        requests,
        http::Request::post("http://worker/").body(()).unwrap(),
        || {},
    );
    let mut server = h2::server::handshake(far).await.unwrap();
    let (request, mut respond) = server.accept().await.unwrap().unwrap();
    tokio::spawn(async move { server.accept().await.map(drop) });
    let head = grpc_status
        .iter()
        .fold(http::Response::builder(), |head, code| head.header("grpc-status", *code));
    let output = respond.send_response(head.body(()).unwrap(), false).unwrap();
    while !shared_stream.shared.state.lock().is_open && !shared_stream._driver.is_finished() {
        tokio::task::yield_now().await;
    }
    (shared_stream, Far { input: request.into_body(), output, read: Default::default() })
}

fn send(shared_stream: &Arc<SharedStream>) -> Option<Pending> {
    shared_stream.clone().send(Default::default(), &HeaderMap::new(), Duration::from_secs(1)).ok()
}

impl Far {
    async fn next(&mut self) -> wire::StreamRequest {
        while self.read.is_empty() {
            let chunk = self.input.data().await.unwrap().unwrap();
            Frames::default()
                .feed(chunk, |message| self.read.push_back(Message::decode(message).unwrap()))
                .unwrap();
        }
        self.read.pop_front().unwrap()
    }

    fn say(&mut self, message: wire::StreamResponse) {
        self.output.send_data(skillway_proto::frame(&message), false).unwrap();
    }
}

#[tokio::test]
async fn a_small_answer_passes_the_pieces_of_a_large_one() {
    let (shared_stream, mut far) = connect(None).await;
    let large = send(&shared_stream).unwrap();
    let small = send(&shared_stream).unwrap();
    let first = far.next().await.id;
    let second = far.next().await.id;
    let answer = wire::InvokeResponse {
        outcome: Some(Outcome::Result("[1, 2, 3]".into())),
        ..Default::default()
    };
    let bytes = Bytes::from(answer.encode_to_vec());
    far.say(wire::StreamResponse {
        id: first,
        piece: bytes.slice(..4),
        more: true,
        goodbye: false,
    });
    far.say(wire::StreamResponse { id: second, piece: bytes.clone(), ..Default::default() });
    assert_eq!(small.answer().await.unwrap(), answer);
    far.say(wire::StreamResponse { id: first, piece: bytes.slice(4..), ..Default::default() });
    assert_eq!(large.answer().await.unwrap(), answer);
}

#[tokio::test]
async fn a_dropped_call_is_cancelled_at_the_worker() {
    let (shared_stream, mut far) = connect(None).await;
    drop(send(&shared_stream));
    let call = far.next().await;
    let cancellation = far.next().await;
    assert!(call.request.is_some() && cancellation.request.is_none() && call.id == cancellation.id);
    assert!(shared_stream.shared.state.lock().waiting.is_empty());
}

#[tokio::test]
async fn only_a_goodbye_makes_a_sent_call_safe_to_send_elsewhere() {
    for says_goodbye in [true, false] {
        let (shared_stream, mut far) = connect(None).await;
        let call = send(&shared_stream).unwrap();
        far.next().await;
        far.say(wire::StreamResponse { goodbye: says_goodbye, ..Default::default() });
        far.output.send_trailers(HeaderMap::new()).unwrap();
        match call.answer().await.unwrap_err() {
            LinkError::NeverSent(_) => assert!(says_goodbye),
            LinkError::Broken(_) => assert!(!says_goodbye),
            other => panic!("{other}"),
        }
        assert!(send(&shared_stream).is_none());
    }
}

#[tokio::test]
async fn a_call_that_never_left_is_known_to_be_unsent() {
    let (shared_stream, _far) = connect(None).await;
    let call = send(&shared_stream).unwrap();
    shared_stream.shared.close(&LinkError::Broken("reset".into()));
    assert!(matches!(call.answer().await, Err(LinkError::NeverSent(_))));
}

#[tokio::test]
async fn a_refused_stream_takes_no_call() {
    assert!(send(&connect(Some("12")).await.0).is_none());
}
