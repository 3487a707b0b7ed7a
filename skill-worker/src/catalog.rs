//! The skills that a worker serves now, and how each is doing.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;
use futures_util::FutureExt;
use skillway_contracts::Contract;
use skillway_proto::{DRAINING, v1 as wire};
use tokio::sync::{Semaphore, watch};

use crate::skill::{Check, Step};
use crate::{Error, Health, Skill};

const CHECK_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Served {
    pub(crate) contract: Contract,
    pub(crate) handler: Step<Vec<u8>>,
    pub(crate) guards: Vec<Step<()>>,
    pub(crate) slots: Arc<Semaphore>,
    max_concurrency: u32,
    pub(crate) is_checked: bool,
    pub(crate) base: std::path::PathBuf,
    version: String,
    health: ArcSwap<wire::Health>,
    changed: watch::Sender<()>,
}

impl Served {
    pub(crate) fn set_health(&self, health: Arc<wire::Health>) {
        if **self.health.load() != *health {
            self.health.store(health);
            self.changed.send_replace(());
        }
    }
}

#[derive(Default)]
pub(crate) struct Catalog {
    skills: ArcSwap<BTreeMap<String, Vec<Arc<Served>>>>,
    /// What should be served here and cannot be, each under a stand-in contract.
    pub(crate) broken: ArcSwap<Vec<(Contract, String)>>,
    draining: AtomicBool,
    /// Fires when the set of skills or the health of one changes.
    pub(crate) changed: watch::Sender<()>,
}

impl Catalog {
    /// Serves `skills` from now on. Calls that are running finish on the old ones.
    pub(crate) fn replace(&self, skills: Vec<Skill>) -> Result<(), Error> {
        let mut all: BTreeMap<String, Vec<Arc<Served>>> = BTreeMap::new();
        for skill in skills {
            let part = |key: &str| skill.document[key].as_str().unwrap_or_default();
            let label = format!("{}.{} {}", part("domain"), part("name"), part("version"));
            let unsound = |cause: String| Error::Contract { skill: label.clone(), cause };
            let contract =
                Contract::from_value(skill.document).map_err(|error| unsound(error.to_string()))?;
            contract.compile().map_err(|error| unsound(error.to_string()))?;
            let versions = all.entry(contract.id().to_string()).or_default();
            if versions.iter().any(|other| other.contract.version() == contract.version()) {
                return Err(unsound("this version is defined twice".into()));
            }
            let version = contract.version().to_string();
            let before =
                self.find(contract.id().as_str(), &version).map(|old| old.health.load_full());
            let health = match skill.check {
                // Going back to "starting" would turn every reload into a short outage.
                Some(_) => before
                    .unwrap_or_else(|| Health::unavailable("starting").on_wire(&contract).into()),
                None => Health::healthy().on_wire(&contract).into(),
            };
            let served = Arc::new(Served {
                contract,
                handler: skill.handler,
                guards: skill.guards,
                base: skill.base,
                slots: Semaphore::new(skill.max_concurrency.min(Semaphore::MAX_PERMITS)).into(),
                max_concurrency: skill.max_concurrency.try_into().unwrap_or(u32::MAX),
                is_checked: skill.check.is_some(),
                version,
                health: health.into(),
                changed: self.changed.clone(),
            });
            if let Some(check) = skill.check {
                tokio::spawn(keep_checking(Arc::downgrade(&served), check, skill.check_every));
            }
            versions.push(served);
        }
        self.skills.store(all.into());
        self.changed.send_replace(());
        Ok(())
    }

    /// With no `version`, the first that is served.
    pub(crate) fn find(&self, skill: &str, version: &str) -> Option<Arc<Served>> {
        self.skills
            .load()
            .get(skill)?
            .iter()
            .find(|served| version.is_empty() || served.version == version)
            .cloned()
    }

    pub(crate) fn all(&self) -> Vec<Arc<Served>> {
        self.skills.load().values().flatten().cloned().collect()
    }

    pub(crate) fn health_of(&self, served: &Served) -> Arc<wire::Health> {
        match self.draining.load(SeqCst) {
            true => Health::unavailable(DRAINING).on_wire(&served.contract).into(),
            false => served.health.load_full(),
        }
    }

    /// What a probe is told.
    pub(crate) fn report_on(&self, served: &Served) -> wire::Health {
        wire::Health {
            max_concurrency: served.max_concurrency,
            ..(*self.health_of(served)).clone()
        }
    }

    pub(crate) fn drain(&self) {
        self.draining.store(true, SeqCst);
        self.changed.send_replace(());
    }
}

async fn keep_checking(served: Weak<Served>, check: Check, pause: Duration) {
    loop {
        let health = match tokio::time::timeout(
            CHECK_TIMEOUT,
            AssertUnwindSafe(async { check().await }).catch_unwind(),
        )
        .await
        {
            Ok(Ok(health)) => health,
            Ok(Err(_)) => Health::unavailable("its health check panicked"),
            Err(_) => Health::unavailable("its health check did not finish in 5 s"),
        };
        match served.upgrade() {
            Some(served) => served.set_health(health.on_wire(&served.contract).into()),
            None => return,
        }
        tokio::time::sleep(pause).await;
    }
}
