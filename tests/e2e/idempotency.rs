//! `Idempotency-Key`, across routers.

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::assert_has;
use crate::support::etcd::Etcd;
use crate::support::router::Router;
use crate::support::worker::{Ledger, Worker};
use crate::support::{ledger, until};

async fn fleet() -> (Etcd, Ledger, Worker, [Router; 2]) {
    let (etcd, book) = (Etcd::start(1).await, Ledger::new());
    let worker =
        Worker::writing(&etcd, &book, &[ledger(json!({})), ledger(json!({"name": "other"}))]).await;
    let routers = [Router::on(&etcd).await, Router::on(&etcd).await];
    for router in &routers {
        router.until_healthy("ledger.append", 1).await;
    }
    (etcd, book, worker, routers)
}

async fn append(router: &Router, key: &str, arguments: Value) -> Value {
    router.call_with("ledger.append", arguments, &[("idempotency-key", key)]).await
}

#[tokio::test]
async fn a_key_runs_once_and_repeats_get_the_first_answer() {
    let (_etcd, book, _worker, routers) = fleet().await;
    let racing = join_all(
        (0..20).map(|n| append(&routers[n % 2], "k", json!({"entry": "a", "sleep_ms": 300}))),
    )
    .await;
    assert!(racing.iter().all(|reply| reply["ok"] == true
        || (reply["error"] == "idempotency_conflict" && reply["retryable"] == true)));
    let first = racing.iter().find(|reply| reply["ok"] == true).unwrap();
    for router in &routers {
        let repeat = append(router, "k", json!({"sleep_ms": 300, "entry": "a"})).await;
        assert_has(
            &repeat,
            json!({"result": first["result"], "meta": {"call_id": first["meta"]["call_id"], "replayed": true}}),
        );
    }
    assert_has(
        &append(&routers[0], "k", json!({"entry": "b"})).await,
        json!({"error": "idempotency_conflict", "retryable": false}),
    );
    assert_eq!(book.entries(), ["a"]);
    assert_has(
        &routers[0].call_with("ledger.other", json!({}), &[("idempotency-key", "k")]).await,
        json!({"ok": true}),
    );
}

#[tokio::test]
async fn a_key_is_freed_only_by_a_call_that_did_not_run() {
    let (_etcd, book, worker, [a, b]) = fleet().await;
    worker.set(json!({"mode": "refuse"})).await;
    assert_has(
        &append(&a, "k", json!({"entry": "a"})).await,
        json!({"executed": "no", "retryable": true}),
    );
    worker.set(json!({"mode": "fail"})).await;
    assert_has(&append(&b, "k", json!({"entry": "a"})).await, json!({"error": "outcome_unknown"}));
    worker.set(json!({"mode": "ok"})).await;
    assert_has(
        &append(&a, "k", json!({"entry": "a"})).await,
        json!({"error": "outcome_unknown", "meta": {"replayed": true}}),
    );
    assert_eq!(book.entries(), ["a"]);
}

#[tokio::test]
async fn a_caller_who_lost_its_connection_gets_the_answer_next_time() {
    let (_etcd, book, _worker, [a, b]) = fleet().await;
    let arguments = json!({"entry": "a", "sleep_ms": 1500});
    tokio::select! {
        biased;
        () = until("the write is made", async || !book.entries().is_empty()) => {}
        reply = append(&a, "k", arguments.clone()) => panic!("{reply}"),
    }
    until("the answer is there", async || append(&b, "k", arguments.clone()).await["ok"] == true)
        .await;
    assert_eq!(book.entries(), ["a"]);
}

#[tokio::test]
async fn a_call_lost_with_its_worker_is_unknown_and_a_dead_registry_runs_nothing() {
    let (mut etcd, book, mut worker, [mut a, b]) = fleet().await;
    let arguments = json!({"entry": "a", "sleep_ms": 25_000});
    tokio::select! {
        reply = append(&a, "k", arguments.clone()) => panic!("{reply}"),
        () = until("the write is made", async || !book.entries().is_empty()) => {}
    }
    a.process.kill();
    worker.process.kill();
    // At the same address, so that it is asked and does not know.
    let _successor = Worker::start_with(&[ledger(json!({}))], |command| {
        book.give_to(command.args(["--etcd", &etcd.urls(), "--listen", &worker.address]))
    })
    .await;
    until("the outcome is unknown", async || {
        append(&b, "k", arguments.clone()).await["error"] == "outcome_unknown"
    })
    .await;

    etcd.stop();
    assert_has(
        &append(&b, "new", json!({"entry": "b"})).await,
        json!({"error": "unavailable", "executed": "no"}),
    );
    assert_has(&b.call("ledger.append", json!({"entry": "unkeyed"})).await, json!({"ok": true}));
    etcd.resume().await;
    until("the key can be used", async || {
        append(&b, "new", json!({"entry": "b"})).await["ok"] == true
    })
    .await;
    assert_eq!(book.entries(), ["a", "unkeyed", "b"]);
}

#[tokio::test]
async fn keys_are_capped_and_expire() {
    let workers = [Worker::start(&[ledger(json!({"timeout_ms": 3000}))]).await];
    let router = Router::before(&workers, "[idempotency]\nttl_ms = 4000\nmax_keys = 1").await;
    assert_has(&append(&router, "first", json!({})).await, json!({"ok": true}));
    assert_has(
        &append(&router, "second", json!({})).await,
        json!({"error": "unavailable", "executed": "no"}),
    );
    until("there is room again", async || append(&router, "second", json!({})).await["ok"] == true)
        .await;
}

#[tokio::test]
async fn a_running_calls_key_outlives_an_emptied_etcd() {
    let (mut etcd, book, _worker, [a, b]) = fleet().await;
    let arguments = json!({"entry": "a", "sleep_ms": 29_000});
    let repeats = async {
        until("the write is made", async || !book.entries().is_empty()).await;
        etcd.wipe();
        etcd.resume().await;
        assert_eq!(append(&a, "k", arguments.clone()).await["ok"], false);
        until("it is claimed again", async || !etcd.records("/claims/").await.is_empty()).await;
        assert_eq!(append(&b, "k", arguments.clone()).await["ok"], false);
    };
    tokio::select! {
        reply = append(&a, "k", arguments.clone()) => panic!("{reply}"),
        () = repeats => assert_eq!(book.entries(), ["a"]),
    }
}
