//! What the marketplace keeps about one skill, and the rules for changing it.

mod served;
mod submission;

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
pub(crate) use served::{is_published, note_served};
use skillway_contracts::Version;
use skillway_contracts::text::clip_characters;
use skillway_registry::{Registry, Shelf};
use submission::Review;
pub(crate) use submission::Submission;

const MAX_RATINGS: usize = 1000;
const MAX_REPORTS: usize = 100;
const MAX_NOTE_CHARACTERS: usize = 500;
/// Of all comments on one skill, so that its record stays within what etcd takes.
const MAX_COMMENT_BYTES: usize = 700 << 10;
/// Teams, and the points that the author earns when that many have adopted the skill.
const MILESTONES: [(usize, u64); 3] = [(10, 10), (50, 50), (100, 100)];
pub(crate) const GUARDIAN_POINTS: u64 = 20;

/// Why a change is not allowed.
pub struct Objection(pub String);

fn unless(is_allowed: bool, objection: &str) -> Result<(), Objection> {
    is_allowed.then_some(()).ok_or_else(|| Objection(objection.into()))
}

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Entry {
    /// The last submission that was approved.
    pub listing: Option<Submission>,
    /// One that waits for a review, or that a review turned down.
    pub submission: Option<Submission>,
    /// By caller.
    pub ratings: BTreeMap<String, Rating>,
    pub drift_reports: Vec<DriftReport>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Rating {
    stars: u8,
    comment: String,
    #[schemars(with = "String")]
    pub time: Timestamp,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct DriftReport {
    pub by: String,
    version: Version,
    note: String,
    #[schemars(with = "String")]
    time: Timestamp,
    /// Who confirmed that it was real and is mended.
    pub fixed_by: Option<String>,
}

/// A submitted contract. It is stored apart, so that lists need not read it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Submitted {
    pub contract: Value,
}

pub(crate) fn entries(registry: &Registry) -> Shelf<'_, Entry> {
    registry.shelf("market")
}

/// By digest.
pub(crate) fn contracts(registry: &Registry) -> Shelf<'_, Submitted> {
    registry.shelf("submitted")
}

pub(crate) fn points_for(teams: usize) -> u64 {
    MILESTONES.iter().filter(|(needed, _)| teams >= *needed).map(|(_, points)| points).sum()
}

pub(crate) fn next_milestone(teams: usize) -> Option<usize> {
    MILESTONES.iter().map(|(needed, _)| *needed).find(|needed| teams < *needed)
}

impl Entry {
    /// Whoever was first listed for it.
    pub(crate) fn author(&self) -> Option<&str> {
        self.listing.as_ref().map(|listing| listing.author.as_str())
    }

    pub(crate) fn is_in_review(&self) -> bool {
        self.submission.as_ref().is_some_and(|it| it.review.is_none())
    }

    /// Whoever has it listed, or else has submitted it, however its review went.
    pub(crate) fn owner(&self) -> Option<&str> {
        self.listing.as_ref().or(self.submission.as_ref()).map(|it| it.author.as_str())
    }

    /// Drops its owner's own ratings and reports, which may date from before it was submitted.
    pub(crate) fn without_own_credit(mut self) -> Self {
        if let Some(owner) = self.owner().map(String::from) {
            self.ratings.remove(&owner);
            self.drift_reports.retain(|report| report.by != owner);
        }
        self
    }

    pub(crate) fn average(&self) -> Option<f64> {
        let sum: f64 = self.ratings.values().map(|rating| f64::from(rating.stars)).sum();
        (!self.ratings.is_empty()).then(|| sum / self.ratings.len() as f64)
    }

    pub(crate) fn submit(
        &mut self,
        submission: Submission,
        is_admin: bool,
    ) -> Result<(), Objection> {
        unless(
            is_admin || self.owner().is_none_or(|owner| owner == submission.author),
            "someone else has submitted this skill; they or an admin can withdraw it",
        )?;
        self.submission = Some(submission);
        Ok(())
    }

