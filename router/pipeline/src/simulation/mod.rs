//! Two real pipelines on a real embedded registry, under random faults, on a virtual clock.
//!
//! Only the workers are made up. A seed decides everything, so a failure can be run again with
//! `SKILLWAY_SEEDS=N..N+1`, and more seeds can be tried with a wider range.

mod world;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use skillway_contracts::{Contract, SkillId, Version};
use skillway_registry::{Health, Offering, Publication, PublishOptions, Registry, Release};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use world::{CONDITIONS, Condition, Record, Wire, Worker};

use crate::Pipeline;
use crate::call::Call;
use crate::config::Config;
use crate::fleet::BreakerState;
use crate::outcome::{Executed, Outcome};
use crate::transport::Connector;

const STEP: Duration = Duration::from_millis(10);
const STORM_STEPS: u64 = 2000;
const SKILLS: [&str; 3] = ["sim.read", "sim.put", "sim.write"];
/// `sim.put` has no breaker to speak of and many attempts, so that only the budget restrains it.
const CONFIG: &str = "[skills.\"sim.put\"]\nbreaker.consecutive_faults = 1000000\n[skills.\"*\"]\nmax_concurrency_per_instance = 24";

fn contracts(write_version: &str) -> Vec<Contract> {
    let contract = |keys: Value| {
        let mut document = json!({"domain": "sim", "version": "1.0.0", "timeout_ms": 4000, "output_schema": {"type": "object"}, "capabilities": ["extra"]});
        document.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
        Contract::from_value(document).unwrap()
    };
    vec![
        contract(
            json!({"name": "read", "effect": "read", "retry_policy": {"hedge": true}, "qos": {"p95_latency_ms": 50}}),
        ),
        contract(
            json!({"name": "put", "effect": "idempotent", "retry_policy": {"max_attempts": 20, "backoff_factor": 1, "attempt_timeout_ms": 500}}),
        ),
        contract(
            json!({"name": "write", "version": write_version, "fallback": [{"skill": "sim.spare"}]}),
        ),
        contract(json!({"name": "spare"})),
    ]
}

struct Sent {
    skill: &'static str,
    entry: u64,
    /// `None` if the caller left.
    outcome: Option<Outcome>,
}

struct Simulation {
    registry: Registry,
    workers: Vec<(Arc<Worker>, Option<Publication>)>,
    routers: Vec<Arc<Pipeline>>,
    record: Arc<Mutex<Record>>,
    calls: JoinSet<Sent>,
    next_entry: u64,
}

impl Simulation {
    fn set(&mut self, index: usize, condition: Condition) {
        let (worker, publication) = &mut self.workers[index];
        *worker.condition.lock() = condition;
        worker.changed.notify_waiters();
        if matches!(condition, Condition::Killed | Condition::Unlisted) {
            *publication = None;
        } else if publication.is_none() {
            let offerings = worker
                .contracts
                .iter()
                .map(|contract| Offering::new(contract.clone(), Health::default()))
                .collect();
            *publication = Some(self.registry.publish(
                worker.address.clone(),
                watch::channel(offerings).1,
                PublishOptions::default(),
            ));
        }
    }

    fn send(
        &mut self,
        skill: &'static str,
        entry: u64,
        prepare: impl FnOnce(&mut Call),
        patience: Duration,
    ) {
        let mut call = Call::new(
            "simulation",
            skill,
            &http::HeaderMap::new(),
            crate::identity::Caller::anonymous(false),
            None,
        );
        call.arguments = json!({"entry": entry}).to_string().into();
        prepare(&mut call);
        let router = self.routers[fastrand::usize(..self.routers.len())].clone();
        self.calls.spawn(async move {
            Sent { skill, entry, outcome: timeout(patience, router.call(call)).await.ok() }
        });
    }

    /// One call to each skill. Unruly callers leave early, hurry, make demands and repeat themselves.
    async fn step(&mut self, unruly: bool) {
        for skill in SKILLS {
            self.next_entry += 1;
            let entry = self.next_entry;
            let forever = Duration::MAX;
            let soon = Duration::from_millis(fastrand::u64(1..100));
            match if unruly { fastrand::u8(..12) } else { u8::MAX } {
                0 => self.send(skill, entry, |_| {}, soon),
                1 => self.send(skill, entry, |call| call.options.timeout = Some(soon), forever),
                2 => self.send(
                    skill,
                    entry,
                    |call| call.options.required = vec!["extra".into()],
                    forever,
                ),
                3 if skill == "sim.write" => {
                    let earlier = 1_000_000 + entry / 150 - fastrand::u64(..3);
                    self.send(
                        skill,
                        earlier,
                        |call| call.options.idempotency_key = Some(earlier.to_string()),
                        soon * 20,
                    );
                }
                _ => self.send(skill, entry, |_| {}, forever),
            }
        }
        sleep(STEP).await;
    }

