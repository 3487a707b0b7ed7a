//! Payments that need approval, jobs, and a flow that undoes its steps. Meanwhile workers fail, the
//! registry stalls, an operator disables skills, and routers are cut off or die at any point.

mod approver;
mod order;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use approver::Answers;
use futures_util::future::join_all;
use order::Order;
use parking_lot::Mutex;
use serde_json::{Value, json};
use skillway_contracts::Contract;
use tokio::time::{Instant, sleep};

use super::fleet::{Fleet, contract};
use super::worker::{CONDITIONS, Condition, Ledger};
use super::{TICK, Tally, run, run_seeds};
use crate::Pipeline;

const ORDERS: u64 = 20;
/// A payment of more needs approval.
const THRESHOLD: u32 = 200;
const APPROVAL_EXPIRES_MS: u64 = 8000;
const LONGEST_STALL_MS: u64 = 7000;
/// Longer than a router's lease.
const ROUTER_OUTAGE: Duration = Duration::from_secs(10);
/// Enough for any call to be taken over, to see its approval expire, and to run.
const TIME_TO_SETTLE: Duration = Duration::from_secs(90);
const OFF_SWITCH_HOLDS_WITHIN: Duration = Duration::from_secs(1);
const CONFIG: &str = "[skills.\"*\"]\nbreaker.consecutive_faults = 50";

/// The routers that a caller can reach at this moment.
#[derive(Clone)]
struct LoadBalancer(Arc<Mutex<Vec<Arc<Pipeline>>>>);

impl LoadBalancer {
    fn pick(&self) -> Arc<Pipeline> {
        fastrand::choice(&*self.0.lock()).unwrap().clone()
    }
}

struct Disabled {
    skill: &'static str,
    during: Range<Instant>,
}

async fn sleep_up_to(milliseconds: u64) {
    sleep(Duration::from_millis(fastrand::u64(..milliseconds))).await;
}

fn trip() -> Contract {
    let arguments =
        |step: &str| json!({"entry": "$.input.entry", "amount": "$.input.amount", "step": step});
    let step =
        |id: &str, skill: &str| json!({"id": id, "skill": skill, "arguments": arguments(id)});
    let undoable = |id: &str, skill: &str| {
        let mut step = step(id, skill);
        step["undo"] =
            json!({"skill": "sim.give_back", "arguments": arguments(&format!("undo {id}"))});
        step
    };
    let mut insure = undoable("insure", "sim.book");
    insure["when"] = "input.is_insured".into();
    let steps = [
        undoable("hold", "sim.book"),
        insure,
        undoable("pay", "sim.pay"),
        step("ship", "sim.book"),
    ];
    let mut keys = json!({"name": "trip", "timeout_ms": 20_000, "flow": {"steps": steps}});
    if fastrand::bool() {
        keys["job"] = json!({"wait_ms": 50});
    }
    contract(keys)
}

fn contracts(pay_has_key: bool) -> Vec<Contract> {
    let when = format!("input.amount > {THRESHOLD}");
    let approval = json!({"when": when, "expires_ms": APPROVAL_EXPIRES_MS});
    let mut pay = json!({"name": "pay", "timeout_ms": 1500, "approval": approval});
    if pay_has_key {
        pay["idempotency"] = json!({"key": ["$.input.entry"]});
    }
    let plain: [Value; 4] = [
        pay,
        json!({"name": "book", "timeout_ms": 1500}),
        json!({"name": "give_back", "timeout_ms": 1500}),
        json!({"name": "export", "timeout_ms": 20_000, "job": {"wait_ms": 10}}),
    ];
    plain.map(contract).into_iter().chain([trip()]).collect()
}

