//! What a submission is worth once workers serve a skill of its id.

use skillway_pipeline::table::Skill;
use skillway_registry::{Error, Registry, VersionState};

use super::{Entry, Submission, entries};

pub(crate) fn is_published(skill: &Skill, digest: &str) -> bool {
    skill.versions.iter().any(|version| version.published.stored.digest == digest)
}

impl Entry {
    fn submissions(&self) -> impl Iterator<Item = &Submission> {
        self.listing.iter().chain(&self.submission)
    }

    fn is_about(&self, skill: &Skill) -> bool {
        self.submissions().any(|it| {
            !it.was_unserved
                || is_published(skill, &it.digest)
                || *skill.state_of(&it.version) == VersionState::Retired
        })
    }

    /// What was submitted before any worker had its id is left out if the skill that has come is another, since
    /// its author would get the credit for someone else's work.
    pub(crate) fn beside(mut self, served: Option<&Skill>) -> Self {
        if let Some(skill) = served {
            if self.owner().is_some() && !self.is_about(skill) {
                return Self::default();
            }
            for submission in self.listing.iter_mut().chain(&mut self.submission) {
                submission.was_unserved = false;
            }
        }
        self.without_own_credit()
    }
}

/// Stores that a submission's contract has been served. Call it before any of the skill's contracts is forgotten,
/// since nothing else shows that afterwards.
pub(crate) async fn note_served(registry: &Registry, skill: &Skill) -> Result<(), Error> {
    let entries = entries(registry);
    let stored = entries.get(skill.id.as_str()).await?.unwrap_or_default();
    if stored.submissions().any(|it| it.was_unserved) && stored.is_about(skill) {
        let settle =
            |entry: Option<Entry>| Ok::<_, Error>(entry.unwrap_or_default().beside(Some(skill)));
        entries.update(skill.id.as_str(), settle).await?;
    }
    Ok(())
}
