//! Twenty seconds of steady traffic while workers fail in every way. It checks the retry budget, that
//! nothing leaks, and that the fleet recovers.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};
use skillway_contracts::Contract;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::fleet::{self, Fleet};
use super::worker::{CONDITIONS, Condition};
use super::{TICK, Tally, count, run, run_seeds};
use crate::fleet::BreakerState;
use crate::outcome::{Executed, Outcome};

const STORM_TICKS: u64 = 2000;
const SKILLS: [&str; 3] = ["sim.read", "sim.put", "sim.write"];
/// Entries from here on are those of keyed calls, of which several share one.
const FIRST_KEYED_ENTRY: u64 = 1_000_000;
/// `sim.put` has no breaker to speak of and many attempts, so that only the budget restrains it.
const CONFIG: &str = r#"
[skills."sim.put"]
breaker.consecutive_faults = 1000000
[skills."*"]
max_concurrency_per_instance = 24
"#;

fn contracts(write_version: &str) -> Vec<Contract> {
    let with_capability = |mut keys: Value| {
        keys["capabilities"] = json!(["extra"]);
        fleet::contract(keys)
    };
    let eager = json!({"max_attempts": 20, "backoff_factor": 1, "attempt_timeout_ms": 500});
    let all = [
        json!({"name": "read", "effect": "read", "retry_policy": {"hedge": true}, "qos": {"p95_latency_ms": 50}}),
        json!({"name": "put", "effect": "idempotent", "retry_policy": eager}),
        json!({"name": "write", "version": write_version, "fallback": [{"skill": "sim.spare"}]}),
        json!({"name": "spare"}),
    ];
    all.map(with_capability).into()
}

struct Sent {
    skill: &'static str,
    entry: u64,
    /// `None` if the caller left.
    outcome: Option<Outcome>,
}

struct Storm {
    fleet: Fleet,
    calls: JoinSet<Sent>,
    last_entry: u64,
}

impl Storm {
    /// Unruly callers leave early, hurry, make demands and repeat themselves.
    fn send(&mut self, skill: &'static str, is_unruly: bool) {
        self.last_entry += 1;
        let mut entry = self.last_entry;
        let mut call = fleet::call(skill, entry);
        let mut patience = Duration::MAX;
        let soon = Duration::from_millis(fastrand::u64(1..100));
        match is_unruly.then(|| fastrand::u8(..12)) {
            Some(0) => patience = soon,
            Some(1) => call.options.timeout = Some(soon),
            Some(2) => call.options.required = vec!["extra".into()],
            Some(3) if skill == "sim.write" => {
                entry = FIRST_KEYED_ENTRY + entry / 150 + fastrand::u64(..3);
                call = fleet::call(skill, entry);
                call.options.idempotency_key = Some(entry.to_string());
                patience = soon * 20;
            }
            _ => {}
        }
        let router = fastrand::choice(&self.fleet.routers).unwrap().clone();
        self.calls.spawn(async move {
            Sent { skill, entry, outcome: timeout(patience, router.call(call)).await.ok() }
        });
    }

    async fn tick(&mut self, is_unruly: bool) {
        for skill in SKILLS {
            self.send(skill, is_unruly);
        }
        sleep(TICK).await;
    }

    async fn collect(&mut self) -> Vec<Sent> {
        let all = timeout(Duration::from_secs(5), std::mem::take(&mut self.calls).join_all());
        all.await.expect("every call ends by its deadline")
    }

    async fn rage(&mut self) -> Vec<Sent> {
        for _ in 0..STORM_TICKS {
            let condition = if fastrand::u8(..3) == 0 {
                Condition::Well
            } else {
                fastrand::choice(CONDITIONS).unwrap()
            };
            match fastrand::u32(..400) {
                0 => self.fleet.set_all(condition),
                1..10 => self.fleet.set_any(condition),
                _ => {}
            }
            self.tick(true).await;
        }
        // Every seed ends with an outage that would overdraw the budget if it could.
        self.fleet.set_all(Condition::Failing);
        for _ in 0..STORM_TICKS / 10 {
            self.tick(true).await;
        }
        self.collect().await
    }

