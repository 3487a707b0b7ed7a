//! What a call with a stored record knows about that record.

use serde::{Deserialize, Serialize};
use skillway_callstore::Ticket;
use skillway_contracts::Version;

use super::Call;
use crate::outcome::Failure;

#[derive(Default)]
pub(crate) struct StoredCall {
    pub(crate) ticket: Option<Ticket>,
    /// The call goes on from the progress that another one stored.
    pub(crate) is_carried_on: bool,
    /// The id of that call, once this one has finished it and goes by its id.
    pub(crate) adopted_id: Option<String>,
    pub(crate) orphan: Option<Orphan>,
    /// Why a write was last held back.
    pub(crate) obstacle: Option<Obstacle>,
}

/// All that is needed to ask a worker what became of a write.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SentWrite {
    pub(crate) attempt_id: String,
    pub(crate) instance: String,
    pub(crate) step: String,
    pub(crate) skill: String,
    pub(crate) version: Version,
}

/// The write that a lost router was sending, until its worker has said what became of it. Nothing else
/// may be sent meanwhile.
#[derive(Clone)]
pub(crate) struct Orphan {
    pub(crate) write: SentWrite,
    /// The worker was still at it, or its reply was lost.
    pub(crate) is_worth_asking_again: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Obstacle {
    StoreIsAway,
    /// Another router has taken this call's record over.
    RecordIsLost,
}

impl Call {
    /// Limits protect skills, and asking what became of an orphan runs none.
    pub(crate) fn waive_for_orphan<T>(
        &self,
        limit: Result<T, Failure>,
    ) -> Result<Option<T>, Failure> {
        match limit {
            Err(_) if self.state().stored.orphan.is_some() => Ok(None),
            limit => limit.map(Some),
        }
    }
}
