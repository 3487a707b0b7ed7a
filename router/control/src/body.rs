//! Reading a request's body, within limits on its size and its time.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Body;
use serde::de::DeserializeOwned;
use skillway_pipeline::memory_budget::REQUESTS;
use skillway_pipeline::outcome::{Code, Failure, too_large};
use skillway_proto::MAX_ARGUMENT_BYTES;
use tokio::time::{Instant, timeout, timeout_at};

use crate::refusal::bad_request;

/// The arguments, and what gRPC or MCP put around them.
pub const MAX_ENVELOPE_BYTES: usize = MAX_ARGUMENT_BYTES + (64 << 10);
/// A body has this long, and a millisecond more for each byte that has come, up to `MAX_TIME`.
const FIRST_TIME: Duration = Duration::from_secs(5);
const MAX_TIME: Duration = Duration::from_secs(30);

pub async fn read(
    mut body: impl Body<Data = Bytes, Error: Send> + Unpin + Send + 'static,
    limit: usize,
) -> Result<Bytes, Failure> {
    let broken = |cause: &str| {
        Failure::new(Code::InvalidParameters, format!("the body {cause}"))
            .hint("Send the request again.")
    };
    let mut held = REQUESTS.buffer();
    let announced = body.size_hint().lower();
    let started = Instant::now();
    let refusal = loop {
        let length = held.as_ref().len();
        if announced > limit as u64 {
            break too_large();
        }
        let deadline = started + MAX_TIME.min(FIRST_TIME + Duration::from_millis(length as u64));
        let Some(frame) = timeout_at(deadline, body.frame())
            .await
            .map_err(|_| broken("did not arrive in time"))?
        else {
            return Ok(held.freeze());
        };
        let chunk = frame.map_err(|_| broken("was cut off"))?.into_data().unwrap_or_default();
        if length == 0 && chunk.len() <= REQUESTS.free_bytes && body.is_end_stream() {
            return Ok(chunk);
        }
        if length + chunk.len() > limit {
            break too_large();
        }
        if chunk.len() > REQUESTS.free_bytes {
            held.expect(announced as usize);
        }
        if held.push(&chunk).is_err() {
            break REQUESTS.refusal();
        }
    };
    discard(body);
    Err(refusal)
}

/// Many clients write a whole body before they read, and would see a broken pipe in place of the refusal.
pub fn discard(mut body: impl Body<Data = Bytes, Error: Send> + Unpin + Send + 'static) {
    tokio::spawn(timeout(FIRST_TIME, async move { while let Some(Ok(_)) = body.frame().await {} }));
}

/// A body of JSON, whatever its content type says. An empty one reads as `{}`.
pub async fn json<T: DeserializeOwned>(body: axum::body::Body) -> Result<T, Failure> {
    let body = read(body, MAX_ARGUMENT_BYTES).await.map_err(|mut failure| {
        failure.detail = failure.detail.replace("the arguments", "the body");
        failure
    })?;
    let text = if body.is_empty() { b"{}" } else { &body[..] };
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let value = skillway_contracts::json::parse(text);
    let value = value.map_err(|error| bad_request(format!("the body is not JSON: {error}")))?;
    // Only the text has all the digits of a raw member. The value gives the better message.
    if let Ok(typed) = serde_json::from_slice(text) {
        return Ok(typed);
    }
    serde_path_to_error::deserialize(value).map_err(|error| {
        bad_request(skillway_contracts::text::clip(
            error.to_string().trim_start_matches(".: "),
            400,
        ))
    })
}
