//! The console's files, and the routes that feed its pages.

pub(super) mod deployments;
pub(super) mod fleet;
pub(super) mod market;
pub(super) mod releases;
pub(super) mod sandbox;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
pub use sandbox::Sandbox;

use super::{App, Who};
use crate::api::console::Me;
use crate::refusal::Refusal;

pub(super) async fn asset(uri: http::Uri) -> Result<Response, Refusal> {
    let found =
        skillway_console::asset(uri.path().strip_prefix("/console/").unwrap_or("index.html"));
    let (kind, content) =
        found.ok_or_else(|| Refusal::not_found("the console has no such file", ""))?;
    let headers = [
        (CONTENT_TYPE, kind),
        (CONTENT_SECURITY_POLICY, skillway_console::POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "no-referrer"),
        (CACHE_CONTROL, "no-cache"),
    ];
    Ok((headers, content).into_response())
}

pub(super) async fn me(
    State(shared): App,
    Extension(caller): Who,
    Extension(sandbox): Extension<Option<Sandbox>>,
) -> Json<Me> {
    let has_history = shared.pipeline.store.history().is_some();
    let config = shared.settings.config.borrow().clone();
    Json(Me {
        name: caller.name.clone(),
        user: caller.user.clone(),
        team: caller.team.clone(),
        admin: caller.admin,
        anonymous: caller.is_anonymous(),
        call_port: shared.call_port.get().copied(),
        sandbox: sandbox.is_some(),
        call_log: shared.log_path.is_some() || has_history,
        history: has_history,
        untroubled_share: config
            .history
            .untroubled_share
            .filter(|_| has_history)
            .map_or(1.0, |share| share.0),
        public_url: config.public_url.clone(),
        version: env!("CARGO_PKG_VERSION"),
    })
}
