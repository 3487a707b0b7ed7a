//! What the router can tell about itself and its fleet.

pub(crate) mod alerts;
pub(crate) mod health;
mod latency;
mod meter;
pub(crate) mod prometheus;
pub(crate) mod pulse;

pub(crate) use latency::Latency;
pub(crate) use meter::{Meter, Reading, UNROUTED};
