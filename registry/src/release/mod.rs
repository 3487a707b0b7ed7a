//! Which version takes a skill's traffic, or which build a deployment's, and the moves of a rollout.
//!
//! All of it is one record, so that one compare-and-swap orders every decision. What is said of
//! versions here holds for builds too.

mod review;
mod store;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use skillway_contracts::Version;

pub use review::{Answer, Grace, Notice, Review, Standing};

use crate::Label;

/// The release of a skill or a deployment. Its moves return the next record and change nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Release {
    /// Takes the calls that the canary does not.
    pub stable: Label,
    /// How the last rollout stands.
    pub state: RolloutState,
    /// Present while a rollout runs.
    pub canary: Option<Canary>,
    /// What was stable before the last promotion.
    pub previous: Option<Label>,
    /// Versions that only an exact pin reaches.
    pub rolled_back: Vec<Label>,
    created_at_ms: i64,
    /// 0 until an operator has decided something.
    changed_at_ms: i64,
    /// A version that gets copies of some calls, and whose answers nobody sees.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shadow: Option<Canary>,
    /// The versions that are not simply active.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub states: BTreeMap<Version, VersionState>,
    /// The versions that consumers have been asked about.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub reviews: BTreeMap<Label, Review>,
    /// By consumer, who is kept on an older version for now.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub graces: BTreeMap<String, Grace>,
    /// Settings in force on every router, in the form of their config file's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overrides: Option<Value>,
    /// The build that last took the place of a stable one with no instance. It keeps that place while it runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stand_in: Option<Label>,
    /// By the id of each skill that the stable build lacks, the first stand-in to have it. Later ones are held to its contract.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub introduced_by: BTreeMap<String, Label>,
    /// The newest entry of the history.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_event: Option<Event>,
    /// What is to be added to the history when this record is stored.
    #[serde(skip)]
    events: Vec<Event>,
    /// What a later release of Skillway has stored here, which a move must not lose.
    #[serde(flatten, deserialize_with = "without_format")]
    unknown: Map<String, Value>,
}

/// That key belongs to the envelope of every record.
fn without_format<'de, D: serde::Deserializer<'de>>(
    from: D,
) -> Result<Map<String, Value>, D::Error> {
    Ok(Map::deserialize(from)?.into_iter().filter(|(key, _)| key != "format").collect())
}

/// The version on trial.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Canary {
    /// The version.
    pub version: Label,
    /// Its share of sessions, from 0 to 100.
    pub percent: u8,
    /// When the trial began, which also tells it from any other.
    #[serde(default)]
    pub since_ms: i64,
    /// When it got this share.
    #[serde(default)]
    pub step_since_ms: i64,
    /// Present if routers are to move it on by themselves.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub auto: Option<Auto>,
}

/// How a rollout moves by itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Auto {
    /// The shares to pass through.
    pub steps: Vec<u8>,
    /// The calls that each side must have had in a step.
    pub min_calls: u64,
    /// The least time in a step.
    pub step_ms: u64,
}

impl Default for Auto {
    fn default() -> Self {
        Self { steps: vec![5, 25, 50], min_calls: 500, step_ms: 60_000 }
    }
}

/// How a rollout is to begin.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Plan {
    /// At this share, until an operator moves it.
    Percent(u8),
    /// At the first step.
    Auto(Auto),
}

/// How the last rollout stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum RolloutState {
    None,
    Running,
    Promoted,
    RolledBack,
}

/// Where a version is in its life.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", tag = "state")]
#[non_exhaustive]
pub enum VersionState {
    /// Published for review. Only an exact pin reaches it.
    Draft,
    /// In service.
    #[default]
    Active,
    /// In service, and its callers are told that it will not stay so.
    Deprecated {
        /// The day from which it may be gone.
        #[schemars(with = "String")]
        until: jiff::civil::Date,
    },
    /// Out of the catalog for good.
    Retired,
}

/// An entry of a release's history.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Event {
    /// When.
    #[schemars(with = "String")]
    pub time: jiff::Timestamp,
    /// The caller, or `router` for what happened by itself.
    pub by: String,
    /// Such as `start`, `hold`, `accept` or `rollback`.
    pub action: String,
    /// The version that it is about.
    pub version: Label,
    /// The particulars, and why.
    pub detail: String,
}

