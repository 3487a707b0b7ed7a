//! The commonest request, a well-formed `tools/call` that asks for nothing else.
//!
//! rmcp starts a service for every request, which costs several times the call itself. Whatever is not
//! recognised here, down to the spelling of a header, goes to rmcp, which also words every refusal.

use std::future::ready;
use std::sync::Arc;

use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::FutureExt;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue};
use rmcp::model::{ClientCapabilities, CreateTaskResult, Implementation};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use skillway_control::state::RouterState;
use skillway_pipeline::identity::Caller;
use skillway_pipeline::memory_budget::RESULTS;
use skillway_pipeline::outcome::{Answer, Failure};

use super::{keep_alive, links, long_result, reply, tasks};
use crate::doors;

const OPENING: &[u8] = br#"{"jsonrpc":"2.0","id":"#;
const STATELESS: &str = "2026-07-28";
const EARLIER: [&str; 2] = ["2025-11-25", "2025-06-18"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Message<'a> {
    jsonrpc: &'a str,
    method: &'a str,
    id: &'a RawValue,
    params: Parameters<'a>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Parameters<'a> {
    name: &'a str,
    arguments: Option<&'a RawValue>,
    #[serde(default)]
    _meta: Meta<'a>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Meta<'a> {
    #[serde(rename = "io.modelcontextprotocol/protocolVersion")]
    revision: Option<&'a str>,
    #[serde(rename = "io.modelcontextprotocol/clientCapabilities")]
    capabilities: Option<ClientCapabilities>,
    #[serde(rename = "io.modelcontextprotocol/clientInfo")]
    _client: Option<Implementation>,
}

pub(crate) struct PlainCall {
    /// This and the name are parts of the request's body.
    id: Bytes,
    skill: Bytes,
    arguments: Bytes,
    is_stateless: bool,
    takes_tasks: bool,
}

impl PlainCall {
    pub(crate) fn read(headers: &HeaderMap, body: &Bytes) -> Option<Self> {
        let only = |name: &str| {
            let mut values = headers.get_all(name).iter();
            values.next().filter(|_| values.next().is_none()).and_then(|value| value.to_str().ok())
        };
        let revision = only("mcp-protocol-version")?;
        let is_usual = matches!(
            only(ACCEPT.as_str())?,
            "application/json, text/event-stream" | "application/json,text/event-stream"
        ) && only(CONTENT_TYPE.as_str())? == "application/json"
            && !headers.contains_key("mcp-session-id");
        let Message { jsonrpc, method, id, params } =
            serde_json::from_slice(body).ok().filter(|_| is_usual)?;
        let id = id.get();
        let meta = &params._meta;
        let is_stateless = revision == STATELESS;
        let keeps_its_revision = if is_stateless {
            meta.revision == Some(STATELESS)
                && meta.capabilities.is_some()
                && only("mcp-method")? == method
                && only("mcp-name")? == params.name
        } else {
            EARLIER.contains(&revision)
                && meta.revision.is_none()
                && !headers.contains_key("x-session-id")
        };
        let is_an_id = id.parse::<i64>().is_ok() || (id.starts_with('"') && !id.contains('\\'));
        let is_a_call =
            jsonrpc == "2.0" && method == "tools/call" && params.name != reply::RESULT_TOOL;
        let part = |text: &str| body.slice_ref(text.as_bytes());
        (is_a_call && is_an_id && keeps_its_revision).then(|| Self {
            id: part(id),
            skill: part(params.name),
            arguments: params.arguments.map(|raw| part(raw.get())).unwrap_or_default(),
            is_stateless,
            takes_tasks: is_stateless
                && meta.capabilities.as_ref().is_some_and(|it| it.supports_tasks()),
        })
    }

    pub(crate) async fn answer(
        self,
        shared: &Arc<RouterState>,
        caller: Arc<Caller>,
        headers: HeaderMap,
    ) -> Response {
        keep_alive::while_waiting(self.run(shared.clone(), caller, headers).boxed()).await
    }

    async fn run(
        mut self,
        shared: Arc<RouterState>,
        caller: Arc<Caller>,
        headers: HeaderMap,
    ) -> Response {
        // With keep-alives, the HTTP request is answered long before the call ends.
        let _accepted = shared.pipeline.work.token();
        let arguments = ready(Ok(std::mem::take(&mut self.arguments)));
        let skill = str::from_utf8(&self.skill).unwrap_or_default();
        let call = doors::begin(&shared, "mcp", skill, &headers, caller.clone());
        let body = match doors::run(&shared, call, &headers, arguments).await {
            Ok(answer) => {
                let answer = links::with_followable_links(&shared, answer);
                match long_result::exceeded_limit(&shared, &caller, &headers, skill, &answer) {
                    Some(limit) => {
                        match Box::pin(long_result::cut(&shared, &caller, skill, answer, limit))
                            .await
                        {
                            Ok(start) => self.reply(start),
                            Err(failure) => self.reply_to_failure(&failure),
                        }
                    }
                    None => {
                        let bytes = answer.result.len();
                        skillway_offload::compute(bytes, move || self.reply_to_answer(&answer))
                            .await
                    }
                }
            }
            Err(failure) => self.reply_to_failure(&failure),
        };
        let mut response = axum::body::Body::from(RESULTS.count(body)).into_response();
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        response
    }

    fn reply_to_answer(&self, answer: &Answer) -> Vec<u8> {
        let mut out = Vec::with_capacity(512 + answer.result.len() * 9 / 4);
        out.extend_from_slice(OPENING);
        out.extend_from_slice(&self.id);
        out.extend_from_slice(if self.is_stateless {
            br#","result":{"resultType":"complete","#
        } else {
            br#","result":{"#
        });
        reply::write_success(answer, &mut out);
        out.push(b'}');
        out
    }

    fn reply_to_failure(&self, failure: &Failure) -> Vec<u8> {
        if let Some(error) = reply::unknown_tool(failure) {
            self.message("error", &json!(error))
        } else if failure.is_pending() && self.takes_tasks {
            self.message("result", &json!(CreateTaskResult::new(tasks::of_pending(failure))))
        } else {
            self.reply(reply::error(failure))
        }
    }

    fn reply(&self, mut result: Value) -> Vec<u8> {
        if self.is_stateless {
            result["resultType"] = "complete".into();
        }
        self.message("result", &result)
    }

    fn message(&self, member: &str, content: &Value) -> Vec<u8> {
        [OPENING, &self.id, format!(r#","{member}":{content}}}"#).as_bytes()].concat()
    }
}
