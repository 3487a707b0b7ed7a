//! The HTTP door.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{FromRequestParts, Path, Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get, post};
use axum::{Json, Router};
use bytes::Bytes;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, StatusCode};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde::Serialize;
use skillway_proto::MAX_ARGUMENT_BYTES;

use super::port::Role;
use super::{Shared, catalog, discovery, mcp, rollouts, status};
use crate::call::{Answer, Code, Failure, Meta};
use crate::pipeline::too_large;

const BODY_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) fn routes(shared: Arc<Shared>, role: Role, is_loopback: bool) -> Router {
    let mut routes = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(status::ready))
        .route("/v1/tools", get(discovery::tools))
        .route("/v1/search", get(discovery::search))
        .route("/v1/skills", get(catalog::list))
        .route("/v1/skills/{id}", get(catalog::show));
    if role != Role::Admin {
        routes = routes
            .route("/v1/skills/{id}/call", post(call))
            .route("/mcp", mcp::routes(shared.clone()));
    }
    if role != Role::Calls {
        routes = routes.route("/metrics", get(status::metrics));
    }
    routes = match (role, is_loopback) {
        (Role::Calls, _) => routes,
        (_, true) => routes
            .route("/v1/admin/status", get(status::report))
            .route("/v1/admin/rollouts/{id}", get(rollouts::show))
            .route("/v1/admin/rollouts/{id}/{action}", post(rollouts::change)),
        (_, false) => routes.route("/v1/admin/{*rest}", any(async || admin_is_local())),
    };
    let lost = async || {
        let hint = "Calls are POST /v1/skills/{id}/call. If the router has --admin-listen, admin routes are there.";
        refusal(StatusCode::NOT_FOUND, "not_found", "there is no such route", hint)
    };
    let wrong_method = async || {
        refusal(
            StatusCode::METHOD_NOT_ALLOWED,
            "method_not_allowed",
            "this route takes another method",
            "Use POST to act and GET to read.",
        )
    };
    routes.fallback(lost).method_not_allowed_fallback(wrong_method).with_state(shared)
}

fn admin_is_local() -> Failure {
    Failure::new(Code::PermissionDenied, "admin routes are served on loopback only")
        .hint("Start the router with --admin-listen 127.0.0.1:7401.")
}

/// An error on a route that is not a call.
pub(super) fn refusal(status: StatusCode, error: &str, detail: &str, hint: &str) -> Response {
    (status, Json(serde_json::json!({"ok": false, "error": error, "detail": detail, "hint": hint})))
        .into_response()
}

pub(super) async fn read_body(body: axum::body::Body) -> Result<Bytes, Failure> {
    let broken = |cause: &str| {
        Failure::new(Code::InvalidParameters, format!("the body {cause}"))
            .hint("Send the request again.")
    };
    match tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, MAX_ARGUMENT_BYTES).collect()).await
    {
        Ok(Ok(collected)) => Ok(collected.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
        Ok(Err(_)) => Err(broken("was cut off")),
        Err(_) => Err(broken("did not arrive in 30 s")),
    }
}

async fn call(State(shared): State<Arc<Shared>>, request: Request) -> Result<Answer, Failure> {
    let (mut head, body) = request.into_parts();
    // A name that is not UTF-8 is simply one that no skill has.
    let skill = Path::<String>::from_request_parts(&mut head, &())
        .await
        .map_or_else(|_| "\u{fffd}".into(), |path| path.0);
    shared.call("http", &skill, &head.headers, read_body(body), None).await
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
        with_version(([(CONTENT_TYPE, "application/json")], body).into_response(), &self.meta)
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