async fn keep_breaking(
    fleet: &mut Fleet,
    balancer: &LoadBalancer,
    disabled: &mut Vec<Disabled>,
) -> ! {
    loop {
        sleep_up_to(300).await;
        match fastrand::u8(..20) {
            0..3 => {
                fleet.kill_a_router();
                // A real router takes no call before it has read the registry.
                sleep(TICK).await;
                balancer.0.lock().clone_from(&fleet.routers);
            }
            3 => fleet.cut_off_a_router(ROUTER_OUTAGE),
            4 => {
                let skill = fastrand::choice(["sim.pay", "sim.book", "sim.give_back"]).unwrap();
                fleet.set_disabled(Some(skill)).await;
                let start = Instant::now() + OFF_SWITCH_HOLDS_WITHIN;
                sleep_up_to(4000).await;
                disabled.push(Disabled { skill, during: start..Instant::now() });
                fleet.set_disabled(None).await;
            }
            5..9 => fleet.set_any(fastrand::choice(CONDITIONS).unwrap()),
            _ => fleet.set_any(Condition::Flaky),
        }
    }
}

fn check_nothing_ran_disabled(ledger: &Ledger, disabled: &[Disabled]) {
    for run in ledger.runs.values().flatten() {
        let was_disabled = |it: &Disabled| it.skill == run.skill && it.during.contains(&run.sent);
        assert!(!disabled.iter().any(was_disabled), "a disabled skill ran: {run:#?}");
    }
}

async fn simulate() -> Tally {
    let is_stalling = Arc::new(AtomicBool::new(false));
    let registry_delay = {
        let is_stalling = is_stalling.clone();
        move || {
            let stalls = is_stalling.load(Relaxed) && fastrand::u8(..16) == 0;
            Duration::from_millis(fastrand::u64(..if stalls { LONGEST_STALL_MS } else { 30 }))
        }
    };
    let pay_has_key = fastrand::bool();
    let contracts = contracts(pay_has_key);
    let mut fleet =
        Fleet::start(vec![contracts.clone(), contracts], &[], CONFIG, registry_delay).await;
    is_stalling.store(fastrand::bool(), Relaxed);
    fleet.set_all(Condition::Flaky);

    let balancer = LoadBalancer(Arc::new(fleet.routers.clone().into()));
    let answers = Mutex::<Answers>::default();
    let mut disabled = Vec::new();
    let placing = join_all((0..ORDERS).map(|entry| Order::place(entry, pay_has_key, &balancer)));
    let orders = tokio::select! {
        biased;
        orders = placing => orders,
        never = approver::keep_answering(&balancer, &answers) => never,
        never = approver::keep_answering(&balancer, &answers) => never,
        never = keep_breaking(&mut fleet, &balancer, &mut disabled) => never,
    };

    is_stalling.store(false, Relaxed);
    fleet.set_disabled(None).await;
    fleet.set_all(Condition::Well);
    sleep(TIME_TO_SETTLE).await;
    fleet.check_nothing_is_held();
    let router = &fleet.routers[0];
    assert_eq!(router.store.waiting_calls().await.unwrap(), []);
    assert_eq!(router.store.abandoned_calls().await.unwrap(), Vec::<String>::new());

    let mut tally = Tally::new();
    for mut order in orders {
        order.fetch_last_results(router).await;
        order.check(&fleet.ledger.lock(), &answers.lock());
        order.count(&mut tally);
    }
    let ledger = fleet.ledger.lock();
    check_nothing_ran_disabled(&ledger, &disabled);
    if ledger.recalled > 0 {
        tally.insert("recalled".into(), 1);
    }
    tally
}

#[test]
fn actions_run_once_when_allowed_and_every_stored_call_ends() {
    let expected = [
        "healthy",
        "replayed",
        "recalled",
        "left",
        "call_pending",
        "call_denied",
        "skill_disabled",
        "outcome_unknown",
        "approved",
        "denied",
        "expired",
        "withdrawn",
        "undone",
        "failed undo",
    ];
    run_seeds(0..60, &expected, simulate);
}

#[test]
fn a_seed_decides_everything() {
    assert_eq!(run(99, simulate), run(99, simulate));
}
