//! Guards as the Rust SDK sets them, and pending calls as the Rust client follows them.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde_json::{Value, json};
use skillway_worker::{Serving, Skill, SkillError, Worker};

use crate::assert_has;
use crate::support::router::Router;
use crate::support::until;

const PATIENCE: Duration = Duration::from_secs(30);
const LARGE_REFUND: &str = r#"{"order_id": "A1", "amount": 900}"#;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Order {
    order_id: String,
    amount: u32,
}

/// Also gives the count of refunds made.
async fn refund_desk() -> (Router, Serving, Arc<AtomicU32>) {
    let refunds = Arc::<AtomicU32>::default();
    let count = refunds.clone();
    let pay = move |Order { order_id, amount }| {
        count.fetch_add(1, Relaxed);
        async move {
            tokio::time::sleep(Duration::from_millis(500)).await;
            Ok::<Value, SkillError>(json!({"order_id": order_id, "refunded": amount}))
        }
    };
    let skill = Skill::new("shop.refund", "1.0.0", pay)
        .idempotency_key(["$.input.order_id"])
        .approval("input.amount > 200", "refunds:approve")
        .job(Duration::from_millis(1))
        .max_result_bytes(4000);
    let serving = Worker::new().skill(skill).serve(&Default::default()).await.unwrap();
    let address = serving.address().to_owned();
    let router =
        Router::start("router", "", |command| _ = command.args(["--worker", &address])).await;
    router.until_healthy("shop.refund", 1).await;
    (router, serving, refunds)
}

#[tokio::test]
async fn a_call_is_waited_for_through_its_approval_and_its_run() {
    let (router, _serving, refunds) = refund_desk().await;
    let client = &router.client;
    let approve = async {
        until("it is listed", async || client.approvals().await.unwrap()["total"] == 1).await;
        assert_eq!(refunds.load(Relaxed), 0);
        let list = client.approvals().await.unwrap();
        client.approve(list["approvals"][0]["call_id"].as_str().unwrap(), "checked").await.unwrap();
    };
    let (reply, ()) =
        tokio::join!(client.call("shop.refund", LARGE_REFUND).wait(PATIENCE).send(), approve);
    assert_has(reply.unwrap().json(), json!({"result": {"refunded": 900}}));

    let repeat = client.call("shop.refund", LARGE_REFUND).send().await.unwrap();
    assert_has(repeat.json(), json!({"ok": true, "meta": {"replayed": true}}));
    assert_eq!(refunds.load(Relaxed), 1);
}

#[tokio::test]
async fn a_call_that_is_denied_withdrawn_or_disabled_runs_nothing() {
    let (router, _serving, refunds) = refund_desk().await;
    let client = &router.client;
    let ask = async || client.call("shop.refund", LARGE_REFUND).send().await.unwrap();

    let denied = ask().await;
    client.deny(denied.pending_id().unwrap(), "too much").await.unwrap();
    let withdrawn = ask().await;
    client.cancel(withdrawn.pending_id().unwrap()).await.unwrap();
    for pending in [denied, withdrawn] {
        let end = client.result(pending.pending_id().unwrap(), PATIENCE).await.unwrap();
        assert_has(end.json(), json!({"error": "call_denied", "executed": "no"}));
    }

    client.disable("shop.*", "an audit", None).await.unwrap();
    assert_has(ask().await.json(), json!({"error": "skill_disabled"}));
    client.enable("shop.*").await.unwrap();
    assert_has(ask().await.json(), json!({"state": "awaiting_approval"}));
    assert_eq!(refunds.load(Relaxed), 0);
}

#[tokio::test]
async fn a_wait_that_loses_its_router_gives_the_id_and_does_not_say_that_nothing_ran() {
    let (mut router, _serving, _) = refund_desk().await;
    let client = router.client.clone();
    let waiting = client.call("shop.refund", LARGE_REFUND).wait(Duration::from_secs(3)).send();
    let kill = async {
        router.log(1).await;
        // A round trip, so that the pending reply has left the router.
        client.approvals().await.unwrap();
        router.process.kill();
    };
    let (reply, ()) = tokio::join!(waiting, kill);
    let reply = reply.unwrap();
    assert!(reply.pending_id().is_some());
    assert_has(reply.json(), json!({"executed": "unknown"}));
}
