//! The names under which wrapped servers' prompts and resources are shown, so that no two collide.
//!
//! Like tools, those of the domain `default` keep their own wherever that is not ambiguous.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::Value;

pub(super) const DEFAULT_DOMAIN: &str = "default";
const URI_PREFIX: &str = "skillway://";
const NOT_IN_A_HOST: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

pub(super) fn shown_prompt(domain: &str, name: &str) -> String {
    if domain == DEFAULT_DOMAIN && !name.contains('.') {
        name.into()
    } else {
        format!("{domain}.{name}")
    }
}

/// Returns the domain, and the server's own name for it.
pub(super) fn split_prompt(shown: &str) -> (&str, &str) {
    shown.split_once('.').unwrap_or((DEFAULT_DOMAIN, shown))
}

/// It is a plain prefix, so that a client can fill in a template as it would without the router.
pub(super) fn shown_uri(domain: &str, uri: &str) -> String {
    if domain == DEFAULT_DOMAIN && !uri.starts_with(URI_PREFIX) {
        return uri.into();
    }
    format!("{URI_PREFIX}{}/{uri}", utf8_percent_encode(domain, NOT_IN_A_HOST))
}

/// Returns the domain, and the server's own URI. `None` if it has no prefix.
pub(super) fn split_uri(shown: &str) -> Option<(String, &str)> {
    let (domain, uri) = shown.strip_prefix(URI_PREFIX)?.split_once('/')?;
    Some((percent_decode_str(domain).decode_utf8_lossy().into(), uri))
}

/// Gives the URI at `key` its prefix.
pub(super) fn show_uri_in(domain: &str, holder: &mut Value, key: &str) {
    if let Some(Value::String(uri)) = holder.get_mut(key) {
        *uri = shown_uri(domain, uri);
    }
}

/// The same for a content block that links to a resource or embeds one. Clients fetch web links themselves.
pub(super) fn show_uri_in_block(domain: &str, block: &mut Value) {
    let holder = match block["type"].as_str() {
        Some("resource_link") => Some(block),
        Some("resource") => block.get_mut("resource"),
        _ => None,
    };
    let is_on_the_web = |uri: &str| uri.starts_with("https://") || uri.starts_with("http://");
    if let Some(holder) = holder.filter(|it| !it["uri"].as_str().is_some_and(is_on_the_web)) {
        show_uri_in(domain, holder, "uri");
    }
}
