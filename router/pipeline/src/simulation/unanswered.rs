//! Callers with no key hang up on a write, and repeat it on any router until they get an answer.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::fleet::{Fleet, call, contract};
use super::worker::Condition;
use super::{Tally, count, run_seeds};
use crate::Pipeline;
use crate::outcome::Outcome;

const ORDERS: u64 = 20;
const LONGEST_REGISTRY_DELAY_MS: u64 = 20;
/// By then every router has heard of a caller that left.
const PAUSE_BEFORE_REPEAT: Duration = Duration::from_millis(5 * LONGEST_REGISTRY_DELAY_MS);

async fn repeat_until_answered(entry: u64, routers: &[Arc<Pipeline>]) -> Outcome {
    loop {
        let patience = Duration::from_millis(fastrand::u64(5..1500));
        let router = fastrand::choice(routers).unwrap();
        if let Ok(outcome) = timeout(patience, router.call(call("sim.send", entry))).await {
            return outcome;
        }
        sleep(PAUSE_BEFORE_REPEAT).await;
    }
}

#[test]
fn a_write_runs_once_for_each_answer_that_its_caller_got() {
    run_seeds(0..20, &["healthy", "replayed"], async || {
        let send = contract(json!({"name": "send", "timeout_ms": 10_000}));
        let registry_delay = || Duration::from_millis(fastrand::u64(..LONGEST_REGISTRY_DELAY_MS));
        let mut fleet = Fleet::start(vec![vec![send]], &[], "", registry_delay).await;
        fleet.set_all(Condition::Slow);

        let mut tally = Tally::new();
        for round in 1..=2 {
            sleep(PAUSE_BEFORE_REPEAT).await;
            let orders = (0..ORDERS).map(|entry| repeat_until_answered(entry, &fleet.routers));
            for (entry, outcome) in (0..).zip(join_all(orders).await) {
                let ledger = fleet.ledger.lock();
                let runs = ledger.runs_of(entry);
                assert!(outcome.is_ok() && runs.len() == round, "{outcome:#?}\n{runs:#?}");
                count(&mut tally, Some(&outcome));
            }
        }
        tally
    });
}
