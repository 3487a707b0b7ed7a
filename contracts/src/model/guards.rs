//! The keys that guard an action. An operator can set the same ones in the router's config.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What makes two calls the same order. It needs `key`, `required`, or both.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Idempotency {
    /// JSONPaths such as `$.input.order_id`, or `arguments` for all of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<KeyParts>,
    /// How long after a call has ended a repeat gets its answer. Default 86,400,000.
    #[schemars(range(min = 1, max = 2_592_000_000u64))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window_ms: Option<u64>,
    /// Who shares a key.
    #[serde(default)]
    pub per: KeyOwner,
    /// Refuse a call that has no `Idempotency-Key`.
    #[serde(default)]
    pub required: bool,
}

/// One JSONPath or several, or `arguments`.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(untagged)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum KeyParts {
    One(String),
    Several(#[schemars(length(min = 1, max = 16))] Vec<String>),
}

impl KeyParts {
    /// The word for all the arguments.
    pub(crate) const ARGUMENTS: &str = "arguments";

    /// None if the key is all the arguments.
    pub fn paths(&self) -> &[String] {
        match self {
            Self::One(word) if word == Self::ARGUMENTS => &[],
            Self::One(path) => std::slice::from_ref(path),
            Self::Several(paths) => paths,
        }
    }
}

/// With `owner`, each caller has keys of its own. With `skill`, an order runs once whoever sends it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum KeyOwner {
    #[default]
    Owner,
    Skill,
}

/// When a call must wait for a person, and for whom.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Approval {
    /// A CEL condition over `input` and `caller`. Absent: always.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub when: Option<String>,
    /// The scope that the approver needs. Absent: an admin approves.
    #[schemars(length(min = 1, max = 128))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope: Option<String>,
    /// How long the call waits for an answer. Default 86,400,000.
    #[schemars(range(min = 1, max = 2_592_000_000u64))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_ms: Option<u64>,
}

/// A call that may take long.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Job {
    /// How long the caller waits before it is told that the call is pending. Default 20,000.
    #[schemars(range(min = 0, max = 600_000))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait_ms: Option<u64>,
}
