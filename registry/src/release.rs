//! Which version takes a skill's traffic, and the moves of a rollout.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};
use skillway_contracts::Version;

/// A skill's release. Its methods return the next record and change nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Release {
    /// Takes the calls that the canary does not.
    pub stable: Version,
    /// How the last rollout stands.
    pub state: RolloutState,
    /// Present while a rollout runs.
    pub canary: Option<Canary>,
    /// What was stable before the last promotion.
    pub previous: Option<Version>,
    /// Versions that only an exact pin reaches.
    pub rolled_back: Vec<Version>,
    created_at_ms: i64,
    /// 0 until an operator has decided something.
    changed_at_ms: i64,
}

/// The version on trial.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Canary {
    /// The version.
    pub version: Version,
    /// Its share of sessions, from 0 to 100.
    pub percent: u8,
}

/// How a skill's last rollout stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum RolloutState {
    None,
    Running,
    Promoted,
    RolledBack,
}

/// A move that the rollout's state does not allow.
#[derive(Debug, PartialEq, thiserror::Error)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum RolloutError {
    #[error("{0} is already the stable version")]
    AlreadyStable(Version),
    #[error("a rollout to {0} is running; promote it or roll it back first")]
    AlreadyRunning(Version),
    #[error("no rollout is running")]
    NotRunning,
    #[error("there is no rollout or promotion to roll back")]
    NothingToUndo,
    #[error("percent must be from 0 to 100; got {0}")]
    BadPercent(u8),
}

impl Release {
    /// The release of a skill whose first version has just been published.
    pub fn first(stable: Version, now_ms: i64) -> Self {
        let (state, rolled_back) = (RolloutState::None, Vec::new());
        Self {
            stable,
            state,
            canary: None,
            previous: None,
            rolled_back,
            created_at_ms: now_ms,
            changed_at_ms: 0,
        }
    }

    /// Whether this record should win over `other`. Revisions cannot say, since an emptied etcd starts
    /// them again. An operator's later decision wins; between two first publications, the earlier.
    pub fn supersedes(&self, other: &Self) -> bool {
        let rank = |release: &Self| (release.changed_at_ms, Reverse(release.created_at_ms));
        rank(self) > rank(other)
    }

    fn moved(&self, state: RolloutState, now_ms: i64) -> Self {
        // Never backwards, even on a router whose clock is behind.
        Self {
            state,
            changed_at_ms: now_ms.max(self.changed_at_ms.saturating_add(1)),
            ..self.clone()
        }
    }

    /// Sends `percent` of sessions to `version`. A version that was rolled back gets another chance.
    pub fn start(&self, version: Version, percent: u8, now_ms: i64) -> Result<Self, RolloutError> {
        if percent > 100 {
            return Err(RolloutError::BadPercent(percent));
        }
        if version == self.stable {
            return Err(RolloutError::AlreadyStable(version));
        }
        if let Some(other) = self.canary.as_ref().filter(|canary| canary.version != version) {
            return Err(RolloutError::AlreadyRunning(other.version.clone()));
        }
        let mut next = self.moved(RolloutState::Running, now_ms);
        next.rolled_back.retain(|barred| *barred != version);
        next.canary = Some(Canary { version, percent });
        Ok(next)
    }

    /// Changes the canary's share.
    pub fn set(&self, percent: u8, now_ms: i64) -> Result<Self, RolloutError> {
        self.start(self.canary.clone().ok_or(RolloutError::NotRunning)?.version, percent, now_ms)
    }

    /// Makes the canary stable.
    pub fn promote(&self, now_ms: i64) -> Result<Self, RolloutError> {
        let mut next = self.moved(RolloutState::Promoted, now_ms);
        let canary = next.canary.take().ok_or(RolloutError::NotRunning)?;
        next.previous = Some(std::mem::replace(&mut next.stable, canary.version));
        Ok(next)
    }

    /// Ends a running rollout, or undoes the promotion that was the last move.
    pub fn rollback(&self, now_ms: i64) -> Result<Self, RolloutError> {
        let mut next = self.moved(RolloutState::RolledBack, now_ms);
        let barred = match next.canary.take() {
            Some(canary) => canary.version,
            // A rollback that is sent twice must not undo an older promotion too.
            None => match next.previous.take().filter(|_| self.state == RolloutState::Promoted) {
                Some(previous) => std::mem::replace(&mut next.stable, previous),
                None => return Err(RolloutError::NothingToUndo),
            },
        };
        next.rolled_back.push(barred);
        Ok(next)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn v(major: u64) -> Version {
        Version::new(major, 0, 0)
    }

    #[test]
    fn a_promotion_can_be_undone_once() {
        let promoted = Release::first(v(1), 0).start(v(2), 10, 1).unwrap().promote(2).unwrap();
        assert_eq!((&promoted.stable, promoted.state), (&v(2), RolloutState::Promoted));
        let undone = promoted.rollback(3).unwrap();
        assert_eq!((&undone.stable, &undone.rolled_back[..]), (&v(1), &[v(2)][..]));
        assert_eq!(undone.rollback(4), Err(RolloutError::NothingToUndo));
        assert!(undone.start(v(2), 5, 5).unwrap().rolled_back.is_empty());
    }

    #[test]
    fn one_rollout_runs_at_a_time() {
        let running = Release::first(v(1), 0).start(v(2), 10, 1).unwrap();
        assert_eq!(running.start(v(3), 10, 2), Err(RolloutError::AlreadyRunning(v(2))));
        assert_eq!(running.set(101, 2), Err(RolloutError::BadPercent(101)));
    }

    #[test]
    fn a_decision_outranks_a_later_first_publication_and_a_slow_clock() {
        let decided = Release::first(v(1), 100).start(v(2), 10, 200).unwrap();
        assert!(decided.supersedes(&Release::first(v(2), 900)));
        assert!(Release::first(v(1), 100).supersedes(&Release::first(v(2), 900)));
        assert!(decided.rollback(50).unwrap().supersedes(&decided));
    }
}
