//! Which version answers.

use serde_json::json;

use crate::support::etcd::Etcd;
use crate::support::router::Router;
use crate::support::traffic::{Traffic, lost};
use crate::support::worker::Worker;
use crate::support::{until, weather};
use crate::{assert_has, assert_mentions};

async fn version(etcd: &Etcd, number: &str) -> Worker {
    Worker::on(etcd, &[weather(json!({"version": number}))]).await
}

#[tokio::test]
async fn a_range_takes_stable_if_it_can_and_never_leaves_itself() {
    let workers = [Worker::start(
        &["1.0.0", "1.2.0", "1.2.5", "2.0.0"].map(|number| weather(json!({"version": number}))),
    )
    .await];
    let router = Router::before(&workers, "").await;
    for (selector, expected) in [
        ("v1", "1.0.0"),
        ("v1.2", "1.2.5"),
        ("1.2.0", "1.2.0"),
        ("^1.1", "1.2.5"),
        (">=1.1, <3", "2.0.0"),
    ] {
        assert_has(
            &router.call_with("weather.get", json!({}), &[("x-skill-version", selector)]).await,
            json!({"meta": {"version": expected}}),
        );
    }
    let unknown = router.call_with("weather.get", json!({}), &[("x-skill-version", "v3")]).await;
    assert_has(&unknown, json!({"error": "version_not_found"}));
    assert_mentions(&unknown["detail"], "2.0.0, 1.2.5, 1.2.0, 1.0.0");
    assert_has(
        &router.call_with("weather.get", json!({}), &[("x-skill-version", "newest")]).await,
        json!({"error": "invalid_parameters"}),
    );
}

#[tokio::test]
async fn a_rolling_deploy_is_no_outage_but_a_breaking_version_needs_releasing() {
    let etcd = Etcd::start(1).await;
    let router = Router::on(&etcd).await;
    let strict = Router::start("router", "[skills.\"weather.*\"]\nrelease = \"strict\"", |c| {
        _ = c.args(["--etcd", &etcd.urls()])
    })
    .await;
    let mut old = version(&etcd, "1.0.0").await;
    router.until_healthy("weather.get", 1).await;
    let (mut compatible, _breaking) =
        (version(&etcd, "1.1.0").await, version(&etcd, "2.0.0").await);
    router.until_healthy("weather.get", 3).await;

    let traffic = Traffic::start(&router.client, "weather.get", 100, 10);
    traffic.pass(20).await;
    old.process.terminate().await;
    traffic.pass(20).await;
    assert_eq!(lost(&traffic.finish().await), [""; 0]);
    let reply = router.call("weather.get", json!({})).await;
    assert_has(&reply, json!({"meta": {"version": "1.1.0"}}));
    assert_mentions(&reply["meta"]["reason"], "stands in");
    assert_mentions(router.run("status").await.stdout, "1.1.0 stands in");
    assert_has(&strict.call("weather.get", json!({})).await, json!({"error": "unavailable"}));

    compatible.process.terminate().await;
    router.until_healthy("weather.get", 1).await;
    assert_mentions(
        &router.call("weather.get", json!({})).await["detail"],
        "skillway rollout start weather.get --to 2.0.0",
    );
    assert_eq!(router.run("rollout start weather.get --to 2.0.0 --percent 100").await.code, 0);
    assert_mentions(router.run("rollout promote weather.get").await.stdout, "stable is 2.0.0");
    assert_has(
        &router.call("weather.get", json!({})).await,
        json!({"meta": {"version": "2.0.0", "reason": ""}}),
    );

    let refused = router.run("rollout rollback weather.get").await;
    assert_eq!(refused.code, 1);
    assert_mentions(refused.stderr, "--force");
    assert_mentions(
        router.run("rollout rollback weather.get --force").await.stdout,
        "stable is 1.0.0",
    );
}

