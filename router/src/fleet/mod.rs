//! What this router knows about workers at first hand.
//!
//! An [`Instance`] is a worker process, which answers or does not. A [`Replica`] is one skill version
//! on one instance, with its own health, load and breaker.

pub(crate) mod balance;
mod breaker;
mod frames;
mod h2_link;
mod instance;
mod link;
mod load;
mod pipe;
mod replica;

pub(crate) use breaker::{BreakerSettings, BreakerState};
pub(crate) use h2_link::H2Link;
pub(crate) use instance::{Instance, Probing};
pub(crate) use link::{Connector, Link, LinkError};
pub(crate) use replica::{Need, Permit, Replica, Verdict, health_from_wire};