    async fn collect(&mut self) -> Vec<Sent> {
        let all = timeout(Duration::from_secs(5), std::mem::take(&mut self.calls).join_all());
        all.await.expect("every call ends by its deadline")
    }

    async fn storm(&mut self) -> Vec<Sent> {
        for _ in 0..STORM_STEPS {
            let condition = if fastrand::u8(..3) == 0 {
                Condition::Well
            } else {
                CONDITIONS[fastrand::usize(..CONDITIONS.len())]
            };
            match fastrand::u32(..400) {
                0 => (0..self.workers.len()).for_each(|index| self.set(index, condition)),
                1..10 => self.set(fastrand::usize(..self.workers.len()), condition),
                _ => {}
            }
            self.step(true).await;
        }
        // Every seed ends with an outage that would overdraw the budget if it could.
        (0..self.workers.len()).for_each(|index| self.set(index, Condition::Failing));
        for _ in 0..STORM_STEPS / 10 {
            self.step(true).await;
        }
        self.collect().await
    }

    fn check_writes(&self, calls: &[Sent]) {
        let record = self.record.lock();
        for Sent { entry, outcome, .. } in calls.iter().filter(|call| call.skill == "sim.write") {
            let effects = record.effects.get(entry).copied().unwrap_or(0);
            assert!(effects <= 1, "write {entry} ran {effects} times");
            match outcome {
                Some(Ok(_)) => assert_eq!(effects, 1, "write {entry} was answered without running"),
                // Another call with the same key may have run it.
                Some(Err(_)) if *entry > 900_000 => {}
                Some(Err(failure)) if failure.executed == Executed::No => {
                    assert_eq!(effects, 0, "{failure:?}")
                }
                Some(Err(failure)) => assert!(!failure.retryable, "{failure:?}"),
                None => {}
            }
        }
    }

    fn check_budget(&self, calls: &[Sent], took: Duration) {
        let record = self.record.lock();
        for skill in ["sim.read", "sim.put"] {
            let attempts: Vec<u32> = calls
                .iter()
                .filter(|call| call.skill == skill)
                .map(|call| record.attempts.get(&call.entry).copied().unwrap_or(0))
                .collect();
            let retries: u32 = attempts.iter().map(|count| count.saturating_sub(1)).sum();
            // Each router may spend ten seconds' allowance at once.
            let allowed = attempts.len() as f64 * 0.2
                + (self.routers.len() * 10) as f64 * (took.as_secs_f64() + 10.0);
            assert!(
                f64::from(retries) <= allowed,
                "{skill} made {retries} retries with a budget of {allowed}"
            );
        }
    }

    fn check_nothing_is_held(&self) {
        for router in &self.routers {
            for skill in router.routing.table.load().skills() {
                let permits: u32 = skill
                    .versions
                    .iter()
                    .flat_map(|version| &version.replicas)
                    .map(|replica| replica.permits_out())
                    .sum();
                assert_eq!(
                    (permits, skill.counters.in_flight.load(Relaxed)),
                    (0, 0),
                    "{}",
                    skill.id
                );
            }
        }
    }

    async fn check_recovery(&mut self) {
        for index in 0..self.workers.len() {
            self.set(index, Condition::Well);
        }
        sleep(Duration::from_secs(2)).await;
        for _ in 0..1000 {
            self.step(false).await;
        }
        let mut serving = BTreeSet::new();
        for Sent { skill, outcome, .. } in self.collect().await {
            let outcome = outcome.expect("nobody left");
            serving.insert((
                skill,
                outcome
                    .unwrap_or_else(|failure| panic!("{skill} has not recovered: {failure:?}"))
                    .meta
                    .instance,
            ));
        }
        assert_eq!(serving.len(), SKILLS.len() * self.workers.len(), "{serving:?}");
        for (router, skill) in
            self.routers.iter().flat_map(|router| SKILLS.map(|skill| (router, skill)))
        {
            let skill = router.skill(skill).unwrap();
            assert!(
                skill
                    .versions
                    .iter()
                    .flat_map(|version| &version.replicas)
                    .all(|replica| replica.report().breaker == BreakerState::Closed)
            );
        }
    }
}

