//! Living through etcd's own troubles.

use std::net::SocketAddr;

use nix::sys::signal::Signal::{SIGCONT, SIGSTOP};
use serde_json::json;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::support::etcd::Etcd;
use crate::support::router::{Router, http};
use crate::support::traffic::{Traffic, lost};
use crate::support::worker::Worker;
use crate::support::{free_address, until, weather};
use crate::{assert_has, assert_mentions};

#[tokio::test]
async fn a_lost_or_frozen_leader_costs_no_call_and_changes_still_arrive() {
    let mut etcd = Etcd::start(3).await;
    let router = Router::on(&etcd).await;
    let mut workers = vec![Worker::on(&etcd, &[weather(json!({}))]).await];
    router.until_healthy("weather.get", 1).await;
    let traffic = Traffic::start(&router.client, "weather.get", 50, 0);

    let leader = etcd.leader().await;
    etcd.members[leader].process = None;
    workers.push(Worker::on(&etcd, &[weather(json!({}))]).await);
    router.until_healthy("weather.get", 2).await;
    etcd.resume().await;

    // A frozen member keeps its connections open and says nothing, as one behind a partition does.
    // Each takes a turn, so one of them is the router's.
    for member in &etcd.members {
        member.process.as_ref().unwrap().signal(SIGSTOP);
        workers.push(Worker::on(&etcd, &[weather(json!({}))]).await);
        router.until_healthy("weather.get", workers.len()).await;
        member.process.as_ref().unwrap().signal(SIGCONT);
    }
    assert_eq!(lost(&traffic.finish().await), [""; 0]);
}

#[tokio::test]
async fn a_worker_whose_lease_is_revoked_is_called_throughout_and_publishes_again() {
    let etcd = Etcd::start(1).await;
    let (router, _worker) =
        (Router::on(&etcd).await, Worker::on(&etcd, &[weather(json!({}))]).await);
    router.until_healthy("weather.get", 1).await;
    let traffic = Traffic::start(&router.client, "weather.get", 100, 0);
    let revoked = etcd.records("/weather/offers/").await[0].2;
    etcd.members[0].client().await.lease_revoke(revoked).await.unwrap();
    until("it has a new lease", async || {
        etcd.records("/weather/offers/").await.iter().any(|offer| offer.2 != revoked)
    })
    .await;
    router.until_all("weather.get", 1, "registered", true).await;
    assert_eq!(lost(&traffic.finish().await), [""; 0]);
}

#[tokio::test]
async fn an_etcd_that_returns_empty_loses_no_call_and_does_not_revive_a_rolled_back_version() {
    let mut etcd = Etcd::start(1).await;
    let (router, _stable) =
        (Router::on(&etcd).await, Worker::on(&etcd, &[weather(json!({"version": "2.0.0"}))]).await);
    router.until_healthy("weather.get", 1).await;
    // The bad version is the lower one, which is what a guess would pick.
    let bad = [weather(json!({"version": "1.0.0"}))];
    let _bad = Worker::on(&etcd, &bad).await;
    router.until_healthy("weather.get", 2).await;
    router.run("rollout start weather.get --to 1.0.0 --percent 50").await;
    assert_eq!(router.run("rollout rollback weather.get").await.code, 0);
    let traffic = Traffic::start(&router.client, "weather.get", 50, 0);

    etcd.wipe();
    until("the router notices", async || router.metric("skillway_registry_up").await == 0.0).await;
    assert!(
        http().get(format!("{}/readyz", router.url)).send().await.unwrap().status().is_success()
    );
    assert_mentions(router.run("status").await.stdout, "Routing by a table");

    // A fresh worker of the bad version reaches the empty etcd first, and claims to be stable.
    router.process.signal(SIGSTOP);
    etcd.resume().await;
    let _fresh = Worker::on(&etcd, &bad).await;
    until("it has claimed", async || etcd.records("/weather/releases/").await.len() == 1).await;
    router.process.signal(SIGCONT);

    until("the release is restored", async || {
        etcd.records("/weather/releases/").await[0].1.contains(r#""stable":"2.0.0""#)
    })
    .await;
    let newcomer = Router::on(&etcd).await;
    newcomer.until_all("weather.get", 3, "registered", true).await;
    assert_has(
        &newcomer.client.rollout("weather.get").await.unwrap(),
        json!({"stable": "2.0.0", "rolled_back": ["1.0.0"]}),
    );
    let calls = traffic.finish().await;
    assert_eq!(lost(&calls), [""; 0]);
    assert!(calls.iter().all(|call| call.reply["meta"]["version"] == "2.0.0"));
}

/// Passes TCP on to `target`, except while `flowing` is false.
async fn valve(target: String, flowing: watch::Receiver<bool>) -> SocketAddr {
    async fn pipe(
        mut from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
        mut flowing: watch::Receiver<bool>,
    ) {
        let mut buffer = vec![0; 16 << 10];
        while let Ok(count @ 1..) = from.read(&mut buffer).await {
            if flowing.wait_for(|flowing| *flowing).await.is_err()
                || to.write_all(&buffer[..count]).await.is_err()
            {
                return;
            }
        }
    }
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((near, _)) = listener.accept().await {
            let Ok(far) = TcpStream::connect(&target).await else { continue };
            let ((near_in, near_out), (far_in, far_out)) = (near.into_split(), far.into_split());
            tokio::spawn(pipe(near_in, far_out, flowing.clone()));
            tokio::spawn(pipe(far_in, near_out, flowing.clone()));
        }
    });
    address
}

