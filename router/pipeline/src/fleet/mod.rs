//! What this router knows about workers at first hand.
//!
//! An [`Instance`] is a worker process, which answers or does not. A [`Replica`] is one skill version
//! on one instance, with its own health, load and breaker.

mod balance;
mod breaker;
mod fault;
mod instance;
mod limit;
mod load;

pub use breaker::{BreakerSettings, BreakerState};
pub use fault::Fault;
pub(crate) use instance::replica::health_from_wire;
pub(crate) use instance::replica::{Choice, Need};
pub use instance::replica::{Permit, Replica, Report, Verdict};
pub use instance::{Instance, Probing};
pub(crate) use limit::{Sample, SampleKind};
