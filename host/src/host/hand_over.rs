//! Keeps a version in service until routers can know of the one that replaces it.

use std::collections::{HashMap, HashSet};

use skillway_contracts::{Contract, SkillId};
use skillway_worker::Skill;

/// For one skill, while the registry is away. The oldest are kept, since routers know those.
const MAX_REPLACED: usize = 4;

#[derive(Default)]
pub(super) struct HandOver {
    current: Vec<(Contract, Skill)>,
    /// Oldest first.
    replaced: Vec<(Contract, Skill)>,
}

impl HandOver {
    /// Returns all that is to be served once `contracts` and their `skills` are the current ones.
    pub(super) fn begin(&mut self, contracts: &[Contract], skills: &[Skill]) -> Vec<Skill> {
        let versions: HashSet<_> = contracts.iter().map(|it| (it.id(), it.version())).collect();
        let mut room: HashMap<&SkillId, usize> =
            contracts.iter().map(|it| (it.id(), MAX_REPLACED)).collect();
        self.replaced.append(&mut self.current);
        self.replaced.retain(|(old, _)| {
            // A skill that has left the folder has no successor to wait for.
            let Some(room) = room.get_mut(old.id()) else { return false };
            if *room == 0 || versions.contains(&(old.id(), old.version())) {
                return false;
            }
            *room -= 1;
            true
        });
        self.current = contracts.iter().cloned().zip(skills.iter().cloned()).collect();
        self.to_serve()
    }

    pub(super) fn to_serve(&self) -> Vec<Skill> {
        self.replaced.iter().chain(&self.current).map(|(_, skill)| skill.clone()).collect()
    }

    pub(super) fn is_under_way(&self) -> bool {
        !self.replaced.is_empty()
    }

    /// For when the current skills are published.
    pub(super) fn finish(&mut self) {
        self.replaced.clear();
    }
}