    /// Takes back what waits or was turned down, or else the listing, if that is what `by` `has_read`.
    pub(crate) fn withdraw(
        &mut self,
        by: &str,
        is_admin: bool,
        has_read: impl Fn(&Submission) -> bool,
    ) -> Result<(), Objection> {
        unless(
            is_admin || self.owner() == Some(by),
            "only its author or an admin can withdraw it",
        )?;
        let newest =
            if self.submission.is_some() { &mut self.submission } else { &mut self.listing };
        unless(newest.is_some(), "nothing has been submitted")?;
        unless(
            newest.take_if(|it| has_read(it)).is_some(),
            "the submission has changed; look at it again",
        )
    }

    /// `has_read` says whether the submission is the one that the reviewer has read.
    pub(crate) fn review(
        &mut self,
        by: &str,
        has_read: impl Fn(&Submission) -> bool,
        approved: bool,
        note: &str,
    ) -> Result<(), Objection> {
        let is_owner = self.owner() == Some(by);
        let submission = self
            .submission
            .as_mut()
            .filter(|it| it.review.is_none())
            .ok_or_else(|| Objection("no submission is waiting for a review".into()))?;
        unless(has_read(submission), "the submission has changed; look at it again")?;
        unless(
            submission.author != by && !is_owner,
            "the review must be by someone other than the author",
        )?;
        unless(
            submission.tests_pass || !approved,
            "its tests do not pass, so it cannot be listed",
        )?;
        submission.review = Some(Review {
            by: by.into(),
            approved,
            note: clip_characters(note, MAX_NOTE_CHARACTERS).into(),
            time: Timestamp::now(),
        });
        if let Some(listing) = self.submission.take_if(|_| approved) {
            self.listing = Some(Submission {
                author: self.author().map_or(listing.author.clone(), String::from),
                ..listing
            });
        }
        Ok(())
    }

    /// A caller's later rating replaces its earlier one.
    pub(crate) fn rate(&mut self, by: &str, stars: u8, comment: &str) -> Result<(), Objection> {
        unless((1..=5).contains(&stars), "stars must be from 1 to 5")?;
        unless(self.owner() != Some(by), "authors do not rate their own skills")?;
        unless(
            self.ratings.contains_key(by) || self.ratings.len() < MAX_RATINGS,
            "this skill has as many ratings as can be kept",
        )?;
        let comment_bytes: usize = self.ratings.values().map(|rating| rating.comment.len()).sum();
        unless(
            comment.is_empty() || comment_bytes < MAX_COMMENT_BYTES,
            "this skill has as many comments as can be kept",
        )?;
        self.ratings.insert(
            by.into(),
            Rating {
                stars,
                comment: clip_characters(comment, MAX_NOTE_CHARACTERS).into(),
                time: Timestamp::now(),
            },
        );
        Ok(())
    }

    pub(crate) fn report_drift(
        &mut self,
        by: &str,
        version: &Version,
        note: &str,
    ) -> Result<(), Objection> {
        unless(!note.trim().is_empty(), "say what broke")?;
        unless(self.owner() != Some(by), "authors earn no credit for reporting their own skills")?;
        unless(
            self.drift_reports.iter().all(|it| (it.by.as_str(), &it.version) != (by, version)),
            "you have reported this version already",
        )?;
        unless(
            self.drift_reports.len() < MAX_REPORTS,
            "this skill has as many reports as can be kept",
        )?;
        let report = DriftReport {
            by: by.into(),
            version: version.clone(),
            note: clip_characters(note, MAX_NOTE_CHARACTERS).into(),
            time: Timestamp::now(),
            fixed_by: None,
        };
        self.drift_reports.push(report);
        Ok(())
    }

    /// `serving` are the versions that take unpinned calls now.
    pub(crate) fn confirm_fix(
        &mut self,
        by: &str,
        is_admin: bool,
        index: usize,
        serving: &[&Version],
    ) -> Result<(), Objection> {
        unless(
            is_admin || self.author() == Some(by),
            "only the author or an admin can confirm a fix",
        )?;
        let report = self
            .drift_reports
            .get_mut(index)
            .ok_or_else(|| Objection("there is no such report".into()))?;
        unless(report.by != by, "a fix must be confirmed by someone other than the reporter")?;
        unless(
            !serving.contains(&&report.version),
            "that version still takes calls; roll it back or release a mended one first",
        )?;
        report.fixed_by.get_or_insert_with(|| by.into());
        Ok(())
    }
}
