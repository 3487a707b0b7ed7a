//! A call's outcome over HTTP, for the door and for the routes that fetch it later.

use axum::response::{IntoResponse, Response};
use http::header::{CONTENT_TYPE, LOCATION};
use http::{HeaderValue, StatusCode};
use skillway_pipeline::memory_budget::RESULTS;
use skillway_pipeline::outcome::{Answer, Outcome};

use crate::api::calls::CallError;
use crate::refusal::{Refusal, with_version};

fn body_of_answer(answer: &Answer) -> Vec<u8> {
    // The result is known to be JSON, so it is set in place without being read again.
    let meta = serde_json::to_vec(&answer.meta).unwrap_or_default();
    [br#"{"ok":true,"result":"#, &answer.result[..], br#","meta":"#, &meta, b"}"].concat()
}

pub(crate) fn body_of(outcome: &Outcome) -> Vec<u8> {
    match outcome {
        Ok(answer) => body_of_answer(answer),
        Err(failure) => {
            serde_json::to_vec(&CallError { ok: false, details: failure }).unwrap_or_default()
        }
    }
}

/// A pending call is a 202 only for a client that `expects_pending`, since others take any 2xx for a result.
pub fn response(outcome: Outcome, expects_pending: impl FnOnce() -> bool) -> Response {
    match outcome {
        Ok(answer) => {
            let mut response = Response::new(RESULTS.count(body_of_answer(&answer)).into());
            response
                .headers_mut()
                .insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
            with_version(response, &answer.meta)
        }
        Err(failure) if failure.is_pending() => {
            let location =
                HeaderValue::try_from(format!("/v1/calls/{}/result", failure.meta.call_id));
            let mut response = Refusal::from(failure).into_response();
            response.headers_mut().extend(location.ok().map(|location| (LOCATION, location)));
            if expects_pending() {
                *response.status_mut() = StatusCode::ACCEPTED;
            }
            response
        }
        Err(failure) => Refusal::from(failure).into_response(),
    }
}
