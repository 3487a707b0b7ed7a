//! What routers do about releases by themselves. The moves are the registry's `Release`'s.
//!
//! Each router counts what it sees of a canary and shares that. Any router's [`rollout_controller`] may then ask
//! the [`judge`] and move the rollout on, by compare-and-swap, so there is no leader to lose.

pub mod consumers;
pub mod evidence;
mod impact;
pub mod judge;
pub(crate) mod moves;
mod notices;
pub(crate) mod report;
pub(crate) mod requested_moves;
pub(crate) mod retirement;
pub(crate) mod reviews;
pub mod rollout_controller;
pub(crate) mod subject;
pub(crate) mod unreleased;
pub(crate) mod upkeep;
pub mod usage;
pub(crate) mod viewer;

use skillway_registry::{Error, Release};
use subject::Subject;

use crate::state::RouterState;

/// Changes a release by compare-and-swap, unless `change` finds nothing to do.
pub(crate) async fn amend(
    shared: &RouterState,
    subject: &Subject,
    mut change: impl FnMut(&Release) -> Option<Release>,
) -> Result<Release, Error> {
    let amended = |stored| {
        let release = subject.latest_release(stored);
        Ok(change(&release).unwrap_or(release))
    };
    shared.registry.update_release(&subject.id, amended).await
}
