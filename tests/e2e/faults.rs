//! Workers that die, freeze, fail and lie.

use std::time::Instant;

use futures_util::future::join_all;
use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP};
use serde_json::{Value, json};

use crate::support::router::Router;
use crate::support::traffic::{Traffic, lost};
use crate::support::worker::{Ledger, Worker, set_all, total};
use crate::support::{ledger, until, weather};
use crate::{assert_has, assert_mentions};

async fn fleet(size: usize, contract: Value, config: &str) -> (Vec<Worker>, Router) {
    let contracts = [contract, ledger(json!({}))];
    let workers = join_all((0..size).map(|_| Worker::start(&contracts))).await;
    let router = Router::before(&workers, config).await;
    (workers, router)
}

#[tokio::test]
async fn no_read_is_lost_when_one_of_three_is_killed_frozen_failing_or_wrong() {
    for fault in ["killed", "frozen", "fail", "wrong_shape"] {
        let (workers, router) = fleet(3, weather(json!({})), "").await;
        let traffic = Traffic::start(&router.client, "weather.get", 100, 30);
        traffic.pass(30).await;
        match fault {
            "killed" => workers[0].process.signal(SIGKILL),
            "frozen" => workers[0].process.signal(SIGSTOP),
            mode => drop(workers[0].set(json!({"mode": mode})).await),
        }
        let is_out =
            |instance: &Value| instance["status"] == "unavailable" || instance["last_fault"] != "";
        until("the fault is noticed", async || {
            router.instances("weather.get").await.iter().any(is_out)
        })
        .await;
        traffic.pass(60).await;
        assert_eq!(lost(&traffic.finish().await), [""; 0], "{fault}");
    }
}

#[tokio::test]
async fn a_write_whose_worker_is_killed_ran_once_and_its_outcome_is_unknown() {
    let (book, contracts) = (Ledger::new(), [ledger(json!({}))]);
    let workers =
        join_all((0..2).map(|_| Worker::start_with(&contracts, |command| book.give_to(command))))
            .await;
    let router = Router::before(&workers, "").await;
    let kill = async {
        until("the write is made", async || !book.entries().is_empty()).await;
        let busy = usize::from(workers[1].count("runs").await == 1);
        workers[busy].process.signal(SIGKILL);
    };
    let (reply, ()) =
        tokio::join!(router.call("ledger.append", json!({"entry": "a", "sleep_ms": 30_000})), kill);
    assert_has(
        &reply,
        json!({"error": "outcome_unknown", "executed": "unknown", "retryable": false, "meta": {"attempts": 1}}),
    );
    // Later writes that find the dead worker's port closed were never sent, and go to the other.
    for _ in 0..10 {
        assert_has(
            &router.call("ledger.append", json!({})).await,
            json!({"ok": true, "meta": {"attempts": 1}}),
        );
    }
    assert_eq!(book.entries(), ["a"]);
}

