//! How routes other than calls say no.

use axum::Json;
use axum::extract::Query;
use axum::extract::rejection::QueryRejection;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use serde_json::{Value, json};
use skillway_registry::RolloutError;

use crate::call::{Code, Failure};

pub(super) type Reply = Result<Json<Value>, Refusal>;

pub(super) enum Refusal {
    Call(Failure),
    Other { status: StatusCode, error: &'static str, detail: String, hint: &'static str },
}

pub(super) fn bad_request(detail: impl Into<String>) -> Failure {
    Failure::new(Code::InvalidParameters, detail).hint("Correct the request.")
}

pub(super) fn query<T>(query: Result<Query<T>, QueryRejection>) -> Result<T, Failure> {
    query.map(|query| query.0).map_err(|error| bad_request(error.body_text()))
}

impl Refusal {
    pub(super) fn not_found(detail: impl Into<String>, hint: &'static str) -> Self {
        Self::Other {
            status: StatusCode::NOT_FOUND,
            error: "not_found",
            detail: detail.into(),
            hint,
        }
    }

    /// The request is sound, but the state of a release does not allow it.
    pub(super) fn conflict(detail: impl Into<String>, hint: &'static str) -> Self {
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
        Self::Other {
            status: StatusCode::CONFLICT,
            error: "not_allowed_now",
            detail: objection.0,
            hint: "",
        }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        match self {
            Self::Call(failure) => failure.into_response(),
            Self::Other { status, error, detail, hint } => {
                (status, Json(json!({"ok": false, "error": error, "detail": detail, "hint": hint})))
                    .into_response()
            }
        }
    }
}
