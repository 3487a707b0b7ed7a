//! Flows, and continuing them.

use futures_util::future::join_all;
use serde_json::json;

use crate::support::etcd::Etcd;
use crate::support::folder::Folder;
use crate::support::process::skillway;
use crate::support::router::Router;
use crate::support::worker::{Ledger, Worker};
use crate::support::{flow, ledger, merged, weather};
use crate::{assert_has, assert_mentions};

/// `order` is charge, then the inner flow `deliver`: pack, then ship. Only `ship` is on the second worker.
async fn shop() -> (Etcd, Ledger, [Worker; 2], [Router; 2]) {
    let (etcd, book) = (Etcd::start(1).await, Ledger::new());
    let deliver = flow(
        "deliver",
        &[
            ("pack", "ledger.append", json!({"entry": "pack"})),
            ("ship", "ledger.ship", json!({"entry": "ship", "paid": "$.input.paid"})),
        ],
    );
    let order = flow(
        "order",
        &[
            ("charge", "ledger.append", json!({"entry": "charge", "sum": "$.input.sum"})),
            ("deliver", "deliver", json!({"paid": "$.steps.charge.echo.sum"})),
        ],
    );
    let workers = [
        Worker::writing(&etcd, &book, &[ledger(json!({})), deliver, order]).await,
        Worker::writing(
            &etcd,
            &book,
            &[ledger(json!({"name": "ship", "retry_policy": {"max_attempts": 1}}))],
        )
        .await,
    ];
    let routers = [Router::on(&etcd).await, Router::on(&etcd).await];
    for router in &routers {
        router.until_healthy("ledger.append", 1).await;
        router.until_healthy("ledger.ship", 1).await;
    }
    (etcd, book, workers, routers)
}

#[tokio::test]
async fn a_failed_flow_goes_on_from_its_failed_step_once_on_any_router() {
    let (_etcd, book, workers, [a, b]) = shop().await;
    workers[1].set(json!({"mode": "refuse"})).await;
    let failed = a.call("order", json!({"sum": 5})).await;
    assert_has(
        &failed,
        json!({"failed_step": "deliver", "completed_steps": ["charge"], "executed": "yes", "retryable": false}),
    );
    let token = failed["resume_token"].as_str().unwrap();
    let resume = async |router: &Router, skill, token, sum| {
        router.call_with(skill, json!({"sum": sum}), &[("x-skill-resume", token)]).await
    };

    for (skill, token, sum) in
        [("order", token, 500), ("order", "made-up", 5), ("deliver", token, 5)]
    {
        assert_has(
            &resume(&b, skill, token, sum).await,
            json!({"error": "invalid_parameters", "executed": "no"}),
        );
    }
    assert_has(&resume(&b, "order", token, 5).await, json!({"ok": false, "resume_token": token}));
    workers[1].set(json!({"mode": "ok"})).await;
    join_all([&a, &b, &a, &b].map(|router| resume(router, "order", token, 5))).await;
    assert_has(
        &resume(&a, "order", token, 5).await,
        json!({"result": {"echo": {"paid": 5}}, "meta": {"skill": "default.order", "replayed": true}}),
    );
    assert_eq!(book.entries(), ["charge", "pack", "ship"]);
}

#[tokio::test]
async fn a_flow_whose_write_may_have_run_cannot_be_continued() {
    let (_etcd, book, workers, [router, _]) = shop().await;
    workers[1].set(json!({"mode": "fail"})).await;
    let failed = router.call("order", json!({"sum": 5})).await;
    assert_has(
        &failed,
        json!({"error": "outcome_unknown", "failed_step": "deliver", "resume_token": null, "retryable": false}),
    );
    assert_eq!(book.entries(), ["charge", "pack", "ship"]);
}

#[tokio::test]
async fn a_flow_needs_no_instance_keeps_data_as_data_and_shows_a_degraded_step() {
    let etcd = Etcd::start(1).await;
    let twice = flow(
        "twice",
        &[
            ("a", "weather.get", json!({"text": "$.input.text"})),
            ("b", "weather.get", json!({"again": "$.steps.a.echo.text"})),
        ],
    );
    let (router, worker, mut publisher) = (
        Router::on(&etcd).await,
        Worker::on(&etcd, &[weather(json!({}))]).await,
        Worker::on(&etcd, &[twice]).await,
    );
    router.until_healthy("twice", 1).await;
    publisher.process.terminate().await;
    worker.set(json!({"health": "degraded"})).await;
    router.until_all("weather.get", 1, "status", "degraded").await;
    let reply = router.call("twice", json!({"text": "$.steps.a"})).await;
    assert_has(
        &reply,
        json!({"result": {"echo": {"again": "$.steps.a"}}, "meta": {"path": "degraded", "attempts": 2}}),
    );
    assert_mentions(&reply["meta"]["reason"], "step a: uv_feed_down");
}

