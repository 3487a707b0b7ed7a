//! MCP's requests, as the router's own.

use std::collections::HashMap;
use std::pin::pin;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use futures_util::StreamExt;
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue};
use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, Implementation, ListToolsResult,
    PaginatedRequestParams, ProgressNotificationParam, RequestId, ServerCapabilities, ServerConfig,
    SubscriptionFilter,
};
use rmcp::service::{RequestContext, SubscriptionContext};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use skillway_contracts::json::{has_long_integer, sha256};
use skillway_contracts::views::{self, Provider};
use skillway_control::catalog::{Mode, listing};
use skillway_control::state::RouterState;
use skillway_pipeline::identity::Caller;
use skillway_pipeline::outcome::{Failure, Outcome};
use skillway_proto::v1::Progress;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::search_mode::Request;
use super::{Incoming, list_changes, reply, search_mode};
use crate::doors;

/// Reports that a slow client has not taken yet. Further ones are dropped.
const PROGRESS_BACKLOG: usize = 64;
/// Each key of `_meta`, and the header that it stands for.
const OPTIONS: [(&str, &str); 9] = [
    ("skillway/version", "x-skill-version"),
    ("skillway/session", "x-session-id"),
    ("skillway/require", "x-skill-require"),
    ("skillway/timeout-ms", "x-skill-timeout-ms"),
    ("skillway/idempotency-key", "idempotency-key"),
    ("skillway/intent", "x-skill-intent"),
    ("skillway/resume", "x-skill-resume"),
    ("traceparent", "traceparent"),
    ("tracestate", "tracestate"),
];

type Context = RequestContext<RoleServer>;

#[derive(Clone)]
pub(super) struct Server(pub(super) Arc<RouterState>, pub(super) Arc<Cancellable>);

/// Calls that `notifications/cancelled` can end. A request id alone could be any client's, so only
/// those that come with an `X-Session-Id` are here.
pub(super) type Cancellable = Mutex<HashMap<String, Weak<CancellationToken>>>;

pub(super) fn cancellation_key(
    caller: &Caller,
    headers: &HeaderMap,
    id: &RequestId,
) -> Option<String> {
    Some(sha256(&[
        caller.name.as_bytes(),
        headers.get("x-session-id")?.as_bytes(),
        json!(id).to_string().as_bytes(),
    ]))
}

fn internal(error: impl ToString) -> ErrorData {
    ErrorData::internal_error(error.to_string(), None)
}

fn typed<T: DeserializeOwned>(value: Value) -> Result<T, ErrorData> {
    serde_json::from_value(value).map_err(internal)
}

/// The request's headers, overridden by its `_meta`, and the rest of what came over HTTP.
fn read(context: &Context) -> Result<(HeaderMap, Incoming), ErrorData> {
    let head: &Parts = context.extensions.get().ok_or_else(|| internal("not an HTTP request"))?;
    let mut headers = head.headers.clone();
    let incoming = head.extensions.get::<Incoming>().ok_or_else(|| internal("not routed"))?;
    for (key, value) in context.meta.iter().filter(|(_, value)| !value.is_null()) {
        let Some((_, header)) = OPTIONS.iter().find(|(known, _)| *known == key.replace('_', "-"))
        else {
            // An option that is passed over, such as a misspelt idempotency key, would fail silently.
            if key.starts_with("skillway/") {
                return Err(ErrorData::invalid_params(
                    format!("{key:?} is not one of {:?}", &OPTIONS.map(|option| option.0)[..7]),
                    None,
                ));
            } else {
                continue;
            }
        };
        let text = match value {
            Value::String(words) if *header == "x-skill-intent" => {
                utf8_percent_encode(words, NON_ALPHANUMERIC).to_string()
            }
            Value::String(text) => text.clone(),
            Value::Array(names) => {
                names.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(",")
            }
            other => other.to_string(),
        };
        let value = HeaderValue::try_from(text)
            .map_err(|_| ErrorData::invalid_params(format!("{key} must be one line"), None))?;
        headers.insert(HeaderName::from_static(header), value);
    }
    Ok((headers, incoming.clone()))
}

