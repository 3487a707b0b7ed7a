//! What takes stable's calls while stable has no instance.

use std::sync::Arc;

use skillway_contracts::diff::Verdict;
use skillway_contracts::{Selector, is_compatible};
use skillway_registry::Label;

use super::roles::allows;
use super::{Deployment, Skill, SkillVersion};

#[derive(Clone, Copy)]
pub struct StandIn<'a> {
    pub version: &'a Arc<SkillVersion>,
    /// Every call that stable takes is known to suit it. Otherwise each call is checked, and none may write.
    pub is_proven: bool,
}

impl Skill {
    pub fn stand_in(&self) -> Option<StandIn<'_>> {
        self.stand_in_within(None)
    }

    pub(super) fn stand_in_within(&self, selector: Option<&Selector>) -> Option<StandIn<'_>> {
        let stable = self.stable_within(selector.filter(|_| self.deployment.is_some()));
        if self.is_strict() || stable.is_some_and(|it| self.keeps_its_place(it)) {
            return None;
        }
        let Some(deployment) = &self.deployment else {
            let mut candidates =
                self.in_service().filter(|it| is_compatible(self.stable(), &it.number));
            return candidates
                .find_map(|it| self.as_stand_in(it, stable))
                .filter(|it| allows(selector, it.version));
        };
        let stable = stable?;
        let mut candidates =
            deployment.stand_ins.iter().filter_map(|build| self.labelled(build, selector));
        candidates.find_map(|it| self.as_stand_in(it, Some(stable)))
    }

    /// A build that introduced the skill as a stand-in may have lost that place, and run again.
    fn keeps_its_place(&self, stable: &SkillVersion) -> bool {
        let has_the_place = |it: &Arc<Deployment>| it.listed_builds().any(|id| *id == stable.label);
        stable.is_running() && self.deployment.as_ref().is_none_or(has_the_place)
    }

    fn as_stand_in<'a>(
        &self,
        version: &'a Arc<SkillVersion>,
        stable: Option<&Arc<SkillVersion>>,
    ) -> Option<StandIn<'a>> {
        if !version.is_running() || self.is_held(version) {
            return None;
        }
        let Some(stable) = stable.map(|it| &it.published) else {
            return Some(StandIn { version, is_proven: true });
        };
        let verdict = version.published.verdict_against(stable);
        let is_proven = verdict == Verdict::Compatible;
        // An older build may break the newer one for a few calls only, and undoing a deploy must not stop the rest.
        let may_be_checked_by_call = (verdict == Verdict::Unknown || version.build.is_some())
            && !stable.is_known_write()
            && !version.published.is_known_write();
        let hides_as_much = version.build.is_none() || version.published.hides_all_that(stable);
        ((is_proven || may_be_checked_by_call) && hides_as_much)
            .then_some(StandIn { version, is_proven })
    }

    /// Whether consumers of this skill have yet to agree to `version`.
    fn is_held(&self, version: &SkillVersion) -> bool {
        let review = self.routing_release().and_then(|release| release.reviews.get(&version.label));
        review.is_some_and(|review| review.is_about(&self.id) && !review.waiting_for().is_empty())
    }

    /// For when stable has no instance and no stand-in: what runs in its place, in words and by its label.
    pub fn unreleased_alternative(&self) -> Option<(String, &Label)> {
        let stable = self.stable_version().map(|it| &it.label);
        let other = self.in_service().find(|it| Some(&it.label) != stable && it.is_running());
        if let Some(other) = other {
            return Some((format!("{other} is running but not released"), &other.label));
        }
        let deployment = self.deployment.as_ref()?;
        let build = deployment.stand_in().filter(|it| deployment.instances(it) > 0)?;
        Some((format!("build {build} stands in, and does not serve this skill"), build))
    }

    /// The same, with what an operator could run to end the outage.
    pub(crate) fn release_advice(&self) -> Option<String> {
        let (situation, label) = self.unreleased_alternative()?;
        Some(format!("{situation}. {}", self.how_to_release(label)))
    }

    pub fn how_to_release(&self, label: &Label) -> String {
        let id = self.routing_release_id();
        format!(
            "To release it: {}, then skillway rollout promote {}",
            id.start_command(label, 100),
            id.as_argument()
        )
    }
}
