//! Orders that callers repeat, abandon and resume, through flows, fallbacks and canaries whose effects
//! each seed draws anew, while workers fail, the registry stalls and routers are cut off. What the routers
//! answered is then held against the workers' own ledger.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};
use skillway_contracts::Contract;
use skillway_contracts::model::Effect;
use tokio::time::{sleep, timeout};

use super::fleet::{self, Fleet, contract};
use super::worker::{CONDITIONS, Condition, Ledger, Run};
use super::{Tally, count, run, run_seeds};
use crate::Pipeline;
use crate::outcome::{Code, Executed, Failure, Outcome};

const ORDERS: u64 = 24;
const TRIES_PER_ORDER: usize = 4;
const PLAIN_SKILLS: [&str; 3] = ["a", "b", "c"];
const CALLED_SKILLS: [&str; 5] = ["sim.a", "sim.b", "sim.inner", "sim.outer", "sim.outer"];
const LONGEST_STALL_MS: u64 = 7000;
/// Longer than a router's lease.
const ROUTER_OUTAGE: Duration = Duration::from_secs(10);
/// Breakers would soon keep requests from the workers, and there would be little to check.
const CONFIG: &str = "[skills.\"*\"]\nbreaker.consecutive_faults = 50";

fn any_effect() -> &'static str {
    fastrand::choice(["read", "idempotent", "write", "write"]).unwrap()
}

/// Every step's name is unique among the flows, so that the ledger can tell their work apart.
fn flow(name: &str, steps: &[(&str, &str)]) -> Contract {
    let step = |(id, skill): &(&str, &str)| json!({"id": id, "skill": skill, "arguments": {"entry": "$.input.entry", "step": id}});
    let steps: Vec<Value> = steps.iter().map(step).collect();
    contract(json!({"name": name, "flow": {"steps": steps}}))
}

fn plain_skill(name: &str, version: &str) -> Contract {
    let mut keys =
        json!({"name": name, "version": version, "effect": any_effect(), "timeout_ms": 1500});
    let backups: &[&str] = if name == "a" { &["sim.spare", "sim.detour"] } else { &["sim.spare"] };
    if fastrand::bool() {
        keys["fallback"] = json!([{"skill": fastrand::choice(backups).unwrap()}]);
    }
    contract(keys)
}

/// Two workers with the stable versions, and one with the canaries.
async fn draw_fleet(is_stalling: Arc<AtomicBool>) -> Fleet {
    let mut stable: Vec<Contract> = PLAIN_SKILLS.map(|name| plain_skill(name, "1.0.0")).into();
    stable.extend([
        contract(json!({"name": "spare", "effect": any_effect(), "timeout_ms": 1500})),
        flow("detour", &[("aside", "sim.spare"), ("back", "sim.c")]),
        flow("inner", &[("second", "sim.b"), ("third", "sim.c")]),
        flow("outer", &[("first", "sim.a"), ("middle", "sim.inner"), ("last", "sim.b")]),
    ]);
    let canaries = PLAIN_SKILLS.map(|name| plain_skill(name, "1.1.0")).into();
    let rollouts: Vec<(String, u8)> = PLAIN_SKILLS
        .iter()
        .filter(|_| fastrand::bool())
        .map(|name| (format!("sim.{name}"), 50))
        .collect();
    let registry_delay = move || {
        let stalls = is_stalling.load(Relaxed) && fastrand::u8(..8) == 0;
        Duration::from_millis(if stalls { fastrand::u64(..LONGEST_STALL_MS) } else { 0 })
    };
    Fleet::start(vec![stable.clone(), stable, canaries], &rollouts, CONFIG, registry_delay).await
}

/// One thing that a caller wants done, and all that it was told.
struct Order {
    entry: u64,
    skill: &'static str,
    key: Option<String>,
    resume_token: Option<String>,
    /// `None` where the caller left.
    outcomes: Vec<Option<Outcome>>,
}

impl Order {
    /// With a key it repeats whatever it is told. Without, only when it is told that it may.
    async fn place(entry: u64, routers: Vec<Arc<Pipeline>>) -> Self {
        let mut order = Self {
            entry,
            skill: fastrand::choice(CALLED_SKILLS).unwrap(),
            key: (fastrand::u8(..3) > 0).then(|| entry.to_string()),
            resume_token: None,
            outcomes: Vec::new(),
        };
        for _ in 0..TRIES_PER_ORDER {
            sleep(Duration::from_millis(fastrand::u64(..400))).await;
            let soon = Duration::from_millis(fastrand::u64(1..120));
            let patience = if fastrand::u8(..5) == 0 { soon } else { Duration::MAX };
            let deadline = (fastrand::u8(..5) == 0).then_some(soon);
            let router = fastrand::choice(&routers).unwrap();
            let outcome = timeout(patience, order.send(router, deadline)).await.ok();

            let failure = outcome.as_ref().and_then(|outcome| outcome.as_ref().err());
            if let Some(token) = failure.and_then(|failure| failure.resume_token.clone()) {
                order.resume_token = Some(token);
            }
            let may_repeat = order.key.is_some()
                || order.resume_token.is_some()
                || failure
                    .is_some_and(|failure| failure.retryable || failure.executed == Executed::No);
            let is_still_running = failure.is_some_and(|it| it.error == Code::IdempotencyConflict);
            order.outcomes.push(outcome);
            if !may_repeat {
                break;
            }
            if is_still_running {
                sleep(Duration::from_millis(fastrand::u64(..8000))).await;
            }
        }
        order
    }

