//! How routes other than calls say no.

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::header::RETRY_AFTER;
use http::{HeaderValue, StatusCode};
use skillway_contracts::{Version, parse_version};
use skillway_pipeline::outcome::{Code, Failure, Meta};
use skillway_registry::RolloutError;

use crate::api::calls::{CallError, ErrorBody};

pub(crate) type Reply<T> = Result<Json<T>, Refusal>;

pub enum Refusal {
    Call(Failure),
    Other { status: StatusCode, error: &'static str, detail: String, hint: &'static str },
}

pub fn bad_request(detail: impl Into<String>) -> Failure {
    Failure::new(Code::InvalidParameters, detail).hint("Correct the request.")
}

impl Refusal {
    pub fn not_found(detail: impl Into<String>, hint: &'static str) -> Self {
        Self::Other {
            status: StatusCode::NOT_FOUND,
            error: "not_found",
            detail: detail.into(),
            hint,
        }
    }

    pub(crate) fn not_now(detail: String) -> Self {
        Self::Other { status: StatusCode::CONFLICT, error: "not_allowed_now", detail, hint: "" }
    }

    /// The request is sound, but the state of a release does not allow it.
    pub(crate) fn conflict(detail: impl Into<String>, hint: &'static str) -> Self {
        Self::Other {
            status: StatusCode::CONFLICT,
            error: "rollout_conflict",
            detail: detail.into(),
            hint,
        }
    }
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        Self::Call(failure)
    }
}

impl From<skillway_registry::Error> for Refusal {
    fn from(error: skillway_registry::Error) -> Self {
        Failure::new(Code::Unavailable, error.to_string())
            .hint("Once it is back, check how things stand: a change may have been made.")
            .into()
    }
}

impl From<RolloutError> for Refusal {
    fn from(error: RolloutError) -> Self {
        match error {
            RolloutError::BadPercent(_) | RolloutError::BadSteps | RolloutError::GraceTooLong => {
                bad_request(error.to_string()).into()
            }
            _ => Self::conflict(error.to_string(), "See skillway rollout status."),
        }
    }
}

impl From<crate::market::Objection> for Refusal {
    fn from(objection: crate::market::Objection) -> Self {
        Self::not_now(objection.0)
    }
}

impl From<skillway_callstore::Error> for Refusal {
    fn from(error: skillway_callstore::Error) -> Self {
        Failure::new(Code::Unavailable, error.summary())
            .hint("An admin can see why with skillway status.")
            .into()
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        match self {
            Self::Call(failure) => failure_response(failure),
            Self::Other { status, error, detail, hint } => {
                let body = ErrorBody { ok: false, error: error.into(), detail, hint: hint.into() };
                (status, Json(body)).into_response()
            }
        }
    }
}

pub fn bad_query(detail: impl Into<String>) -> Failure {
    Failure::new(Code::InvalidParameters, detail).hint("Correct the query.")
}

fn failure_response(failure: Failure) -> Response {
    let status = StatusCode::from_u16(failure.error.parts().1).unwrap_or(StatusCode::BAD_GATEWAY);
    let mut response = (status, Json(CallError { ok: false, details: &failure })).into_response();
    if let Some(milliseconds) = failure.retry_after_ms {
        response.headers_mut().insert(RETRY_AFTER, milliseconds.div_ceil(1000).into());
    }
    with_version(response, &failure.meta)
}

pub fn with_version(mut response: Response, meta: &Meta) -> Response {
    for (name, text) in [("x-skill-version", &meta.version), ("x-skill-build", &meta.build)] {
        if !text.is_empty()
            && let Ok(value) = HeaderValue::try_from(text)
        {
            response.headers_mut().insert(name, value);
        }
    }
    response
}

pub(crate) fn version_in(text: &str) -> Result<Version, Failure> {
    parse_version(text).map_err(|error| bad_request(format!("the version {error}")))
}