    fn check_writes(&self, calls: &[Sent]) {
        let ledger = self.fleet.ledger.lock();
        for Sent { entry, outcome, .. } in calls.iter().filter(|call| call.skill == "sim.write") {
            let runs = ledger.runs_of(*entry).len();
            assert!(runs <= 1, "write {entry} ran {runs} times");
            match outcome {
                Some(Ok(_)) => assert_eq!(runs, 1, "write {entry} was answered without running"),
                // Another call with the same key may have run it.
                Some(Err(_)) if *entry >= FIRST_KEYED_ENTRY => {}
                Some(Err(failure)) if failure.executed == Executed::No => {
                    assert_eq!(runs, 0, "{failure:?}")
                }
                Some(Err(failure)) => assert!(!failure.retryable, "{failure:?}"),
                None => {}
            }
        }
    }

    fn check_budget(&self, calls: &[Sent], took: Duration) {
        let ledger = self.fleet.ledger.lock();
        for skill in ["sim.read", "sim.put"] {
            let attempts: Vec<u32> = calls
                .iter()
                .filter(|call| call.skill == skill)
                .map(|call| ledger.attempts.get(&call.entry).copied().unwrap_or(0))
                .collect();
            let retries: u32 = attempts.iter().map(|count| count.saturating_sub(1)).sum();
            // Each router may spend ten seconds' allowance at once.
            let allowed = attempts.len() as f64 * 0.2
                + (self.fleet.routers.len() * 10) as f64 * (took.as_secs_f64() + 10.0);
            assert!(
                f64::from(retries) <= allowed,
                "{skill} made {retries} retries with a budget of {allowed}"
            );
        }
    }

    async fn check_recovery(&mut self) {
        self.fleet.set_all(Condition::Well);
        sleep(Duration::from_secs(2)).await;
        for _ in 0..1000 {
            self.tick(false).await;
        }
        let mut serving = BTreeSet::new();
        for Sent { skill, outcome, .. } in self.collect().await {
            let answer = outcome
                .expect("nobody left")
                .unwrap_or_else(|failure| panic!("{skill} has not recovered: {failure:?}"));
            serving.insert((skill, answer.meta.instance));
        }
        assert_eq!(serving.len(), SKILLS.len() * self.fleet.worker_count(), "{serving:?}");
        for router in &self.fleet.routers {
            for skill in SKILLS.map(|name| router.skill(name).unwrap()) {
                let mut replicas = skill.versions.iter().flat_map(|version| &version.replicas);
                assert!(replicas.all(|replica| replica.report().breaker == BreakerState::Closed));
            }
        }
    }
}

async fn simulate() -> Tally {
    let workers = ["1.0.0", "1.0.0", "1.0.0", "1.1.0"].map(contracts).into();
    let fleet = Fleet::start(workers, &[("sim.write".into(), 25)], CONFIG, || Duration::ZERO).await;
    let mut storm = Storm { fleet, calls: JoinSet::new(), last_entry: 0 };

    let start = Instant::now();
    let calls = storm.rage().await;
    storm.check_budget(&calls, start.elapsed());
    // Calls with a key run on after their callers have left.
    sleep(Duration::from_secs(4)).await;
    storm.fleet.check_nothing_is_held();
    storm.check_recovery().await;
    storm.fleet.check_nothing_is_held();
    storm.check_writes(&calls);

    let mut tally = Tally::new();
    for sent in &calls {
        count(&mut tally, sent.outcome.as_ref());
    }
    tally
}

#[test]
fn a_fleet_keeps_its_budget_and_recovers() {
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
    run_seeds(0..8, &expected, simulate);
}

#[test]
fn a_seed_decides_everything() {
    assert_eq!(run(99, simulate), run(99, simulate));
}