/// A move that the release's state does not allow.
#[derive(Debug, PartialEq, thiserror::Error)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum RolloutError {
    #[error("{0} is already stable")]
    AlreadyStable(Label),
    #[error("a rollout to {0} is running; promote it or roll it back first")]
    AlreadyRunning(Label),
    #[error("no rollout is running")]
    NotRunning,
    #[error("there is no rollout or promotion to roll back")]
    NothingToUndo,
    #[error("percent must be from 0 to 100; got {0}")]
    BadPercent(u8),
    #[error("steps must rise, from 1 to at most 90, and there may be up to 20")]
    BadSteps,
    #[error("{0} is retired")]
    Retired(Label),
    #[error("{0} is held until its consumers have answered")]
    Held(Label),
    #[error("{0} is not waiting for an answer from {1}")]
    NotAsked(Label, String),
    #[error("a grace period may last up to 7 days")]
    GraceTooLong,
    #[error(
        "at most {0} versions or builds may be under review; release, roll back or retire one first"
    )]
    TooManyReviews(usize),
}

impl Plan {
    fn first_share(&self) -> Result<u8, RolloutError> {
        match self {
            Self::Percent(percent @ ..=100) => Ok(*percent),
            Self::Percent(percent) => Err(RolloutError::BadPercent(*percent)),
            Self::Auto(Auto { steps, .. }) => {
                // Stable must keep enough calls to be compared with.
                let is_sound = steps.is_sorted_by(|a, b| a < b)
                    && steps.iter().all(|step| (1..=90).contains(step));
                steps
                    .first()
                    .copied()
                    .filter(|_| is_sound && steps.len() <= 20)
                    .ok_or(RolloutError::BadSteps)
            }
        }
    }
}

impl Event {
    fn attribute(&mut self, caller: &str, reason: &str) {
        let reason = skillway_contracts::text::clip_characters(reason, MAX_REASON_CHARACTERS);
        let parts = [self.detail.as_str(), &reason];
        self.detail = Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join("; ");
        self.by = caller.into();
    }
}

const MAX_REASON_CHARACTERS: usize = 500;

impl Release {
    /// The release when the first version has just been published.
    pub fn first(stable: Label, now_ms: i64) -> Self {
        Self {
            stable,
            state: RolloutState::None,
            canary: None,
            previous: None,
            rolled_back: Vec::new(),
            created_at_ms: now_ms,
            changed_at_ms: 0,
            shadow: None,
            states: BTreeMap::new(),
            reviews: BTreeMap::new(),
            graces: BTreeMap::new(),
            overrides: None,
            stand_in: None,
            introduced_by: BTreeMap::new(),
            last_event: None,
            events: Vec::new(),
            unknown: Map::new(),
        }
    }

    /// When its first version was published, in Unix milliseconds.
    pub fn created_at_ms(&self) -> i64 {
        self.created_at_ms
    }

    /// Rises with each entry of the history, and not with routers' own bookkeeping.
    pub fn revision(&self) -> i64 {
        self.last_event.as_ref().map_or(0, |event| event.time.as_millisecond())
    }

    /// Whether `version` has a part in this release, or would have after a rollback.
    pub fn needs(&self, version: &Label) -> bool {
        let canary = self.canary.as_ref().map(|canary| &canary.version);
        [Some(&self.stable), canary, self.previous.as_ref(), self.stand_in.as_ref()]
            .contains(&Some(version))
            || self.introduced_by.values().any(|build| build == version)
            || self.reviews.contains_key(version)
            || self.graces.values().any(|grace| grace.version == *version)
    }

    /// Whether this record should win over `other`. Revisions cannot say, since an emptied etcd starts
    /// them again. An operator's later decision wins; between two first publications, the earlier.
    pub fn supersedes(&self, other: &Self) -> bool {
        let rank = |release: &Self| (release.changed_at_ms, Reverse(release.created_at_ms));
        rank(self) > rank(other)
    }

    /// The same record, as the next in line.
    pub fn touched(&self, now_ms: i64) -> Self {
        // Never backwards, even on a router whose clock is behind.
        Self { changed_at_ms: now_ms.max(self.changed_at_ms.saturating_add(1)), ..self.clone() }
    }

