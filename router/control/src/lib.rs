//! Internal to `skillway-router`, with no stable API: all that a router does besides taking calls.
#![allow(
    missing_docs,
    reason = "it is public only to the router's other crates and the command line"
)]

pub mod answers;
pub mod api;
pub mod body;
pub mod catalog;
pub mod fleet_view;
mod health;
mod history;
mod market;
pub mod observe;
mod off_switches;
pub mod refusal;
mod registry_patience;
pub mod releases;
pub mod routes;
pub mod search;
pub mod settings;
pub mod state;
