//! Publishing, deprecating and retiring versions.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use skillway_contracts::Version;
use skillway_contracts::diff::Diff;
use skillway_registry::VersionState;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewContract {
    #[schemars(with = "Value")]
    pub contract: Box<RawValue>,
    /// For review only: consumers are asked, and only an exact pin reaches it.
    #[serde(default)]
    pub draft: bool,
    /// Ask consumers even though the change looks compatible.
    #[serde(default)]
    pub ask: bool,
    /// Why it goes ahead without consumers' consent.
    pub r#override: Option<String>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct ContractPublished {
    /// False while its release waits for consumers.
    pub ok: bool,
    pub skill: String,
    pub version: Version,
    pub new: bool,
    pub state: VersionState,
    /// The version that `diff` compares it with.
    pub from: Option<Version>,
    pub diff: Option<Diff>,
    pub waiting_for: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct NewState {
    #[serde(flatten)]
    pub state: VersionState,
    /// Retire it even if callers or other contracts still ask for it.
    #[serde(default)]
    pub force: bool,
    /// The release's `revision` as the sender saw it. If it has changed since, this is refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<i64>,
    #[serde(default)]
    pub reason: String,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct StateSet {
    pub ok: bool,
    pub skill: String,
    pub version: Version,
    pub state: VersionState,
    pub contract: Value,
}
