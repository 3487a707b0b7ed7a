//! Which version of a skill, and which build, a call goes to.

use std::sync::Arc;

use skillway_contracts::text::list;
use skillway_contracts::{Selector, Version, is_compatible};
use skillway_registry::{Build, Label, VersionState};

use super::roles::allows;
use super::stand_in::StandIn;
use super::{Published, Skill, SkillVersion};
use crate::outcome::{Code, Failure};

/// What decides whether a call goes to a canary.
#[derive(Clone, Copy, Default)]
pub enum Draw<'a> {
    #[default]
    Stable,
    /// For planning a call that has yet to be drawn: the canary, with stable behind it.
    Either,
    /// Every router puts a session on the same side.
    BySession(&'a str),
    /// A random number, which all steps of one call share.
    ByCall(u64),
}

/// All that places a request, apart from its selector.
#[derive(Clone, Copy, Default)]
pub struct Placement<'a> {
    /// Who may have been given grace.
    pub caller: &'a str,
    pub draw: Draw<'a>,
    /// `X-Skill-Build`.
    pub pinned_build: Option<&'a Label>,
    /// That of the flow that this is a step of.
    pub flow_build: Option<&'a Build>,
}

pub struct Route {
    pub version: Arc<SkillVersion>,
    /// For a canary, the stable version that could take the call if it fails.
    pub stable_backup: Option<Arc<SkillVersion>>,
    /// For a stand-in, the stable version whose place it has.
    pub stands_in_for: Option<Arc<SkillVersion>>,
    /// It is a stand-in whose result must fit stable's schema too, and which must not write.
    pub is_unproven: bool,
    /// Set when it is not the version that the caller would expect.
    pub reason: Option<String>,
}

impl Route {
    pub(crate) fn to(version: &Arc<SkillVersion>) -> Self {
        Self {
            version: version.clone(),
            stable_backup: None,
            stands_in_for: None,
            is_unproven: false,
            reason: None,
        }
    }

    /// The build that a flow's steps keep to. Those of a stand-in are each judged as stand-ins.
    pub(crate) fn build_for_steps(&self) -> Option<&Build> {
        self.version.build.as_ref().filter(|_| self.stands_in_for.is_none())
    }
}

impl Skill {
    pub fn route(
        &self,
        selector: Option<&Selector>,
        placement: Placement,
    ) -> Result<Route, Failure> {
        if let Some(build) = placement.pinned_build.filter(|build| self.knows_build(build)) {
            return self.in_pinned_build(build, selector).map(Route::to);
        }
        if let Some(kept) = self.grace_of(placement.caller, selector) {
            return Ok(Route::to(kept));
        }
        // In a deployment several builds may have that version, so the call is placed like any other.
        if let Some(Selector::Exact(number)) = selector
            && self.deployment.is_none()
        {
            return self.exact_version(number).map(Route::to);
        }
        if let Some(beside_its_flow) = self.in_build_of_flow(placement, selector) {
            return Ok(Route::to(beside_its_flow));
        }
        let stable = self.stable_within(selector).filter(|it| !self.is_draft(it));
        let stand_in = self.stand_in_within(selector);
        if let Some(canary) = self.canary_for(placement, selector).filter(|it| it.is_running()) {
            let backup = stand_in.map(|it| it.version).or(stable);
            let backup = backup.filter(|it| it.label != canary.label && it.is_running());
            return Ok(Route { stable_backup: backup.cloned(), ..Route::to(canary) });
        }
        if let Some(stand_in) = stand_in {
            return Ok(self.route_to_stand_in(stand_in, stable.or(self.stable_version())));
        }
        if stable.is_none() && !self.is_in_catalog() {
            return Err(self.not_released());
        }
        self.stable_or_selected(stable, selector)
            .map(Route::to)
            .ok_or_else(|| self.no_such_version(selector))
    }

    /// The contract that a list shows for a call with no selector.
    pub fn shown(&self, placement: Placement) -> Option<Arc<Published>> {
        let route = self.route(None, placement).ok().filter(|_| !self.is_internal())?;
        // Stable still answers a call to it, but the trial is of a model that no longer sees it.
        let is_dropped_by_canary =
            self.deployment.as_ref().zip(self.canary()).is_some_and(|(deployment, canary)| {
                self.canary_version().is_none()
                    && deployment.instances(&canary.version) > 0
                    && placement.pinned_build.is_none()
                    && self.grace_of(placement.caller, None).is_none()
                    && self.is_on_canary(placement)
            });
        (!is_dropped_by_canary).then(|| route.version.published.clone())
    }

    /// A pin is for the deployments that have such a build, since a flow's steps may be in others.
    pub(crate) fn knows_build(&self, build: &Label) -> bool {
        self.deployment.as_ref().is_some_and(|deployment| deployment.builds.contains_key(build))
            || self.versions.iter().any(|it| it.build.is_some() && it.label == *build)
    }

    fn in_pinned_build(
        &self,
        build: &Label,
        selector: Option<&Selector>,
    ) -> Result<&Arc<SkillVersion>, Failure> {
        let is_in_it = |it: &&Arc<SkillVersion>| it.build.is_some() && it.label == *build;
        let mut in_it = self.versions.iter().filter(is_in_it).peekable();
        if in_it.peek().is_none() {
            return Err(Failure::new(
                Code::SkillNotFound,
                format!("build {build} has no skill {}", self.id),
            ));
        }
        let own = self.labelled(build, selector).filter(is_in_it);
        own.or_else(|| in_it.find(|it| allows(selector, it)))
            .ok_or_else(|| self.no_such_version(selector))
    }