#[tokio::test]
async fn a_flow_that_cannot_finish_does_not_start() {
    let first = ("first", "ledger.append", json!({}));
    let then = |name, skill| flow(name, &[first.clone(), ("then", skill, json!({}))]);
    let modest = merged(then("modest", "ledger.append"), json!({"effect": "read"}));
    let workers = [Worker::start(&[
        ledger(json!({})),
        then("ping", "pong"),
        then("pong", "ping"),
        then("lost", "ledger.apend"),
        modest,
    ])
    .await];
    let router = Router::before(&workers, "").await;
    for (name, reason) in [
        ("ping", "cycle: default.ping > default.pong > default.ping"),
        ("lost", "the nearest are ledger.append"),
        ("modest", "weaker effect"),
    ] {
        assert_mentions(&router.call(name, json!({})).await["detail"], reason);
    }
    assert_eq!(workers[0].count("runs").await, 0);
}

#[tokio::test]
async fn contract_check_finds_unknown_steps_cycles_and_depth() {
    let folder = Folder::new();
    let calls = |name: &str, skill: &str| {
        _ = folder
            .write(&format!("{name}.contract.json"), flow(name, &[("only", skill, json!({}))]))
    };
    [("ping", "pong"), ("pong", "ping"), ("itself", "itself")]
        .into_iter()
        .for_each(|(name, skill)| calls(name, skill));
    (0..9).for_each(|level| calls(&format!("level{level}"), &format!("level{}", level + 1)));
    folder.write(
        "steps.contract.json",
        flow(
            "steps",
            &[
                ("a", "x", json!({"n": "$.steps.b"})),
                ("b", "x", json!(["$.steps['c'].n", "$.inputs.n"])),
            ],
        ),
    );
    let checked = skillway(&["contract", "check", folder.path("").to_str().unwrap()]).await;
    for expected in [
        "in a cycle",
        "calls the flow itself",
        "nest deeper than 8",
        "level1.contract.json: ok",
        "has not run by then",
        "unknown step c",
        "reads $.inputs",
    ] {
        assert_mentions(&checked.stdout, expected);
    }
}

#[tokio::test]
async fn no_key_token_or_fallback_opens_a_second_way_to_a_write() {
    let (read, write) = (("r", "weather.get", json!({})), ("w", "ledger.append", json!({})));
    let pay = ledger(json!({"name": "pay", "fallback": [{"skill": "backup"}]}));
    let flows = [
        flow("keyed", &[read.clone(), write.clone()]),
        flow("declined", &[read.clone(), ("w", "ledger.append", json!({"order": "missing"}))]),
        flow("backup", &[write, ("p", "ledger.pay", json!({}))]),
        flow("outer", &[read, ("p", "ledger.pay", json!({}))]),
    ];
    let workers = [
        Worker::start(&[&flows[..], &[weather(json!({}))]].concat()).await,
        Worker::start(&[ledger(json!({}))]).await,
        Worker::start(&[pay]).await,
    ];
    let router = Router::before(&workers, "").await;
    workers[2].set(json!({"mode": "refuse"})).await;
    let through_backup = router.call("outer", json!({})).await;
    assert_has(&through_backup, json!({"executed": "yes", "resume_token": null}));

    let token = router.call("declined", json!({})).await["resume_token"].clone();
    for _ in 0..2 {
        router
            .call_with("declined", json!({}), &[("x-skill-resume", token.as_str().unwrap())])
            .await;
    }
    assert_eq!(workers[1].count("runs").await, 3);

    workers[1].set(json!({"mode": "refuse"})).await;
    let keyed = router.call_with("keyed", json!({}), &[("idempotency-key", "k")]).await;
    assert_has(&keyed, json!({"executed": "no", "failed_step": "w", "resume_token": null}));
}
