//! `GET /v1/calls/{id}/result` and `DELETE /v1/calls/{id}`.

use std::time::Duration;

use axum::extract::{Path, State};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use skillway_pipeline::outcome::{Code, Outcome};

use super::extract::{App, Parameters, Who};
use super::openapi::{Described, Operation, describe_outcome};
use crate::answers;
use crate::api::calls::{Cancelled, Wait};
use crate::refusal::Reply;

pub(super) struct Fetched(Outcome);

impl IntoResponse for Fetched {
    fn into_response(self) -> Response {
        answers::response(self.0, || true)
    }
}

impl Described for Fetched {
    fn describe(operation: &mut Operation) {
        describe_outcome(operation);
    }
}

pub(super) async fn fetch(
    State(shared): App,
    Extension(caller): Who,
    Path(id): Path<String>,
    Parameters(Wait { wait_ms }): Parameters<Wait>,
) -> Fetched {
    let result = shared.pipeline.result(&caller, &id, Duration::from_millis(wait_ms)).await;
    Fetched(result.and_then(|result| result.outcome))
}

pub(super) async fn cancel(
    State(shared): App,
    Extension(caller): Who,
    Path(id): Path<String>,
) -> Reply<Cancelled> {
    let outcome = shared.pipeline.cancel(&caller, &id).await?.outcome;
    Ok(Json(Cancelled {
        ok: true,
        call_id: id,
        cancelled: outcome.as_ref().is_err_and(|failure| failure.error == Code::CallDenied),
        outcome: serde_json::from_slice(&answers::body_of(&outcome)).unwrap_or_default(),
    }))
}
