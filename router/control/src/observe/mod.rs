//! What the router can tell about itself and its fleet.

pub mod alerts;
pub mod approval_alerts;
pub(crate) mod config_guards;
pub mod prometheus;
pub mod registry_alarm;
