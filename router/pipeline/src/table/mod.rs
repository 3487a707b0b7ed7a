//! The routing table: an immutable snapshot that calls read without waiting.

mod builder;
mod canary;
mod contract;
mod follow;
mod resolve;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub use builder::Builder;
pub use contract::{CompiledContract, CompiledStep, Mapping, Published};
pub use follow::{Routing, follow};
pub use resolve::{Canary, Route};
use skillway_contracts::text::{clip, nearest};
use skillway_contracts::{Redactor, SkillId, Version};
use skillway_registry::{OffSwitch, OffSwitches, Release};
use tower::retry::budget::TpsBudget;

use crate::clock::now_ms;
use crate::config::Overrides;
use crate::counters::Meter;
use crate::counters::canary_stats::CanaryStats;
use crate::counters::usage::Usage;
use crate::fleet::Replica;
use crate::outcome::{Code, Failure};

const DEFAULT_MAX_CONCURRENCY: u32 = 1024;

/// Persistent maps: the next snapshot shares everything that did not change.
#[derive(Clone, Default)]
pub struct Table {
    skills: imbl::HashMap<SkillId, Arc<Skill>>,
    aliases: imbl::HashMap<String, SkillId>,
    fingerprint: OnceLock<u64>,
    /// The skills whose releases need tending.
    pub releasing: imbl::OrdSet<SkillId>,
    /// Offers that the registry turned down, each with its address and the reason.
    pub refused: imbl::OrdMap<SkillId, Vec<(Version, String, String)>>,
    pub off_switches: Arc<OffSwitches>,
    /// By an off switch or by the config file.
    pub disabled: imbl::OrdSet<SkillId>,
    /// The skills that may need approval.
    pub with_approval: imbl::OrdSet<SkillId>,
}

#[derive(Clone)]
pub struct Skill {
    pub id: SkillId,
    /// Lowest first, and never empty.
    pub versions: Vec<Arc<SkillVersion>>,
    pub release: Option<Release>,
    pub overrides: Arc<Overrides>,
    pub counters: Arc<SkillCounters>,
    pub disabled: Option<Arc<OffSwitch>>,
    /// Some version, or the config file, has `idempotency`, `approval` or `job`.
    pub(crate) has_guards: bool,
    redactor: OnceLock<Redactor>,
}

pub struct SkillVersion {
    pub number: Version,
    pub published: Arc<Published>,
    pub replicas: Vec<Arc<Replica>>,
    pub meter: Arc<Meter>,
}

/// What all versions of a skill share, and what outlives any one snapshot.
pub struct SkillCounters {
    /// Retries and hedges: 20% of recent calls, plus 10 a second.
    pub retry_budget: TpsBudget,
    pub in_flight: AtomicU32,
    /// Calls that were refused before they had a version.
    pub meter: Meter,
    pub usage: Usage,
    pub canary_stats: CanaryStats,
}

/// One of the calls that a skill may have under way.
pub struct Slot<'a>(&'a AtomicU32);

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl SkillCounters {
    fn new() -> Self {
        Self {
            meter: Meter::new(),
            usage: Usage::default(),
            canary_stats: CanaryStats::default(),
            retry_budget: TpsBudget::new(Duration::from_secs(10), 10, 0.2),
            in_flight: 0.into(),
        }
    }
}

impl Table {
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
        if let Some((_, _, reason)) = refusal {
            return Failure::new(
                Code::SkillNotFound,
                format!("a worker has this skill, but cannot offer it: {reason}"),
            );
        }
        let detail = format!("there is no skill {:?}", clip(name, 80));
        let names = self
            .skills
            .keys()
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

    /// Changes when what a listing shows may have, and not when instances merely come and go.
    pub fn fingerprint(&self) -> u64 {
        let of_skill = |skill: &Arc<Skill>| {
            let mut hasher = DefaultHasher::new();
            let canary = skill.release.as_ref().and_then(|release| release.canary.as_ref());
            let routes =
                [Canary::Never, Canary::ByDraw(0)].map(|side| skill.route(None, side).ok());
            for route in routes.iter().flatten() {
                route.version.published.stored.digest.hash(&mut hasher);
                route.version.published.max_result_bytes().hash(&mut hasher);
            }
            canary.map(|canary| canary.percent).hash(&mut hasher);
            skill.has_guards.hash(&mut hasher);
            skill
                .release
                .as_ref()
                .map(|release| release.graces.len())
                .filter(|count| *count > 0)
                .hash(&mut hasher);
            hasher.finish()
        };
        *self
            .fingerprint
            .get_or_init(|| self.skills.values().map(of_skill).fold(0, u64::wrapping_add))
    }

    /// In no order.
    pub fn each(&self) -> impl Iterator<Item = &Arc<Skill>> {
        self.skills.values()
    }

    /// In order of id.
    pub fn skills(&self) -> Vec<&Arc<Skill>> {
        let mut skills: Vec<_> = self.skills.values().collect();
        skills.sort_unstable_by_key(|skill| &skill.id);
        skills
    }
}

impl Skill {
    pub(crate) fn enter(&self) -> Result<Slot<'_>, Failure> {
        let limit =
            self.overrides.max_concurrency.map_or(DEFAULT_MAX_CONCURRENCY, |limit| limit.0 as u32);
        let before = self.counters.in_flight.fetch_add(1, Relaxed);
        let slot = Slot(&self.counters.in_flight);
        (before < limit).then_some(slot).ok_or_else(|| {
            Failure::overloaded(format!("{} is at its limit of {limit} calls at once", self.id))
        })
    }

    pub(crate) fn check_enabled(&self) -> Result<(), Failure> {
        let Some(switch) = &self.disabled else { return Ok(()) };
        let detail = match &switch.message {
            Some(message) => format!("an operator has disabled {}: {message}", self.id),
            None => format!("an operator has disabled {}", self.id),
        };
        Err(Failure::new(Code::SkillDisabled, detail))
    }

    /// Hides whatever any version marks as sensitive.
    pub(crate) fn redactor(&self) -> &Redactor {
        self.redactor.get_or_init(|| {
            let mut redactor = Redactor::default();
            for version in &self.versions {
                redactor.learn(&version.published.document());
            }
            redactor
        })
    }

    /// Just after etcd was emptied, this router may know better than it does.
    pub fn latest_release(&self, stored: Option<Release>) -> Release {
        let known = [stored, self.release.clone()]
            .into_iter()
            .flatten()
            .reduce(|a, b| if b.supersedes(&a) { b } else { a });
        known.unwrap_or_else(|| Release::first(self.stable().clone(), now_ms()))
    }

    /// The same skill, under a release that the table may not have yet.
    pub fn under(&self, release: Release) -> Self {
        Self { release: Some(release), ..self.clone() }
    }

    pub fn version(&self, number: &Version) -> Option<&Arc<SkillVersion>> {
        self.versions.iter().find(|version| version.number == *number)
    }
}

impl SkillVersion {
    pub(crate) fn could_serve(&self, required: &[String]) -> bool {
        self.published.is_flow || self.replicas.iter().any(|replica| replica.could_serve(required))
    }

    /// Whether its workers say that they serve it no more, while the registry still says that one does.
    pub(crate) fn is_being_withdrawn(&self) -> bool {
        !self.is_live() && self.replicas.iter().any(|replica| replica.is_being_withdrawn())
    }

    /// Whether any instance is registered for it, well or not. A flow needs none.
    pub fn is_live(&self) -> bool {
        self.published.is_flow || self.replicas.iter().any(|replica| !replica.is_leaving())
    }
}
