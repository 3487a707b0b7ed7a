//! Telling clients that a list has changed.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt, stream};
use http::header::{ACCEPT, CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderMap, StatusCode};
use serde_json::json;
use skillway_control::state::RouterState;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::wrapped;

/// A fleet that is starting changes the list many times a second, and clients list again each time.
const SETTLE: Duration = Duration::from_millis(200);
const KEEP_ALIVE: Duration = Duration::from_secs(15);
/// Resources and prompts are not in the registry, so their workers are asked, while any client listens.
const ASK_WORKERS_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(super) enum List {
    Tools,
    Resources,
    Prompts,
}

impl List {
    fn name(self) -> &'static str {
        match self {
            Self::Tools => "tools",
            Self::Resources => "resources",
            Self::Prompts => "prompts",
        }
    }
}

/// Each of them changes when that list of any wrapped server does.
#[derive(Clone, Default)]
struct ListVersions {
    resources: String,
    prompts: String,
}

pub(super) struct Changes {
    shared: Arc<RouterState>,
    /// All listeners share one round of asking.
    last_asked: Mutex<Option<(Instant, ListVersions)>>,
}

impl Changes {
    pub(super) fn new(shared: Arc<RouterState>) -> Arc<Self> {
        Arc::new(Self { shared, last_asked: Mutex::default() })
    }

    async fn versions(&self) -> ListVersions {
        let mut last_asked = self.last_asked.lock().await;
        if let Some((_, versions)) =
            last_asked.as_ref().filter(|(at, _)| at.elapsed() < ASK_WORKERS_EVERY)
        {
            return versions.clone();
        }
        let mut versions = ListVersions::default();
        for (_, description) in wrapped::describe_servers(&self.shared, |_| true).await {
            versions.resources += description["resources"].as_str().unwrap_or_default();
            versions.prompts += description["prompts"].as_str().unwrap_or_default();
        }
        *last_asked = Some((Instant::now(), versions.clone()));
        versions
    }

    fn of_tools(&self) -> impl Stream<Item = List> + use<> {
        let routing = self.shared.pipeline.routing.clone();
        let start = routing.table.load().fingerprint();
        stream::unfold(start, move |known| {
            let routing = routing.clone();
            async move {
                routing.listing_changed(Some(known)).await;
                sleep(SETTLE).await;
                Some((List::Tools, routing.table.load().fingerprint()))
            }
        })
    }

    /// Yields each list that has changed, and ends when the router drains.
    pub(super) async fn follow(self: Arc<Self>) -> impl Stream<Item = List> {
        let of_tools = self.of_tools();
        let closing = self.shared.closing.clone().cancelled_owned();
        let start = (self.versions().await, self);
        let of_servers = stream::unfold(start, |(known, changes)| async move {
            sleep(ASK_WORKERS_EVERY).await;
            // A task of its own, so that a client which reads slowly does not hold the others' turn.
            let asker = changes.clone();
            let versions = tokio::spawn(async move { asker.versions().await }).await.ok()?;
            let changed = [
                (versions.resources != known.resources).then_some(List::Resources),
                (versions.prompts != known.prompts).then_some(List::Prompts),
            ];
            Some((stream::iter(changed.into_iter().flatten()), (versions, changes)))
        });
        stream::select(of_tools, of_servers.flatten()).take_until(closing)
    }

    /// How revisions before 2026-07-28 hear of changes. rmcp serves this stream only within a session.
    pub(super) async fn announce(self: Arc<Self>, headers: HeaderMap) -> Response {
        let header =
            |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        if !header(ACCEPT.as_str()).contains("text/event-stream")
            || header("mcp-protocol-version") >= "2026-07-28"
        {
            return (
                StatusCode::METHOD_NOT_ALLOWED,
                [("allow", "POST")],
                "This is an MCP endpoint.\n",
            )
                .into_response();
        }
        let comment = || String::from(":\n\n");
        let events = stream::unfold(self.follow().await.boxed(), move |mut changes| async move {
            let event = match timeout(KEEP_ALIVE, changes.next()).await {
                Ok(list) => {
                    let method = format!("notifications/{}/list_changed", list?.name());
                    format!("data: {}\n\n", json!({"jsonrpc": "2.0", "method": method}))
                }
                Err(_) => comment(),
            };
            Some((event, changes))
        });
        let body =
            Body::from_stream(stream::iter([comment()]).chain(events).map(Ok::<_, Infallible>));
        ([(CONTENT_TYPE, "text/event-stream"), (CACHE_CONTROL, "no-cache")], body).into_response()
    }
}