#[tokio::test]
async fn after_a_stalled_watch_the_table_is_listed_afresh() {
    for revision_goes_back in [false, true] {
        let mut etcd = Etcd::start(1).await;
        let mut client = etcd.members[0].client().await;
        for _ in 0..50 {
            client.put("filler", "", None).await.unwrap();
        }
        let (flow, flowing) = watch::channel(true);
        let through = valve(etcd.members[0].address.clone(), flowing).await.to_string();
        let router =
            Router::start("router", "", |command| _ = command.args(["--etcd", &through])).await;
        let mut a = Worker::on(&etcd, &[weather(json!({}))]).await;
        router.until_healthy("weather.get", 1).await;

        flow.send_replace(false);
        a.process.terminate().await;
        if revision_goes_back {
            etcd.wipe();
            etcd.resume().await;
        }
        let b = Worker::on(&etcd, &[weather(json!({}))]).await;
        until("B has joined", async || etcd.records("/weather/offers/").await.len() == 1).await;
        let mut client = etcd.members[0].client().await;
        let revision = client.put("filler", "", None).await.unwrap().header().unwrap().revision();
        client.compact(revision, None).await.unwrap();
        until("the table's age shows", async || {
            router.metric("skillway_table_age_seconds").await > 6.0
        })
        .await;
        assert_eq!(router.metric("skillway_registry_up").await, 0.0);

        flow.send_replace(true);
        router.until_all("weather.get", 1, "address", b.address.as_str()).await;
        assert_eq!(router.metric("skillway_registry_up").await, 1.0);
    }
}

#[tokio::test]
async fn a_router_that_has_never_read_etcd_is_not_ready_and_denies_no_skill() {
    let router =
        Router::start("router", "", |command| _ = command.args(["--etcd", &free_address()])).await;
    assert_eq!(http().get(format!("{}/readyz", router.url)).send().await.unwrap().status(), 503);
    assert_has(
        &router.call("weather.get", json!({})).await,
        json!({"error": "unavailable", "retryable": true}),
    );
}

#[tokio::test]
async fn workers_restore_the_release_when_no_router_survives_an_emptied_etcd() {
    let mut etcd = Etcd::start(1).await;
    let _stable = Worker::on(&etcd, &[weather(json!({}))]).await;
    until("it has published", async || !etcd.records("/weather/offers/").await.is_empty()).await;
    etcd.wipe();
    etcd.resume().await;
    let _breaking = Worker::on(&etcd, &[weather(json!({"version": "2.0.0"}))]).await;
    let router = Router::on(&etcd).await;
    router.until_healthy("weather.get", 2).await;
    assert_has(&router.call("weather.get", json!({})).await, json!({"meta": {"version": "1.0.0"}}));
}
