//! What a caller's owner should hear of a release, who may have no webhook.

use skillway_registry::{Review, VersionState};

use super::{Skill, SkillVersion};
use crate::clock::time_at;
use crate::identity::Caller;

impl Skill {
    pub fn notice(&self, caller: &Caller, version: &SkillVersion) -> Option<String> {
        let release = self.routing_release()?;
        let is_asked = |review: &Review| {
            review.consumers.get(&caller.name).is_some_and(|it| it.answer.is_none())
        };
        if let Some((next, review)) = release.reviews.iter().find(|(_, review)| is_asked(review)) {
            let next = self.routing_release_id().with(next);
            let state =
                if review.released_ms.is_some() { "was released without" } else { "waits for" };
            return Some(format!(
                "{next} may break this caller and {state} its answer; see skillway consumer pending"
            ));
        }
        match (release.graces.get(&caller.name), self.state_of(&version.number)) {
            (Some(grace), _) if grace.version == version.label => {
                let kept_on = self.routing_release_id().with(&grace.version);
                Some(format!("the grace on {kept_on} ends at {:.0}", time_at(grace.until_ms)))
            }
            (_, VersionState::Deprecated { until }) => Some(format!(
                "{} {} is deprecated, and may be gone from {until}",
                self.id, version.number
            )),
            _ => None,
        }
    }
}