/// Returns how often each outcome came up in the storm.
async fn simulate() -> BTreeMap<String, u32> {
    let registry = Registry::embedded(None).unwrap();
    let record = Arc::<Mutex<Record>>::default();
    let worker = |(index, version): (usize, &str)| {
        let condition = Condition::Well.into();
        let changed = Default::default();
        Arc::new(Worker {
            address: format!("worker:{index}"),
            contracts: contracts(version),
            condition,
            changed,
            record: record.clone(),
        })
    };
    let workers: Vec<_> =
        ["1.0.0", "1.0.0", "1.0.0", "1.1.0"].into_iter().enumerate().map(worker).collect();
    let fleet = workers.clone();
    let connector: Connector = Arc::new(move |address| {
        Box::new(Wire {
            worker: fleet.iter().find(|worker| worker.address == address).unwrap().clone(),
            connected: false.into(),
        })
    });
    let config = Config::parse(CONFIG).unwrap();
    let (routers, _following): (Vec<_>, Vec<_>) = (0..2)
        .map(|_| {
            Pipeline::start(
                &registry,
                Duration::from_secs(1),
                tokio::sync::watch::channel(config.clone().into()).1,
                connector.clone(),
            )
        })
        .unzip();
    let canary = Release::first(Version::new(1, 0, 0), 0)
        .start(Version::new(1, 1, 0), skillway_registry::Plan::Percent(25), 1)
        .unwrap();
    registry.restore_release(&SkillId::parse("sim.write").unwrap(), &canary).await.unwrap();

    let workers = workers.into_iter().map(|worker| (worker, None)).collect();
    let mut simulation =
        Simulation { registry, workers, routers, record, calls: JoinSet::new(), next_entry: 0 };
    for index in 0..simulation.workers.len() {
        simulation.set(index, Condition::Well);
    }
    sleep(STEP).await;

    let start = tokio::time::Instant::now();
    let calls = simulation.storm().await;
    simulation.check_budget(&calls, start.elapsed());
    // Calls with a key run on after their callers have left.
    sleep(Duration::from_secs(4)).await;
    simulation.check_nothing_is_held();
    simulation.check_recovery().await;
    simulation.check_nothing_is_held();
    simulation.check_writes(&calls);

    let mut tally = BTreeMap::new();
    for Sent { outcome, .. } in &calls {
        let name = match outcome {
            Some(Ok(answer)) => answer.meta.path.unwrap().name(),
            Some(Err(failure)) => failure.error.name(),
            None => "left",
        };
        *tally.entry(name.to_owned()).or_default() += 1;
    }
    tally
}

fn run(seed: u64) -> BTreeMap<String, u32> {
    println!("seed {seed}");
    fastrand::seed(seed);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();
    // failsafe reads a clock of its own, which has to be moved along with Tokio's.
    failsafe::clock::freeze(|clock| {
        let keep_in_step = async {
            loop {
                sleep(STEP).await;
                clock.advance(STEP);
            }
        };
        runtime.block_on(async {
            tokio::select! {
                biased;
                tally = simulate() => tally,
                never = keep_in_step => never,
            }
        })
    })
}

#[test]
fn the_invariants_hold_under_random_faults() {
    let seeds = std::env::var("SKILLWAY_SEEDS").unwrap_or_else(|_| "0..8".into());
    let (first, end) = seeds.split_once("..").unwrap();
    let seen: BTreeSet<String> = (first.parse().unwrap()..end.parse().unwrap())
        .flat_map(|seed| run(seed).into_keys())
        .collect();
    // A storm that never reached these would prove little.
    if std::env::var_os("SKILLWAY_SEEDS").is_none() {
        let expected = [
            "healthy",
            "degraded",
            "fallback",
            "left",
            "timeout",
            "unavailable",
            "outcome_unknown",
            "invalid_result",
            "idempotency_conflict",
        ];
        assert!(expected.iter().all(|outcome| seen.contains(*outcome)), "{seen:?}");
    }
}

#[test]
fn a_seed_decides_everything() {
    assert_eq!(run(99), run(99));
}
