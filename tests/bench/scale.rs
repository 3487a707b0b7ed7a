//! A large fleet in real etcd.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::percentile;
use crate::support::etcd::Etcd;
use crate::support::router::Router;
use crate::support::worker::{Worker, invoke};
use crate::support::{until, weather};

/// Each version is served by this many instances.
const COPIES: usize = 3;
const INSTANCES_PER_PROCESS: usize = 100;

/// About 1.3 KB, the size of a typical real tool definition.
fn contract(skill: usize, version: usize) -> Value {
    let text = include_str!("typical_contract.json")
        .replace("$team", &(skill % 50).to_string())
        .replace("$skill", &skill.to_string())
        .replace("$minor", &version.to_string());
    weather(serde_json::from_str(&text).unwrap())
}

fn spawn(etcd: &Etcd, instances: &[Vec<Value>]) -> Worker {
    Worker::spawn(&json!(instances), |command| {
        _ = command.args(["--etcd", &etcd.urls()]).env("LAB_BARE", "1")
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
                spawn(&etcd, &[(0..47).map(|skill| contract(n * stride + skill, 0)).collect()])
            })
            .collect();
        until("all are routable", async || offers(&router).await == 12 * 47).await;
        println!(
            "  {what}: all routable {} ms after the first was started",
            start.elapsed().as_millis()
        );
    }
    for instances in [100, 1000] {
        fleet_of(instances).await;
    }
}

async fn fleet_of(instances: usize) {
    let versions = instances * 10;
    println!(
        "{instances} instances, {versions} versions of {} skills, each on {COPIES} instances",
        versions / 2
    );
    let served_by = |instance: usize| (0..10 * COPIES).map(move |n| (instance * 10 + n) % versions);
    let lists: Vec<Vec<Value>> = (0..instances)
        .map(|instance| served_by(instance).map(|n| contract(n / 2, n % 2)).collect())
        .collect();
    let etcd = Etcd::start(1).await;
    let (mut workers, mut addresses) = (Vec::new(), Vec::new());
    for share in lists.chunks(INSTANCES_PER_PROCESS) {
        let mut worker = spawn(&etcd, share);
        addresses.extend(worker.process.announced("listening on ", share.len()).await);
        workers.push(worker);
    }
    let watcher = Router::on(&etcd).await;
    until("the fleet has published", async || offers(&watcher).await == versions * COPIES).await;
    drop(watcher);

    let start = Instant::now();
    let router = Router::on(&etcd).await;
    until("it is ready", async || router.client.skill("team0.skill0").await.is_ok()).await;
    let ready = start.elapsed();
    let cpu = router.process.cpu();
    sleep(Duration::from_secs(20)).await;
    let idle = (router.process.cpu() - cpu).as_secs_f64() / 20.0 * 100.0;
    println!(
        "  a new router is ready in {} ms with {:.0} MB, and idles at {idle:.2}% of a core",
        ready.as_millis(),
        router.process.peak_memory_mb()
    );

    // A router that has never called a healthy instance can learn of its trouble only through etcd.
    let mut delays = Vec::new();
    for change in 0..300 {
        let (instance, skill) =
            (change % instances, (change % instances * 5 + change / instances) % (versions / 2));
        let id = format!("team{}.skill{skill}", skill % 50);
        let shows = |found: &Value| {
            found["address"] == addresses[instance] && found["status"] == "degraded"
        };
        let start = Instant::now();
        invoke(&addresses[instance], &id, &json!({"report": "degraded"})).await;
        while !router.instances(&id).await.iter().any(shows) {
            assert!(start.elapsed() < Duration::from_secs(10), "the change never arrived");
        }
        delays.push(start.elapsed());
        invoke(&addresses[instance], &id, &json!({"report": "healthy"})).await;
    }
    println!(
        "  300 health changes arrive in p50 {:.1} ms, p99 {:.1} ms",
        percentile(delays.clone(), 50),
        percentile(delays, 99)
    );

    for n in 0..versions {
        let (id, version) =
            (format!("team{}.skill{}", n / 2 % 50, n / 2), format!("1.{}.0", n % 2));
        assert_eq!(
            router.call_with(&id, json!({}), &[("x-skill-version", &version)]).await["ok"],
            true
        );
    }
    println!(
        "  after one call to every version, its peak is {:.0} MB",
        router.process.peak_memory_mb()
    );
}

pub(crate) async fn search() {
    println!("\nsearch: 10,000 skills, nearly every one of which matches each query");
    let (etcd, contracts) =
        (Etcd::start(1).await, Vec::from_iter((0..10_000).map(|n| contract(n, 0))));
    let _worker = spawn(&etcd, &Vec::from_iter(contracts.chunks(100).map(<[_]>::to_vec)));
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
