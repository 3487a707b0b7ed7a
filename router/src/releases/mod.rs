//! What routers do about releases by themselves. The moves are the registry's `Release`'s.
//!
//! Each router counts what it sees of a [`trial`] and shares that. Any router's [`steward`] may then ask
//! the [`judge`] and move the rollout on, by compare-and-swap, so there is no leader to lose.

pub(crate) mod consumers;
mod impact;
pub(crate) mod judge;
mod notices;
pub(crate) mod steward;
pub(crate) mod trial;
pub(crate) mod usage;

pub(crate) use notices::{describe_review, diff_of, narrow_to};
pub(crate) use trial::Trials;
pub(crate) use usage::Usage;
