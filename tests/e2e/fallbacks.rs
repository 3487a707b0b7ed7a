//! The degraded path's cache, and the fallback chain.

use serde_json::json;

use crate::support::router::Router;
use crate::support::worker::Worker;
use crate::support::{ledger, weather};
use crate::{assert_has, assert_mentions};

#[tokio::test]
async fn a_lost_field_is_filled_from_the_same_requests_last_whole_result() {
    let workers = [Worker::start(&[weather(
        json!({"degraded": {"uv_index": {"fields": ["uv"], "fill": "cache"}}}),
    )])
    .await];
    let router = Router::before(&workers, "").await;
    router.call("weather.get", json!({"city": "Oslo", "days": 1})).await;
    workers[0].set(json!({"health": "degraded"})).await;
    router.until_all("weather.get", 1, "status", "degraded").await;

    let filled = router.call("weather.get", json!({"days": 1, "city": "Oslo"})).await;
    assert_has(
        &filled,
        json!({"result": {"uv": 3}, "meta": {"path": "degraded", "fallback_used": true, "missing_capabilities": ["uv_index"]}}),
    );
    assert!(filled["meta"]["cache_age_ms"].is_u64());
    assert_has(
        &router.call("weather.get", json!({"city": "Lima"})).await,
        json!({"result": {"uv": null}, "meta": {"fallback_used": false}}),
    );
}

#[tokio::test]
async fn the_chain_goes_from_skill_to_cache_to_value() {
    let mapped = json!({"skill": "weather.backup", "version": "v1", "arguments": {"town": "$.input.city"},
                        "result": {"temperature": "$.result.temperature", "from": "$.result.echo.town"}});
    let chain = json!([{"skill": "weather.absent"}, {"skill": "ledger.append"}, mapped, {"cache": {}}, {"value": {"temperature": 0}}]);
    // The backup's own chain must not be followed.
    let backup = weather(
        json!({"name": "backup", "capabilities": [], "degraded": {}, "output_schema": {}, "fallback": [{"value": {"temperature": -1}}]}),
    );
    let workers = [
        Worker::start(&[weather(json!({"fallback": chain}))]).await,
        Worker::start(&[backup, ledger(json!({}))]).await,
    ];
    let router = Router::before(&workers, "").await;
    let oslo = json!({"city": "Oslo"});
    router.call("weather.get", oslo.clone()).await;

    // Neither a skill's own error nor a bad argument is a reason to fall back.
    assert_has(
        &router.call("weather.get", json!({"order": "missing"})).await,
        json!({"error": "order_not_found", "retryable": false}),
    );
    assert_has(
        &router.call("weather.get", json!([])).await,
        json!({"error": "invalid_parameters"}),
    );
    assert_eq!(workers[1].count("runs").await, 0);

    workers[0].set(json!({"mode": "fail"})).await;
    let meta = json!({"skill": "weather.backup", "path": "fallback", "fallback_used": true, "missing_capabilities": ["uv_index"]});
    assert_has(
        &router.call("weather.get", oslo.clone()).await,
        json!({"result": {"temperature": 21, "from": "Oslo"}, "meta": meta}),
    );
    assert_eq!(workers[1].count("runs").await, 1, "a write never stands in for a read");

    let required = [("x-skill-require", "uv_index")];
    let whole = json!({"result": {"uv": 3}, "meta": {"skill": "weather.get", "path": "fallback"}});
    assert_has(&router.call_with("weather.get", oslo.clone(), &required).await, whole.clone());
    let nothing = router.call_with("weather.get", json!({"city": "Lima"}), &required).await;
    assert_mentions(&nothing["detail"], "No fallback could answer");

    workers[1].set(json!({"mode": "fail"})).await;
    assert_has(&router.call("weather.get", oslo).await, whole);
    assert_has(
        &router.call("weather.get", json!({"city": "Lima"})).await,
        json!({"result": {"temperature": 0}}),
    );
}

#[tokio::test]
async fn a_timeout_leaves_time_for_the_backup() {
    let slow = weather(json!({"timeout_ms": 4000, "fallback": [{"skill": "weather.backup"}]}));
    let workers =
        [Worker::start(&[slow]).await, Worker::start(&[weather(json!({"name": "backup"}))]).await];
    let router = Router::before(&workers, "").await;
    workers[0].set(json!({"delay_ms": 60_000})).await;
    assert_has(
        &router.call("weather.get", json!({})).await,
        json!({"ok": true, "meta": {"skill": "weather.backup"}}),
    );
}

#[tokio::test]
async fn a_write_falls_back_only_when_it_certainly_did_not_start() {
    let first = ledger(
        json!({"fallback": [{"skill": "ledger.backup"}], "retry_policy": {"max_attempts": 1}}),
    );
    let workers =
        [Worker::start(&[first]).await, Worker::start(&[ledger(json!({"name": "backup"}))]).await];
    let router = Router::before(&workers, "").await;
    for (mode, expected) in [
        ("fail", json!({"error": "outcome_unknown", "executed": "unknown", "retryable": false})),
        ("wrong_shape", json!({"error": "invalid_result", "executed": "yes", "retryable": false})),
        ("refuse", json!({"ok": true, "meta": {"skill": "ledger.backup"}})),
    ] {
        assert_eq!(workers[1].count("runs").await, 0);
        workers[0].set(json!({"mode": mode})).await;
        assert_has(&router.call("ledger.append", json!({})).await, expected);
    }
}

#[tokio::test]
async fn nothing_follows_an_idempotent_stand_in_that_may_have_done_a_writes_work() {
    let first = ledger(json!({"fallback": [{"skill": "ledger.put"}, {"skill": "ledger.last"}]}));
    let put =
        ledger(json!({"name": "put", "effect": "idempotent", "retry_policy": {"max_attempts": 1}}));
    let workers = [
        Worker::start(&[first]).await,
        Worker::start(&[put]).await,
        Worker::start(&[ledger(json!({"name": "last"}))]).await,
    ];
    let router = Router::before(&workers, "").await;
    workers[0].set(json!({"mode": "refuse"})).await;
    workers[1].set(json!({"mode": "fail"})).await;
    assert_has(
        &router.call("ledger.append", json!({})).await,
        json!({"error": "outcome_unknown", "retryable": false}),
    );
    assert_eq!(workers[2].count("runs").await, 0);
}

#[tokio::test]
async fn no_time_is_kept_back_for_a_backup_that_could_not_use_it() {
    let workers = [Worker::start(&[weather(
        json!({"timeout_ms": 6000, "fallback": [{"skill": "weather.absent"}]}),
    )])
    .await];
    let router = Router::before(&workers, "").await;
    assert_has(&router.call("weather.get", json!({"sleep_ms": 4600})).await, json!({"ok": true}));
}
