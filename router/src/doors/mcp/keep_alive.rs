//! Keeps the connection of a long call from looking dead, to its client and to any proxy between.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use tokio::time::timeout;

/// Below the 5 s for which httpx, by default, waits for the next byte.
pub(super) const EVERY: Duration = Duration::from_secs(4);
const EVENT_STREAM: &str = "text/event-stream";
const COMMENT: Bytes = Bytes::from_static(b":\n\n");

/// A reply that is not ready in time becomes a stream of comments, with that reply as its last event.
/// A request that is refused is refused sooner, so the status is known to be 200.
pub(super) async fn while_waiting(mut replying: BoxFuture<'static, Response>) -> Response {
    if let Ok(response) = timeout(EVERY, &mut replying).await {
        return response;
    }
    let comment = || stream::iter([Ok::<_, Infallible>(COMMENT)]).map_err(axum::Error::new).boxed();
    let rest = stream::unfold(Some(replying), move |replying| async move {
        let mut replying = replying?;
        Some(match timeout(EVERY, &mut replying).await {
            Ok(response) => (as_events(response), None),
            Err(_) => (comment(), Some(replying)),
        })
    });
    let body = Body::from_stream(comment().chain(rest.flatten()));
    ([(CONTENT_TYPE, EVENT_STREAM), (CACHE_CONTROL, "no-cache")], body).into_response()
}

fn as_events(response: Response) -> BoxStream<'static, Result<Bytes, axum::Error>> {
    let is_a_stream = response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == EVENT_STREAM);
    let chunks = response.into_body().into_data_stream();
    if is_a_stream {
        return chunks.boxed();
    }
    let text = |text: &'static str| stream::iter([Ok(Bytes::from(text))]);
    text("data: ").chain(chunks.map_ok(on_one_line)).chain(text("\n\n")).boxed()
}

/// A line break would end the event. In JSON it can only be spacing.
fn on_one_line(json: Bytes) -> Bytes {
    let is_a_break = |byte: &u8| b"\r\n".contains(byte);
    if json.iter().any(is_a_break) {
        json.iter().copied().filter(|byte| !is_a_break(byte)).collect()
    } else {
        json
    }
}
