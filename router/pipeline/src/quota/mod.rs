//! Quotas: rates of attempts that all routers keep to together.
//!
//! No call asks another router. Each router has a share of each quota, within which it hands out
//! [`turns`], and a few times a second the routers [divide](division) the quota again by demand.

mod division;
mod sharing;
mod turns;

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use skillway_callstore::CallStore;
use skillway_contracts::SkillId;
use skillway_contracts::wrapped::Part;
use skillway_registry::Registry;
use tokio::time::Instant;
use turns::Turns;

use crate::config::{Config, Pattern, QuotaConfig};
use crate::outcome::{Code, Failure};

/// Attempts that were held up after their turns would otherwise all leave together.
const TURN_KEEPS_FOR: Duration = Duration::from_millis(100);

/// Leave to make one attempt, with when it was given.
#[derive(Clone, Copy)]
pub(crate) struct Turn(Instant);

impl Turn {
    pub(crate) fn is_fresh(self) -> bool {
        self.0.elapsed() < TURN_KEEPS_FOR
    }
}

pub struct Quotas {
    all: ArcSwap<Vec<Quota>>,
    registry: Registry,
    store: Arc<CallStore>,
    /// Held while this router's shares are being written. True once it has given them up for good.
    has_left: tokio::sync::Mutex<bool>,
}

#[derive(Clone)]
struct Quota {
    name: String,
    config: QuotaConfig,
    /// Outlasts a change of the configuration.
    turns: Arc<Turns>,
}

/// One quota on this router, for metrics.
pub struct QuotaReading {
    pub name: String,
    pub per_second: f64,
    pub refused: u64,
}

impl Quota {
    fn covers(&self, skill: &SkillId) -> bool {
        // A worker answers that one from memory, and routers ask it all the time.
        Pattern::any_matches(&self.config.skills, skill) && Part::named(skill) != Some(Part::Server)
    }

    fn refusal(&self) -> Failure {
        let detail =
            format!("the quota {} of {} a second is used up", self.name, self.config.per_second());
        let mut failure = Failure::new(Code::RateLimited, detail)
            .retry_after(self.turns.backlog(self.config.per_second()));
        failure.is_over_quota = true;
        failure
    }
}

impl Quotas {
    pub(crate) fn new(config: &Config, registry: Registry, store: Arc<CallStore>) -> Self {
        let quotas = Self { all: ArcSwap::default(), registry, store, has_left: false.into() };
        quotas.configure(config);
        quotas
    }

    fn configure(&self, config: &Config) {
        let before = self.all.load();
        let quotas = config.quotas.iter().map(|(name, config)| {
            let same = before.iter().find(|quota| quota.name == name.0);
            Quota {
                name: name.0.clone(),
                config: config.clone(),
                turns: same.map(|it| it.turns.clone()).unwrap_or_default(),
            }
        });
        let mut quotas: Vec<Quota> = quotas.collect();
        // Otherwise calls that a narrow quota refuses would use up the turns of a wide one.
        quotas.sort_by(|a, b| a.config.per_second().total_cmp(&b.config.per_second()));
        self.all.store(Arc::new(quotas));
    }

    pub(crate) fn cover(&self, skill: &SkillId) -> bool {
        self.all.load().iter().any(|quota| quota.covers(skill))
    }

    pub(crate) async fn wait_for_turn(
        &self,
        skill: &SkillId,
        deadline: Instant,
    ) -> Result<Turn, Failure> {
        for quota in self.all.load_full().iter().filter(|quota| quota.covers(skill)) {
            // Half of the time is kept for the attempt, or for a fallback.
            let max_wait =
                quota.config.max_wait().min(deadline.saturating_duration_since(Instant::now()) / 2);
            if !Box::pin(quota.turns.wait(quota.config.per_second(), max_wait)).await {
                return Err(quota.refusal());
            }
        }
        Ok(Turn(Instant::now()))
    }

    /// For a hedge, which is not worth a wait or another call's turn.
    pub(crate) fn take_free_turn(&self, skill: &SkillId) -> Option<Turn> {
        let all = self.all.load();
        all.iter()
            .filter(|quota| quota.covers(skill))
            .all(|quota| quota.turns.take_if_free(quota.config.per_second()))
            .then(|| Turn(Instant::now()))
    }

    pub fn read(&self) -> Vec<QuotaReading> {
        let read = |quota: &Quota| QuotaReading {
            name: quota.name.clone(),
            per_second: quota.turns.share() * quota.config.per_second(),
            refused: quota.turns.refused(),
        };
        self.all.load().iter().map(read).collect()
    }
}
