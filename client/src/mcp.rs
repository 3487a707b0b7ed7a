//! Carries MCP messages to a router's `/mcp`, for a client that speaks only stdio.
//!
//! Messages pass as text, so that a revision means whatever the router takes it to mean.

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::StreamExt;
use reqwest::{Method, RequestBuilder};
use serde_json::Value;
use sse_stream::SseStream;
use tokio::sync::mpsc::Sender;

use crate::{Client, Error};

/// An MCP endpoint.
#[derive(Clone)]
pub struct Mcp {
    client: Client,
    url: url::Url,
}

impl Client {
    /// The router's `/mcp`, with filters such as `("mode", "search")`.
    pub fn mcp(&self, filters: &[(&str, String)]) -> Mcp {
        let mut url = self.url(&["mcp"]);
        url.query_pairs_mut().extend_pairs(filters);
        Mcp { client: self.clone(), url }
    }
}

/// MCP's form for text that a header cannot hold as it is.
fn header_value(text: &str) -> String {
    if text.bytes().all(|byte| byte.is_ascii_graphic()) && !text.starts_with("=?") {
        return text.into();
    }
    format!("=?base64?{}?=", BASE64_STANDARD.encode(text))
}

impl Mcp {
    /// Sends one JSON-RPC message, and hands each that comes back to `replies`. `revision` is the one
    /// that `initialize` agreed on, if any.
    pub async fn send(
        &self,
        message: String,
        revision: Option<&str>,
        replies: &Sender<String>,
    ) -> Result<(), Error> {
        let parsed: Value = serde_json::from_str(&message).unwrap_or_default();
        let revision = parsed["params"]["_meta"]["io.modelcontextprotocol/protocolVersion"]
            .as_str()
            .or(revision);
        let name = ["name", "uri", "taskId"]
            .iter()
            .find_map(|key| parsed["params"][key].as_str())
            .map(header_value);
        let headers = [
            ("mcp-protocol-version", revision),
            ("mcp-method", parsed["method"].as_str()),
            ("mcp-name", name.as_deref()),
        ];
        let request = self
            .client
            .request_to(Method::POST, self.url.clone())
            .header("content-type", "application/json")
            .body(message);
        self.relay(
            headers.iter().fold(request, |request, (name, value)| {
                value.iter().fold(request, |request, value| request.header(*name, *value))
            }),
            replies,
        )
        .await
    }

    /// Hands the router's own announcements to `replies`, until the connection ends.
    pub async fn listen(&self, replies: &Sender<String>) -> Result<(), Error> {
        self.relay(self.client.request_to(Method::GET, self.url.clone()), replies).await
    }

    async fn relay(&self, request: RequestBuilder, replies: &Sender<String>) -> Result<(), Error> {
        let failed = |error| self.client.failure(error);
        let response = request
            .header("accept", "application/json, text/event-stream")
            .send()
            .await
            .map_err(failed)?;
        if response
            .headers()
            .get("content-type")
            .is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"))
        {
            let mut events = SseStream::from_bytes_stream(response.bytes_stream());
            while let Some(event) = events.next().await {
                let event = event.map_err(|_| Error::NoAnswer {
                    address: self.client.address(),
                    cause: "the stream broke off".into(),
                })?;
                if let Some(message) = event.data.filter(|data| !data.is_empty()) {
                    let _ = replies.send(message).await;
                }
            }
            return Ok(());
        }
        let (status, body) = (response.status(), response.text().await.map_err(failed)?);
        match serde_json::from_str::<Value>(&body) {
            Ok(message) if message["jsonrpc"].is_string() => {
                drop(replies.send(body.replace(['\r', '\n'], " ")).await)
            }
            _ if status.is_success() && body.is_empty() => {}
            _ => {
                return Err(Error::NoAnswer {
                    address: self.client.address(),
                    cause: format!(
                        "it said {status}: {}",
                        body.chars().take(300).collect::<String>()
                    ),
                });
            }
        }
        Ok(())
    }
}
