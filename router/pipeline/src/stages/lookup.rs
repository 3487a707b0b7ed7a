//! From a name to a skill, as far as a caller may see and call it.

use std::sync::Arc;

use skillway_contracts::SkillId;
use skillway_contracts::model::Effect;

use super::Pipeline;
use crate::identity::Caller;
use crate::outcome::{Code, Failure};
use crate::table::{Placement, Published, Skill};

fn placement_of(caller: &Caller) -> Placement<'_> {
    Placement { caller: &caller.name, ..Placement::default() }
}

impl Pipeline {
    pub fn skill(&self, name: &str) -> Option<Arc<Skill>> {
        self.routing.table.load().find(name).cloned()
    }

    /// The same, or the skill that has taken over that name.
    pub fn called_skill(&self, name: &str) -> Option<Arc<Skill>> {
        self.routing.table.load().find_called(name).cloned()
    }

    /// The error suggests only what `caller` may call.
    pub fn find(&self, caller: &Caller, name: &str) -> Result<Arc<Skill>, Failure> {
        self.skill(name).ok_or_else(|| self.not_found(caller, name))
    }

    pub fn not_found(&self, caller: &Caller, name: &str) -> Failure {
        self.not_found_among(caller, name, |published| self.may_call(caller, published))
    }

    /// For a flow's step. It suggests no flow, since judging one would come back here.
    pub(super) fn find_step(
        &self,
        caller: &Caller,
        name: &str,
        placement: Placement,
    ) -> Result<Arc<Skill>, Failure> {
        let is_shown = |published: &Published| !published.is_flow && published.admits(caller);
        let found = self.routing.table.load().find_placed(name, placement).cloned();
        found.ok_or_else(|| self.not_found_among(caller, name, is_shown))
    }

    fn not_found_among(
        &self,
        caller: &Caller,
        name: &str,
        is_shown: impl Fn(&Published) -> bool,
    ) -> Failure {
        if !self.routing.is_loaded() {
            return Failure::overloaded("this router has not been able to read the registry yet");
        }
        let table = self.routing.table.load();
        let has_shown_version = |skill: &Arc<Skill>| {
            !skill.is_internal()
                && skill.versions.iter().any(|version| is_shown(&version.published))
        };
        let may_suggest = |id: &SkillId| {
            caller.may_name(id) && table.find(id.as_str()).is_none_or(has_shown_version)
        };
        table.not_found(name, may_suggest)
    }

    pub fn may_call_any_version(&self, caller: &Caller, skill: &Skill) -> bool {
        !skill.is_internal()
            && skill.versions.iter().any(|version| self.may_call(caller, &version.published))
    }

    /// Whether a call to this version can leave something to be fetched or continued by its id.
    pub fn may_leave_a_record(&self, caller: &Caller, published: &Published) -> bool {
        let table = self.routing.table.load();
        let is_resumable = || {
            published.compiled().is_ok_and(|flow| {
                self.plan(caller, placement_of(caller), &flow).is_ok_and(|it| it != Effect::Read)
            })
        };
        published.is_job()
            || published.max_result_bytes().is_some()
            || table.with_approval.contains(&published.stored.skill)
            || (published.is_flow && is_resumable())
            || (published.calls_others()
                && published.compiled().is_ok_and(|it| self.may_reach_approval(&it)))
    }

    /// Whether a listing should show this version to `caller`.
    pub fn may_call(&self, caller: &Caller, published: &Published) -> bool {
        let caller = caller.as_if_for_a_user();
        if published.is_internal() || !caller.may_name(&published.stored.skill) {
            return false;
        }
        if !published.is_flow {
            return published.admits(caller);
        }
        let Ok(flow) = published.compiled() else { return false };
        let effect = match self.plan(caller, placement_of(caller), &flow) {
            Ok(effect) => effect,
            Err(failure) if failure.error == Code::PermissionDenied => return false,
            // Its steps may come back, and could then be anything.
            Err(_) => Effect::Write,
        };
        published.authorise(caller, effect).is_ok()
    }
}
