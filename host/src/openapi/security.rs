//! An operation's credentials, as references to the worker's environment.

use serde_json::{Map, Value, json};
use url::Url;

use super::Document;
use crate::environment::encode;

#[derive(Default)]
pub(super) struct Credentials {
    pub(super) headers: Map<String, Value>,
    /// Each `name=${VARIABLE}`.
    pub(super) query: Vec<String>,
    pub(super) oauth2: Option<Value>,
    /// The schemes that are named, and defined nowhere.
    pub(super) undefined: Vec<String>,
}

impl Credentials {
    fn sets_authorization(&self) -> bool {
        let mut headers = self.headers.keys();
        self.oauth2.is_some() || headers.any(|name| name.eq_ignore_ascii_case("authorization"))
    }
}

/// The first of the operation's alternatives that can be expressed, and the headers that the user has given.
pub(super) fn credentials(
    document: &Document,
    operation: &Value,
    base_url: &str,
) -> Result<Credentials, String> {
    let listed = operation.get("security").unwrap_or(&document.root["security"]).as_array();
    let alternatives = Vec::from_iter(listed.into_iter().flatten().filter_map(Value::as_object));
    let is_optional = alternatives.iter().any(|schemes| schemes.is_empty());
    let given = &document.options.headers;
    let is_given = |name: &str| given.iter().any(|(header, _)| header.eq_ignore_ascii_case(name));

    let mut expressible = Vec::new();
    let mut obstacle = None;
    for schemes in alternatives.into_iter().filter(|schemes| !schemes.is_empty()) {
        match all_of(document, schemes, is_optional, base_url) {
            Ok(credentials) => expressible.push(credentials),
            Err(why) => obstacle = obstacle.or(Some(why)),
        }
    }
    expressible.sort_by_key(|credentials| credentials.undefined.len());
    let mut credentials = if is_given("authorization") {
        // It stands for that part of an alternative which would have set it, or else for all of them.
        let replaced = expressible.into_iter().find(Credentials::sets_authorization);
        Credentials { oauth2: None, ..replaced.unwrap_or_default() }
    } else {
        match (expressible.into_iter().next(), obstacle) {
            (None, Some(why)) if !is_optional => return Err(why),
            (first, _) => first.unwrap_or_default(),
        }
    };
    credentials.headers.retain(|name, _| !is_given(name));
    credentials
        .headers
        .extend(given.iter().map(|(name, value)| (name.clone(), value.as_str().into())));
    Ok(credentials)
}

fn all_of(
    document: &Document,
    schemes: &Map<String, Value>,
    is_optional: bool,
    base_url: &str,
) -> Result<Credentials, String> {
    let mut credentials = Credentials::default();
    for (name, scopes) in schemes {
        let scheme = document.resolve(&document.root["components"]["securitySchemes"][name])?;
        if scheme.is_null() {
            credentials.undefined.push(name.clone());
            continue;
        }
        let text = |key: &str| scheme[key].as_str().unwrap_or_default();
        let secret =
            format!("${{{}{}}}", document.variable(name), if is_optional { ":-" } else { "" });
        let token_url =
            scheme["flows"]["clientCredentials"]["tokenUrl"].as_str().filter(|_| !is_optional);
        let (header, value) = match (
            text("type"),
            text("in"),
            text("scheme").to_lowercase().as_str(),
        ) {
            ("oauth2", ..) if let Some(token_url) = token_url => {
                credentials.oauth2 =
                    Some(client_credentials(document, token_url, scopes, base_url));
                continue;
            }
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
    if credentials.oauth2.is_some() {
        credentials.headers.retain(|name, _| !name.eq_ignore_ascii_case("authorization"));
    }
    Ok(credentials)
}

fn client_credentials(
    document: &Document,
    token_url: &str,
    scopes: &Value,
    base_url: &str,
) -> Value {
    let variable = |what: &str| format!("${{{}}}", document.variable(what));
    let absolute =
        Url::parse(token_url).or_else(|_| Url::parse(&format!("{base_url}/"))?.join(token_url));
    json!({
        "token_url": absolute.map_or_else(|_| variable("token url"), String::from),
        "client_id": variable("client id"),
        "client_secret": variable("client secret"),
        "scopes": scopes.as_array().cloned().unwrap_or_default(),
    })
}
