//! The MCP door. It issues no session ids, so any router can take any request.

mod keep_alive;
mod long_result;
mod own_tool;
mod plain;
mod reply;
mod request;
mod result_tool;
mod search_mode;
mod server;
mod tasks;
mod tool_call;

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Query, Request, State};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use bytes::Bytes;
use futures_util::{FutureExt, Stream, StreamExt, stream};
use http::header::{ACCEPT, CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderMap, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Frame;
pub(crate) use plain::PlainCall;
use request::{Cancellable, cancellation_key};
use rmcp::model::RequestId;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use server::Server;
use skillway_control::body;
use skillway_control::catalog::Filters;
use skillway_control::refusal::{Refusal, bad_query};
use skillway_control::routes::{App, PublicUrl, Who};
use skillway_control::state::RouterState;
use skillway_pipeline::identity::Caller;
use skillway_pipeline::memory_budget::RESULTS;
use skillway_proto::MAX_ARGUMENT_BYTES;
use tokio::time::{sleep, timeout};

/// A fleet that is starting changes the list many times a second, and clients list again each time.
const SETTLE: Duration = Duration::from_millis(200);
const KEEP_ALIVE: Duration = Duration::from_secs(15);

type Service = StreamableHttpService<Server, NeverSessionManager>;

/// What the handler needs from the HTTP request.
#[derive(Clone)]
struct Incoming {
    caller: Arc<Caller>,
    filters: Filters,
    /// Cut from the body, since rmcp's own reading rounds long integers and hides repeated keys.
    arguments: Bytes,
    /// A result that rmcp would round, to be set in the reply in place of the marker that comes with it.
    exact_result: Arc<OnceLock<(String, Bytes)>>,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    method: Option<String>,
    #[serde(borrow)]
    params: Option<Parameters<'a>>,
}

#[derive(Deserialize)]
struct Parameters<'a> {
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
    #[serde(rename = "requestId")]
    request_id: Option<RequestId>,
}

#[derive(Clone)]
pub(crate) struct Door(Arc<Service>, Arc<Cancellable>);

impl Door {
    pub(crate) fn new(shared: Arc<RouterState>) -> Self {
        // The port's own guard has judged Host and Origin by now.
        let config = StreamableHttpServerConfig::default()
            .with_legacy_session_mode(false)
            .with_json_response(true)
            .with_sse_keep_alive(Some(keep_alive::EVERY));
        let config = config.disable_allowed_hosts().with_max_request_body_bytes(MAX_ARGUMENT_BYTES);
        let calls = Arc::<Cancellable>::default();
        let server = Server { shared, cancellable: calls.clone() };
        Self(
            Arc::new(StreamableHttpService::new(
                move || Ok(server.clone()),
                Arc::default(),
                config,
            )),
            calls,
        )
    }

    pub(crate) async fn post(
        self,
        Extension(caller): Who,
        request: Request,
    ) -> Result<Response, Refusal> {
        post(self.0, self.1, caller, request).await
    }
}

/// RFC 9728, by which a client learns where to get a token.
pub(crate) async fn resource_metadata(
    State(shared): App,
    Extension(PublicUrl(url)): Extension<PublicUrl>,
    uri: http::Uri,
) -> Result<Json<Value>, Refusal> {
    let directory = shared.settings.directory.load();
    if directory.is_open() {
        return Err(Refusal::not_found(
            "this router asks for no credentials",
            "Call it without any.",
        ));
    }
    let resource = if uri.path().ends_with("/mcp") { url + "/mcp" } else { url };
    let mut metadata = json!({"resource": resource, "resource_name": "Skillway", "bearer_methods_supported": ["header"]});
    if let issuers @ [_, ..] = &directory.issuers()[..] {
        metadata["authorization_servers"] = json!(issuers);
    }
    Ok(Json(metadata))
}

