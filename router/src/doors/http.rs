//! The HTTP door.

use std::sync::Arc;

use axum::response::Response;
use http::HeaderMap;
use hyper::body::Incoming;
use skillway_control::state::RouterState;
use skillway_control::{answers, body};
use skillway_pipeline::call::prefers_async;
use skillway_pipeline::identity::Caller;
use skillway_pipeline::outcome::Failure;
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
    let bytes = outcome.as_ref().map_or(0, |answer| answer.result.len());
    let expects_pending = outcome.is_err() && prefers_async(headers);
    skillway_offload::compute(bytes, move || answers::response(outcome, || expects_pending)).await
}
