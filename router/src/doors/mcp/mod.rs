//! The MCP door. It issues no session ids, so any router can take any request.

mod authorization;
mod changes;
mod keep_alive;
mod links;
mod long_result;
mod names;
mod own_tool;
mod plain;
mod reply;
mod request;
mod result_tool;
mod search_mode;
mod server;
mod tasks;
mod tool_call;
mod wrapped;

use std::sync::{Arc, OnceLock};

pub(crate) use authorization::{challenge, resource_metadata};
use axum::Extension;
use axum::body::Body;
use axum::extract::{Query, Request};
use axum::response::Response;
use bytes::Bytes;
use changes::Changes;
use futures_util::FutureExt;
use http::{HeaderMap, Uri};
use http_body_util::BodyExt;
use hyper::body::Frame;
pub(crate) use plain::PlainCall;
use request::{Cancellable, cancellation_key};
use rmcp::model::RequestId;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use serde::Deserialize;
use serde_json::value::RawValue;
use server::Server;
use skillway_control::body;
use skillway_control::catalog::Filters;
use skillway_control::refusal::{Refusal, bad_query};
use skillway_control::routes::Who;
use skillway_control::state::RouterState;
use skillway_pipeline::identity::Caller;
use skillway_pipeline::memory_budget::RESULTS;
use skillway_proto::MAX_ARGUMENT_BYTES;

type Service = StreamableHttpService<Server, NeverSessionManager>;

/// What the handler needs from the HTTP request.
#[derive(Clone)]
struct Incoming {
    caller: Arc<Caller>,
    /// The same without any user that `_meta` names, which a cancellation does not repeat.
    sender: Arc<Caller>,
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
pub(crate) struct Door {
    service: Arc<Service>,
    cancellable: Arc<Cancellable>,
    changes: Arc<Changes>,
}

impl Door {
    pub(crate) fn new(shared: Arc<RouterState>) -> Self {
        // The port's own guard has judged Host and Origin by now.
        let config = StreamableHttpServerConfig::default()
            .with_legacy_session_mode(false)
            .with_json_response(true)
            .with_sse_keep_alive(Some(keep_alive::EVERY));
        let config = config.disable_allowed_hosts().with_max_request_body_bytes(MAX_ARGUMENT_BYTES);
        let cancellable = Arc::<Cancellable>::default();
        let changes = Changes::new(shared.clone());
        let server = Server { shared, cancellable: cancellable.clone(), changes: changes.clone() };
        let service =
            StreamableHttpService::new(move || Ok(server.clone()), Arc::default(), config);
        Self { service: service.into(), cancellable, changes }
    }

    pub(crate) async fn get(self, headers: HeaderMap) -> Response {
        self.changes.announce(headers).await
    }

    pub(crate) async fn post(
        self,
        Extension(caller): Who,
        request: Request,
    ) -> Result<Response, Refusal> {
        post(self.service, self.cancellable, caller, request).await
    }
}

/// Many clients are configured with `/mcp/`, and not all of them follow a redirect.
pub(crate) fn drop_trailing_slash(uri: &mut Uri) {
    if !["/mcp/", "/.well-known/oauth-protected-resource/mcp/"].contains(&uri.path()) {
        return;
    }
    let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    let mut parts = uri.clone().into_parts();
    parts.path_and_query = format!("{}{query}", uri.path().trim_end_matches('/')).parse().ok();
    if let Ok(trimmed) = Uri::from_parts(parts) {
        *uri = trimmed;
    }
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
    let raw = envelope.filter(|_| is_a_call).and_then(|envelope| envelope.params?.arguments);
    let arguments = raw.map(|raw| body.slice_ref(raw.get().as_bytes())).unwrap_or_default();
    if !arguments.is_empty() {
        // rmcp is spared them, so that whatever is wrong with them gets the same answer as at other doors.
        let start = arguments.as_ptr() as usize - body.as_ptr() as usize;
        body = [&body[..start], b"{}", &body[start + arguments.len()..]].concat().into();
        head.headers.remove(http::header::CONTENT_LENGTH);
    }
    let exact_result = Arc::<OnceLock<(String, Bytes)>>::default();
    head.extensions.insert(Incoming {
        sender: caller.clone(),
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
