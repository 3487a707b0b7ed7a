//! Drains, restarts and callers who leave.

use std::collections::HashSet;

use futures_util::future::join_all;
use nix::sys::signal::Signal::SIGTERM;
use serde_json::json;
use skillway_proto::v1::CallRequest;
use skillway_proto::v1::skill_router_client::SkillRouterClient;
use tokio::net::TcpStream;

use crate::assert_has;
use crate::support::etcd::Etcd;
use crate::support::router::Router;
use crate::support::traffic::{Traffic, lost};
use crate::support::worker::{Ledger, Worker};
use crate::support::{ledger, until, weather};

#[tokio::test]
async fn a_terminated_worker_finishes_its_call_sends_late_ones_elsewhere_and_exits() {
    let etcd = Etcd::start(1).await;
    let contracts = [ledger(json!({}))];
    let (router, mut leaving) = (Router::on(&etcd).await, Worker::on(&etcd, &contracts).await);
    router.until_healthy("ledger.append", 1).await;
    let _idle = TcpStream::connect(&leaving.address).await.unwrap();
    let meanwhile = async {
        until("the call runs", async || leaving.count("running").await == 1).await;
        let staying = Worker::on(&etcd, &contracts).await;
        router.until_healthy("ledger.append", 2).await;
        leaving.process.signal(SIGTERM);
        router.until_all("ledger.append", 1, "address", staying.address.as_str()).await;
        assert_has(
            &router.call("ledger.append", json!({})).await,
            json!({"ok": true, "meta": {"instance": staying.address}}),
        );
    };
    let (reply, ()) =
        tokio::join!(router.call("ledger.append", json!({"sleep_ms": 5000})), meanwhile);
    assert_has(&reply, json!({"ok": true, "meta": {"instance": leaving.address, "attempts": 1}}));
    assert!(leaving.process.exited().await.success());
}

#[tokio::test]
async fn drains_are_bounded() {
    let mut workers = [Worker::start_with(&[ledger(json!({"timeout_ms": 600_000}))], |c| {
        _ = c.args(["--drain-ms", "100"])
    })
    .await];
    let mut router = Router::start("router", "", |c| {
        _ = c.args(["--worker", &workers[0].address, "--drain-ms", "100"])
    })
    .await;
    let other = Router::before(&workers, "").await;
    let endless = [&router, &other].map(|router| {
        let client = router.client.clone();
        tokio::spawn(
            async move { client.call("ledger.append", r#"{"sleep_ms": 600000}"#).send().await },
        )
    });
    until("both calls run", async || workers[0].count("running").await == 2).await;
    router.process.terminate().await;
    workers[0].process.terminate().await;
    let [cut_off, orphaned] = endless;
    assert!(cut_off.await.unwrap().is_err());
    assert_has(orphaned.await.unwrap().unwrap().json(), json!({"error": "outcome_unknown"}));
}

#[tokio::test]
async fn a_rolling_restart_loses_no_write_and_repeats_none() {
    let (etcd, book, contracts) = (Etcd::start(1).await, Ledger::new(), [ledger(json!({}))]);
    let router = Router::on(&etcd).await;
    let mut workers = join_all((0..3).map(|_| Worker::writing(&etcd, &book, &contracts))).await;
    router.until_healthy("ledger.append", 3).await;
    let traffic = Traffic::start(&router.client, "ledger.append", 150, 20);
    for worker in &mut workers {
        traffic.pass(30).await;
        worker.process.terminate().await;
        *worker = Worker::writing(&etcd, &book, &contracts).await;
        router.until_healthy("ledger.append", 3).await;
    }
    let calls = traffic.finish().await;
    assert_eq!(lost(&calls), [""; 0]);
    assert_eq!(
        (book.entries().len(), HashSet::<String>::from_iter(book.entries()).len()),
        (calls.len(), calls.len())
    );
}

#[tokio::test]
async fn a_terminated_router_finishes_every_call_that_it_accepted() {
    let workers = [Worker::start(&[ledger(json!({}))]).await];
    let mut router = Router::before(&workers, "").await;
    let _idle = TcpStream::connect(router.address()).await.unwrap();
    let mut grpc = SkillRouterClient::connect(router.url.clone()).await.unwrap();
    let over_grpc = grpc.call(CallRequest {
        skill: "ledger.append".into(),
        arguments: r#"{"sleep_ms": 3000}"#.into(),
    });
    let over_http =
        join_all((0..10).map(|_| router.call("ledger.append", json!({"sleep_ms": 3000}))));
    let terminate = async {
        until("all have arrived", async || workers[0].count("runs").await == 11).await;
        router.process.signal(SIGTERM);
        until("the port closes", async || TcpStream::connect(router.address()).await.is_err())
            .await;
    };
    let (over_grpc, over_http, ()) = tokio::join!(over_grpc, over_http, terminate);
    assert!(over_grpc.is_ok() && over_http.iter().all(|reply| reply["ok"] == true));
    assert!(router.process.exited().await.success());
    assert_eq!(router.log_text().lines().count(), 11);
}

#[tokio::test]
async fn a_caller_who_leaves_cancels_what_is_no_write_and_blames_nobody() {
    let workers =
        [Worker::start(&[weather(json!({})), ledger(json!({"effect": "idempotent"}))]).await];
    let router = Router::before(&workers, "").await;
    let grpc = SkillRouterClient::connect(router.url.clone()).await.unwrap();
    let cases = [
        ("http", "weather.get"),
        ("http", "ledger.append"),
        ("grpc", "weather.get"),
        ("grpc", "ledger.append"),
    ];
    for (count, (door, skill)) in (1..).zip(cases) {
        let arguments = r#"{"sleep_ms": 30000}"#;
        let call = async {
            match door {
                "http" => drop(router.client.call(skill, arguments).send().await),
                _ => drop(
                    grpc.clone()
                        .call(CallRequest { skill: skill.into(), arguments: arguments.into() })
                        .await,
                ),
            }
        };
        tokio::select! {
            () = call => panic!("the call ended by itself"),
            () = until("it runs", async || workers[0].count("running").await == 1) => {}
        }
        until("the skill is told", async || workers[0].count("cancelled").await == count).await;
        router.until_all(skill, 1, "in_flight", 0).await;
        assert_has(
            &router.instances(skill).await[0],
            json!({"status": "healthy", "breaker": "closed", "last_fault": ""}),
        );
        assert_has(
            &router.log(count as usize).await.pop().unwrap(),
            json!({"error": "cancelled", "door": door, "skill": skill}),
        );
    }
    assert_eq!(
        (workers[0].count("runs").await, router.metric("skillway_calls_in_flight").await),
        (4, 0.0)
    );
}