#[tokio::test]
async fn stable_takes_everything_while_a_canary_has_no_workers_or_fails() {
    let etcd = Etcd::start(1).await;
    let (router, _stable) = (Router::on(&etcd).await, version(&etcd, "1.0.0").await);
    router.until_healthy("weather.get", 1).await;
    assert_mentions(
        router.run("rollout start weather.get --to 1.1.0 --percent 10").await.stdout,
        "once it has an instance",
    );
    for _ in 0..50 {
        assert_has(
            &router.call("weather.get", json!({})).await,
            json!({"meta": {"version": "1.0.0", "attempts": 1}}),
        );
    }

    // With no traffic of its own, it is neither promoted nor rolled back.
    assert_eq!(router.run("rollout set weather.get --percent 0").await.code, 0);
    let canary = version(&etcd, "1.1.0").await;
    router.until_healthy("weather.get", 2).await;
    for _ in 0..50 {
        router.call("weather.get", json!({})).await;
    }
    assert_eq!(canary.count("runs").await, 0);
    assert_has(
        &router.client.rollout("weather.get").await.unwrap(),
        json!({"state": "running", "stable": "1.0.0"}),
    );

    canary.set(json!({"mode": "fail"})).await;
    assert_eq!(router.run("rollout set weather.get --percent 100").await.code, 0);
    let reply = router.call("weather.get", json!({})).await;
    assert_has(&reply, json!({"ok": true, "meta": {"version": "1.0.0", "attempts": 2}}));
    assert_mentions(&reply["meta"]["reason"], "1.1.0 gave execution_failed");
}

#[tokio::test]
async fn other_content_under_a_published_version_gets_no_calls_and_shows_in_status() {
    let etcd = Etcd::start(1).await;
    let (router, first) = (Router::on(&etcd).await, version(&etcd, "1.0.0").await);
    router.until_healthy("weather.get", 1).await;
    let _edited = Worker::on(&etcd, &[weather(json!({"description": "edited"}))]).await;
    until("status says why", async || {
        router.run("status").await.stdout.contains("already published with other content")
    })
    .await;
    router.until_all("weather.get", 1, "address", first.address.as_str()).await;
}

#[tokio::test]
async fn a_state_folder_keeps_a_promotion_through_a_restart() {
    let state = tempfile::tempdir().unwrap();
    let worker = Worker::start(&[weather(json!({})), weather(json!({"version": "2.0.0"}))]).await;
    let start = async || {
        Router::start("router", "", |c| {
            _ = c.args(["--worker", &worker.address]).arg("--state").arg(state.path())
        })
        .await
    };
    let router = start().await;
    router.until_healthy("weather.get", 2).await;
    router.run("rollout start weather.get --to 2 --percent 5").await;
    router.run("rollout promote weather.get").await;
    let keyed = [("idempotency-key", "k")];
    router.call_with("weather.get", json!({}), &keyed).await;
    drop(router);

    let router = start().await;
    router.until_healthy("weather.get", 2).await;
    assert_has(&router.call("weather.get", json!({})).await, json!({"meta": {"version": "2.0.0"}}));
    assert_has(
        &router.call_with("weather.get", json!({}), &keyed).await,
        json!({"meta": {"replayed": true}}),
    );
}

#[tokio::test]
async fn a_canary_keeps_its_retries_when_stable_must_not_follow_it() {
    let write = crate::support::ledger;
    let workers = [
        Worker::start(&[write(json!({}))]).await,
        Worker::start(&[write(json!({"version": "1.1.0", "effect": "idempotent"}))]).await,
    ];
    let router = Router::before(&workers, "").await;
    assert_eq!(router.run("rollout start ledger.append --to 1.1.0 --percent 100").await.code, 0);
    workers[1].set(json!({"mode": "fail"})).await;
    assert_has(
        &router.call("ledger.append", json!({})).await,
        json!({"executed": "unknown", "meta": {"attempts": 3}}),
    );
    assert_eq!(workers[0].count("runs").await, 0);
}
