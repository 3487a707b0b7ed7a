//! How a client learns where to get a token, and what to ask for.

use axum::extract::State;
use axum::{Extension, Json};
use http::HeaderValue;
use serde_json::{Value, json};
use skillway_control::refusal::Refusal;
use skillway_control::routes::{App, PublicUrl};
use skillway_control::state::RouterState;

fn scopes(shared: &RouterState) -> Vec<String> {
    let table = shared.pipeline.routing.table.load();
    let directory = shared.settings.directory.load();
    directory.scopes_to_ask_for(table.needed_scopes()).into_iter().map(String::from).collect()
}

/// The `WWW-Authenticate` of a 401.
pub(crate) fn challenge(
    shared: &RouterState,
    public_url: &str,
    has_bad_token: bool,
) -> HeaderValue {
    let mut challenge = format!(
        "Bearer resource_metadata=\"{public_url}/.well-known/oauth-protected-resource/mcp\""
    );
    if has_bad_token {
        challenge += ", error=\"invalid_token\"";
    }
    let scopes = scopes(shared);
    if !scopes.is_empty() {
        challenge += &format!(", scope=\"{}\"", scopes.join(" "));
    }
    HeaderValue::try_from(challenge).unwrap_or(HeaderValue::from_static("Bearer"))
}

/// RFC 9728.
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
    let scopes = scopes(&shared);
    if !scopes.is_empty() {
        metadata["scopes_supported"] = json!(scopes);
    }
    Ok(Json(metadata))
}
