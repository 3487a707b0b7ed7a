//! `/v1/admin`: the routes that change releases, contracts, consumers, the off switch and the store.

pub(super) mod consumers;
pub(super) mod contracts;
pub(super) mod deployments;
pub(super) mod disabled;
pub(super) mod rollouts;
pub(super) mod store;