    /// A flow goes on in its own build, even if that has stopped being stable or the canary since it began.
    fn in_build_of_flow(
        &self,
        placement: Placement,
        selector: Option<&Selector>,
    ) -> Option<&Arc<SkillVersion>> {
        let build = self.flows_build(placement)?;
        self.labelled(build, selector).filter(|it| !self.is_canary(build) && it.is_running())
    }

    pub(super) fn flows_build<'a>(&self, placement: Placement<'a>) -> Option<&'a Label> {
        let build = placement.flow_build?;
        (self.deployment.as_ref()?.name == build.deployment).then_some(&build.id)
    }

    fn canary_for(
        &self,
        placement: Placement,
        selector: Option<&Selector>,
    ) -> Option<&Arc<SkillVersion>> {
        let canary = self.canary().filter(|_| self.is_on_canary(placement))?;
        // Or a call with no session would find a new skill by chance.
        let can_rely_on_it =
            matches!(placement.draw, Draw::BySession(_)) || self.flows_build(placement).is_some();
        self.labelled(&canary.version, selector).filter(|_| can_rely_on_it || self.is_in_catalog())
    }

    fn route_to_stand_in(&self, stand_in: StandIn, stable: Option<&Arc<SkillVersion>>) -> Route {
        Route {
            stands_in_for: stable.cloned(),
            is_unproven: !stand_in.is_proven,
            reason: Some(self.standing_in(stand_in)),
            ..Route::to(stand_in.version)
        }
    }

    /// Says what stands in, and on what terms.
    pub fn standing_in(&self, StandIn { version, is_proven }: StandIn) -> String {
        let stable =
            self.stable_version().map_or_else(|| self.stable().to_string(), ToString::to_string);
        if is_proven {
            format!("stable {stable} has no instance, so the compatible {version} stands in")
        } else {
            format!(
                "stable {stable} has no instance, so {version} stands in for the reads that it accepts, if their results fit stable's contract"
            )
        }
    }

    fn stable_or_selected<'a>(
        &'a self,
        stable: Option<&'a Arc<SkillVersion>>,
        selector: Option<&Selector>,
    ) -> Option<&'a Arc<SkillVersion>> {
        let Some(selector) = selector else { return stable };
        if stable.is_some_and(|it| self.is_strict() || it.is_live()) {
            return stable;
        }
        let matching = || self.in_service().filter(|it| selector.matches(&it.number));
        // What passes for stable's equal takes its calls only as a stand-in, which it has not been able to.
        let is_asked_for = |it: &&Arc<SkillVersion>| {
            stable.is_none_or(|stable| !is_compatible(&stable.number, &it.number))
        };
        let exact =
            if let Selector::Exact(number) = selector { self.version(number) } else { None };
        // Of the builds that have a version, one that has been released comes first.
        let previous = self.deployment.as_ref().and_then(|it| it.release.previous.as_ref());
        let rank = |it: &&Arc<SkillVersion>| {
            (Some(&it.label) != previous, it.build.is_some() && !self.is_canary(&it.label))
        };
        // A version with no instance is still a route: its contract may have a fallback.
        matching()
            .filter(is_asked_for)
            .filter(|it| it.is_running())
            .min_by_key(rank)
            .or(stable)
            .or(exact)
            .or_else(|| matching().next())
    }

    pub fn exact_version(&self, number: &Version) -> Result<&Arc<SkillVersion>, Failure> {
        self.version(number)
            .ok_or_else(|| self.no_such_version(Some(&Selector::Exact(number.clone()))))
    }

    fn not_released(&self) -> Failure {
        let detail =
            format!("the stable build of {} has no skill {}", self.routing_release_id(), self.id);
        let detail = match self.canary_version() {
            Some(it) => format!(
                "{detail}; it is new in build {}, which only that build's sessions (X-Session-Id) and X-Skill-Build reach",
                it.label
            ),
            None => detail,
        };
        Failure::new(Code::SkillNotFound, detail)
    }

    pub(crate) fn no_such_build(&self, build: &Label) -> Failure {
        let known = self.deployment.iter().flat_map(|deployment| deployment.builds.keys());
        let detail = format!(
            "{} has no build {build}; its builds are {}",
            self.routing_release_id(),
            list(known, 12)
        );
        Failure::new(Code::VersionNotFound, detail).hint("Correct X-Skill-Build, or leave it out.")
    }

    fn no_such_version(&self, selector: Option<&Selector>) -> Failure {
        let describe = |version: &Arc<SkillVersion>| {
            if self.is_rolled_back(version) {
                format!("{version} (rolled back)")
            } else if self.is_draft(version) {
                format!("{version} (a draft)")
            } else {
                version.to_string()
            }
        };
        let wanted = selector.map_or_else(|| self.stable().to_string(), ToString::to_string);
        if let Some(Selector::Exact(number)) = selector
            && *self.state_of(number) == VersionState::Retired
        {
            let detail = format!("{} {number} is retired; stable is {}", self.id, self.stable());
            return Failure::new(Code::VersionNotFound, detail);
        }
        let known = list(self.versions.iter().rev().map(describe), 12);
        Failure::new(
            Code::VersionNotFound,
            format!("{} has no version {wanted}; its versions are {known}", self.id),
        )
    }
}