#[tokio::test]
async fn a_skills_own_errors_and_a_callers_short_deadlines_move_no_breaker() {
    let errors = json!({"order_not_found": {"hint": "Ask the user to check the order number."}});
    let (_workers, router) = fleet(1, weather(json!({"errors": errors})), "").await;
    for _ in 0..10 {
        let reply =
            router.client.call("weather.get", r#"{"order": "missing"}"#).send().await.unwrap();
        assert_eq!(reply.status(), 422);
        assert_has(
            reply.json(),
            json!({"error": "order_not_found", "hint": "Ask the user to check the order number.", "meta": {"attempts": 1}}),
        );
        let hurried = router
            .call_with("weather.get", json!({"sleep_ms": 5000}), &[("x-skill-timeout-ms", "20")])
            .await;
        assert_has(&hurried, json!({"error": "timeout", "retryable": true}));
    }
    assert_has(
        &router.instances("weather.get").await[0],
        json!({"breaker": "closed", "last_fault": ""}),
    );
    assert_has(&router.call("weather.get", json!({})).await, json!({"ok": true}));
}

#[tokio::test]
async fn traffic_returns_with_a_shared_backend_however_long_the_breakers_would_wait() {
    for size in [3, 1] {
        // Only the trials that go while every instance is out can end this outage.
        let (workers, router) =
            fleet(size, weather(json!({})), "[skills.\"*\".breaker]\nopen_ms = 3600000").await;
        set_all(&workers, json!({"mode": "fail"})).await;
        let traffic = Traffic::start(&router.client, "weather.get", 100, 0);
        router.until_all("weather.get", size, "breaker", "open").await;
        assert_mentions(router.run("status").await.stdout, "breaker open after: execution_failed");
        traffic.pass(200).await;
        let calls = traffic.finish().await.len() as u64;
        assert!(total(&workers, "runs").await < calls);

        set_all(&workers, json!({"mode": "ok"})).await;
        until("a call succeeds", async || {
            router.call("weather.get", json!({})).await["ok"] == true
        })
        .await;
        assert_has(&router.call("weather.get", json!({})).await, json!({"ok": true}));
    }
}

#[tokio::test]
async fn one_missed_probe_ejects_nothing_and_a_stopped_worker_returns_by_itself() {
    let (workers, router) = fleet(1, weather(json!({})), "probe_timeout_ms = 2500").await;
    workers[0].process.signal(SIGSTOP);
    // The call's deadline falls between the end of its first probe and the end of the second.
    let reply = router.call_with("weather.get", json!({}), &[("x-skill-timeout-ms", "2700")]).await;
    workers[0].process.signal(SIGCONT);
    assert_eq!(reply["ok"], false);
    assert_mentions(&router.log(1).await[0]["attempts"][0]["detail"], "does not answer probes");
    router.until_healthy("weather.get", 1).await;
    assert_has(&router.call("weather.get", json!({})).await, json!({"ok": true}));
    assert!(!router.process.output().contains("is out"));

    workers[0].process.signal(SIGSTOP);
    assert_has(&router.call("weather.get", json!({})).await, json!({"ok": false}));
    // Longer than any lease, so the worker leaves the table altogether.
    router.until_healthy("weather.get", 0).await;
    workers[0].process.signal(SIGCONT);
    until("it is called again", async || router.call("weather.get", json!({})).await["ok"] == true)
        .await;
}

#[tokio::test]
async fn a_hedge_overtakes_a_slow_instance_and_cancels_it() {
    let hedged = weather(json!({"retry_policy": {"hedge": true}, "qos": {"p95_latency_ms": 50}}));
    let (workers, router) = fleet(2, hedged, "").await;
    workers[0].set(json!({"delay_ms": 60_000})).await;
    until("a call goes to the slow one", async || {
        assert_has(
            &router.call("weather.get", json!({})).await,
            json!({"ok": true, "meta": {"instance": workers[1].address}}),
        );
        workers[0].count("cancelled").await > 0
    })
    .await;
    router.until_all("weather.get", 2, "last_fault", "").await;
}

#[tokio::test]
async fn an_attempt_timeout_moves_a_read_on_and_leaves_a_write_unknown() {
    let (workers, router) =
        fleet(2, weather(json!({})), "[skills.\"*\".retry_policy]\nattempt_timeout_ms = 500").await;
    workers[0].set(json!({"delay_ms": 60_000})).await;
    until("a read is retried", async || {
        let reply = router.call("weather.get", json!({})).await;
        assert_has(&reply, json!({"ok": true}));
        reply["meta"]["attempts"] == 2
    })
    .await;
    let write = router.client.call("ledger.append", r#"{"sleep_ms": 60000}"#).send().await.unwrap();
    assert_eq!(write.status(), 502);
    assert_has(write.json(), json!({"error": "outcome_unknown", "meta": {"attempts": 1}}));
}

#[tokio::test]
async fn retry_after_is_waited_out_or_passed_on() {
    let (workers, router) =
        fleet(1, weather(json!({"retry_policy": {"max_attempts": 2}})), "").await;
    workers[0].set(json!({"mode": "fail", "retry_after_ms": 400})).await;
    let start = Instant::now();
    assert_has(
        &router.call("weather.get", json!({})).await,
        json!({"error": "execution_failed", "meta": {"attempts": 2}}),
    );
    assert!(start.elapsed().as_millis() >= 400);

    workers[0].set(json!({"retry_after_ms": 60_000})).await;
    assert_has(
        &router.call("weather.get", json!({})).await,
        json!({"retry_after_ms": 60_000, "meta": {"attempts": 1}}),
    );
}

#[tokio::test]
async fn a_full_skill_sheds_calls_and_starves_no_other() {
    for (setting, expected) in [
        ("max_concurrency = 4", "limit of 4 calls"),
        ("max_concurrency_per_instance = 2", "is busy"),
    ] {
        let (workers, router) =
            fleet(2, weather(json!({})), &format!("[skills.\"weather.get\"]\n{setting}")).await;
        let slow =
            join_all((0..4).map(|_| router.call("weather.get", json!({"sleep_ms": 60_000}))));
        let others = async {
            until("all four run", async || total(&workers, "running").await == 4).await;
            let shed = crate::support::router::http()
                .post(format!("{}/v1/skills/weather.get/call", router.url))
                .send()
                .await
                .unwrap();
            assert_eq!(
                (shed.status().as_u16(), shed.headers()["retry-after"].to_str().unwrap()),
                (503, "1")
            );
            assert_mentions(shed.text().await.unwrap(), expected);
            assert_has(&router.call("ledger.append", json!({})).await, json!({"ok": true}));
        };
        tokio::select! {
            replies = slow => panic!("{replies:?}"),
            () = others => {}
        }
    }
}

#[tokio::test]
async fn a_broken_latency_promise_raises_an_alert() {
    let (_workers, router) = fleet(1, weather(json!({"qos": {"p95_latency_ms": 5}})), "").await;
    join_all((0..8).map(|_| router.call("weather.get", json!({"sleep_ms": 30})))).await;
    assert_mentions(router.run("status").await.stdout, "twice its promised p95");
    assert_mentions(router.process.output(), "twice its promised p95");
}

#[tokio::test]
async fn one_instances_retry_after_does_not_hold_up_another() {
    let (workers, router) = fleet(2, weather(json!({})), "").await;
    workers[0].set(json!({"mode": "fail", "retry_after_ms": 60_000})).await;
    until("a call is retried", async || {
        let reply = router.call("weather.get", json!({})).await;
        assert_has(&reply, json!({"ok": true}));
        reply["meta"]["attempts"] == 2
    })
    .await;
}
