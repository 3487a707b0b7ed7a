//! Reads, while workers fail.

use std::time::Duration;

use futures_util::future::join_all;
use nix::sys::signal::Signal::{SIGKILL, SIGSTOP};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::percentile;
use crate::support::etcd::Etcd;
use crate::support::router::Router;
use crate::support::traffic::{Traffic, lost};
use crate::support::weather;
use crate::support::worker::{Worker, set_all, total};

async fn fleet(contract: Value, size: usize) -> (Etcd, Router, Vec<Worker>) {
    let (etcd, contracts) = (Etcd::start(1).await, [contract]);
    let (router, workers) =
        (Router::on(&etcd).await, join_all((0..size).map(|_| Worker::on(&etcd, &contracts))).await);
    router.until_healthy("weather.get", size).await;
    (etcd, router, workers)
}

pub(crate) async fn one_of_three() {
    println!(
        "\nfaults: 300 reads a second of 10 ms each for 4 s; after 1 s, one of three workers is hit"
    );
    let hedged = json!({"retry_policy": {"hedge": true}, "qos": {"p95_latency_ms": 50}});
    for fault in ["none", "killed", "frozen", "frozen, hedged", "fail", "wrong_shape"] {
        let (_etcd, router, workers) =
            fleet(weather(if fault.ends_with("hedged") { hedged.clone() } else { json!({}) }), 3)
                .await;
        let traffic = Traffic::start(&router.client, "weather.get", 300, 10);
        sleep(Duration::from_secs(1)).await;
        let hit_at = Instant::now();
        match fault {
            "killed" => workers[0].process.signal(SIGKILL),
            "frozen" | "frozen, hedged" => workers[0].process.signal(SIGSTOP),
            mode => drop(workers[0].set(json!({"mode": mode})).await),
        }
        sleep(Duration::from_secs(3)).await;
        let calls = traffic.finish().await;
        let after = || calls.iter().filter(|call| call.due >= hit_at).map(|call| call.took);
        let [p50, p99, max] = [50, 99, 100].map(|percent| percentile(after(), percent));
        println!(
            "  {fault:15} {} of {} lost; after the hit p50 {p50:.0} ms, p99 {p99:.0} ms, slowest {max:.0} ms",
            lost(&calls).len(),
            calls.len()
        );
    }
}

pub(crate) async fn outage() {
    println!("\noutage: every worker fails for 10 s, then recovers");
    for (size, rate) in [(3, 300), (1, 300), (3, 10)] {
        let (_etcd, router, workers) = fleet(weather(json!({})), size).await;
        set_all(&workers, json!({"mode": "fail"})).await;
        let traffic = Traffic::start(&router.client, "weather.get", rate, 0);
        sleep(Duration::from_secs(10)).await;
        let runs = total(&workers, "runs").await;
        let recovered_at = Instant::now();
        set_all(&workers, json!({"mode": "ok"})).await;
        sleep(Duration::from_secs(4)).await;
        let calls = traffic.finish().await;
        let during = calls.iter().filter(|call| call.due < recovered_at).count();
        let last_loss = calls
            .iter()
            .filter(|call| call.reply["ok"] != true)
            .map(|call| call.due)
            .max()
            .unwrap();
        println!(
            "  {size} workers, {rate} calls a second: {:.2} runs a call; no call lost after {} ms of recovery",
            runs as f64 / during as f64,
            last_loss.saturating_duration_since(recovered_at).as_millis()
        );
    }
}
