//! A worker's `/healthz` and `/readyz`.

use anyhow::Context;
use axum::http::StatusCode;
use axum::routing::get;
use tokio::net::TcpListener;
use tokio::sync::watch;

use crate::output::note;

/// What keeps the worker from being ready.
pub(super) struct Readiness(watch::Sender<Vec<String>>);

impl Readiness {
    /// With an address, it answers there for as long as the process runs.
    pub(super) async fn start(address: Option<&str>) -> anyhow::Result<Self> {
        let (sender, obstacles) = watch::channel(vec!["starting".to_owned()]);
        let Some(address) = address else { return Ok(Self(sender)) };
        let listener = TcpListener::bind(address)
            .await
            .with_context(|| format!("cannot listen on {address}"))?;
        note(format_args!("health at http://{}", listener.local_addr()?));
        let ready = async move || match &obstacles.borrow()[..] {
            [] => (StatusCode::OK, "ready\n".to_owned()),
            obstacles => (StatusCode::SERVICE_UNAVAILABLE, obstacles.join("\n") + "\n"),
        };
        let routes = axum::Router::new()
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(ready));
        tokio::spawn(axum::serve(listener, routes).into_future());
        Ok(Self(sender))
    }

    pub(super) fn set(&self, obstacles: Vec<String>) {
        self.0.send_replace(obstacles);
    }
}
