//! The keys of an HTTP skill's sources.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::RetryPolicy;

/// An HTTP source. `${NAME}` in `url`, `headers`, `auth` and `health` is read from the worker's environment.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Endpoint {
    /// Default GET.
    #[serde(default)]
    pub method: Method,
    /// Arguments fill `{name}`. The rest go in the query (GET, DELETE) or a JSON body.
    pub url: String,
    /// Sent with every request.
    #[serde(default)]
    pub headers: IndexMap<String, String>,
    /// How to get a token for it.
    pub auth: Option<Auth>,
    /// The arguments that this source gets: a template over `$.input`. Absent: the skill's own.
    #[schemars(extend("type" = ["object", "string", "null"]))]
    pub request: Option<Value>,
    /// Arguments that belong somewhere other than the usual place.
    #[serde(default)]
    pub arguments: IndexMap<String, Placement>,
    /// Send the body as a URL-encoded form, not as JSON.
    #[serde(default)]
    pub form: bool,
    /// Send the body as `multipart/form-data`, not as JSON.
    #[serde(default)]
    pub multipart: bool,
    /// Send no body, as with GET, unless an argument is placed there.
    #[serde(default)]
    pub no_body: bool,
    /// What it may answer with.
    #[serde(default)]
    pub reply: Reply,
    /// The longest that one request may take.
    #[schemars(range(min = 1, max = 86_400_000))]
    pub timeout_ms: Option<u64>,
    /// The longest that connecting may take. Default 2,000.
    #[schemars(range(min = 1, max = 86_400_000))]
    pub connect_timeout_ms: Option<u64>,
    /// A URL that answers HEAD with a success while the source is well.
    pub health: Option<String>,
    /// A JSONPath that picks the result out of the reply, or a template over `$.result` and `$.input`.
    #[schemars(extend("type" = ["object", "array", "string", "null"]))]
    pub result: Option<Value>,
    /// On the first entry, the default for the contract's own `retry_policy`.
    pub retry_policy: Option<RetryPolicy>,
}

/// How a source's requests are authorised, where a fixed header will not do.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Auth {
    /// OAuth 2's client credentials grant.
    pub oauth2: OAuth2,
}

/// A client of an OAuth 2 server. Write `${NAME}` for what comes from the worker's environment.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct OAuth2 {
    /// Where tokens are issued.
    pub token_url: String,
    /// The client's id.
    pub client_id: String,
    /// Its secret.
    pub client_secret: String,
    /// The scopes to ask for.
    #[serde(default)]
    pub scopes: Vec<String>,
    /// Further fields of the token request, such as `audience` or `resource`.
    #[serde(default)]
    pub parameters: IndexMap<String, String>,
}

/// `json` takes JSON or plain text, and anything else is the source's fault. `any` also takes other text, as
/// a string, and files, as `media_type` and `base64`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum Reply {
    #[default]
    Json,
    Any,
}

/// Where one argument goes in a request.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Placement {
    /// The part of the request.
    #[serde(rename = "in")]
    pub place: Place,
    /// Its name there, if that is not the argument's own.
    pub name: Option<String>,
    /// Send an array as one value, with this between its items.
    pub separator: Option<String>,
    /// How its value is written.
    pub style: Option<Style>,
}

/// `deep_object` is `name[key]=value`, and `spread` is `key=value`. `json` is JSON text. `segments` keeps a
/// path's slashes. `file` is text, or an object with `text` or `base64`, `filename` and `media_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum Style {
    DeepObject,
    Spread,
    Json,
    Segments,
    File,
}

/// With `body`, its value is the whole body. `field` is a field of a form, and `path` fills its `{name}`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum Place {
    Query,
    Header,
    Cookie,
    Path,
    Field,
    Body,
}

/// An HTTP method.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum Method {
    #[default]
    Get,
    Post,
    Put,
    Patch,
    Delete,
}