impl Server {
    /// `None` if the client has left.
    async fn call(
        &self,
        context: &Context,
        caller: Arc<Caller>,
        skill: &str,
        headers: &HeaderMap,
        arguments: Bytes,
    ) -> Option<Outcome> {
        let (sender, mut reports) = mpsc::channel::<Progress>(PROGRESS_BACKLOG);
        let token = context.meta.get_progress_token();
        let mut call = doors::begin(&self.0, "mcp", skill, headers, caller.clone());
        call.progress = token.is_some().then_some(sender);
        let calling = doors::run(&self.0, call, headers, std::future::ready(Ok(arguments)));
        let mut reached = f64::NEG_INFINITY;
        let mut relay = async |Progress { done, total, message }| {
            // Progress must only rise, though a retry or the next step of a flow starts again.
            if let Some(token) = token.clone().filter(|_| done > reached && done.is_finite()) {
                let mut report = ProgressNotificationParam::new(token, done);
                reached = done;
                report.total = Some(total).filter(|total| *total > 0.0);
                report.message = Some(message).filter(|text| !text.is_empty());
                let _ = context.peer.notify_progress(report).await;
            }
        };
        let relaying = async {
            while let Some(report) = reports.recv().await {
                relay(report).await;
            }
        };
        let cancelled = Arc::new(context.ct.child_token());
        if let Some(key) = cancellation_key(&caller, headers, &context.id) {
            let mut calls = self.1.lock();
            if calls.len() == calls.capacity() {
                calls.retain(|_, call| call.strong_count() > 0);
            }
            calls.insert(key, Arc::downgrade(&cancelled));
        }
        // The channel closes with the call, so every report is out before its answer.
        cancelled.run_until_cancelled(async { tokio::join!(calling, relaying).0 }).await
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        let capabilities =
            ServerCapabilities::builder().enable_tools().enable_tool_list_changed().build();
        ServerConfig::new(capabilities)
            .with_server_info(Implementation::new("skillway", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        context: Context,
    ) -> Result<ListToolsResult, ErrorData> {
        let (headers, Incoming { caller, filters, .. }) = read(&context)?;
        let tools = match filters.mode {
            Some(Mode::Search) => search_mode::tools(),
            None => {
                let listed = listing(&self.0, caller, filters, &headers, |contract| {
                    views::tool(contract, Provider::Mcp, false)
                })
                .await;
                listed.map_err(|failure| internal(&failure.detail))?.0.into()
            }
        };
        // A rollback must show at once, and a session can change what is listed.
        typed(
            json!({"resultType": "complete", "tools": tools, "ttlMs": 0, "cacheScope": "private"}),
        )
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: Context,
    ) -> Result<CallToolResponse, ErrorData> {
        // With progress, the HTTP request is answered long before the call ends.
        let _accepted = self.0.pipeline.work.token();
        let (mut headers, Incoming { caller, filters, arguments, exact_result }) = read(&context)?;
        let meta_tool =
            filters.mode.and_then(|Mode::Search| Request::read(&request.name, &arguments));
        let is_direct = meta_tool.is_none();
        let (skill, arguments) = match meta_tool {
            None => (request.name.into_owned(), arguments),
            Some(Ok(Request::Call { skill, arguments, resume })) => {
                headers.extend(resume.and_then(|token| {
                    Some((HeaderName::from_static("x-skill-resume"), token.parse().ok()?))
                }));
                (skill, arguments)
            }
            Some(Ok(Request::Find { query, limit })) => {
                return respond(
                    search_mode::find(&self.0, caller, filters, &headers, query, limit).await,
                );
            }
            Some(Ok(Request::Describe { skill })) => {
                return respond(search_mode::describe(&self.0, &caller, &headers, &skill));
            }
            Some(Err(failure)) => return respond(Err(failure)),
        };
        match self
            .call(&context, caller, &skill, &headers, arguments)
            .await
            .ok_or_else(|| internal("cancelled"))?
        {
            Err(failure) if is_direct && let Some(error) = reply::unknown_tool(&failure) => {
                Err(error)
            }
            outcome => respond(outcome.map(|answer| {
                let marker = answer.meta.call_id.clone() + "/result";
                let result = answer.result.clone();
                let mut reply = reply::success(answer);
                if reply.get("structuredContent").is_some()
                    && serde_json::from_slice(&result).is_ok_and(has_long_integer)
                {
                    reply["structuredContent"] = json!({&marker: 0});
                    exact_result.get_or_init(|| (marker, result));
                }
                reply
            })),
        }
    }

    fn accepted_subscription_filter(
        &self,
        requested: &SubscriptionFilter,
    ) -> Option<SubscriptionFilter> {
        let filter = SubscriptionFilter::builder();
        Some(
            if requested.tools_list_changed == Some(true) {
                filter.tools_list_changed()
            } else {
                filter
            }
            .build(),
        )
    }

    async fn listen(&self, context: SubscriptionContext) -> Result<(), ErrorData> {
        let mut changes = pin!(list_changes(self.0.clone()).take_until(context.cancelled()));
        while changes.next().await.is_some() {
            let _ = context.sink().notify_tool_list_changed().await;
        }
        Ok(())
    }
}

fn respond(outcome: Result<Value, Failure>) -> Result<CallToolResponse, ErrorData> {
    let mut result = outcome.unwrap_or_else(|failure| reply::error(&failure));
    result["resultType"] = "complete".into();
    typed(result).map(CallToolResponse::Complete)
}