async fn post(
    service: Arc<Service>,
    calls: Arc<Cancellable>,
    caller: Arc<Caller>,
    request: Request,
) -> Result<Response, Refusal> {
    let (mut head, body) = request.into_parts();
    let Query::<Filters>(filters) =
        Query::try_from_uri(&head.uri).map_err(|error| bad_query(error.body_text()))?;
    let mut body = body::read(body, body::MAX_ENVELOPE_BYTES).await?;
    let envelope = serde_json::from_slice::<Envelope>(&body).ok();
    if let Some(Envelope {
        method: Some(method),
        params: Some(Parameters { request_id: Some(id), .. }),
    }) = &envelope
        && method == "notifications/cancelled"
        && let Some(call) = cancellation_key(&caller, &head.headers, id)
            .and_then(|key| calls.lock().get(&key)?.upgrade())
    {
        call.cancel();
    }
    let is_a_call = envelope.as_ref().is_some_and(|it| it.method.as_deref() == Some("tools/call"));
    let raw = envelope.and_then(|envelope| envelope.params?.arguments);
    let arguments = raw.map(|raw| body.slice_ref(raw.get().as_bytes())).unwrap_or_default();
    if !arguments.is_empty() {
        // rmcp is spared them, so that whatever is wrong with them gets the same answer as at other doors.
        let start = arguments.as_ptr() as usize - body.as_ptr() as usize;
        body = [&body[..start], b"{}", &body[start + arguments.len()..]].concat().into();
        head.headers.remove(http::header::CONTENT_LENGTH);
    }
    let exact_result = Arc::<OnceLock<(String, Bytes)>>::default();
    head.extensions.insert(Incoming {
        caller,
        filters,
        arguments,
        exact_result: exact_result.clone(),
    });
    let replying = ask_rmcp(service, Request::from_parts(head, Body::from(body)), exact_result);
    Ok(if is_a_call { keep_alive::while_waiting(replying.boxed()).await } else { replying.await })
}

async fn ask_rmcp(
    service: Arc<Service>,
    request: Request,
    exact_result: Arc<OnceLock<(String, Bytes)>>,
) -> Response {
    let mut response = service.handle(request).await;
    response.headers_mut().remove(http::header::CONTENT_LENGTH);
    // rmcp writes each message in one frame.
    let restore = move |frame: Frame<Bytes>| match exact_result.get() {
        Some((marker, result)) => frame.map_data(|data| {
            let result = String::from_utf8_lossy(result).replace(['\n', '\r'], " ");
            String::from_utf8_lossy(&data)
                .replacen(&format!("{{\"{marker}\":0}}"), &result, 1)
                .into()
        }),
        None => frame,
    };
    response.map(|body| {
        Body::new(
            body.map_frame(restore)
                .map_frame(|frame| frame.map_data(|data| RESULTS.count(data.into()))),
        )
    })
}

/// Yields whenever the tools that would be listed have changed, and ends when the router drains.
fn list_changes(shared: Arc<RouterState>) -> impl Stream<Item = ()> {
    let routing = shared.pipeline.routing.clone();
    let start = (routing.freshness.subscribe(), routing.table.load().fingerprint());
    let changes = stream::unfold(start, move |(mut updates, known)| {
        let routing = routing.clone();
        async move {
            updates.wait_for(|_| routing.table.load().fingerprint() != known).await.ok()?;
            sleep(SETTLE).await;
            Some(((), (updates, routing.table.load().fingerprint())))
        }
    });
    changes.take_until(shared.closing.clone().cancelled_owned())
}

/// How revisions before 2026-07-28 hear of changes. rmcp serves this stream only within a session.
pub(crate) async fn announce_changes(State(shared): App, headers: HeaderMap) -> Response {
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    if !header(ACCEPT.as_str()).contains("text/event-stream")
        || header("mcp-protocol-version") >= "2026-07-28"
    {
        return (StatusCode::METHOD_NOT_ALLOWED, [("allow", "POST")], "This is an MCP endpoint.\n")
            .into_response();
    }
    let events = stream::unfold(list_changes(shared).boxed(), |mut changes| async {
        match timeout(KEEP_ALIVE, changes.next()).await {
            Ok(change) => change.map(|()| ("data: {\"jsonrpc\":\"2.0\",\"method\":\"notifications/tools/list_changed\"}\n\n", changes)),
            Err(_) => Some((":\n\n", changes)),
        }
    });
    let body =
        Body::from_stream(stream::once(async { ":\n\n" }).chain(events).map(Ok::<_, Infallible>));
    ([(CONTENT_TYPE, "text/event-stream"), (CACHE_CONTROL, "no-cache")], body).into_response()
}
