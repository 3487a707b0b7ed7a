//! `/v1/admin`: the routes that change releases, contracts and consumers.

pub(super) mod consumers;
pub(super) mod contracts;
pub(super) mod rollouts;
