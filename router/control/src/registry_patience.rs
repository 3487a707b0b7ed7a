//! Asking the registry for what a page can do without.

use std::time::Duration;

use skillway_pipeline::Pipeline;

const TIMEOUT: Duration = Duration::from_millis(1500);

/// What `request` gives, or `None` if the registry is away.
pub(crate) async fn unless_away<T, E>(
    pipeline: &Pipeline,
    request: impl Future<Output = Result<T, E>>,
) -> Option<T> {
    if !pipeline.routing.freshness.borrow().is_up() {
        return None;
    }
    tokio::time::timeout(TIMEOUT, request).await.ok()?.ok()
}
