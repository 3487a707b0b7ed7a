//! Which version of a skill a call goes to.

use std::sync::Arc;

use skillway_contracts::json::sha256;
use skillway_contracts::text::list;
use skillway_contracts::{Selector, Version, is_compatible};
use skillway_registry::{Review, VersionState};

use super::{Skill, SkillVersion};
use crate::config::ReleaseMode;
use crate::identity::Caller;
use crate::outcome::{Code, Failure};

/// Whether a call may go to a canary.
#[derive(Clone, Copy)]
pub enum Canary<'a> {
    Never,
    /// Every router puts a session on the same side.
    BySession(&'a str),
    /// A number below 100, drawn for this call.
    ByDraw(u8),
}

pub struct Route {
    pub version: Arc<SkillVersion>,
    /// For a canary, the stable version that could take the call if it fails.
    pub stable_backup: Option<Arc<SkillVersion>>,
    /// Set when it is not the version that the caller would expect.
    pub reason: Option<String>,
}

impl Route {
    fn to(version: &Arc<SkillVersion>) -> Self {
        Self { version: version.clone(), stable_backup: None, reason: None }
    }
}

impl Skill {
    fn mode(&self) -> ReleaseMode {
        self.overrides.release.unwrap_or_default()
    }

    pub fn follows(&self) -> bool {
        self.mode() == ReleaseMode::Follow
    }

    pub fn is_rolled_back(&self, number: &Version) -> bool {
        self.release.as_ref().is_some_and(|release| release.rolled_back.contains(number))
    }

    /// Highest first.
    fn in_service(&self) -> impl Iterator<Item = &Arc<SkillVersion>> {
        let is_out =
            |number| self.is_rolled_back(number) || *self.state_of(number) == VersionState::Draft;
        self.versions.iter().rev().filter(move |version| !is_out(&version.number))
    }

    pub fn state_of(&self, number: &Version) -> &VersionState {
        self.release.as_ref().map_or(&VersionState::Active, |release| release.state_of(number))
    }

    /// The older version that a consumer is kept on for now.
    pub(crate) fn grace_of(&self, consumer: &str) -> Option<&Arc<SkillVersion>> {
        let grace = self.release.as_ref()?.graces.get(consumer)?;
        self.version(&grace.version)
            .filter(|_| jiff::Timestamp::now().as_millisecond() < grace.until_ms)
    }

    /// Like [`Skill::route`], for a caller who may have been given grace.
    pub fn route_for(
        &self,
        caller: &str,
        selector: Option<&Selector>,
        canary: Canary,
    ) -> Result<Route, Failure> {
        match self.grace_of(caller).filter(|old| selector.is_none_or(|it| it.matches(&old.number)))
        {
            Some(old) => Ok(Route::to(old)),
            None => self.route(selector, canary),
        }
    }

    /// What the caller's owner should hear, who may have no webhook.
    pub fn notice(&self, caller: &Caller, version: &Version) -> Option<String> {
        let release = self.release.as_ref()?;
        let id = &self.id;
        let is_asked = |review: &Review| {
            review.consumers.get(&caller.name).is_some_and(|it| it.answer.is_none())
        };
        if let Some((next, review)) = release.reviews.iter().find(|(_, review)| is_asked(review)) {
            let state =
                if review.released_ms.is_some() { "was released without" } else { "waits for" };
            return Some(format!(
                "{id} {next} may break this caller and {state} its answer; see skillway consumer pending"
            ));
        }
        match (release.graces.get(&caller.name), release.state_of(version)) {
            (Some(grace), _) if grace.version == *version => Some(format!(
                "the grace on {id} {version} ends at {:.0}",
                jiff::Timestamp::from_millisecond(grace.until_ms).ok()?
            )),
            (_, VersionState::Deprecated { until }) => {
                Some(format!("{id} {version} is deprecated, and may be gone from {until}"))
            }
            _ => None,
        }
    }

    /// With no release on record, as just after etcd was emptied, the lowest version is the safest guess.
    pub fn stable(&self) -> &Version {
        let follows =
            self.follows() && self.release.as_ref().is_none_or(|release| release.canary.is_none());
        let newest = follows.then(|| self.in_service().find(|version| version.is_live())).flatten();
        let recorded =
            self.release.as_ref().map_or(&self.versions[0].number, |release| &release.stable);
        newest.map_or(recorded, |version| &version.number)
    }

