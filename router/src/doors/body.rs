//! Reading a request's body, within limits on its size, its time and the memory of all bodies together.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Body;
use serde::de::DeserializeOwned;
use skillway_proto::MAX_ARGUMENT_BYTES;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::refusal::bad_request;
use crate::call::{Code, Failure};
use crate::pipeline::too_large;

const TIMEOUT: Duration = Duration::from_secs(30);
/// A body this small takes no room, so that large ones cannot crowd out ordinary calls.
const FREE_BYTES: usize = 8 << 10;
const ROOM_BYTES: usize = 128 << 20;

static ROOM: Semaphore = Semaphore::const_new(ROOM_BYTES);

/// Gives its room back when the call has no more use for it.
struct Held(Vec<u8>, Option<SemaphorePermit<'static>>);

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Held {
    fn push(&mut self, chunk: &[u8], limit: usize) -> Result<(), Failure> {
        let (length, taken) =
            (self.0.len() + chunk.len(), self.1.as_ref().map_or(0, SemaphorePermit::num_permits));
        if length > limit {
            return Err(too_large());
        }
        if length > FREE_BYTES {
            let full = |_| {
                Failure::overloaded(format!(
                    "large requests already take this router's {} MiB",
                    ROOM_BYTES >> 20
                ))
            };
            let more = ROOM.try_acquire_many((length - taken) as u32).map_err(full)?;
            match &mut self.1 {
                Some(permit) => permit.merge(more),
                None => self.1 = Some(more),
            }
        }
        self.0.extend_from_slice(chunk);
        Ok(())
    }
}

pub(super) async fn read(
    mut body: impl Body<Data = Bytes> + Unpin,
    limit: usize,
) -> Result<Bytes, Failure> {
    let broken = |cause: &str| {
        Failure::new(Code::InvalidParameters, format!("the body {cause}"))
            .hint("Send the request again.")
    };
    let reading = async {
        let mut held = Held(Vec::new(), None);
        while let Some(frame) = body.frame().await {
            let chunk = frame.map_err(|_| broken("was cut off"))?.into_data().unwrap_or_default();
            if held.0.is_empty() && chunk.len() <= FREE_BYTES && body.is_end_stream() {
                return Ok(chunk);
            }
            held.push(&chunk, limit)?;
        }
        Ok(Bytes::from_owner(held))
    };
    tokio::time::timeout(TIMEOUT, reading)
        .await
        .unwrap_or_else(|_| Err(broken("did not arrive in 30 s")))
}

/// A body of JSON, whatever its content type says. An empty one reads as `{}`.
pub(super) async fn json<T: DeserializeOwned>(body: axum::body::Body) -> Result<T, Failure> {
    let body = read(body, MAX_ARGUMENT_BYTES).await?;
    let value = skillway_contracts::json::parse_file(if body.is_empty() { b"{}" } else { &body });
    let value = value.map_err(|error| bad_request(format!("the body is not JSON: {error}")))?;
    serde_path_to_error::deserialize(value).map_err(|error| {
        bad_request(skillway_contracts::text::clip(
            error.to_string().trim_start_matches(".: "),
            400,
        ))
    })
}
