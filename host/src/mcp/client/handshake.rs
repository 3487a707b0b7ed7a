//! Finding out which revision a server speaks, and what it has.

use std::time::Duration;

use futures_util::FutureExt;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{Client, Failure, Request, STATELESS_REVISION, notification};

const LAST_REVISION_WITH_SESSIONS: &str = "2025-11-25";
/// After this long with no answer to `server/discover`, `initialize` is sent as well.
const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(5);

/// What a server says of itself.
pub(in crate::mcp) struct Introduction {
    is_stateless: bool,
    capabilities: Value,
    pub(in crate::mcp) instructions: Option<String>,
}

impl Introduction {
    fn of(result: &Value) -> Self {
        Self {
            is_stateless: false,
            capabilities: result["capabilities"].clone(),
            instructions: result["instructions"].as_str().map(String::from),
        }
    }

    pub(in crate::mcp) fn has(&self, capability: &str) -> bool {
        !matches!(self.capabilities[capability], Value::Null | Value::Bool(false))
    }
}

fn about_us() -> Value {
    json!({"name": "skillway", "version": env!("CARGO_PKG_VERSION")})
}

/// What every request carries where there is no handshake.
pub(super) fn add_client_context(meta: &mut Value) {
    meta["io.modelcontextprotocol/protocolVersion"] = STATELESS_REVISION.into();
    meta["io.modelcontextprotocol/clientInfo"] = about_us();
    meta["io.modelcontextprotocol/clientCapabilities"] = json!({});
}

fn parse(result: &RawValue) -> Value {
    serde_json::from_str(result.get()).unwrap_or_default()
}

impl Client {
    pub(in crate::mcp) async fn handshake(
        &mut self,
        tries_discovery: bool,
    ) -> Result<Introduction, Failure> {
        if let Some(http) = self.http.as_ref().filter(|http| http.is_said_to_be_sse()) {
            // Many files say `sse` of a server that has long since moved on.
            if http.open_event_stream().await.is_ok() {
                return self.initialize().await;
            }
        }
        let outcome = if tries_discovery {
            self.discover_or_initialize().await
        } else {
            self.initialize().await
        };
        match (outcome, &self.http) {
            (Ok(introduction), _) => {
                self.is_stateless = introduction.is_stateless;
                Ok(introduction)
            }
            // That is how a server on the HTTP+SSE transport of 2024-11-05 answers a POST.
            (Err(refusal @ Failure::Status(status)), Some(http))
                if [400, 404, 405].contains(&status.as_u16()) =>
            {
                http.open_event_stream().await.map_err(|_| refusal)?;
                self.initialize().await
            }
            (Err(failure), _) => Err(failure),
        }
    }

    async fn discover_or_initialize(&self) -> Result<Introduction, Failure> {
        let request = Request::new("server/discover", json!({}));
        let discovering = self.request_once(&request, true).map(|answer| {
            let result = parse(&answer.ok()?);
            let revisions = result["supportedVersions"].as_array()?;
            revisions
                .contains(&STATELESS_REVISION.into())
                .then(|| Introduction { is_stateless: true, ..Introduction::of(&result) })
        });
        let mut discovering = std::pin::pin!(discovering);
        let early = timeout(DISCOVERY_TIMEOUT, &mut discovering).await;
        if let Ok(Some(discovered)) = early {
            return Ok(discovered);
        }
        match self.initialize().await {
            Ok(introduction) => Ok(introduction),
            // A server that was only slow to start has answered both by now.
            Err(failure) if early.is_err() => {
                timeout(DISCOVERY_TIMEOUT, discovering).await.ok().flatten().ok_or(failure)
            }
            Err(failure) => Err(failure),
        }
    }

    pub(super) async fn initialize(&self) -> Result<Introduction, Failure> {
        let params = json!({"protocolVersion": LAST_REVISION_WITH_SESSIONS, "capabilities": {}, "clientInfo": about_us()});
        let result = parse(&self.request_once(&Request::new("initialize", params), false).await?);
        if let Some(http) = &self.http {
            http.set_revision(
                result["protocolVersion"].as_str().unwrap_or(LAST_REVISION_WITH_SESSIONS),
            );
        }
        self.send(notification("initialized", json!({})), &[]).await?;
        Ok(Introduction::of(&result))
    }
}
