//! Keyed calls on PostgreSQL, while it crashes.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::assert_has;
use crate::support::etcd::Etcd;
use crate::support::postgres::Postgres;
use crate::support::router::{Router, http};
use crate::support::traffic::{Traffic, lost};
use crate::support::worker::{Ledger, Worker};
use crate::support::{ledger, until, weather};

const KEYS: usize = 1500;

async fn append(router: &Router, entry: &str) -> Value {
    router.call_with("ledger.append", json!({"entry": entry}), &[("idempotency-key", entry)]).await
}

/// As an agent does: it calls again for as long as it is told that it may.
async fn append_until_answered(router: &Router, entry: &str) -> Value {
    loop {
        let reply = append(router, entry).await;
        if reply["retryable"] != true {
            return reply;
        }
        sleep(Duration::from_millis(100)).await;
    }
}

async fn race_on_keys(routers: &[Router; 2], numbers: std::ops::Range<usize>) {
    let race = async |number: usize| {
        let entry = format!("entry-{number}");
        let replies = join_all(routers.iter().map(|it| append_until_answered(it, &entry))).await;
        for reply in &replies {
            assert_has(reply, json!({"ok": true, "result": {"echo": {"entry": entry}}}));
        }
        assert_eq!(replies[0]["meta"]["call_id"], replies[1]["meta"]["call_id"]);
    };
    stream::iter(numbers).map(race).buffer_unordered(16).collect::<()>().await;
}

#[tokio::test]
async fn two_routers_race_on_keys_through_a_crash_of_postgresql() {
    let etcd = Etcd::start(1).await;
    let mut postgres = Postgres::start().await;
    let book = Ledger::new();
    let _worker = Worker::writing(&etcd, &book, &[ledger(json!({})), weather(json!({}))]).await;
    let routers = [
        Router::storing_in(&etcd, Some(&postgres)).await,
        Router::storing_in(&etcd, Some(&postgres)).await,
    ];
    for router in &routers {
        router.until_healthy("ledger.append", 1).await;
        router.until_healthy("weather.get", 1).await;
    }
    let revision_before_calls = etcd.revision().await;
    let plain_calls = Traffic::start(&routers[0].client, "weather.get", 20, 0);

    let crash_and_recover = async {
        until("a third have run", async || book.entries().len() >= KEYS / 3).await;
        postgres.crash();
        for router in &routers {
            router.until_store_is_up(false).await;
            assert_has(
                &append(router, "refused").await,
                json!({"error": "unavailable", "executed": "no", "retryable": true}),
            );
            let readiness = http().get(format!("{}/readyz", router.url)).send().await.unwrap();
            assert_eq!(readiness.status(), 200);
        }
        plain_calls.pass(20).await;
        postgres.resume().await;
    };
    tokio::join!(race_on_keys(&routers, 0..KEYS), crash_and_recover);

    assert_eq!(lost(&plain_calls.finish().await), Vec::<&Value>::new());
    let entries = book.entries();
    assert_eq!(entries.len(), KEYS);
    assert_eq!(entries.iter().collect::<BTreeSet<_>>().len(), KEYS);
    assert_eq!(etcd.revision().await, revision_before_calls);
}
