//! Which skill a name reaches once `formerly` has given it to another, its heir.

use std::sync::Arc;

use skillway_contracts::SkillId;
use skillway_registry::Label;

use super::{Draw, Placement, Skill, Table};

fn names_of(id: &SkillId) -> [String; 2] {
    [id.to_string(), id.alias()]
}

impl Table {
    pub(super) fn index_former_ids(&mut self, skill: &Skill) {
        // Finding a stand-in compares contracts, which must not hold up every table.
        let serving = (!skill.former_ids.is_empty())
            .then(|| skill.stand_in().map(|it| it.version).or(skill.stable_version()));
        let former_ids = serving.flatten().map(|it| it.published.former_ids());
        self.set_former_ids(&skill.id, former_ids.unwrap_or_default());
    }

    pub(super) fn set_former_ids(&mut self, heir: &SkillId, former_ids: Vec<SkillId>) {
        for name in self.former_ids.remove(heir).iter().flatten().flat_map(names_of) {
            let others = self.heirs.remove(&name).map(|all| all.without(heir));
            self.heirs.extend(others.filter(|all| !all.is_empty()).map(|all| (name, all)));
        }
        for name in former_ids.iter().flat_map(names_of) {
            self.heirs.entry(name).or_default().insert(heir.clone());
        }
        if !former_ids.is_empty() {
            self.former_ids.insert(heir.clone(), former_ids);
        }
    }

    /// The skill that a call to `name` reaches on stable.
    pub fn find_called(&self, name: &str) -> Option<&Arc<Skill>> {
        self.heir_of(name).or_else(|| self.find(name))
    }

    /// The same for a call that may go to another build, which may be from before or after a rename.
    pub(crate) fn find_placed(&self, name: &str, placement: Placement) -> Option<&Arc<Skill>> {
        let in_placed_build = || {
            let named = self.find(name)?;
            let build = named.build_other_than_stable(placement)?;
            let deployment = named.deployment.as_ref()?;
            if deployment.has_skill(build, &named.id) {
                return Some(named);
            }
            let is_heir = |skill: &&Arc<Skill>| {
                let is_pinned = placement.pinned_build == Some(build);
                let version = skill.labelled(build, None).filter(|it| is_pinned || it.is_running());
                version.is_some_and(|it| it.published.former_ids().contains(&named.id))
            };
            let ids = deployment.builds.get(build)?.contracts.keys();
            ids.filter_map(|id| self.skills.get(id)).find(is_heir)
        };
        if self.deployments.is_empty() {
            return self.find_called(name);
        }
        in_placed_build().or_else(|| self.find_called(name))
    }

    /// The skill that has `name` under `formerly`, unless the skill of that name is still in service.
    pub(super) fn heir_of(&self, name: &str) -> Option<&Arc<Skill>> {
        if self.heirs.is_empty() {
            return None;
        }
        let named = self.find(name);
        let ids = self.heirs.get(named.map_or(name, |skill| skill.id.as_str()));
        let ids = ids.or_else(|| self.heirs.get(&format!("default.{name}")))?;
        let mut heirs = ids.iter().filter_map(|id| self.skills.get(id));
        // Or one team could take another's calls, whenever its workers were down or after its own rename.
        let in_same_domain = heirs.clone().find(|heir| {
            heir.former_id_called(name).is_some_and(|old| old.domain() == heir.id.domain())
        });
        match named.filter(|skill| skill.is_in_catalog()) {
            None => in_same_domain.or_else(|| heirs.next()),
            Some(old) if old.disabled.is_some() => None,
            Some(old) if old.versions.iter().any(|it| it.is_live()) => None,
            Some(_) => in_same_domain,
        }
    }

    /// The former ids whose idempotency keys `skill` shares. Naming another team's skill gives it none.
    pub(crate) fn inherited_ids<'a>(&self, skill: &'a Skill) -> impl Iterator<Item = &'a SkillId> {
        skill.former_ids.iter().filter(move |id| {
            let Some(holder) = self.find_called(id.as_str()) else { return true };
            let is_released_together = holder.routing_release_id() == skill.routing_release_id();
            is_released_together || id.domain() == skill.id.domain()
        })
    }
}

impl Skill {
    /// The id that it used to have, if that is what `name` stands for.
    pub(crate) fn former_id_called(&self, name: &str) -> Option<&SkillId> {
        self.former_ids.iter().find(|id| {
            names_of(id).iter().any(|it| it == name)
                || (id.domain(), id.name()) == ("default", name)
        })
    }

    /// Where a pin, grace, a flow or a session's draw places the call.
    fn build_other_than_stable<'a>(&'a self, placement: Placement<'a>) -> Option<&'a Label> {
        let deployment = self.deployment.as_ref()?;
        let pinned = placement.pinned_build.filter(|build| self.knows_build(build));
        let of_grace = || self.grace_of(placement.caller, None).map(|kept| &kept.label);
        let of_session = || {
            let canary = self.canary().filter(|_| matches!(placement.draw, Draw::BySession(_)))?;
            self.is_on_canary(placement).then_some(&canary.version)
        };
        pinned.or_else(of_grace).or_else(|| {
            let build = self.flows_build(placement).or_else(of_session)?;
            (deployment.instances(build) > 0).then_some(build)
        })
    }
}