    /// The same record, with an entry for the history.
    pub fn noting(
        &self,
        action: &str,
        version: &Label,
        detail: impl Into<String>,
        now_ms: i64,
    ) -> Self {
        let (mut next, detail) = (self.touched(now_ms), detail.into());
        let time = jiff::Timestamp::from_millisecond(next.changed_at_ms).unwrap_or_default();
        next.events.push(Event {
            time,
            by: "router".into(),
            action: action.into(),
            version: version.clone(),
            detail,
        });
        next
    }

    /// Says who made the moves since the record was read, and why.
    pub fn by(mut self, caller: &str, reason: &str) -> Self {
        self.events.iter_mut().for_each(|event| event.attribute(caller, reason));
        self
    }

    /// The same for the newest move alone. Earlier ones, which it only brought to light, stay the router's.
    pub fn last_by(mut self, caller: &str, reason: &str) -> Self {
        self.events.last_mut().into_iter().for_each(|event| event.attribute(caller, reason));
        self
    }

    /// Where `version` is in its life.
    pub fn state_of(&self, version: &Version) -> &VersionState {
        self.states.get(version).unwrap_or(&VersionState::Active)
    }

    fn is_retired(&self, label: &Label) -> bool {
        label.version().is_some_and(|version| *self.state_of(version) == VersionState::Retired)
    }

    /// Moves a version on in its life. Whether anyone still uses it is for the caller to judge.
    pub fn mark(
        &self,
        version: &Version,
        state: VersionState,
        now_ms: i64,
    ) -> Result<Self, RolloutError> {
        let label = Label::from(version);
        let (action, detail) = match (self.state_of(version), &state) {
            (was, is) if was == is => return Ok(self.clone()),
            (VersionState::Retired, _) => return Err(RolloutError::Retired(label)),
            (_, VersionState::Draft) => ("draft", String::new()),
            (_, VersionState::Active) => ("activate", String::new()),
            (_, VersionState::Deprecated { until }) => ("deprecate", format!("until {until}")),
            (_, VersionState::Retired) => ("retire", String::new()),
        };
        let mut next = self.noting(action, &label, detail, now_ms);
        if state == VersionState::Retired {
            next.reviews.remove(&label);
            next.graces.retain(|_, grace| grace.version != label);
            next.shadow.take_if(|shadow| shadow.version == label);
        }
        next.states.insert(version.clone(), state);
        next.states.retain(|_, state| *state != VersionState::Active);
        Ok(next)
    }

    fn may_try(&self, version: &Label) -> Result<(), RolloutError> {
        match &self.canary {
            _ if *version == self.stable => Err(RolloutError::AlreadyStable(version.clone())),
            _ if self.is_retired(version) => Err(RolloutError::Retired(version.clone())),
            Some(other) if other.version != *version => {
                Err(RolloutError::AlreadyRunning(other.version.clone()))
            }
            _ => Ok(()),
        }
    }

    /// Begins a rollout, or if consumers have yet to agree, has it begin once they have. A version that
    /// was rolled back gets another chance.
    pub fn start(&self, version: Label, plan: Plan, now_ms: i64) -> Result<Self, RolloutError> {
        let percent = plan.first_share()?;
        self.may_try(&version)?;
        if let Some(waiting) =
            self.reviews.get(&version).map(Review::waiting_for).filter(|all| !all.is_empty())
        {
            let detail = format!("waiting for {}", skillway_contracts::text::list(waiting, 20));
            let mut next = self.noting("hold", &version, detail, now_ms);
            next.reviews
                .iter_mut()
                .for_each(|(of, review)| review.plan = (*of == version).then(|| plan.clone()));
            return Ok(next);
        }
        let auto = if let Plan::Auto(auto) = plan { Some(auto) } else { None };
        let detail = format!("{percent}%{}", if auto.is_some() { ", automatic" } else { "" });
        let mut next = self.noting("start", &version, detail, now_ms);
        next.grant_graces(&version, now_ms);
        next.rolled_back.retain(|barred| *barred != version);
        next.states
            .retain(|of, state| (Some(of), &*state) != (version.version(), &VersionState::Draft));
        let since_ms = self.canary.as_ref().map_or(next.changed_at_ms, |canary| canary.since_ms);
        next.canary = Some(Canary { version, percent, since_ms, step_since_ms: now_ms, auto });
        Ok(Self { state: RolloutState::Running, ..next })
    }

