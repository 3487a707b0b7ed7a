//! What skills there are.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use skillway_contracts::Version;
use skillway_pipeline::fleet::Report;
use skillway_registry::{Label, VersionState};

use super::releases::Rollout;

#[derive(Deserialize, JsonSchema)]
pub struct SkillPage {
    pub limit: Option<usize>,
    /// The last id of the page before.
    pub after: Option<String>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct SkillList {
    pub skills: Vec<SkillSummary>,
    /// Send it as `after` for the next page.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct SkillSummary {
    pub id: String,
    /// The name that models are shown.
    pub alias: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deployment: Option<String>,
    pub stable: Version,
    /// In a deployment, one for each build that runs or has a part in its release.
    pub versions: Vec<VersionSummary>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct VersionSummary {
    pub version: Version,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub build: Option<Label>,
    pub instances: usize,
}

#[derive(Serialize, JsonSchema)]
pub struct SkillDetails {
    pub id: String,
    pub alias: String,
    pub stable: Version,
    pub rollout: Rollout,
    pub versions: Vec<VersionDetails>,
}

#[derive(Serialize, JsonSchema)]
pub struct VersionDetails {
    pub version: Version,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub build: Option<Label>,
    pub state: VersionState,
    pub contract: Box<RawValue>,
    pub instances: Vec<Report>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct SearchResults {
    /// Best first.
    pub results: Vec<SearchResult>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct SearchResult {
    pub id: String,
    pub score: f64,
    pub description: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct ToolList {
    /// As the provider's API takes them.
    pub tools: Value,
    pub skipped: Vec<SkippedTool>,
}

/// A skill that cannot be put in the provider's form.
#[derive(Serialize, JsonSchema)]
pub struct SkippedTool {
    pub id: String,
    pub reason: String,
}
