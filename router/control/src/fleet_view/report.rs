//! What one router tells the others of what it sees.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use skillway_pipeline::counters::Latency;
use skillway_pipeline::counters::traffic::CallCounts;

use crate::api::status::Unwell;

/// A router of the first release writes only `at_ms`, and some of the rates in `skills`.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct RouterReport {
    pub(crate) at_ms: i64,
    pub(crate) identity: Identity,
    /// Of the calls that callers made, over all skills.
    pub(crate) total: Option<Rates>,
    pub(crate) skills: BTreeMap<String, Rates>,
    pub(crate) unwell: Vec<Unwell>,
    /// When each replica that is in doubt last answered this router, by its [`replica_key`].
    pub(crate) answered_ms: BTreeMap<String, i64>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Identity {
    /// Such as `10.0.0.7:7400`.
    pub(crate) name: String,
    pub(crate) console_url: String,
    pub(crate) version: String,
    pub(crate) started_ms: i64,
    pub(crate) call_id_prefix: String,
    pub(crate) has_call_log: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Rates {
    /// These four are for each second since the sample before.
    pub(crate) calls: f64,
    pub(crate) faults: f64,
    pub(crate) fallbacks: f64,
    pub(crate) degraded: f64,
    pub(crate) latency: Latency,
    /// The last five minutes.
    pub(crate) recent: CallCounts,
    /// Those of `recent.calls` that came as a flow's step or another skill's fallback.
    pub(crate) recent_indirect: u64,
}

impl Rates {
    pub(crate) fn add(&mut self, other: &Self) {
        self.calls += other.calls;
        self.faults += other.faults;
        self.fallbacks += other.fallbacks;
        self.degraded += other.degraded;
        self.latency.add(&other.latency);
        self.recent.add(&other.recent);
        self.recent_indirect += other.recent_indirect;
    }
}

/// Names one version of a skill on one instance, the same on every router.
pub(super) fn replica_key(skill: &str, version: &impl std::fmt::Display, instance: &str) -> String {
    format!("{skill} {version} {instance}")
}
