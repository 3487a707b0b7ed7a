//! Skillway as its users run it: real routers, workers and etcd, in separate processes.
#![allow(clippy::unwrap_used)]

mod actions;
mod agents;
mod cli;
mod doors;
mod effects;
mod etcd_faults;
mod examples;
mod fallbacks;
mod faults;
mod fleet;
mod flows;
mod folders;
mod http_skills;
mod idempotency;
mod lifecycle;
mod many_deploys;
mod mcp_servers;
mod openapi;
mod privacy;
mod proof;
mod records;
mod store;
mod stream;
#[path = "../support/mod.rs"]
mod support;
mod versions;
mod workers;

/// Asserts that each key of `expected` has that value in `actual`, at any depth.
#[track_caller]
fn assert_has(actual: &serde_json::Value, expected: serde_json::Value) {
    fn has(actual: &serde_json::Value, expected: &serde_json::Value) -> bool {
        match expected.as_object() {
            Some(members) => {
                actual.is_object() && members.iter().all(|(key, value)| has(&actual[key], value))
            }
            None => actual == expected,
        }
    }
    assert!(has(actual, &expected), "expected {expected}\n      in {actual}");
}

#[track_caller]
fn assert_mentions(text: impl std::fmt::Display, expected: &str) {
    assert!(text.to_string().contains(expected), "expected {expected:?} in {text}");
}
