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
pub mod quota;
#[cfg(test)]
mod simulation;
mod stages;
pub mod table;
pub mod transport;
pub mod webhook;

pub use stages::Pipeline;