    async fn send(&self, router: &Arc<Pipeline>, deadline: Option<Duration>) -> Outcome {
        let mut headers = http::HeaderMap::new();
        if let Some(key) = &self.key {
            headers.insert("idempotency-key", key.parse().unwrap());
        }
        if let Some(token) =
            self.resume_token.as_ref().filter(|_| self.key.is_none() || fastrand::bool())
        {
            headers.insert("x-skill-resume", token.parse().unwrap());
        }
        let mut call = fleet::call(self.skill, self.entry);
        call.options.read(&headers).unwrap();
        call.options.timeout = deadline;
        router.call(call).await
    }

    fn check(&self, ledger: &Ledger) {
        let runs = ledger.runs_of(self.entry);
        let is_change = |run: &&Run| run.took_effect && run.effect != Effect::Read;
        for write in runs.iter().filter(is_change).filter(|run| run.effect == Effect::Write) {
            let times = runs.iter().filter(is_change).filter(|run| run.step == write.step).count();
            assert_eq!(times, 1, "a write was done twice: {runs:#?}\n{:#?}", self.outcomes);
        }
        for failure in self.outcomes.iter().flatten().filter_map(|outcome| outcome.as_ref().err()) {
            check_failure(failure, runs);
        }
    }
}

pub(super) fn check_failure(failure: &Failure, runs: &[Run]) {
    let own_runs = || runs.iter().filter(|run| run.call_id == failure.meta.call_id);
    if failure.executed == Executed::No {
        let is_true = own_runs().all(|run| run.effect == Effect::Read);
        assert!(is_true, "executed: no is false: {failure:#?}\n{runs:#?}");
    }
    if own_runs().any(|run| run.effect == Effect::Write && run.took_effect) {
        let invites_retry = failure.retryable
            || matches!(failure.error, Code::Unavailable | Code::Timeout | Code::RateLimited);
        assert!(!invites_retry, "a call that wrote invites a retry: {failure:#?}\n{runs:#?}");
    }
    assert!(
        !(failure.meta.replayed && failure.retryable),
        "a retry would only replay {failure:#?}"
    );
}

async fn keep_breaking(fleet: &mut Fleet) -> ! {
    if fastrand::bool() {
        sleep(Duration::from_millis(fastrand::u64(..800))).await;
        fleet.cut_off_a_router(ROUTER_OUTAGE);
    }
    loop {
        sleep(Duration::from_millis(fastrand::u64(..500))).await;
        let condition =
            if fastrand::bool() { Condition::Flaky } else { fastrand::choice(CONDITIONS).unwrap() };
        fleet.set_any(condition);
    }
}

async fn simulate() -> Tally {
    let is_stalling = Arc::new(AtomicBool::new(false));
    let mut fleet = draw_fleet(is_stalling.clone()).await;
    is_stalling.store(fastrand::bool(), Relaxed);
    fleet.set_all(Condition::Flaky);

    let placing = (0..ORDERS).map(|entry| tokio::spawn(Order::place(entry, fleet.routers.clone())));
    let placing = join_all(placing);
    let orders = tokio::select! {
        biased;
        orders = placing => orders,
        never = keep_breaking(&mut fleet) => never,
    };

    is_stalling.store(false, Relaxed);
    fleet.set_all(Condition::Well);
    sleep(ROUTER_OUTAGE + Duration::from_millis(2 * LONGEST_STALL_MS)).await;
    fleet.check_nothing_is_held();

    let mut tally = Tally::new();
    for mut order in orders.into_iter().map(Result::unwrap) {
        if order.key.is_some() {
            let last = order.send(&fleet.routers[0], None).await;
            let is_stuck =
                last.as_ref().is_err_and(|failure| failure.error == Code::IdempotencyConflict);
            assert!(!is_stuck, "a key is held by no call: {:#?}", order.outcomes);
            order.outcomes.push(Some(last));
        }
        order.check(&fleet.ledger.lock());
        for outcome in &order.outcomes {
            count(&mut tally, outcome.as_ref());
        }
        if order.resume_token.is_some() {
            *tally.entry("resumed".into()).or_default() += 1;
        }
    }
    if fleet.ledger.lock().recalled > 0 {
        tally.insert("recalled".into(), 1);
    }
    tally
}

#[test]
fn no_write_runs_twice_and_every_error_tells_the_truth() {
    let expected = [
        "healthy",
        "fallback",
        "replayed",
        "resumed",
        "recalled",
        "left",
        "declined",
        "timeout",
        "unavailable",
        "execution_failed",
        "outcome_unknown",
        "invalid_result",
        "idempotency_conflict",
    ];
    run_seeds(0..150, &expected, simulate);
}

#[test]
fn a_seed_decides_everything() {
    assert_eq!(run(99, simulate), run(99, simulate));
}
