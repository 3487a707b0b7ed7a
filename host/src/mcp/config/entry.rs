//! One server's entry, in the spellings of the various clients.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value};
use skillway_contracts::model::{Auth, Effect};

use crate::child::Confinement;

/// Text, or a number or boolean that stands for its text.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub(super) struct Text(pub(super) String);

impl TryFrom<Value> for Text {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value {
            Value::String(text) => Ok(Self(text)),
            Value::Number(_) | Value::Bool(_) => Ok(Self(value.to_string())),
            _ => Err("not text"),
        }
    }
}

/// A null is not set.
pub(super) type Texts = BTreeMap<String, Option<Text>>;

#[derive(Deserialize)]
#[serde(untagged)]
pub(super) enum Words {
    One(String),
    Several(Vec<String>),
}

/// Its keys are as [`with_plain_keys`] leaves them. Others belong to other clients, and are passed over.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Entry {
    r#type: Option<String>,
    transport: Value,
    #[serde(rename = "transporttype")]
    transport_type: Value,
    pub(super) command: Option<Words>,
    pub(super) args: Vec<Text>,
    #[serde(alias = "environment")]
    pub(super) env: Texts,
    #[serde(rename = "envfile")]
    pub(super) env_file: Option<String>,
    pub(super) cwd: Option<String>,
    url: Option<String>,
    #[serde(rename = "httpurl", alias = "serverurl")]
    http_url: Option<String>,
    pub(super) headers: Texts,
    auth: Value,
    #[serde(rename = "disabledtools")]
    pub(super) disabled_tools: Vec<String>,
    #[serde(rename = "excludetools")]
    pub(super) exclude_tools: Vec<String>,
    #[serde(rename = "includetools", alias = "enabledtools")]
    include_tools: Option<Vec<String>>,
    tools: Value,
    /// Other clients keep lists under these two names.
    pub(super) resources: Value,
    pub(super) prompts: Value,
    pub(super) effects: BTreeMap<String, Effect>,
    pub(super) replicas: bool,
    #[serde(rename = "forwardcontext")]
    pub(super) forward_context: bool,
    pub(super) confine: Option<Confinement>,
}

fn plain_key(key: &str) -> String {
    key.to_lowercase().replace(['_', '-'], "")
}

/// The object with its own keys in lower case and without `_` or `-`, and without those that are null.
pub(super) fn with_plain_keys(object: &Value) -> Result<Value, String> {
    let mut plain = Map::new();
    for (key, value) in object.as_object().ok_or("it must be an object")? {
        if !value.is_null() && plain.insert(plain_key(key), value.clone()).is_some() {
            return Err(format!("it has {key} twice, in two spellings"));
        }
    }
    Ok(plain.into())
}

impl Entry {
    /// `None` if it is switched off.
    pub(super) fn read(written: &Value) -> Result<Option<Self>, String> {
        let entry = with_plain_keys(written)?;
        for (key, off) in [("disabled", true), ("enabled", false)] {
            match entry.get(key) {
                Some(value) if *value == off => return Ok(None),
                Some(value) if !value.is_boolean() => {
                    return Err(format!("{key} must be true or false"));
                }
                _ => {}
            }
        }
        // Passed over, it would leave the server unconfined.
        let near_misses = ["confin", "confined", "confines", "confinement"];
        if let Some(near) = near_misses.into_iter().find(|key| entry.get(key).is_some()) {
            return Err(format!("{near} should be confine"));
        }
        // serde's own message would quote the value, which may be a key.
        serde_path_to_error::deserialize(&entry).map(Some).map_err(|error| {
            let path = error.path().to_string();
            let mut keys = written.as_object().into_iter().flat_map(Map::keys);
            let (first, rest) = path.split_at(path.find(['.', '[']).unwrap_or(path.len()));
            let place = keys.find(|key| plain_key(key) == first).map_or(path.clone(), |key| format!("{key}{rest}"));
            match first {
                "confine" => "confine takes read and write, which are lists of paths, and network and required".into(),
                _ if rest.is_empty() && (first == "args" || first.ends_with("tools")) => format!("{place} must be a list of strings"),
                "effects" => format!("{place} must be read, idempotent or write"),
                _ => format!("{place} has the wrong type; commands, arguments, variables and headers are strings"),
            }
        })
    }

    /// The transport that it names, in lower case. Empty if it names none.
    pub(super) fn kind(&self) -> String {
        let named =
            self.r#type.as_deref().or(self.transport.as_str()).or(self.transport_type.as_str());
        named.unwrap_or_default().to_lowercase()
    }

    pub(super) fn url(&self) -> Option<&str> {
        [&self.http_url, &self.url]
            .into_iter()
            .flatten()
            .map(String::as_str)
            .find(|url| !url.is_empty())
    }

    /// Copilot calls the list `tools`, where other clients keep other things.
    pub(super) fn included_tools(&self) -> Result<Option<Vec<String>>, String> {
        let has_a_name = |items: &[Value]| items.iter().any(Value::is_string);
        let own = match &self.tools {
            Value::String(name) => Some(vec![name.clone()]),
            Value::Array(items) if items.is_empty() || has_a_name(items) => {
                Some(Vec::deserialize(&self.tools).map_err(|_| "tools must be a list of names")?)
            }
            _ => None,
        };
        Ok(self.include_tools.clone().or(own))
    }

    /// Other clients keep settings for signing in with a browser there.
    pub(super) fn auth(&self) -> Result<Option<Auth>, String> {
        let form = "auth.oauth2 takes token_url, client_id and client_secret, and perhaps a list of scopes";
        self.auth
            .get("oauth2")
            .map(|_| Auth::deserialize(&self.auth).map_err(|_| form.into()))
            .transpose()
    }
}