    /// Changes the canary's share. Unless `keeps_auto`, it then waits for an operator.
    pub fn set(&self, percent: u8, keeps_auto: bool, now_ms: i64) -> Result<Self, RolloutError> {
        let canary = self.running()?;
        let (percent, auto) =
            (Plan::Percent(percent).first_share()?, canary.auto.clone().filter(|_| keeps_auto));
        let next = self.noting("set", &canary.version, format!("{percent}%"), now_ms);
        Ok(Self {
            canary: Some(Canary { percent, auto, step_since_ms: now_ms, ..canary.clone() }),
            ..next
        })
    }

    fn running(&self) -> Result<&Canary, RolloutError> {
        let held = || {
            self.held()
                .map_or(RolloutError::NotRunning, |version| RolloutError::Held(version.clone()))
        };
        self.canary.as_ref().ok_or_else(held)
    }

    /// Makes the canary stable.
    pub fn promote(&self, now_ms: i64) -> Result<Self, RolloutError> {
        let stable = self.running()?.version.clone();
        let mut next = self.noting("promote", &stable, format!("from {}", self.stable), now_ms);
        next.shadow.take_if(|shadow| shadow.version == stable);
        // What waits was compared with the old stable version, and would catch this move's rollback.
        next.reviews.values_mut().for_each(|review| review.plan = None);
        Ok(Self {
            state: RolloutState::Promoted,
            canary: None,
            stand_in: None,
            introduced_by: BTreeMap::new(),
            previous: Some(self.stable.clone()),
            stable,
            ..next
        })
    }

    /// Makes the build that stands in for stable the stable one.
    pub fn adopt(&self, stand_in: &Label, now_ms: i64) -> Self {
        let detail = format!("it was standing in for {}", self.stable);
        let mut next = self.noting("adopt", stand_in, detail, now_ms);
        next.reviews.values_mut().for_each(|review| review.plan = None);
        Self {
            state: RolloutState::None,
            stable: stand_in.clone(),
            previous: None,
            stand_in: None,
            introduced_by: BTreeMap::new(),
            ..next
        }
    }

    /// Ends a running or held rollout, or undoes the promotion that was the last move.
    pub fn rollback(&self, now_ms: i64) -> Result<Self, RolloutError> {
        let mut next = self.clone();
        let barred = match (next.canary.take(), self.held()) {
            (Some(canary), _) => canary.version,
            (None, Some(held)) => {
                next.reviews.remove(held);
                held.clone()
            }
            // A rollback that is sent twice must not undo an older promotion too.
            (None, None) => {
                match next.previous.take().filter(|_| self.state == RolloutState::Promoted) {
                    Some(previous) if self.is_retired(&previous) => {
                        return Err(RolloutError::Retired(previous));
                    }
                    Some(previous) => std::mem::replace(&mut next.stable, previous),
                    None => return Err(RolloutError::NothingToUndo),
                }
            }
        };
        next.graces.retain(|_, grace| grace.version != next.stable);
        next.reviews.retain(|of, review| *of != barred || review.released_ms.is_none());
        next.rolled_back.retain(|other| *other != barred);
        next.rolled_back.push(barred.clone());
        let detail = format!("stable is {}", next.stable);
        Ok(Self {
            state: RolloutState::RolledBack,
            ..next.noting("rollback", &barred, detail, now_ms)
        })
    }

    /// Copies `percent` of calls to `version`. With 0 it stops.
    pub fn shadowing(
        &self,
        version: Label,
        percent: u8,
        now_ms: i64,
    ) -> Result<Self, RolloutError> {
        let percent = Plan::Percent(percent).first_share()?;
        let next = self.noting("shadow", &version, format!("{percent}%"), now_ms);
        let going_on = self.shadow.as_ref().filter(|shadow| shadow.version == version);
        let since_ms = going_on.map_or(next.changed_at_ms, |shadow| shadow.since_ms);
        let shadow = (percent > 0).then_some(Canary {
            version,
            percent,
            since_ms,
            step_since_ms: now_ms,
            auto: None,
        });
        Ok(Self { shadow, ..next })
    }
}
