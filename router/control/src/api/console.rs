//! What the console's own pages read.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use skillway_contracts::Version;
use skillway_contracts::diff::Diff;
use skillway_pipeline::counters::traffic::CallCounts;
use skillway_registry::{Event, Label, OffSwitch, VersionState};

use super::releases::{BuildReport, Rollout, RolloutReport};
use super::status::{Condition, RegistryStatus, Trouble};

/// Part of a long list.
#[derive(Deserialize, JsonSchema)]
pub struct Page {
    /// Words to look for.
    #[serde(default)]
    pub q: String,
    /// Only this one.
    pub id: Option<String>,
    #[serde(default)]
    pub offset: usize,
    /// 50 by default, and at most 500.
    pub limit: Option<usize>,
}

impl Page {
    pub(crate) fn of<T>(&self, all: impl IntoIterator<Item = T>) -> impl Iterator<Item = T> {
        all.into_iter().skip(self.offset).take(self.limit.unwrap_or(50).min(500))
    }

    pub(crate) fn finds(&self, id: &str) -> bool {
        self.id.as_ref().is_none_or(|only| only == id) && has_words(id, &self.q)
    }
}

/// Whether `text` has each of the words, in any order and letter case. An alias's words are those of its id.
pub(crate) fn has_words(text: &str, words: &str) -> bool {
    let text = text.to_lowercase();
    words
        .to_lowercase()
        .split(|it: char| it.is_whitespace() || "._-".contains(it))
        .all(|word| text.contains(word))
}

/// Who is asking, and what this router offers.
#[derive(Serialize, JsonSchema)]
pub struct Me {
    pub name: String,
    /// Whom the caller acts for.
    pub user: Option<String>,
    pub team: String,
    pub admin: bool,
    pub anonymous: bool,
    /// Set if calls are taken on another port than this.
    pub call_port: Option<u16>,
    pub sandbox: bool,
    pub call_log: bool,
    /// Its calls are the whole fleet's.
    pub history: bool,
    /// The share of untroubled calls that the history keeps.
    pub untroubled_share: f64,
    pub public_url: Option<String>,
    pub version: &'static str,
}

#[derive(Serialize, JsonSchema)]
pub struct Fleet {
    pub registry: RegistryStatus,
    pub config_error: Option<String>,
    /// The routers that `traffic` is summed over.
    pub routers: usize,
    /// Those that are alive but have not reported, so that figures and health leave them out.
    pub silent_routers: usize,
    /// False if the registry did not say in time which other routers there are.
    pub knows_all_routers: bool,
    /// Only an admin is told.
    pub router_list: Vec<FleetRouter>,
    /// Those that serve the skills which the caller may see.
    pub instances: usize,
    /// The workers that left in the last hour, newest first.
    pub departures: Vec<Departure>,
    pub total: usize,
    pub traffic: Traffic,
    pub down: usize,
    pub degraded: usize,
    pub warning: usize,
    pub disabled: usize,
    pub matching: usize,
    /// Trouble first.
    pub skills: Vec<FleetSkill>,
}

#[derive(Serialize, JsonSchema)]
pub struct FleetRouter {
    pub name: String,
    /// It is the one that answers.
    pub is_this_one: bool,
    /// These three are absent for a router of an older release.
    pub console_url: Option<String>,
    pub version: Option<String>,
    pub started_ms: Option<i64>,
    /// Absent while it has not reported.
    pub traffic: Option<Traffic>,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct Departure {
    pub address: String,
    /// In milliseconds since 1970.
    pub left_ms: i64,
    /// How many skills it served, and up to 20 of them.
    pub skill_count: usize,
    pub skills: Vec<String>,
}

/// The rates and the p95 are those of the last two seconds.
#[derive(Serialize, JsonSchema)]
pub struct Traffic {
    pub calls_per_second: f64,
    pub faults_per_second: f64,
    pub fallbacks_per_second: f64,
    pub degraded_per_second: f64,
    pub p95_ms: Option<f64>,
    /// The last five minutes.
    pub recent: CallCounts,
    /// Those of `recent.calls` that came as a flow's step or another skill's fallback.
    pub recent_indirect: u64,
}

#[derive(Serialize, JsonSchema)]
pub struct FleetSkill {
    pub id: String,
    pub published: bool,
    pub state: Condition,
    pub problems: Vec<Trouble>,
    pub versions: Vec<FleetVersion>,
    pub rollout: Option<Rollout>,
    /// As the stable version's contract has it.
    pub qos: Value,
    pub traffic: Traffic,
    /// Only an admin is told the reason, and who gave it.
    pub disabled: Option<OffSwitch>,
}

#[derive(Serialize, JsonSchema)]
pub struct FleetVersion {
    pub version: Version,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub build: Option<Label>,
    pub instances: usize,
    pub breakers_open: usize,
    pub flow: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct ReleaseList {
    pub matching: usize,
    pub releases: Vec<ReleaseSummary>,
}

#[derive(Serialize, JsonSchema)]
pub struct ReleaseSummary {
    #[serde(flatten)]
    pub rollout: Rollout,
    pub under_review: Vec<UnderReview>,
    pub versions: Vec<ReleaseVersion>,
    pub last_event: Option<Event>,
}

#[derive(Serialize, JsonSchema)]
pub struct UnderReview {
    pub version: Label,
    pub waiting: usize,
    pub waiting_for_you: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct ReleaseVersion {
    pub version: Version,
    pub state: VersionState,
    pub instances: usize,
    /// It runs in the router, and needs no instance.
    pub flow: bool,
}

#[derive(Deserialize, JsonSchema)]
pub struct CompareWith {
    /// The version or build to compare stable with.
    pub to: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct ReleaseDetails {
    #[serde(flatten)]
    pub report: RolloutReport,
    pub versions: Vec<ReleaseVersion>,
    /// Newest first.
    pub history: Vec<Event>,
    /// False while the registry is away. `history` then has the last event at most.
    pub is_history_whole: bool,
    pub comparison: Option<ContractComparison>,
}

#[derive(Serialize, JsonSchema)]
pub struct ContractComparison {
    pub diff: Diff,
    pub from: Label,
    pub to: Label,
}

#[derive(Serialize, JsonSchema)]
pub struct DeploymentList {
    pub matching: usize,
    pub deployments: Vec<DeploymentSummary>,
}

#[derive(Serialize, JsonSchema)]
pub struct DeploymentSummary {
    #[serde(flatten)]
    pub rollout: Rollout,
    pub under_review: Vec<UnderReview>,
    /// Newest first.
    pub builds: Vec<BuildReport>,
    pub last_event: Option<Event>,
}

#[derive(Serialize, JsonSchema)]
pub struct DeploymentDetails {
    #[serde(flatten)]
    pub report: RolloutReport,
    /// Newest first.
    pub history: Vec<Event>,
    /// False while the registry is away. `history` then has the last event at most.
    pub is_history_whole: bool,
    pub comparison: Option<BuildComparison>,
}

#[derive(Serialize, JsonSchema)]
pub struct BuildComparison {
    pub from: Label,
    pub to: Label,
    /// How many skills have the same contract in both.
    pub unchanged: usize,
    /// The others, up to 100.
    pub changed: Vec<ChangedSkill>,
}

#[derive(Serialize, JsonSchema)]
pub struct ChangedSkill {
    pub skill: String,
    /// Absent if it is new.
    pub from: Option<Version>,
    /// Absent if it is removed.
    pub to: Option<Version>,
    pub diff: Option<Diff>,
}
