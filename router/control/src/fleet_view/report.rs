//! What one router tells the others of what it sees.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use skillway_pipeline::clock::now_ms;
use skillway_pipeline::counters::Latency;
use skillway_pipeline::counters::traffic::CallCounts;

use crate::api::status::Unwell;

/// Long enough for a late write and for clocks that differ a little.
const STALE_MS: i64 = 8000;

/// A router of release 445ce4d writes only `at_ms`, and some of the rates in `skills`.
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
    pub(crate) host: String,
    pub(crate) is_on_loopback: bool,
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
    /// The last ten seconds, and since when most calls have failed or fallen back in such a stretch.
    pub(crate) latest: CallCounts,
    pub(crate) failing_since_ms: Option<i64>,
}

impl RouterReport {
    pub(crate) fn is_fresh(&self) -> bool {
        self.at_ms > now_ms() - STALE_MS
    }
}

impl Identity {
    /// Every host has the same loopback address, and a link to it would lead to the reader's own.
    pub(super) fn adapt_to_reader(&mut self, reader: &Self) {
        if self.is_on_loopback && self.host != reader.host {
            self.name = format!("{} on {}", self.name, self.host);
            self.console_url.clear();
        }
    }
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
        self.latest.add(&other.latest);
        self.failing_since_ms =
            self.failing_since_ms.into_iter().chain(other.failing_since_ms).min();
    }

    pub(super) fn is_failing(&self) -> bool {
        let CallCounts { calls, faults, fallbacks, .. } = self.latest;
        calls > 0 && 2 * (faults + fallbacks) >= calls
    }
}

/// Names one version of a skill on one instance, the same on every router.
pub(super) fn replica_key(skill: &str, version: &impl std::fmt::Display, instance: &str) -> String {
    format!("{skill} {version} {instance}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_console_on_another_hosts_loopback_is_named_and_not_linked() {
        let on = |host: &str| Identity {
            name: "127.0.0.1:7401".into(),
            console_url: "http://127.0.0.1:7401/".into(),
            host: host.into(),
            is_on_loopback: true,
            ..Identity::default()
        };
        let mut other = on("b");
        other.adapt_to_reader(&on("b"));
        assert_eq!(other.console_url, "http://127.0.0.1:7401/");
        other.adapt_to_reader(&on("a"));
        assert_eq!(other.name, "127.0.0.1:7401 on b");
        assert_eq!(other.console_url, "");
    }
}
