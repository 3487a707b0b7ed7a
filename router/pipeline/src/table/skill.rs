//! One skill, and its versions.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use skillway_contracts::{Redactor, SkillId, Version};
use skillway_registry::{Build, Label, OffSwitch, Release};
use tower::retry::budget::TpsBudget;

use super::{Deployment, Published};
use crate::config::{Overrides, Pattern};
use crate::counters::Meter;
use crate::counters::canary_stats::CanaryStats;
use crate::counters::traffic::TrafficCounter;
use crate::counters::usage::Usage;
use crate::fleet::Replica;
use crate::outcome::{Code, Failure};
use crate::queue::{Cause, Queue};

/// More than the queue holds, which is the fairer limit.
const DEFAULT_MAX_CONCURRENCY: u32 = 16_384;

#[derive(Clone)]
pub struct Skill {
    pub id: SkillId,
    /// Those that any of its versions has under `formerly`.
    pub(crate) former_ids: Vec<SkillId>,
    /// Lowest first, and never empty. A version is here once for each build that has it.
    pub versions: Vec<Arc<SkillVersion>>,
    /// Its own. In a deployment, only the states of its versions and its overrides count.
    pub release: Option<Arc<Release>>,
    /// The one that decides where its calls go.
    pub deployment: Option<Arc<Deployment>>,
    pub overrides: Arc<Overrides>,
    pub counters: Arc<SkillCounters>,
    pub disabled: Option<Arc<OffSwitch>>,
    /// Some version, or the config file, has `idempotency`, `approval` or `job`.
    pub(crate) has_guards: bool,
    pub(super) has_internal_version: bool,
    pub(super) redactor: OnceLock<Redactor>,
}

/// One version, as one build has it, or as workers with no deployment do.
pub struct SkillVersion {
    pub number: Version,
    pub build: Option<Build>,
    /// What a release calls it: the build's id, or else the number.
    pub label: Label,
    pub published: Arc<Published>,
    pub replicas: Vec<Arc<Replica>>,
    pub meter: Arc<Meter>,
}

/// What all versions of a skill share, and what outlives any one snapshot.
pub struct SkillCounters {
    /// Retries and hedges: 20% of recent calls, plus 10 a second.
    pub retry_budget: TpsBudget,
    pub in_flight: AtomicU32,
    pub queue: Queue,
    /// Calls that were refused before they had a version.
    pub meter: Meter,
    /// Callers' own calls, and those that it got as a flow's step or another skill's fallback.
    pub direct_traffic: TrafficCounter,
    pub indirect_traffic: TrafficCounter,
    pub usage: Usage,
    pub canary_stats: CanaryStats,
}

/// One of the calls that a skill may have under way.
pub(crate) struct Slot<'a>(&'a SkillCounters);

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        self.0.in_flight.fetch_sub(1, Relaxed);
        self.0.queue.note_place_freed();
    }
}

impl SkillCounters {
    pub(super) fn new() -> Self {
        Self {
            meter: Meter::new(),
            direct_traffic: TrafficCounter::default(),
            indirect_traffic: TrafficCounter::default(),
            usage: Usage::default(),
            canary_stats: CanaryStats::default(),
            retry_budget: TpsBudget::new(Duration::from_secs(10), 10, 0.2),
            in_flight: 0.into(),
            queue: Queue::default(),
        }
    }
}

impl Skill {
    pub(crate) fn enter(&self, caller: &str) -> Result<Slot<'_>, Failure> {
        let limit =
            self.overrides.max_concurrency.map_or(DEFAULT_MAX_CONCURRENCY, |limit| limit.0 as u32);
        let before = self.counters.in_flight.fetch_add(1, Relaxed);
        let slot = Slot(&self.counters);
        (before < limit).then_some(slot).ok_or_else(|| {
            self.counters.queue.note_refusal(caller, Cause::MaxConcurrency);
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

    /// For a flow: whether the right to call it is also the right to have it call `step`.
    pub(crate) fn vouches_for(&self, step: &SkillId) -> bool {
        let granted = self.overrides.may_call.as_deref().unwrap_or_default();
        step.domain() == self.id.domain() || Pattern::any_matches(granted, step)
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

    /// Whether callers know of it. One that only an unreleased or a former build has is not there for them.
    pub fn is_in_catalog(&self) -> bool {
        self.deployment.is_none() || self.stable_version().is_some()
    }

    /// Stable decides, so that no pin opens it.
    pub fn is_internal(&self) -> bool {
        self.has_internal_version
            && self.stable_version().is_some_and(|it| it.published.is_internal())
    }

    /// The same skill, under a release of its own that the table may not have yet.
    pub fn under(&self, release: Release) -> Self {
        Self { release: Some(release.into()), ..self.clone() }
    }
}

impl SkillVersion {
    pub fn deployment(&self) -> Option<&String> {
        self.build.as_ref().map(|build| &build.deployment)
    }

    pub fn build_label(&self) -> Option<Label> {
        self.build.as_ref().map(|build| build.id.clone())
    }

    /// Empty if it has no build.
    pub fn build_id(&self) -> &str {
        self.build.as_ref().map_or("", |build| build.id.as_str())
    }

    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        self.published.stored.skill == other.published.stored.skill
            && self.number == other.number
            && self.build == other.build
    }

    pub(crate) fn could_serve(&self, required: &[String]) -> bool {
        self.published.is_flow || self.replicas.iter().any(|replica| replica.could_serve(required))
    }

    /// Whether its workers say that they serve it no more, while the registry still says that one does.
    pub(crate) fn is_being_withdrawn(&self) -> bool {
        !self.is_live() && self.replicas.iter().any(|replica| replica.is_being_withdrawn())
    }

    /// Whether any instance is registered for it, well or not. A flow needs none. Use it to say what there is.
    pub fn is_live(&self) -> bool {
        self.published.is_flow || self.replicas.iter().any(|replica| !replica.is_leaving())
    }

    /// Whether it keeps the calls that its release gives it. A build loses them, and those of its flows too,
    /// as soon as all of its workers have ended, while they are still registered. Use it to place calls.
    pub fn is_running(&self) -> bool {
        if self.build.is_none() {
            return self.is_live();
        }
        self.replicas.iter().any(|replica| !replica.is_leaving() && !replica.instance.is_closed())
    }
}

impl std::fmt::Display for SkillVersion {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.build {
            Some(build) => write!(f, "{} of build {}", self.number, build.id),
            None => self.number.fmt(f),
        }
    }
}
