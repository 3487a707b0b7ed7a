//! An operation's credentials, as references to the worker's environment.

use serde_json::{Map, Value};

use super::Document;
use crate::environment::encode;

#[derive(Default)]
pub(super) struct Credentials {
    pub(super) headers: Map<String, Value>,
    /// Each `name=${VARIABLE}`.
    pub(super) query: Vec<String>,
}

/// The first of the operation's alternatives that can be expressed.
pub(super) fn credentials(document: &Document, operation: &Value) -> Result<Credentials, String> {
    let alternatives = operation
        .get("security")
        .unwrap_or(&document.root["security"])
        .as_array()
        .into_iter()
        .flatten();
    let mut attempts: Vec<_> = alternatives
        .filter_map(Value::as_object)
        .map(|schemes| all_of(document, schemes))
        .collect();
    match attempts.iter().position(Result::is_ok) {
        Some(index) => attempts.swap_remove(index),
        None => attempts.pop().unwrap_or_else(|| Ok(Credentials::default())),
    }
}

fn all_of(document: &Document, schemes: &Map<String, Value>) -> Result<Credentials, String> {
    let mut credentials = Credentials::default();
    for name in schemes.keys() {
        let scheme = document.resolve(&document.root["components"]["securitySchemes"][name])?;
        let text = |key: &str| scheme[key].as_str().unwrap_or_default();
        let secret = format!("${{{}}}", document.variable(name));
        let (header, value) = match (
            text("type"),
            text("in"),
            text("scheme").to_lowercase().as_str(),
        ) {
            ("apiKey", "query", _) => {
                credentials.query.push(format!("{}={secret}", encode(text("name"))));
                continue;
            }
            ("apiKey", "header", _) => (text("name"), secret),
            ("apiKey", "cookie", _) => ("Cookie", format!("{}={secret}", text("name"))),
            ("http", _, "basic") => ("Authorization", format!("Basic {secret}")),
            ("http", _, "bearer") | ("oauth2" | "openIdConnect", ..) => {
                ("Authorization", format!("Bearer {secret}"))
            }
            _ => {
                return Err(format!(
                    "its security scheme {name} is not a key, a bearer token or basic authentication"
                ));
            }
        };
        credentials.headers.insert(header.into(), value.into());
    }
    Ok(credentials)
}
