//! What a router counts, as plain data. Others share and report it.

pub mod canary_stats;
pub mod latency;
pub mod meter;
pub mod traffic;
pub mod usage;

pub use latency::Latency;
pub use meter::{Meter, Reading, UNROUTED};
