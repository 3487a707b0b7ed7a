//! What only PostgreSQL has: a schema, sweeping, and history.

use futures_util::future::join_all;
use jiff::{SignedDuration, Timestamp};

use super::*;
use crate::Error;
use crate::history::{Entry, Filter};

#[tokio::test]
async fn ten_routers_make_the_tables_at_once_and_refuse_a_newer_schema() {
    let fleet = Fleet::on_postgres().await;
    let routers = join_all((0..10).map(|_| fleet.router())).await;
    for (n, router) in routers.iter().enumerate() {
        assert_eq!(router.check_usable().await, Ok(()));
        router.complete(ticket(&n.to_string()), "done").await;
    }
    let database = fleet.database.as_ref().unwrap();
    assert_eq!(database.count("skillway_store").await, 1);

    database.client().await.batch_execute("UPDATE skillway_store SET version = 99").await.unwrap();
    let refusal = fleet.router().await.check_usable().await;
    assert!(
        matches!(&refusal, Err(Error::Unusable(why)) if why.contains("schema 99")),
        "{refusal:?}"
    );
    until("a running router stops using it", async || !routers[0].status().up).await;
}

#[tokio::test]
async fn an_insert_that_arrives_after_its_release_leaves_the_key_free() {
    let fleet = Fleet::on_postgres().await;
    let router = fleet.router().await;
    let late = ticket("key").record();
    let backend = &router.own.backend;
    backend.release("key", &late.holder).await.unwrap();
    assert_eq!(backend.insert("key", &late, Duration::from_secs(60), i64::MAX).await, Ok(false));
    assert!(matches!(router.try_key("key").await, Claim::Won));
}

#[tokio::test]
async fn a_database_that_takes_no_writes_is_reported_as_full() {
    let fleet = Fleet::on_postgres().await;
    let router = fleet.router().await;
    let client = fleet.database.as_ref().unwrap().client().await;
    client.batch_execute("ALTER SYSTEM SET default_transaction_read_only = on").await.unwrap();
    client.batch_execute("SELECT pg_reload_conf()").await.unwrap();
    until("it is reported", async || router.status().full).await;
    assert!(matches!(router.claim(&ticket("key")).await, Err(Error::Full(_))));
}

fn entry(number: usize, time: Timestamp) -> Entry {
    Entry {
        time,
        call_id: format!("call {number:04}"),
        session: Some(format!("it's \0 {}", number % 2)),
        is_troubled: number.is_multiple_of(5),
        line: number.to_string(),
        ..Entry::default()
    }
}

#[tokio::test]
async fn pages_of_the_history_leave_out_nothing_even_among_equal_times() {
    let fleet = Fleet::on_postgres().await;
    let router = fleet.router().await;
    let history = router.history().unwrap();
    let now = Timestamp::now();
    let entries: Vec<Entry> =
        (0..30).map(|n| entry(n, now + SignedDuration::from_micros(n as i64 / 7))).collect();
    history.append(&entries).await.unwrap();

    let mut filter = Filter { session: entries[1].session.clone(), ..Filter::default() };
    let mut found: Vec<usize> = Vec::new();
    while let page @ [.., (last, _)] = &history.find(&filter, 4).await.unwrap()[..] {
        found.extend(page.iter().map(|(_, line)| line.parse::<usize>().unwrap()));
        filter.after = Some(last.to_string().parse().unwrap());
    }
    assert_eq!(found, (1..30).rev().step_by(2).collect::<Vec<_>>());

    let filter = Filter { only_troubled: true, since: Some(entries[14].time), ..Filter::default() };
    let found = history.find(&filter, 10).await.unwrap();
    assert_eq!(found.iter().map(|(_, line)| line).collect::<Vec<_>>(), ["25", "20", "15"]);
}

#[tokio::test]
async fn old_rows_are_swept_and_new_ones_stay() {
    let fleet = Fleet::on_postgres().await;
    let router = fleet
        .router_with(Options { key_lifetime: Duration::from_secs(1), ..Options::default() })
        .await;
    router.complete(ticket("done"), "done").await;
    router.claim(&ticket("running")).await.unwrap();
    let long_ago = Timestamp::now() - SignedDuration::from_hours(8 * 24);
    let old = (0..2500).map(|n| entry(n, long_ago));
    let entries: Vec<Entry> = old.chain([entry(2500, Timestamp::now())]).collect();
    router.history().unwrap().append(&entries).await.unwrap();

    let database = fleet.database.as_ref().unwrap();
    until("old history is gone", async || database.count("skillway_history").await == 1).await;
    until("the expired key is gone", async || database.count("skillway_calls").await == 1).await;
    assert!(matches!(router.try_key("running").await, Claim::Running));
}
