//! Consumers' answers to a version that may break them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use skillway_contracts::SkillId;
use skillway_contracts::text::{clip_characters, list};

use super::{Plan, Release, RolloutError};
use crate::Label;

const DAY_MS: i64 = 86_400_000;
const MAX_GRACE_MS: u64 = 7 * DAY_MS as u64;
const MAX_REVIEWS: usize = 4;
const MAX_NOTE_CHARACTERS: usize = 200;

/// Who was asked about a version, and what they said.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Review {
    /// The stable version that it was compared with.
    pub from: Label,
    /// For a build: the ids of the skills that they are asked about.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub skills: Vec<String>,
    /// When they were asked.
    pub opened_ms: i64,
    /// By name.
    pub consumers: BTreeMap<String, Standing>,
    /// An operator has let it go ahead whatever they say.
    #[serde(default)]
    pub overridden: bool,
    /// The rollout that begins once nobody stands in its way.
    #[serde(default)]
    pub plan: Option<Plan>,
    /// For each call log, and in it each caller: the calls that were checked, and those that would fail.
    #[serde(default)]
    pub logged: BTreeMap<String, BTreeMap<String, [u64; 2]>>,
    /// Where and how a shadow found its answers to differ.
    #[serde(default)]
    pub drift: Vec<(String, String)>,
    /// When it went ahead by an override. It is kept for a day more, to tell those who had not answered.
    #[serde(default)]
    pub released_ms: Option<i64>,
}

/// One consumer's part in a review.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Standing {
    /// `None` until it has answered.
    pub answer: Option<Answer>,
    /// Its own words.
    pub note: String,
    /// How telling it has gone.
    pub notice: Notice,
}

/// The delivery of a webhook.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Notice {
    /// Tries so far.
    pub attempts: u32,
    /// No router tries before this.
    pub next_ms: i64,
    /// Whether one was taken.
    pub delivered: bool,
    /// Why the last was not.
    pub error: String,
}

/// What a consumer says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Answer {
    /// Go ahead.
    Accept,
    /// Do not.
    Reject,
    /// Go ahead, but keep me on the old version for this many milliseconds from then.
    Grace(u64),
}

/// A consumer's stay on an older version.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Grace {
    /// Where its unpinned calls go.
    pub version: Label,
    /// When that ends.
    pub until_ms: i64,
}

impl Review {
    /// Whether they are asked about `skill`. The review of a version is about its own skill.
    pub fn is_about(&self, skill: &SkillId) -> bool {
        self.skills.is_empty() || self.skills.iter().any(|id| id == skill.as_str())
    }

    /// When answers are due. Silence after that is still not consent.
    pub fn due_ms(&self) -> i64 {
        self.opened_ms.saturating_add(DAY_MS)
    }

    /// The consumers who have not agreed.
    pub fn waiting_for(&self) -> Vec<&str> {
        let objects = |standing: &Standing| matches!(standing.answer, None | Some(Answer::Reject));
        let all =
            self.consumers.iter().filter(|(_, standing)| objects(standing) && !self.overridden);
        all.map(|(name, _)| name.as_str()).collect()
    }
}

impl Release {
    /// The version whose rollout waits for consumers.
    pub fn held(&self) -> Option<&Label> {
        self.reviews.iter().find(|(_, review)| review.plan.is_some()).map(|(version, _)| version)
    }

    /// Asks `consumers` about `version`. Whoever was asked about this same change stays, with its answer,
    /// since a list from an emptied registry must not count as consent.
    pub fn ask(
        &self,
        version: &Label,
        consumers: &[String],
        now_ms: i64,
    ) -> Result<Self, RolloutError> {
        let mut review = self
            .reviews
            .get(version)
            .filter(|review| review.from == self.stable)
            .cloned()
            .unwrap_or(Review {
                from: self.stable.clone(),
                skills: Vec::new(),
                opened_ms: now_ms,
                consumers: BTreeMap::new(),
                overridden: false,
                plan: None,
                logged: BTreeMap::new(),
                drift: Vec::new(),
                released_ms: None,
            });
        let new: Vec<&String> =
            consumers.iter().filter(|name| !review.consumers.contains_key(*name)).collect();
        let mut next = match new.is_empty() {
            true => self.clone(),
            false => self.noting("notify", version, list(&new, 20), now_ms),
        };
        review.consumers.extend(new.into_iter().map(|name| (name.clone(), Standing::default())));
        next.reviews.insert(version.clone(), review);
        next.reviews.retain(|_, review| !review.consumers.is_empty());
        match next.reviews.values().filter(|it| it.released_ms.is_none()).count() > MAX_REVIEWS {
            true => Err(RolloutError::TooManyReviews(MAX_REVIEWS)),
            false => Ok(next),
        }
    }

