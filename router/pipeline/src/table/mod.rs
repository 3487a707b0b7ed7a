//! The routing table: an immutable snapshot that calls read without waiting.

mod builder;
mod canary;
mod compiled_cache;
mod contract;
mod deployment;
mod follow;
mod notice;
mod renames;
mod resolve;
mod roles;
mod skill;
mod stand_in;

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub use builder::Builder;
pub use compiled_cache::CompiledCache;
pub use contract::{CompiledContract, CompiledStep, Mapping, Published};
pub use deployment::{BuildState, Deployment};
pub use follow::{Routing, follow};
pub use resolve::{Draw, Placement, Route};
pub use skill::{Skill, SkillCounters, SkillVersion};
use skillway_contracts::text::{clip, nearest};
use skillway_contracts::{SkillId, Version};
use skillway_registry::{Build, OffSwitches, ReleaseId};

use crate::outcome::{Code, Failure};

/// Some tens of times what a look at one skill takes.
const SCAN_INTERVAL_PER_SKILL: Duration = Duration::from_micros(20);

/// Persistent maps: the next snapshot shares everything that did not change.
#[derive(Clone, Default)]
pub struct Table {
    skills: imbl::HashMap<SkillId, Arc<Skill>>,
    aliases: imbl::HashMap<String, SkillId>,
    /// By a former id or its alias, the skills that have it under `formerly`.
    heirs: imbl::HashMap<String, imbl::OrdSet<SkillId>>,
    /// The other way round, so that they can be taken out again.
    former_ids: imbl::HashMap<SkillId, Vec<SkillId>>,
    fingerprint: OnceLock<u64>,
    needed_scopes: OnceLock<Vec<String>>,
    pub deployments: imbl::OrdMap<String, Arc<Deployment>>,
    /// The releases that need tending.
    pub releasing: imbl::OrdSet<ReleaseId>,
    pub refused: imbl::OrdMap<SkillId, Vec<RefusedOffer>>,
    pub off_switches: Arc<OffSwitches>,
    /// By an off switch or by the config file.
    pub disabled: imbl::OrdSet<SkillId>,
    /// The skills that may need approval.
    pub with_approval: imbl::OrdSet<SkillId>,
    /// Those that stand for wrapped servers' resources and prompts. They are in no list of skills.
    pub server_parts: imbl::OrdSet<SkillId>,
}

/// What a worker has and cannot serve.
#[derive(Clone)]
pub struct RefusedOffer {
    pub version: Version,
    pub build: Option<Build>,
    pub address: String,
    pub reason: String,
}

impl Table {
    fn insert(&mut self, skill: Skill) {
        let id = skill.id.clone();
        self.index_former_ids(&skill);
        if self.skills.insert(id.clone(), skill.into()).is_none() {
            self.aliases.entry(id.alias()).or_insert(id);
        }
    }

    fn remove(&mut self, id: &SkillId) {
        self.set_former_ids(id, Vec::new());
        self.skills.remove(id);
        if self.aliases.get(&id.alias()) == Some(id) {
            self.aliases.remove(&id.alias());
        }
    }

    /// By id, by alias, or by a bare name in the default domain.
    pub fn find(&self, name: &str) -> Option<&Arc<Skill>> {
        let by_alias = || self.skills.get(self.aliases.get(name)?);
        self.skills
            .get(name)
            .or_else(by_alias)
            .or_else(|| self.skills.get(format!("default.{name}").as_str()))
    }

    /// It suggests only names that pass `is_shown`.
    pub fn not_found(&self, name: &str, is_shown: impl Fn(&SkillId) -> bool) -> Failure {
        let refusal = SkillId::parse(name)
            .ok()
            .filter(&is_shown)
            .and_then(|id| self.refused.get(&id)?.first());
        if let Some(RefusedOffer { reason, .. }) = refusal {
            return Failure::new(
                Code::SkillNotFound,
                format!("a worker has this skill, but cannot offer it: {reason}"),
            );
        }
        let detail = format!("there is no skill {:?}", clip(name, 80));
        let names = self
            .each()
            .map(|skill| &skill.id)
            .filter(|id| is_shown(id))
            .map(|id| if id.domain() == "default" { id.name() } else { id.as_str() });
        match &nearest(name, names, 3)[..] {
            [] => Failure::new(Code::SkillNotFound, detail),
            near => Failure::new(
                Code::SkillNotFound,
                format!("{detail}; the nearest are {}", near.join(", ")),
            )
            .hint(format!("If you meant {}, call that.", near[0])),
        }
    }

    /// How long to leave between two scans of all skills. In a large fleet there is a new table every few
    /// milliseconds, so scanning each would cost the square of the fleet's size.
    pub fn scan_interval(&self) -> Duration {
        SCAN_INTERVAL_PER_SKILL * self.skills.len() as u32
    }

    /// Changes when what a listing shows may have, and not when instances merely come and go.
    pub fn fingerprint(&self) -> u64 {
        let of_skill = |skill: &Arc<Skill>| {
            let mut hasher = DefaultHasher::new();
            for draw in [Draw::Stable, Draw::Either] {
                let shown = skill.shown(Placement { draw, ..Placement::default() });
                shown
                    .as_ref()
                    .map(|it| (&it.stored.digest, it.max_result_bytes()))
                    .hash(&mut hasher);
            }
            skill.canary().map(|canary| (&canary.version, canary.percent)).hash(&mut hasher);
            skill.has_guards.hash(&mut hasher);
            skill.routing_release().map_or(0, |release| release.graces.len()).hash(&mut hasher);
            hasher.finish()
        };
        let is_shown =
            |skill: &&Arc<Skill>| skill.is_in_catalog() || skill.canary_version().is_some();
        *self
            .fingerprint
            .get_or_init(|| self.all().filter(is_shown).map(of_skill).fold(0, u64::wrapping_add))
    }

    /// Those that any skill in the catalog needs of its callers.
    pub fn needed_scopes(&self) -> &[String] {
        self.needed_scopes.get_or_init(|| {
            let stable = self.each().filter_map(|skill| skill.stable_version());
            let scopes: BTreeSet<&String> = stable.flat_map(|it| it.published.scopes()).collect();
            scopes.into_iter().cloned().collect()
        })
    }

    /// In no order, with those that only a pinned build or a canary has, but not those that have been renamed.
    pub fn all(&self) -> impl Iterator<Item = &Arc<Skill>> {
        self.skills.values().filter(|skill| {
            !self.server_parts.contains(&skill.id) && self.heir_of(skill.id.as_str()).is_none()
        })
    }

    /// The catalog, in no order.
    pub fn each(&self) -> impl Iterator<Item = &Arc<Skill>> {
        self.all().filter(|skill| skill.is_in_catalog())
    }

    /// The catalog, in order of id.
    pub fn skills(&self) -> Vec<&Arc<Skill>> {
        let mut skills: Vec<_> = self.each().collect();
        skills.sort_unstable_by_key(|skill| &skill.id);
        skills
    }
}
