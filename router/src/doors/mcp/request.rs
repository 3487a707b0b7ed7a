//! What a request that goes through rmcp has brought with it.

use std::collections::HashMap;
use std::sync::Weak;

use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue};
use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rmcp::model::{ErrorCode, RequestId};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use skillway_contracts::json::sha256;
use skillway_pipeline::identity::Caller;
use skillway_pipeline::outcome::Failure;
use tokio_util::sync::CancellationToken;

use super::Incoming;

/// Each key of `_meta`, and the header that it stands for.
const OPTIONS: [(&str, &str); 11] = [
    ("skillway/version", "x-skill-version"),
    ("skillway/build", "x-skill-build"),
    ("skillway/session", "x-session-id"),
    ("skillway/require", "x-skill-require"),
    ("skillway/timeout-ms", "x-skill-timeout-ms"),
    ("skillway/idempotency-key", "idempotency-key"),
    ("skillway/intent", "x-skill-intent"),
    ("skillway/resume", "x-skill-resume"),
    ("skillway/user", "x-skill-user"),
    ("traceparent", "traceparent"),
    ("tracestate", "tracestate"),
];

pub(super) type Context = RequestContext<RoleServer>;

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
        caller.owner.as_bytes(),
        headers.get("x-session-id")?.as_bytes(),
        json!(id).to_string().as_bytes(),
    ]))
}

pub(super) fn internal(error: impl ToString) -> ErrorData {
    ErrorData::internal_error(error.to_string(), None)
}

/// A failure where MCP has no result that could hold one.
pub(super) fn refusal(failure: &Failure) -> ErrorData {
    let is_ours = failure.error.is_outage();
    let code = if is_ours { ErrorCode::INTERNAL_ERROR } else { ErrorCode::INVALID_PARAMS };
    ErrorData::new(
        code,
        format!("{}: {}", failure.error.name(), failure.detail),
        Some(json!(failure)),
    )
}

pub(super) fn typed<T: DeserializeOwned>(value: Value) -> Result<T, ErrorData> {
    serde_json::from_value(value).map_err(internal)
}

/// The request's headers, overridden by its `_meta`, and the rest of what came over HTTP.
pub(super) fn read(context: &Context) -> Result<(HeaderMap, Incoming), ErrorData> {
    let head: &Parts = context.extensions.get().ok_or_else(|| internal("not an HTTP request"))?;
    let mut headers = head.headers.clone();
    let incoming = head.extensions.get::<Incoming>().ok_or_else(|| internal("not routed"))?;
    for (key, value) in context.meta.iter().filter(|(_, value)| !value.is_null()) {
        let Some((_, header)) = OPTIONS.iter().find(|(known, _)| *known == key.replace('_', "-"))
        else {
            // An option that is passed over, such as a misspelt idempotency key, would fail silently.
            if key.starts_with("skillway/") {
                let keys = OPTIONS.iter().map(|(known, _)| known);
                let ours = Vec::from_iter(keys.filter(|known| known.starts_with("skillway/")));
                return Err(ErrorData::invalid_params(
                    format!("{key:?} is not one of {ours:?}"),
                    None,
                ));
            }
            continue;
        };
        let text = match value {
            Value::String(words) if *header == "x-skill-intent" => {
                utf8_percent_encode(words, NON_ALPHANUMERIC).to_string()
            }
            Value::String(text) => text.clone(),
            Value::Array(_) | Value::Object(_) | Value::Bool(_) if *header == "x-skill-user" => {
                return Err(ErrorData::invalid_params(format!("{key} must be a string"), None));
            }
            Value::Array(names) => {
                names.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(",")
            }
            other => other.to_string(),
        };
        let value = HeaderValue::from_bytes(text.as_bytes())
            .map_err(|_| ErrorData::invalid_params(format!("{key} must be one line"), None))?;
        headers.insert(HeaderName::from_static(header), value);
    }
    let caller =
        incoming.caller.clone().with_user_from(&headers).map_err(|failure| refusal(&failure))?;
    Ok((headers, Incoming { caller, ..incoming.clone() }))
}