    /// The version that takes stable's calls while stable has no instance.
    pub fn stand_in(&self) -> Option<&Arc<SkillVersion>> {
        let stable = self.stable();
        if self.mode() == ReleaseMode::Strict
            || self.version(stable).is_some_and(|version| version.is_live())
        {
            return None;
        }
        let is_held = |number| {
            self.release.as_ref().is_some_and(|it| {
                it.reviews.get(number).is_some_and(|it| !it.waiting_for().is_empty())
            })
        };
        let breaks = |other: &SkillVersion| {
            self.version(stable).is_some_and(|it| other.published.breaks(&it.published))
        };
        self.in_service().find(|it| {
            is_compatible(stable, &it.number) && it.is_live() && !is_held(&it.number) && !breaks(it)
        })
    }

    /// For when stable has no instance and no stand-in: what an operator could run to end the outage.
    pub fn release_advice(&self) -> Option<String> {
        let id = &self.id;
        let stable = self.stable();
        let other = &self
            .in_service()
            .find(|version| version.number != *stable && version.is_live())?
            .number;
        Some(format!(
            "{other} is running but not released. To release it: skillway rollout start {id} --to {other} --percent 100, \
             then skillway rollout promote {id}"
        ))
    }

    pub fn route(&self, selector: Option<&Selector>, canary: Canary) -> Result<Route, Failure> {
        if let Some(Selector::Exact(number)) = selector {
            return self.exact_version(number).map(Route::to);
        }
        let is_allowed = |version: &&Arc<SkillVersion>| {
            selector.is_none_or(|selector| selector.matches(&version.number))
        };
        let stable = self
            .version(self.stable())
            .filter(is_allowed)
            .filter(|it| *self.state_of(&it.number) != VersionState::Draft);
        let stand_in = self.stand_in().filter(is_allowed);

        if let Some(canary) =
            self.canary_for(canary).filter(is_allowed).filter(|version| version.is_live())
        {
            let stable_backup = stand_in
                .or(stable)
                .filter(|version| version.number != canary.number && version.is_live());
            return Ok(Route { stable_backup: stable_backup.cloned(), ..Route::to(canary) });
        }
        if let Some(stand_in) = stand_in {
            let reason = format!(
                "stable {} has no instance, so the compatible {} stands in",
                self.stable(),
                stand_in.number
            );
            return Ok(Route { reason: Some(reason), ..Route::to(stand_in) });
        }
        let matching = || self.in_service().filter(is_allowed).filter(|_| selector.is_some());
        let must_stay =
            |stable: &&Arc<SkillVersion>| self.mode() == ReleaseMode::Strict || stable.is_live();
        // A version with no instance is still a route: its contract may have a fallback.
        let version = stable
            .filter(must_stay)
            .or_else(|| matching().find(|version| version.is_live()))
            .or(stable)
            .or_else(|| matching().next());
        version.map(Route::to).ok_or_else(|| self.no_such_version(selector))
    }

    pub fn canary_for(&self, choice: Canary) -> Option<&Arc<SkillVersion>> {
        let canary = self.release.as_ref()?.canary.as_ref()?;
        let lot = match choice {
            Canary::Never => return None,
            Canary::ByDraw(lot) => u32::from(lot),
            // The percentage is left out, so raising it only adds sessions.
            Canary::BySession(session) => {
                let hash = sha256(&[
                    session.as_bytes(),
                    self.id.as_str().as_bytes(),
                    canary.version.to_string().as_bytes(),
                ]);
                u32::from_str_radix(&hash[..8], 16).ok()? % 100
            }
        };
        self.version(&canary.version).filter(|_| lot < canary.percent.into())
    }

    pub fn exact_version(&self, number: &Version) -> Result<&Arc<SkillVersion>, Failure> {
        self.version(number)
            .ok_or_else(|| self.no_such_version(Some(&Selector::Exact(number.clone()))))
    }

    fn no_such_version(&self, selector: Option<&Selector>) -> Failure {
        let label = |version: &Arc<SkillVersion>| {
            let number = &version.number;
            if self.is_rolled_back(number) {
                format!("{number} (rolled back)")
            } else if *self.state_of(number) == VersionState::Draft {
                format!("{number} (a draft)")
            } else {
                number.to_string()
            }
        };
        let wanted = selector.map_or_else(|| self.stable().to_string(), ToString::to_string);
        if let Some(Selector::Exact(number)) = selector
            && *self.state_of(number) == VersionState::Retired
        {
            return Failure::new(
                Code::VersionNotFound,
                format!("{} {number} is retired; stable is {}", self.id, self.stable()),
            );
        }
        let known = list(self.versions.iter().rev().map(label), 12);
        Failure::new(
            Code::VersionNotFound,
            format!("{} has no version {wanted}; its versions are {known}", self.id),
        )
    }
}
