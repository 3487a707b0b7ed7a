//! What a call says that it has done, and what follows from that for keys, statuses and the log.

use futures_util::future::join_all;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::assert_has;
use crate::support::etcd::Etcd;
use crate::support::router::{Router, http};
use crate::support::worker::{Ledger, Worker};
use crate::support::{flow, ledger, until, weather};

const KEY: [(&str, &str); 1] = [("idempotency-key", "k")];

async fn writer(book: &Ledger, contracts: &[Value]) -> Worker {
    Worker::start_with(contracts, |command| book.give_to(command)).await
}

fn append_then_read(read_arguments: Value) -> Value {
    flow(
        "order",
        &[
            ("first", "ledger.append", json!({"entry": "a"})),
            ("then", "weather.get", read_arguments),
        ],
    )
}

async fn start_rollout(router: &Router, to: &str) {
    let started = router.run(&format!("rollout start ledger.append --to {to} --percent 100")).await;
    assert_eq!(started.code, 0, "{}", started.stderr);
}

#[tokio::test]
async fn a_write_that_took_over_from_an_idempotent_canary_runs_once_under_a_key() {
    let etcd = Etcd::start(1).await;
    let book = Ledger::new();
    let router = Router::on(&etcd).await;
    let _stable =
        Worker::writing(&etcd, &book, &[ledger(json!({})), append_then_read(json!({}))]).await;
    router.until_healthy("ledger.append", 1).await;
    let canary = ledger(json!({"version": "1.1.0", "effect": "idempotent"}));
    let broken = Worker::writing(&etcd, &book, &[canary, weather(json!({}))]).await;
    broken.set(json!({"mode": "refuse"})).await;
    router.until_healthy("ledger.append", 2).await;
    router.until_healthy("weather.get", 1).await;
    start_rollout(&router, "1.1.0").await;

    for _ in 0..2 {
        let failed = router.call_with("order", json!({}), &KEY).await;
        assert_has(&failed, json!({"failed_step": "then", "executed": "yes", "retryable": false}));
    }
    assert_eq!(book.entries(), ["a"]);
}

#[tokio::test]
async fn an_idempotent_skill_that_ran_in_a_flow_or_before_a_fallback_is_reported() {
    let put = ledger(json!({"effect": "idempotent"}));
    let with_backup = ledger(
        json!({"name": "put", "effect": "idempotent", "fallback": [{"skill": "weather.get"}]}),
    );
    let via_backup = ledger(
        json!({"name": "down", "effect": "idempotent", "fallback": [{"skill": "ledger.append"}]}),
    );
    let workers = [
        Worker::start(&[put, with_backup, append_then_read(json!({}))]).await,
        Worker::start(&[weather(json!({})), via_backup]).await,
    ];
    let router = Router::before(&workers, "").await;
    workers[1].set(json!({"mode": "refuse"})).await;
    assert_has(
        &router.call("order", json!({})).await,
        json!({"executed": "yes", "retryable": true}),
    );

    workers[0].set(json!({"mode": "fail"})).await;
    for skill in ["ledger.put", "ledger.down"] {
        assert_has(
            &router.call(skill, json!({})).await,
            json!({"ok": false, "executed": "unknown"}),
        );
    }
}

#[tokio::test]
async fn a_key_whose_claim_reached_a_frozen_etcd_can_be_used_afterwards() {
    let etcd = Etcd::start(1).await;
    let book = Ledger::new();
    let _worker = Worker::writing(&etcd, &book, &[ledger(json!({"timeout_ms": 600_000}))]).await;
    let router = Router::on(&etcd).await;
    router.until_healthy("ledger.append", 1).await;
    let append = async |key: String| {
        let headers = [("idempotency-key", key.as_str()), ("x-skill-timeout-ms", "1000")];
        router.call_with("ledger.append", json!({"entry": key}), &headers).await
    };
    assert_has(&append("first".into()).await, json!({"ok": true}));

    let process = etcd.members[0].process.as_ref().unwrap();
    process.signal(Signal::SIGSTOP);
    for refused in join_all((0..20).map(|key| append(key.to_string()))).await {
        assert_has(&refused, json!({"error": "unavailable", "executed": "no"}));
    }
    process.signal(Signal::SIGCONT);
    for key in 0..20 {
        until("the key can be used", async || append(key.to_string()).await["ok"] == true).await;
    }
    assert_eq!(book.entries().len(), 21);
}

#[tokio::test]
async fn a_flow_that_times_out_after_a_write_has_no_status_that_gets_retried() {
    let workers = [Worker::start(&[
        ledger(json!({})),
        weather(json!({"timeout_ms": 200})),
        append_then_read(json!({"sleep_ms": 20_000})),
    ])
    .await];
    let router = Router::before(&workers, "").await;
    let reply = http().post(format!("{}/v1/skills/order/call", router.url)).send().await.unwrap();
    assert_eq!(reply.status(), 502);
    assert_has(
        &serde_json::from_str(&reply.text().await.unwrap()).unwrap(),
        json!({"error": "execution_failed", "executed": "yes", "retryable": false, "failed_step": "then"}),
    );
}

