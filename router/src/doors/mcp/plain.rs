//! The commonest request, a well-formed `tools/call` that asks for nothing else.
//!
//! rmcp starts a service for every request, which costs several times the call itself. Whatever is not
//! recognised here, down to the spelling of a header, goes to rmcp, which also words every refusal.

use std::future::ready;
use std::sync::Arc;

use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue};
use rmcp::model::{ClientCapabilities, Implementation};
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;
use skillway_control::state::RouterState;
use skillway_pipeline::identity::Caller;
use skillway_pipeline::memory_budget::RESULTS;
use skillway_pipeline::outcome::Outcome;

use super::reply;
use crate::doors;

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

pub(crate) struct PlainCall<'a> {
    id: &'a str,
    skill: &'a str,
    arguments: Bytes,
    is_stateless: bool,
}

impl<'a> PlainCall<'a> {
    pub(crate) fn read(headers: &HeaderMap, body: &'a Bytes) -> Option<Self> {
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
        (jsonrpc == "2.0" && method == "tools/call" && is_an_id && keeps_its_revision).then(|| {
            let arguments = params
                .arguments
                .map(|raw| body.slice_ref(raw.get().as_bytes()))
                .unwrap_or_default();
            Self { id, skill: params.name, arguments, is_stateless }
        })
    }

    pub(crate) async fn answer(
        mut self,
        shared: &RouterState,
        caller: Arc<Caller>,
        headers: &HeaderMap,
    ) -> Response {
        let arguments = ready(Ok(std::mem::take(&mut self.arguments)));
        let outcome = doors::run(
            shared,
            doors::begin(shared, "mcp", self.skill, headers, caller),
            headers,
            arguments,
        )
        .await;
        let mut response =
            axum::body::Body::from(RESULTS.count(self.reply(outcome))).into_response();
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        response
    }

    fn reply(&self, outcome: Outcome) -> Vec<u8> {
        let mut out = Vec::with_capacity(
            512 + outcome.as_ref().map_or(0, |answer| answer.result.len() * 9 / 4),
        );
        out.extend([r#"{"jsonrpc":"2.0","id":"#, self.id].iter().flat_map(|text| text.as_bytes()));
        if let Some(error) = outcome.as_ref().err().and_then(reply::unknown_tool) {
            out.extend(format!(r#","error":{}}}"#, json!(error)).bytes());
            return out;
        }
        out.extend_from_slice(if self.is_stateless {
            br#","result":{"resultType":"complete","#
        } else {
            br#","result":{"#
        });
        match outcome {
            Ok(answer) => reply::write_success(&answer, &mut out),
            Err(failure) => out.extend(reply::error(&failure).to_string().bytes().skip(1)),
        }
        out.push(b'}');
        out
    }
}
