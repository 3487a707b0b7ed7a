//! Internal to `skillway-router`, with no stable API: what happens to a call, from its name to its answer.
#![allow(missing_docs, reason = "it is public only to the router's other crates")]

pub mod call;
pub mod clock;
pub mod config;
pub mod counters;
pub mod effects;
pub mod fleet;
pub mod identity;
pub mod memory_budget;
pub mod outcome;
pub mod queue;
pub mod quota;
#[cfg(test)]
mod simulation;
mod stages;
pub mod table;
pub mod transport;
pub mod webhook;

/// A router with this feature follows the off switches.
pub const OFF_SWITCH_FEATURE: &str = "off_switch";
/// One with this feature sees builds, and routes by their deployments' releases.
pub const DEPLOYMENTS_FEATURE: &str = "deployments";

pub use stages::{
    AnswerError, CallResult, MAX_NOTE_CHARACTERS, MAX_WAIT, Pipeline, WantedApproval, may_answer,
};