#[tokio::test]
async fn a_repeat_gets_its_first_answer_whatever_version_has_been_promoted_since() {
    let schema = |properties: Value, required: Value| json!({"type": "object", "properties": properties, "required": required});
    let entry = json!({"type": "string"});
    let successors = [
        schema(json!({"entry": entry, "reason": {"type": "string"}}), json!(["reason"])),
        schema(json!({"entry": {"type": "object"}}), json!([])),
        schema(
            json!({"entry": entry, "currency": {"type": "string", "default": "EUR"}}),
            json!([]),
        ),
    ];
    for successor in successors {
        let book = Ledger::new();
        let old = ledger(json!({"input_schema": schema(json!({"entry": entry}), json!([]))}));
        let new = ledger(json!({"version": "2.0.0", "input_schema": successor}));
        let workers = [writer(&book, &[old, new]).await];
        let router = Router::before(&workers, "").await;
        let first = router.call_with("ledger.append", json!({"entry": "a"}), &KEY).await;
        start_rollout(&router, "2.0.0").await;
        assert_eq!(router.run("rollout promote ledger.append").await.code, 0);

        let repeat = router.call_with("ledger.append", json!({"entry": "a"}), &KEY).await;
        assert_has(
            &repeat,
            json!({"result": first["result"], "meta": {"replayed": true, "version": "1.0.0"}}),
        );
        let other = router.call_with("ledger.append", json!({"entry": "b"}), &KEY).await;
        assert_has(&other, json!({"ok": false, "executed": "no"}));
        assert_eq!(book.entries(), ["a"]);
    }
}

#[tokio::test]
async fn an_error_that_asks_for_another_try_leaves_its_key_free_for_one() {
    let workers = [Worker::start(&[ledger(
        json!({"effect": "idempotent", "retry_policy": {"max_attempts": 1}}),
    )])
    .await];
    let router = Router::before(&workers, "").await;
    workers[0].set(json!({"mode": "fail", "retry_after_ms": 20})).await;
    let failed = router.call_with("ledger.append", json!({}), &KEY).await;
    assert_has(&failed, json!({"retryable": true, "retry_after_ms": 20}));
    workers[0].set(json!({"mode": "ok"})).await;
    assert_has(&router.call_with("ledger.append", json!({}), &KEY).await, json!({"ok": true}));
}

/// Hangs up once the ledger has its first entry.
async fn call_and_leave(router: &Router, book: &Ledger, skill: &str, arguments: Value) {
    tokio::select! {
        reply = router.call(skill, arguments) => panic!("{reply}"),
        () = until("the write is made", async || !book.entries().is_empty()) => {}
    }
}

#[tokio::test]
async fn a_write_whose_caller_hung_up_is_logged_with_its_real_outcome() {
    let book = Ledger::new();
    let workers = [writer(&book, &[ledger(json!({}))]).await];
    let router = Router::before(&workers, "").await;
    call_and_leave(&router, &book, "ledger.append", json!({"entry": "a", "sleep_ms": 2000})).await;
    let line = &router.log(1).await[0];
    assert_has(line, json!({"ok": true}));
    assert_has(&line["attempts"][0], json!({"effect": "write", "executed": "yes"}));
}

#[tokio::test]
async fn a_flow_that_has_written_runs_to_its_end_without_its_caller() {
    let book = Ledger::new();
    let steps = [
        ("first", "ledger.append", json!({"entry": "a", "sleep_ms": 2000})),
        ("then", "ledger.append", json!({"entry": "b"})),
    ];
    let workers = [writer(&book, &[ledger(json!({})), flow("order", &steps)]).await];
    let router = Router::before(&workers, "").await;
    call_and_leave(&router, &book, "order", json!({})).await;
    assert_has(&router.log(1).await[0], json!({"ok": true}));
    assert_eq!(book.entries(), ["a", "b"]);
}

#[tokio::test]
async fn a_flow_that_meets_a_rate_limit_after_a_write_has_no_status_that_gets_retried() {
    let workers =
        [Worker::start(&[ledger(json!({})), weather(json!({})), append_then_read(json!({}))])
            .await];
    let router = Router::before(
        &workers,
        "[skills.\"weather.get\"]\nrate_limit = { per_minute = 0.1, burst = 1 }",
    )
    .await;
    assert_has(&router.call("order", json!({})).await, json!({"ok": true}));
    assert_has(
        &router.call("order", json!({})).await,
        json!({"error": "execution_failed", "executed": "yes", "retryable": false}),
    );
}
