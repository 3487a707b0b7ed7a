//! From a name to a skill, as far as a caller may see and call it.

use std::sync::Arc;

use skillway_contracts::SkillId;
use skillway_contracts::model::Effect;

use super::Pipeline;
use crate::identity::Caller;
use crate::outcome::{Code, Failure};
use crate::table::{Published, Skill};

impl Pipeline {
    pub fn skill(&self, name: &str) -> Option<Arc<Skill>> {
        self.routing.table.load().find(name).cloned()
    }

    /// The error suggests only what `caller` may call.
    pub fn find(&self, caller: &Caller, name: &str) -> Result<Arc<Skill>, Failure> {
        self.find_among(caller, name, |published| self.may_call(caller, published))
    }

    /// For a flow's step. It suggests no flow, since judging one would come back here.
    pub(super) fn find_step(&self, caller: &Caller, name: &str) -> Result<Arc<Skill>, Failure> {
        self.find_among(caller, name, |published| !published.is_flow && published.admits(caller))
    }

    fn find_among(
        &self,
        caller: &Caller,
        name: &str,
        is_shown: impl Fn(&Published) -> bool,
    ) -> Result<Arc<Skill>, Failure> {
        if let Some(skill) = self.skill(name) {
            return Ok(skill);
        }
        if !self.routing.is_loaded() {
            return Err(Failure::overloaded(
                "this router has not been able to read the registry yet",
            ));
        }
        let table = self.routing.table.load();
        let has_shown_version =
            |skill: &Arc<Skill>| skill.versions.iter().any(|version| is_shown(&version.published));
        let may_suggest = |id: &SkillId| {
            caller.may_name(id) && table.find(id.as_str()).is_none_or(has_shown_version)
        };
        Err(table.not_found(name, may_suggest))
    }

    pub fn may_call_any_version(&self, caller: &Caller, skill: &Skill) -> bool {
        skill.versions.iter().any(|version| self.may_call(caller, &version.published))
    }

    /// Whether a call to this version can leave something to be fetched or continued by its id.
    pub fn may_leave_a_record(&self, caller: &Caller, published: &Published) -> bool {
        let table = self.routing.table.load();
        let is_resumable = || {
            published
                .compiled()
                .is_ok_and(|flow| self.plan(caller, None, flow).is_ok_and(|it| it != Effect::Read))
        };
        published.is_job()
            || published.max_result_bytes().is_some()
            || table.with_approval.contains(&published.stored.skill)
            || (published.is_flow && is_resumable())
            || (published.calls_others()
                && published.compiled().is_ok_and(|it| self.may_reach_approval(it)))
    }

    /// Whether a listing should show this version to `caller`.
    pub fn may_call(&self, caller: &Caller, published: &Published) -> bool {
        if !caller.may_name(&published.stored.skill) {
            return false;
        }
        if !published.is_flow {
            return published.admits(caller);
        }
        let Ok(flow) = published.compiled() else { return false };
        let effect = match self.plan(caller, None, flow) {
            Ok(effect) => effect,
            Err(failure) if failure.error == Code::PermissionDenied => return false,
            // Its steps may come back, and could then be anything.
            Err(_) => Effect::Write,
        };
        published.authorise(caller, effect).is_ok()
    }
}
