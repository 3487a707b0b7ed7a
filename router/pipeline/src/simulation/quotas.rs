//! What a vendor sees of two routers that share a quota of ten calls a second.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::fleet::{Fleet, call, contract};
use super::{Tally, count, run_seeds};
use crate::outcome::{Code, Executed};

const SECOND: Duration = Duration::from_secs(1);

async fn start(max_wait_ms: u32) -> Fleet {
    let config = format!(
        "[quotas.vendor]\nskills = ['sim.*']\nper_second = 10\nmax_wait_ms = {max_wait_ms}"
    );
    let ship = contract(json!({"name": "ship", "timeout_ms": 20_000}));
    let registry_delay = || Duration::from_millis(fastrand::u64(..20));
    Fleet::start(vec![vec![ship]], &[], &config, registry_delay).await
}

/// Offers 50 calls a second, each to one of `routers`. Returns how many a second the vendor got.
async fn offer(fleet: &Fleet, routers: &[usize], time: Duration, tally: &mut Tally) -> f64 {
    let start = Instant::now();
    let mut calls = JoinSet::new();
    while start.elapsed() < time {
        let router = Arc::clone(&fleet.routers[*fastrand::choice(routers).unwrap()]);
        calls.spawn(async move { router.call(call("sim.ship", 0)).await });
        sleep(Duration::from_millis(fastrand::u64(..=40))).await;
    }
    let arrived = arrivals(fleet).iter().filter(|arrival| **arrival >= start).count();
    for outcome in calls.join_all().await {
        if let Err(failure) = &outcome
            && failure.error == Code::RateLimited
        {
            assert_eq!(failure.executed, Executed::No);
            assert!(failure.retry_after_ms.is_some());
        }
        count(tally, Some(&outcome));
    }
    arrived as f64 / time.as_secs_f64()
}

fn arrivals(fleet: &Fleet) -> Vec<Instant> {
    fleet.ledger.lock().runs_of(0).iter().map(|run| run.started).collect()
}

fn most_in_any_second(fleet: &Fleet) -> usize {
    let arrivals = arrivals(fleet);
    let in_the_second_from = |first: &Instant| {
        arrivals.iter().filter(|arrival| (*first..*first + SECOND).contains(arrival)).count()
    };
    arrivals.iter().map(in_the_second_from).max().unwrap()
}

#[test]
fn the_quota_follows_the_load_and_is_never_exceeded() {
    run_seeds(0..4, &["healthy", "rate_limited"], async || {
        let fleet = start(500).await;
        let mut tally = Tally::new();
        for routers in [&[0, 1][..], &[0], &[1], &[0, 1]] {
            let per_second = offer(&fleet, routers, 10 * SECOND, &mut tally).await;
            assert!(per_second >= 8.0, "{per_second} a second through {routers:?}");
        }
        assert!(most_in_any_second(&fleet) <= 12);
        tally
    });
}

#[test]
fn routers_that_cannot_reach_each_other_keep_to_their_last_shares() {
    run_seeds(0..4, &["healthy", "rate_limited"], async || {
        let fleet = start(500).await;
        let mut tally = Tally::new();
        offer(&fleet, &[0, 1], 5 * SECOND, &mut tally).await;

        fleet.cut_off_the_registry(60 * SECOND);
        let through_one = offer(&fleet, &[0], 30 * SECOND, &mut tally).await;
        assert!((4.0..6.5).contains(&through_one), "{through_one} a second");
        let through_both = offer(&fleet, &[0, 1], 45 * SECOND, &mut tally).await;
        assert!(through_both >= 8.0, "{through_both} a second");
        assert!(most_in_any_second(&fleet) <= 12);
        tally
    });
}

#[test]
fn writes_that_a_stalled_store_has_held_up_do_not_leave_together() {
    run_seeds(0..1, &["healthy"], async || {
        let fleet = start(5000).await;
        sleep(SECOND).await;
        let mut calls = JoinSet::new();
        for number in 0..40 {
            let mut call = call("sim.ship", 0);
            call.options.idempotency_key = Some(number.to_string());
            let router = Arc::clone(&fleet.routers[0]);
            calls.spawn(async move { router.call(call).await });
        }
        // All have claimed their keys, and wait for their turns.
        sleep(SECOND / 10).await;
        fleet.cut_off_the_registry(3 * SECOND);

        let mut tally = Tally::new();
        for outcome in calls.join_all().await {
            count(&mut tally, Some(&outcome));
        }
        assert!(arrivals(&fleet).len() > 12);
        assert!(most_in_any_second(&fleet) <= 12);
        tally
    });
}
