//! `/v1/sandbox`: hands uploads to whatever `skillway dev` has set up to run them.

use std::sync::Arc;

use axum::extract::{Path, Request};
use axum::{Extension, Json};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde_json::Value;
use skillway_pipeline::outcome::{Code, Failure};
use subtle::ConstantTimeEq;

use crate::body;
use crate::refusal::{Refusal, Reply, bad_request};

type Runner = dyn Fn(String, Value) -> BoxFuture<'static, Result<Value, String>> + Send + Sync;

/// Runs what the console uploads. It is served on loopback only, and only to those who have its token.
#[derive(Clone)]
pub struct Sandbox {
    token: String,
    run: Arc<Runner>,
}

impl Sandbox {
    /// `run` takes an action's name and the request's body.
    pub fn new<F>(token: String, run: impl Fn(String, Value) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Value, String>> + Send + 'static,
    {
        Self { token, run: Arc::new(move |action, request| run(action, request).boxed()) }
    }
}

pub(crate) async fn run(
    Extension(sandbox): Extension<Option<Sandbox>>,
    Path(action): Path<String>,
    request: Request,
) -> Reply<Value> {
    let sandbox = sandbox.ok_or_else(|| {
        Refusal::not_found(
            "this router runs no uploads",
            "The sandbox is part of skillway dev, on loopback.",
        )
    })?;
    if !request
        .headers()
        .get("x-sandbox-token")
        .is_some_and(|token| token.as_bytes().ct_eq(sandbox.token.as_bytes()).into())
    {
        return Err(Failure::new(Code::PermissionDenied, "X-Sandbox-Token is missing or wrong")
            .hint("Open the link that skillway dev printed.")
            .into());
    }
    let outcome = (sandbox.run)(action, body::json(request.into_body()).await?).await;
    Ok(Json(outcome.map_err(|why| bad_request(why).hint(""))?))
}
