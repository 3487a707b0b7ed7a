//! The HTTP door.

use std::sync::Arc;

use axum::response::{IntoResponse, Response};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue};
use hyper::body::Incoming;
use skillway_control::body;
use skillway_control::refusal::{Refusal, with_version};
use skillway_control::state::RouterState;
use skillway_pipeline::identity::Caller;
use skillway_pipeline::memory_budget::RESULTS;
use skillway_pipeline::outcome::{Answer, Failure};
use skillway_proto::MAX_ARGUMENT_BYTES;

use crate::doors;

pub(crate) async fn call(
    shared: &RouterState,
    caller: Result<Arc<Caller>, Failure>,
    skill: &str,
    headers: &HeaderMap,
    body: Incoming,
) -> Response {
    let outcome = match caller {
        Ok(caller) => {
            doors::run(
                shared,
                doors::begin(shared, "http", skill, headers, caller),
                headers,
                body::read(body, MAX_ARGUMENT_BYTES),
            )
            .await
        }
        Err(failure) => {
            body::discard(body);
            doors::begin(shared, "http", skill, headers, Caller::anonymous(false))
                .finish(Err(failure))
        }
    };
    outcome.map(success).map_err(Refusal::from).into_response()
}

fn success(answer: Answer) -> Response {
    // The result is known to be JSON, so it is set in place without being read again.
    let meta = serde_json::to_vec(&answer.meta).unwrap_or_default();
    let body =
        [br#"{"ok":true,"result":"#, &answer.result[..], br#","meta":"#, &meta, b"}"].concat();
    let mut response = Response::new(RESULTS.count(body).into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    with_version(response, &answer.meta)
}
