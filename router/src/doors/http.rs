//! The HTTP door.

use std::borrow::Cow;
use std::sync::Arc;

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderValue, StatusCode};
use hyper::body::Incoming;
use serde::Serialize;
use skillway_proto::MAX_ARGUMENT_BYTES;

use super::{Shared, body};
use crate::call::{Answer, Failure, Meta, Outcome};
use crate::identity::Caller;
use crate::room::RESULTS;

/// The skill that `/v1/skills/{id}/call` names. One that is not UTF-8 is simply a name that no skill has.
pub(super) fn skill_in(path: &str) -> Option<Cow<'_, str>> {
    let name = path
        .strip_prefix("/v1/skills/")?
        .strip_suffix("/call")
        .filter(|name| !name.is_empty() && !name.contains('/'))?;
    Some(percent_encoding::percent_decode_str(name).decode_utf8_lossy())
}

pub(super) async fn call(
    shared: &Shared,
    caller: Result<Arc<Caller>, Failure>,
    skill: &str,
    headers: &HeaderMap,
    body: Incoming,
) -> Outcome {
    match caller {
        Ok(caller) => {
            shared
                .call(
                    shared.begin("http", skill, headers, caller),
                    headers,
                    body::read(body, MAX_ARGUMENT_BYTES),
                )
                .await
        }
        Err(failure) => {
            body::discard(body);
            shared.begin("http", skill, headers, Caller::anonymous(false)).finish(Err(failure))
        }
    }
}

fn with_version(mut response: Response, meta: &Meta) -> Response {
    if let Some(version) =
        HeaderValue::try_from(&meta.version).ok().filter(|version| !version.is_empty())
    {
        response.headers_mut().insert("x-skill-version", version);
    }
    response
}

impl IntoResponse for Answer {
    fn into_response(self) -> Response {
        // The result is known to be JSON, so it is set in place without being read again.
        let meta = serde_json::to_vec(&self.meta).unwrap_or_default();
        let body =
            [br#"{"ok":true,"result":"#, &self.result[..], br#","meta":"#, &meta, b"}"].concat();
        let mut response = Response::new(RESULTS.count(body).into());
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        with_version(response, &self.meta)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        #[derive(Serialize)]
        struct Body<'a> {
            ok: bool,
            #[serde(flatten)]
            failure: &'a Failure,
        }
        let status = StatusCode::from_u16(self.error.parts().1).unwrap_or(StatusCode::BAD_GATEWAY);
        let mut response = (status, Json(Body { ok: false, failure: &self })).into_response();
        if let Some(milliseconds) = self.retry_after_ms {
            response.headers_mut().insert(RETRY_AFTER, milliseconds.div_ceil(1000).into());
        }
        with_version(response, &self.meta)
    }
}