    /// Adds those of `consumers` who have appeared since the review of `version` began, if it is still open.
    pub fn ask_newcomers(&self, version: &Label, consumers: &[String], now_ms: i64) -> Self {
        let is_open = |review: &&Review| review.from == self.stable && review.released_ms.is_none();
        let open = self.reviews.get(version).filter(is_open);
        open.and_then(|_| self.ask(version, consumers, now_ms).ok()).unwrap_or_else(|| self.clone())
    }

    /// Stops waiting for `consumer`. A review with nobody left in it ends, and starts nothing.
    pub fn dismiss(&self, consumer: &str, now_ms: i64) -> Self {
        let mut next = self.clone();
        for (version, review) in &self.reviews {
            if review.consumers.contains_key(consumer) {
                next = next.noting("dismiss", version, consumer, now_ms);
            }
        }
        next.reviews.values_mut().for_each(|review| drop(review.consumers.remove(consumer)));
        next.reviews.retain(|_, review| !review.consumers.is_empty());
        next
    }

    /// Records a consumer's answer, which it may change until the rollout begins.
    pub fn answer(
        &self,
        version: &Label,
        consumer: &str,
        answer: Answer,
        note: &str,
        now_ms: i64,
    ) -> Result<Self, RolloutError> {
        let (action, detail) = match answer {
            Answer::Accept => ("accept", consumer.into()),
            Answer::Reject => ("reject", consumer.into()),
            Answer::Grace(ms) if ms > MAX_GRACE_MS => return Err(RolloutError::GraceTooLong),
            Answer::Grace(ms) => (
                "grace",
                format!("{consumer}, for {:#}", jiff::SignedDuration::from_millis(ms as i64)),
            ),
        };
        let mut next = self.noting(action, version, detail, now_ms);
        let open = next.reviews.get_mut(version).filter(|review| review.released_ms.is_none());
        let standing = open.and_then(|review| review.consumers.get_mut(consumer));
        let standing =
            standing.ok_or_else(|| RolloutError::NotAsked(version.clone(), consumer.into()))?;
        (standing.answer, standing.note) =
            (Some(answer), clip_characters(note, MAX_NOTE_CHARACTERS).into());
        Ok(next)
    }

    /// Lets `version` go ahead without those who have not agreed.
    pub fn overriding(&self, version: &Label, now_ms: i64) -> Self {
        let waiting = self.reviews.get(version).map(Review::waiting_for).unwrap_or_default();
        if waiting.is_empty() {
            return self.clone();
        }
        let mut next =
            self.noting("override", version, format!("without {}", list(waiting, 20)), now_ms);
        next.reviews.entry(version.clone()).and_modify(|review| review.overridden = true);
        next
    }

    /// `None` if `consumer` has no grace.
    pub fn end_grace(&self, consumer: &str, now_ms: i64) -> Option<Self> {
        let mut next =
            self.noting("grace_ended", &self.graces.get(consumer)?.version, consumer, now_ms);
        next.graces.remove(consumer);
        Some(next)
    }

    /// Ends the grace periods that are over, and begins a held rollout if it may now. `None` if there is
    /// nothing to do.
    pub fn proceed(&self, now_ms: i64) -> Option<Self> {
        let mut next = self.clone();
        for (consumer, _) in self.graces.iter().filter(|(_, grace)| grace.until_ms <= now_ms) {
            next = next.end_grace(consumer, now_ms).unwrap_or(next);
        }
        next.reviews.retain(|_, review| review.released_ms.is_none_or(|ms| now_ms < ms + DAY_MS));
        if next.reviews.len() < self.reviews.len() {
            next = next.touched(now_ms);
        }
        let is_clear = |(_, review): &(&Label, &Review)| {
            review.from == self.stable && review.waiting_for().is_empty()
        };
        let cleared = self
            .reviews
            .iter()
            .filter(is_clear)
            .find_map(|(version, review)| Some((version, review.plan.clone()?)));
        let started =
            cleared.and_then(|(version, plan)| next.start(version.clone(), plan, now_ms).ok());
        started.or(Some(next)).filter(|next| next != self)
    }

    pub(super) fn grant_graces(&mut self, version: &Label, now_ms: i64) {
        let Some(review) = self.reviews.remove(version) else { return };
        if review.consumers.values().any(|standing| standing.answer.is_none()) {
            self.reviews.retain(|_, earlier| earlier.released_ms.is_none());
            let mut kept = Review { plan: None, released_ms: Some(now_ms), ..review.clone() };
            // Whoever was told while it was held must hear that it no longer is.
            kept.consumers.values_mut().for_each(|standing| standing.notice = Notice::default());
            self.reviews.insert(version.clone(), kept);
        }
        for (consumer, standing) in review.consumers {
            if let Some(Answer::Grace(ms)) = standing.answer {
                let until_ms = now_ms.saturating_add(ms as i64);
                // One who has yet to leave an even older version stays there.
                self.graces
                    .entry(consumer)
                    .or_insert(Grace { version: review.from.clone(), until_ms })
                    .until_ms = until_ms;
            }
        }
    }
}
