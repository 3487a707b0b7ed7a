//! Routers and made-up workers around one registry.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use skillway_callstore::{CallStore, FEATURE};
use skillway_contracts::{Contract, SkillId};
use skillway_registry::{
    Health, OffSwitch, OffSwitches, Offering, Plan, Publication, PublishOptions, Registry, Release,
    ReleaseId,
};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::TICK;
use super::worker::{Condition, Ledger, Outage, Wire, Worker};
use crate::call::Call;
use crate::config::Config;
use crate::identity::Caller;
use crate::transport::Connector;
use crate::{OFF_SWITCH_FEATURE, Pipeline};

const ROUTERS: usize = 2;
/// Longer than any simulation.
const FOR_EVER: Duration = Duration::from_secs(86_400);

pub(super) struct Fleet {
    registry: Registry,
    config: Arc<Config>,
    workers: Vec<(Arc<Worker>, Option<Publication>)>,
    /// The living ones.
    pub(super) routers: Vec<Arc<Pipeline>>,
    /// One for each of `routers`.
    processes: Vec<RouterProcess>,
    pub(super) ledger: Arc<Mutex<Ledger>>,
    registry_outage: Outage,
    registry_delay: Arc<dyn Fn() -> Duration + Send + Sync>,
}

struct RouterProcess {
    outage: Outage,
    _upkeep: [AbortOnDropHandle<()>; 2],
}

/// A contract of the domain `sim` at 1.0.0, with `keys` changed.
pub(super) fn contract(keys: Value) -> Contract {
    let mut document = json!({
        "domain": "sim",
        "version": "1.0.0",
        "timeout_ms": 4000,
        "output_schema": {"type": "object"},
    });
    document.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    Contract::from_value(document).unwrap()
}

pub(super) fn call(skill: &str, entry: u64) -> Call {
    let mut call =
        Call::new("simulation", skill, &http::HeaderMap::new(), Caller::anonymous(false), None);
    call.arguments = json!({"entry": entry}).to_string().into();
    call
}

fn connector(workers: Vec<Arc<Worker>>, outage: Outage) -> Connector {
    Arc::new(move |address| {
        let worker = workers.iter().find(|worker| worker.address == address).unwrap();
        Box::new(Wire::to(worker.clone(), outage.clone()))
    })
}

impl Fleet {
    /// One worker for each list of contracts. Each of `canaries` sends that share of a skill's calls to 1.1.0.
    pub(super) async fn start(
        contracts: Vec<Vec<Contract>>,
        canaries: &[(String, u8)],
        config: &str,
        registry_delay: impl Fn() -> Duration + Send + Sync + 'static,
    ) -> Self {
        let registry = Registry::embedded(None).unwrap();
        for (skill, percent) in canaries {
            let stable = Release::first("1.0.0".into(), 0);
            let release = stable.start("1.1.0".into(), Plan::Percent(*percent), 1).unwrap();
            registry
                .restore_release(&ReleaseId::Skill(SkillId::parse(skill).unwrap()), &release)
                .await
                .unwrap();
        }
        let ledger = Arc::<Mutex<Ledger>>::default();
        let workers: Vec<Arc<Worker>> = contracts
            .into_iter()
            .enumerate()
            .map(|(index, contracts)| {
                Worker::new(format!("worker:{index}"), contracts, ledger.clone())
            })
            .collect();

        let mut fleet = Self {
            registry,
            config: Arc::new(Config::parse(config).unwrap()),
            workers: workers.into_iter().map(|worker| (worker, None)).collect(),
            routers: Vec::new(),
            processes: Vec::new(),
            ledger,
            registry_outage: Outage::none(),
            registry_delay: Arc::new(registry_delay),
        };
        for _ in 0..ROUTERS {
            fleet.start_router();
        }
        fleet.set_all(Condition::Well);
        sleep(TICK).await;
        fleet
    }

    fn start_router(&mut self) {
        let outage = Outage::none();
        let workers = self.workers.iter().map(|(worker, _)| worker.clone()).collect();
        let connector = connector(workers, outage.clone());
        let registry = self.registry.delayed({
            let outage = outage.clone();
            let registry_outage = self.registry_outage.clone();
            let registry_delay = self.registry_delay.clone();
            move || outage.time_left().max(registry_outage.time_left()) + registry_delay()
        });
        let presence = registry.announce_router("simulated", &[FEATURE, OFF_SWITCH_FEATURE]);
        let store = CallStore::new(&registry, presence, &self.config.store_options());
        let configs = watch::channel(self.config.clone()).1;
        let (router, following) =
            Pipeline::start(&registry, store, Duration::from_secs(1), configs, connector);
        let carrying_on =
            AbortOnDropHandle::new(tokio::spawn(router.clone().keep_carrying_on(None)));
        self.routers.push(router);
        self.processes.push(RouterProcess { outage, _upkeep: [following, carrying_on] });
    }

    /// Nothing that it does from now on is ever seen. A new router takes its place.
    pub(super) fn kill_a_router(&mut self) {
        let index = fastrand::usize(..self.routers.len());
        self.routers.remove(index);
        self.processes.remove(index).outage.last_until(Instant::now() + FOR_EVER);
        self.start_router();
    }

    /// Disables `skill` alone, or with `None` enables everything.
    pub(super) async fn set_disabled(&self, skill: Option<&str>) {
        let change = |switches: &mut BTreeMap<String, OffSwitch>| {
            *switches =
                skill.iter().map(|skill| (skill.to_string(), OffSwitch::default())).collect();
            Ok::<_, skillway_registry::Error>(())
        };
        self.registry.update_off_switches(&OffSwitches::default(), change).await.unwrap();
    }

    pub(super) fn worker_count(&self) -> usize {
        self.workers.len()
    }

    pub(super) fn set_all(&mut self, condition: Condition) {
        for index in 0..self.workers.len() {
            self.set(index, condition);
        }
    }

    pub(super) fn set_any(&mut self, condition: Condition) {
        self.set(fastrand::usize(..self.workers.len()), condition);
    }

    /// The others take it for dead, and then it comes back and goes on with its calls.
    pub(super) fn cut_off_a_router(&self, time: Duration) {
        fastrand::choice(&self.processes).unwrap().outage.last_until(Instant::now() + time);
    }

    /// Routers still reach the workers.
    pub(super) fn cut_off_the_registry(&self, time: Duration) {
        self.registry_outage.last_until(Instant::now() + time);
    }

    fn set(&mut self, index: usize, condition: Condition) {
        let (worker, publication) = &mut self.workers[index];
        worker.set(condition);
        if matches!(condition, Condition::Killed | Condition::Unlisted) {
            *publication = None;
        } else if publication.is_none() {
            let offer = |contract: &Contract| Offering::new(contract.clone(), Health::default());
            let offerings = watch::channel(worker.contracts.iter().map(offer).collect()).1;
            let address = worker.address.clone();
            *publication =
                Some(self.registry.publish(address, offerings, PublishOptions::default()));
        }
    }

    pub(super) fn check_nothing_is_held(&self) {
        for router in &self.routers {
            for skill in router.routing.table.load().skills() {
                let replicas = skill.versions.iter().flat_map(|version| &version.replicas);
                let permits: u32 = replicas.map(|replica| replica.permits_out()).sum();
                assert_eq!(permits, 0, "{}", skill.id);
                assert_eq!(skill.counters.queue.length(), 0, "{}", skill.id);
                assert_eq!(skill.counters.in_flight.load(Relaxed), 0, "{}", skill.id);
            }
        }
    }
}
