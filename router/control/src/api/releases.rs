//! Rollouts, their history, and overrides.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use skillway_contracts::drift::{Drift, Finding};
use skillway_pipeline::counters::canary_stats::Tally;
use skillway_registry::{Auto, Event, Label, RolloutState};

use super::reviews::ReviewReport;

/// How a release stands, as anyone who may call its skills may know.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Rollout {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub skill: Option<String>,
    /// If present, it is this deployment's release, and `stable` and the rest name builds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deployment: Option<String>,
    /// Send it with a move, to have that refused if the release has changed since.
    #[serde(default)]
    pub revision: i64,
    pub state: RolloutState,
    pub stable: Label,
    pub stable_instances: usize,
    /// What takes stable's calls, since stable has no instance.
    #[serde(default)]
    pub stand_in: Option<Label>,
    pub canary: Option<Label>,
    pub canary_instances: Option<usize>,
    /// The canary's share of sessions.
    pub percent: Option<u8>,
    /// Where unpinned calls go now, which differs from `percent` while a side has no instance.
    #[serde(default)]
    pub shares: Shares,
    /// Present if the routers move it on by themselves.
    pub auto: Option<Auto>,
    /// The version whose rollout waits for its consumers.
    pub held: Option<Label>,
    /// What was stable before the last promotion.
    pub previous: Option<Label>,
    pub rolled_back: Vec<Label>,
}

/// In percent. They add up to 100.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Shares {
    pub stable: u8,
    pub canary: u8,
    /// The stand-in may be the canary, which then has both shares.
    pub stand_in: u8,
    /// These find no instance.
    pub unserved: u8,
}

impl Rollout {
    pub(crate) fn with_shares(mut self, is_running: impl Fn(&Label) -> bool) -> Self {
        let is_canary_running = self.canary.as_ref().is_some_and(&is_running);
        let canary = self.percent.filter(|_| is_canary_running).unwrap_or(0);
        self.shares = Shares { canary, ..Shares::default() };
        let taker_of_the_rest = if self.stand_in.is_some() {
            &mut self.shares.stand_in
        } else if is_running(&self.stable) {
            &mut self.shares.stable
        } else {
            &mut self.shares.unserved
        };
        *taker_of_the_rest = 100u8.saturating_sub(canary);
        self
    }
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct RolloutReport {
    #[serde(flatten)]
    pub rollout: Rollout,
    /// Those of a deployment, newest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub builds: Vec<BuildReport>,
    pub verdict: Option<CanaryVerdict>,
    pub shadow: Option<Shadow>,
    pub graces: Vec<Grace>,
    pub last_event: Option<Event>,
    /// Settings in force on every router, in the form of their config file's.
    pub overrides: Option<Value>,
    pub reviews: Vec<ReviewReport>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct BuildReport {
    pub build: Label,
    pub role: BuildRole,
    /// Absent if nothing of it could be published.
    #[schemars(with = "Option<String>")]
    pub published: Option<Timestamp>,
    pub instances: usize,
    pub skills: usize,
    /// What its workers could not load or publish. Only an admin is told.
    pub problems: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum BuildRole {
    Stable,
    Canary,
    /// Its rollout waits for consumers.
    Held,
    StandIn,
    RolledBack,
    Previous,
    Idle,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Hold,
    Advance,
    RollBack,
}

/// What the routers make of a canary so far.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CanaryVerdict {
    pub decision: Decision,
    pub why: String,
    pub measures: Vec<Comparison>,
    pub stable_p95_ms: Option<f64>,
    pub canary_p95_ms: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Comparison {
    pub name: String,
    pub stable: Tally,
    pub canary: Tally,
    /// How many times likelier the counts are if the canary is worse.
    pub evidence: f64,
    /// The one of a deployment's skills that most of that evidence is against.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub skill: Option<String>,
}

/// A version that gets copies of calls.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Shadow {
    pub version: Label,
    pub percent: u8,
    #[serde(flatten)]
    pub drift: Differences,
}

/// How one version's answers differ from another's.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Differences {
    /// The calls that both have answered.
    pub compared: u64,
    pub findings: Vec<Finding>,
    /// Places at which the old version varies by itself.
    pub ignored: Vec<String>,
}

impl From<&Drift> for Differences {
    fn from(drift: &Drift) -> Self {
        let ignored = drift.ignored().into_iter().map(String::from).collect();
        Self { compared: drift.compared(), findings: drift.findings(), ignored }
    }
}

/// A consumer's stay on an older version.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Grace {
    pub consumer: String,
    pub version: Label,
    #[schemars(with = "Option<String>")]
    pub until: Option<Timestamp>,
}

/// For the actions `start`, `set`, `promote`, `rollback` and `shadow`.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Move {
    /// The version or build. Where it is not needed, the move is refused unless it is about this one.
    pub to: Option<String>,
    pub percent: Option<u8>,
    pub auto: Option<AutoPlan>,
    /// Go ahead even if what will be stable has no instance, or a build has failed to load some skills.
    #[serde(default)]
    pub force: bool,
    /// Ask consumers even though the change looks compatible.
    #[serde(default)]
    pub ask: bool,
    /// Why it goes ahead without consumers' consent.
    pub r#override: Option<String>,
    /// The release's `revision` as the sender saw it. If it has changed since, this is refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<i64>,
    /// For the history.
    #[serde(default)]
    pub reason: String,
}

/// `true`, or the settings that differ from the usual.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected true, or any of steps, step_ms and min_calls")]
pub enum AutoPlan {
    Usual(bool),
    Settings(AutoSettings),
}

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AutoSettings {
    /// The shares to pass through.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub steps: Option<Vec<u8>>,
    /// The calls that each side must have had in a step.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_calls: Option<u64>,
    /// The least time in a step.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step_ms: Option<u64>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct History {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub skill: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deployment: Option<String>,
    /// Oldest first.
    pub events: Vec<Event>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewOverrides {
    /// As under `[skills."ID"]` in a router's configuration. Null removes them.
    pub overrides: Value,
    /// The release's `revision` as the sender saw it. If it has changed since, this is refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<i64>,
    #[serde(default)]
    pub reason: String,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct OverridesSet {
    pub ok: bool,
    pub skill: String,
    pub overrides: Value,
}
