//! A large fleet in real etcd.

mod fleet;

use serde_json::{Value, json};
use tokio::time::Instant;

use crate::percentile;
use crate::support::etcd::Etcd;
use crate::support::router::Router;
use crate::support::worker::Worker;
use crate::support::{until, weather};

/// About 1.3 KB, the size of a typical real tool definition.
fn contract(skill: usize, version: usize) -> Value {
    let text = include_str!("../typical_contract.json")
        .replace("$team", &(skill % 50).to_string())
        .replace("$skill", &skill.to_string())
        .replace("$minor", &version.to_string());
    weather(serde_json::from_str(&text).unwrap())
}

const USUAL_LEASE_MS: u64 = 6_000;
/// With the usual lease, one etcd on two shared cores gives way at about 8,000 instances.
const LONG_LEASE_MS: u64 = 60_000;

fn spawn(etcd: &Etcd, instances: &[Vec<Value>], lease_ms: u64) -> Worker {
    Worker::spawn(&json!(instances), |command| {
        command.args(["--etcd", &etcd.urls(), "--lease-ms", &lease_ms.to_string()]);
        command.env("LAB_BARE", "1").env("SKILLWAY_LOG", "error");
    })
}

async fn offers(router: &Router) -> usize {
    let listing = router.client.skills().await.unwrap();
    let versions = listing["skills"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|skill| skill["versions"].as_array().unwrap());
    versions.map(|version| version["instances"].as_u64().unwrap() as usize).sum()
}

pub(crate) async fn run() {
    println!("\nscale: 12 processes start at once, with 47 skills each");
    for (what, stride) in [("the same 47", 0), ("47 of their own", 47)] {
        let etcd = Etcd::start(1).await;
        let router = Router::on(&etcd).await;
        let start = Instant::now();
        let _workers: Vec<Worker> = (0..12)
            .map(|n| {
                spawn(
                    &etcd,
                    &[(0..47).map(|skill| contract(n * stride + skill, 0)).collect()],
                    USUAL_LEASE_MS,
                )
            })
            .collect();
        until("all are routable", async || offers(&router).await == 12 * 47).await;
        println!(
            "  {what}: all routable {} ms after the first was started",
            start.elapsed().as_millis()
        );
    }
    for instances in [100, 1000] {
        fleet::run(instances, USUAL_LEASE_MS).await;
    }
}

pub(crate) async fn large() {
    fleet::run(1000, LONG_LEASE_MS).await;
    fleet::run(10_000, LONG_LEASE_MS).await;
}

pub(crate) async fn search() {
    println!("\nsearch: 10,000 skills, nearly every one of which matches each query");
    let (etcd, contracts) =
        (Etcd::start(1).await, Vec::from_iter((0..10_000).map(|n| contract(n, 0))));
    let _worker =
        spawn(&etcd, &Vec::from_iter(contracts.chunks(100).map(<[_]>::to_vec)), USUAL_LEASE_MS);
    let router = Router::on(&etcd).await;
    until("the fleet has published", async || offers(&router).await == contracts.len()).await;
    let mut searches = Vec::new();
    for n in 0..=1000 {
        let query =
            format!("change the branch of the repository that team{n} owns, and sort the report");
        let start = Instant::now();
        router.client.search(&query, 5).await.unwrap();
        searches.push(start.elapsed());
    }
    println!(
        "  the first takes {} ms, and the next 1000 p50 {:.1} ms, p99 {:.1} ms",
        searches.remove(0).as_millis(),
        percentile(searches.clone(), 50),
        percentile(searches, 99)
    );
}
