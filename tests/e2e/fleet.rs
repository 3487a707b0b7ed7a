//! The main job, from end to end.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::etcd::Etcd;
use crate::support::router::Router;
use crate::support::worker::{Worker, set_all};
use crate::support::{until, weather};
use crate::{assert_has, assert_mentions};

/// Which of 40 sessions get version 2.
async fn canary_sessions(router: &Router) -> BTreeSet<u32> {
    let mut sessions = BTreeSet::new();
    for session in 0..40 {
        let reply = router
            .call_with("weather.get", json!({}), &[("x-session-id", &session.to_string())])
            .await;
        assert_has(&reply, json!({"ok": true}));
        sessions.extend((reply["meta"]["version"] == "2.0.0").then_some(session));
    }
    sessions
}

async fn until_rollout(router: &Router, key: &str, value: Value) {
    until("the router follows the rollout", async || {
        router.client.rollout("weather.get").await.unwrap()[key] == value
    })
    .await;
}

#[tokio::test]
async fn two_routers_take_three_workers_through_every_path_and_a_rollout() {
    let etcd = Etcd::start(1).await;
    let routers = [Router::on(&etcd).await, Router::on(&etcd).await];
    let [a, b] = &routers;
    let v1 = [weather(json!({"fallback": [{"value": {"temperature": 15}}]}))];
    let stable = [Worker::on(&etcd, &v1).await, Worker::on(&etcd, &v1).await];
    let everywhere = async |status: &str, expected: Value| {
        for router in &routers {
            router.until_all("weather.get", 2, "status", status).await;
            assert_has(&router.call("weather_get", json!({})).await, expected.clone());
        }
    };
    let healthy = json!({"result": {"uv": 3}, "meta": {"path": "healthy", "version": "1.0.0", "attempts": 1, "fallback_used": false}});
    everywhere("healthy", healthy.clone()).await;

    // Each contract is stored once, and each instance holds one lease for all its skills.
    assert_eq!(etcd.records("/weather/contracts/").await.len(), 1);
    let offers = etcd.records("/offers/").await;
    assert_eq!(
        (offers.len(), offers.iter().map(|offer| offer.2).collect::<BTreeSet<_>>().len()),
        (4, 2)
    );

    // A healthy instance is preferred for as long as there is one.
    stable[0].set(json!({"health": "degraded"})).await;
    until("one is degraded", async || {
        a.instances("weather.get").await.iter().any(|instance| instance["status"] == "degraded")
    })
    .await;
    for _ in 0..10 {
        assert_has(
            &a.call("weather.get", json!({})).await,
            json!({"meta": {"path": "healthy", "instance": stable[1].address}}),
        );
    }
    stable[1].set(json!({"health": "degraded"})).await;
    let meta = json!({"path": "degraded", "reason": "uv_feed_down", "missing_capabilities": ["uv_index"], "fallback_used": false});
    everywhere("degraded", json!({"result": {"temperature": 21, "uv": null}, "meta": meta})).await;
    let demanding = b.call_with("weather.get", json!({}), &[("x-skill-require", "uv_index")]).await;
    assert_has(&demanding, json!({"error": "unavailable", "executed": "no", "retryable": true}));
    assert_mentions(a.run("status").await.stdout, "degraded: uv_feed_down");

    set_all(&stable, json!({"health": "unavailable"})).await;
    everywhere("unavailable", json!({"result": {"temperature": 15}, "meta": {"path": "fallback", "fallback_used": true, "attempts": 0}})).await;
    set_all(&stable, json!({"health": "healthy"})).await;
    everywhere("healthy", healthy).await;

    // A new version gets only the calls that are pinned to it.
    let _v2 = Worker::on(&etcd, &[weather(json!({"version": "2.0.0"}))]).await;
    a.until_healthy("weather.get", 3).await;
    b.until_healthy("weather.get", 3).await;
    assert!(canary_sessions(a).await.is_empty());
    assert_has(
        &b.call_with("weather.get", json!({}), &[("x-skill-version", "v2")]).await,
        json!({"meta": {"version": "2.0.0"}}),
    );

    assert_eq!(a.run("rollout start weather.get --to v2.0.0 --percent 30").await.code, 0);
    until_rollout(b, "state", json!("running")).await;
    let early = canary_sessions(a).await;
    assert!((5..20).contains(&early.len()), "{early:?}");
    assert_eq!(canary_sessions(b).await, early);
    assert_eq!(b.run("rollout set weather.get --percent 70").await.code, 0);
    until_rollout(a, "percent", json!(70)).await;
    let later = canary_sessions(a).await;
    assert!(later.is_superset(&early) && later.len() > early.len());

    assert_mentions(
        b.run("rollout rollback weather.get --json").await.stdout,
        r#""state":"rolled_back""#,
    );
    until_rollout(a, "state", json!("rolled_back")).await;
    assert!(canary_sessions(a).await.is_empty() && canary_sessions(b).await.is_empty());
    let pinned = async |selector| {
        a.call_with("weather.get", json!({}), &[("x-skill-version", selector)]).await
    };
    assert_has(&pinned("v2").await, json!({"error": "version_not_found"}));
    assert_has(&pinned("v2.0.0").await, json!({"meta": {"version": "2.0.0"}}));
}
