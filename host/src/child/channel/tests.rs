use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::*;

/// More than a socket's buffer takes.
const HUGE_BYTES: usize = 4 << 20;

type Reply = Result<wire::InvokeResponse, LinkError>;

fn connect() -> (Channel, UnixStream) {
    let (channel, far) = Channel::pair().unwrap();
    let far = std::os::unix::net::UnixStream::from(far);
    far.set_nonblocking(true).unwrap();
    (channel, UnixStream::from_std(far).unwrap())
}

/// The request is in the queue when this returns.
fn send(channel: &Channel, argument_bytes: usize) -> BoxFuture<'_, Reply> {
    let request =
        wire::InvokeRequest { arguments: vec![b' '; argument_bytes].into(), ..Default::default() };
    let mut reply = channel.request(Kind::Invoke, request, None).boxed();
    assert!((&mut reply).now_or_never().is_none());
    reply
}

async fn next(child: &mut UnixStream) -> (Kind, u64) {
    let frame = frame::read(child).await.unwrap();
    (frame.kind, frame.id)
}

async fn say(child: &mut UnixStream, kind: Kind, id: u64) {
    child.write_all(&frame::encode(kind, id, &())).await.unwrap();
}

#[tokio::test]
async fn only_a_goodbye_makes_a_sent_call_safe_to_send_elsewhere() {
    for says_goodbye in [true, false] {
        let (channel, mut child) = connect();
        let answered = send(&channel, 1);
        let unanswered = send(&channel, 1);
        let (_, first) = next(&mut child).await;
        next(&mut child).await;
        say(&mut child, Kind::Answer, first).await;
        if says_goodbye {
            say(&mut child, Kind::Goodbye, 0).await;
        }
        drop(child);
        assert!(answered.await.is_ok());
        assert_eq!(matches!(unanswered.await, Err(LinkError::NeverSent)), says_goodbye);
        assert!(matches!(channel.probe().await, Err(LinkError::NeverSent)));
    }
}

#[tokio::test]
async fn a_call_whose_last_byte_never_left_is_known_to_be_unsent() {
    let (channel, mut child) = connect();
    let whole = send(&channel, 1);
    let half_written = send(&channel, HUGE_BYTES);
    let queued = send(&channel, HUGE_BYTES);
    next(&mut child).await;
    drop(child);
    assert!(matches!(whole.await, Err(LinkError::Broken(_))));
    assert!(matches!(half_written.await, Err(LinkError::NeverSent)));
    assert!(matches!(queued.await, Err(LinkError::NeverSent)));
}

#[tokio::test]
async fn a_dropped_call_is_withdrawn_or_else_cancelled() {
    let (channel, mut child) = connect();
    drop(send(&channel, 1));
    let sent = send(&channel, 1);
    assert_eq!(next(&mut child).await, (Kind::Invoke, 2));
    drop(sent);
    assert_eq!(next(&mut child).await, (Kind::Cancel, 2));
    assert!(channel.shared.state.lock().waiting.is_empty());
}

#[tokio::test]
async fn a_small_call_passes_a_queue_of_large_ones() {
    let (channel, mut child) = connect();
    let _large = [send(&channel, HUGE_BYTES), send(&channel, HUGE_BYTES)];
    child.readable().await.unwrap();
    let _small = send(&channel, 1);
    let order = [next(&mut child).await.1, next(&mut child).await.1, next(&mut child).await.1];
    assert_eq!(order, [1, 3, 2]);
}

#[tokio::test]
async fn a_length_over_the_limit_closes_the_channel() {
    let (channel, mut child) = connect();
    let call = send(&channel, 1);
    next(&mut child).await;
    child.write_all(&[&[Kind::Answer as u8][..], &[0xff; 12]].concat()).await.unwrap();
    assert!(matches!(call.await, Err(LinkError::Broken(_))));
}
