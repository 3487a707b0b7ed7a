//! How the router and its fleet are doing.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use skillway_callstore::StoreStatus;
use skillway_contracts::Version;
use skillway_registry::Label;

use super::disabled::DisabledSkills;
use super::releases::Rollout;

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct FleetStatus {
    /// The registry and the store are up, and no skill is down.
    pub ok: bool,
    pub registry: RegistryStatus,
    #[serde(default)]
    pub store: Option<StoreStatus>,
    /// Why the configuration file, as it is now, is not in force.
    pub config_error: Option<String>,
    pub skills: usize,
    pub instances: usize,
    /// Worst first.
    pub unwell: Vec<Unwell>,
    /// Those that are running or held.
    pub rollouts: Vec<Rollout>,
    #[serde(default)]
    pub deployments: Vec<Rollout>,
    #[serde(default)]
    pub unreleased: Vec<Unreleased>,
    /// Routers of a release that cannot reach the skills of deployments.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub routers_without_deployments: Vec<String>,
    #[serde(default)]
    pub disabled: Vec<DisabledSkills>,
    /// Routers of a release that serves disabled skills all the same.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub routers_without_off_switch: Vec<String>,
    /// How many calls wait for approval.
    #[serde(default)]
    pub awaiting_approval: usize,
    /// The `write` skills that have no `idempotency`, so that an agent's retry can run one again.
    #[serde(default)]
    pub writes_without_idempotency: Vec<String>,
    /// What was assumed of wrapped tools whose definitions could not be taken as they were, as `ID: what`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub assumptions: Vec<String>,
    /// Guards in the config file that match no skill, or read an argument that their skill does not take.
    #[serde(default)]
    pub guard_flaws: Vec<String>,
}

/// A version or a build that is published, and takes no traffic.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Unreleased {
    /// Such as `order.get 1.1.0` or `crm build 3f2a9c`.
    pub name: String,
    pub instances: usize,
    pub rolled_back: bool,
    /// Some of a build's files have not loaded, so a rollout would refuse it.
    #[serde(default)]
    pub has_problems: bool,
    /// What would begin to release it.
    pub command: String,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct RegistryStatus {
    pub up: bool,
    pub error: Option<String>,
    /// How long ago the registry last confirmed the routing table.
    pub table_age_ms: Option<u64>,
    /// etcd has raised its NOSPACE alarm, and takes no writes.
    #[serde(default)]
    pub full: bool,
    /// Why the `--state` file takes no writes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub disk_error: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SwitchStore {
    /// Give up the keys in any other store, so that their calls could run again.
    #[serde(default)]
    pub forget_old: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct StoreSwitched {
    pub ok: bool,
    /// False if the fleet was on this store already.
    pub changed: bool,
    pub from: String,
    pub to: String,
}

/// Worst first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    /// No instance can take the skill's unpinned calls.
    Down,
    /// Only degraded ones can.
    Degraded,
    /// Calls are served in full, but something needs a look.
    Warning,
    Healthy,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Unwell {
    pub id: String,
    pub state: Condition,
    pub problems: Vec<Trouble>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Trouble {
    pub version: Version,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub build: Option<Label>,
    pub instance: Option<String>,
    pub reason: String,
    /// When a router first saw it, in milliseconds since 1970.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since_ms: Option<i64>,
    /// For an open breaker: when a call last failed there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_fault_ms: Option<i64>,
    /// The names of the routers that see it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub routers: Vec<String>,
    /// For an overload: the callers whose calls wait or are refused most.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub callers: Vec<String>,
    /// What an operator could run to end it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
}

impl Trouble {
    pub(crate) fn new(version: Version, reason: String) -> Self {
        Self {
            version,
            build: None,
            instance: None,
            reason,
            since_ms: None,
            last_fault_ms: None,
            routers: Vec::new(),
            callers: Vec::new(),
            remedy: None,
        }
    }
}
