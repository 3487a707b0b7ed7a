//! One size of fleet behind three routers: at rest, and while 1% of its instances are replaced each second.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{contract, spawn};
use crate::percentile;
use crate::support::etcd::Etcd;
use crate::support::process::Process;
use crate::support::router::Router;
use crate::support::worker::{Worker, try_invoke};
use crate::support::{until, until_within};

/// Each version is served by this many instances.
const COPIES: usize = 3;
const VERSIONS_PER_INSTANCE: usize = 10;
/// Each process replaces one a second, when it is told to.
const INSTANCES_PER_PROCESS: usize = 100;
const ROUTERS: usize = 3;
const WINDOW: Duration = Duration::from_secs(15);
const PATIENCE: Duration = Duration::from_secs(600);
const HEALTH_CHANGES: usize = 200;
const CALLS: usize = 20_000;
/// The same in every size of fleet, so that the calls differ only in the table around them.
const BUSY_SKILLS: usize = 100;

struct Fleet {
    instances: usize,
    routers: Vec<Router>,
    workers: Vec<Worker>,
    etcd: Etcd,
}

pub(super) async fn run(instances: usize, lease_ms: u64) {
    let mut fleet = Fleet::publish(instances, lease_ms).await;
    println!("  at rest");
    fleet.add_router().await;
    fleet.call_every_version().await;
    // That router has met every worker, and the others must not have.
    fleet.routers.clear();
    while fleet.routers.len() < ROUTERS {
        fleet.add_router().await;
    }
    fleet.measure().await;

    println!("  while 1% of the instances are replaced each second");
    // In a real fleet they have machines of their own. Here, a hundred of them would crowd out etcd and the routers.
    fleet.workers.iter().for_each(|worker| worker.process.give_way());
    for worker in &fleet.workers {
        worker.process.signal(Signal::SIGUSR1);
        // Spread over the second, as in a real fleet.
        sleep(Duration::from_secs(1) / fleet.workers.len() as u32).await;
    }
    fleet.measure().await;
    fleet.routers.pop();
    fleet.add_router().await;
}

fn id_of(skill: usize) -> String {
    format!("team{}.skill{skill}", skill % 50)
}

fn percent_of_core(cpu: Duration, elapsed: Duration) -> f64 {
    100.0 * cpu.as_secs_f64() / elapsed.as_secs_f64()
}

impl Fleet {
    async fn publish(instances: usize, lease_ms: u64) -> Self {
        let versions = instances * VERSIONS_PER_INSTANCE;
        println!(
            "{instances} instances, {versions} versions of {} skills, each on {COPIES} instances; leases of {lease_ms} ms",
            versions / 2
        );
        let served_by = |instance: usize| -> Vec<Value> {
            let first = instance * VERSIONS_PER_INSTANCE;
            let numbers = (first..first + VERSIONS_PER_INSTANCE * COPIES).map(|n| n % versions);
            numbers.map(|n| contract(n / 2, n % 2)).collect()
        };
        let etcd = Etcd::start(1).await;
        let mut workers = Vec::new();
        for first in (0..instances).step_by(INSTANCES_PER_PROCESS) {
            let end = first + INSTANCES_PER_PROCESS;
            workers.push(spawn(&etcd, &Vec::from_iter((first..end).map(served_by)), lease_ms));
            // One process at a time, since they share their cores with etcd, which must keep the leases.
            until_within(PATIENCE, "a process has published", async || {
                // etcd's page of metrics is costly.
                sleep(Duration::from_millis(200)).await;
                etcd.leases().await >= end
            })
            .await;
        }
        let watcher = Router::on(&etcd).await;
        until_within(PATIENCE, "the fleet has published", async || {
            sleep(Duration::from_secs(1)).await;
            watcher.metric("skillway_instances ").await as usize == instances
        })
        .await;
        Self { instances, routers: Vec::new(), workers, etcd }
    }

    async fn add_router(&mut self) {
        let start = Instant::now();
        let router = Router::on(&self.etcd).await;
        until_within(PATIENCE, "it is ready", async || {
            router.client.skill(&id_of(0)).await.is_ok()
        })
        .await;
        println!(
            "    a new router is ready in {} ms, with a peak of {:.0} MB",
            start.elapsed().as_millis(),
            router.process.peak_memory_mb()
        );
        self.routers.push(router);
    }

    async fn call_every_version(&self) {
        let router = &self.routers[0];
        let call = async |n: usize| {
            let version = format!("1.{}.0", n % 2);
            router.call_with(&id_of(n / 2), json!({}), &[("x-skill-version", &version)]).await
        };
        let answers = stream::iter(0..self.instances * VERSIONS_PER_INSTANCE).map(call).buffered(4);
        let failed =
            answers.filter(|answer| std::future::ready(answer["ok"] != true)).count().await;
        println!(
            "    after one call to every version, of which {failed} failed, its peak is {:.0} MB",
            router.process.peak_memory_mb()
        );
    }

    async fn measure(&self) {
        let idle_percent = self.measure_background().await;
        self.measure_health_changes().await;
        self.measure_calls(idle_percent).await;
    }

    /// Returns the share of a core that the first router takes.
    async fn measure_background(&self) -> f64 {
        let etcd = self.etcd.members[0].process.as_ref().unwrap();
        let router = &self.routers[0].process;
        let cpu = || {
            let workers = self.workers.iter().map(|worker| &worker.process).map(Process::cpu).sum();
            [router.cpu(), etcd.cpu(), workers]
        };
        let start = Instant::now();
        let cpu_before = cpu();
        let writes_before = self.etcd.key_writes().await;
        let bytes_before = self.etcd.bytes_in_use().await;
        sleep(WINDOW).await;
        let writes = self.etcd.key_writes().await - writes_before;
        let bytes = self.etcd.bytes_in_use().await;
        let cpu_after = cpu();
        let elapsed = start.elapsed();
        let [of_router, of_etcd, of_workers] =
            std::array::from_fn(|n| percent_of_core(cpu_after[n] - cpu_before[n], elapsed));
        println!(
            "    with no calls, a router takes {of_router:.2}% of a core, etcd {of_etcd:.1}% and all workers {of_workers:.1}%"
        );
        println!(
            "    etcd writes {:.0} keys a second; its data is {:.0} MB and grows by {:.0} MB an hour; its peak is {:.0} MB",
            writes / elapsed.as_secs_f64(),
            bytes / 1e6,
            (bytes - bytes_before) / 1e6 * 3600.0 / elapsed.as_secs_f64(),
            etcd.peak_memory_mb()
        );
        of_router
    }

    /// A router that has never called a healthy instance can learn of its trouble only through etcd.
    async fn measure_health_changes(&self) {
        let router = &self.routers[1];
        let skills = self.instances * VERSIONS_PER_INSTANCE / 2;
        let mut delays = Vec::new();
        // A prime stride, which visits the whole fleet.
        for id in (0..).map(|n| id_of(n * 997 % skills)) {
            delays.extend(time_health_change(router, &id).await);
            if delays.len() == HEALTH_CHANGES {
                break;
            }
        }
        println!(
            "    {HEALTH_CHANGES} health changes arrive in p50 {:.1} ms, p99 {:.1} ms",
            percentile(delays.clone(), 50),
            percentile(delays, 99)
        );
    }

    async fn measure_calls(&self, idle_percent: f64) {
        let router = &self.routers[0];
        let count_failures = async |calls: usize| {
            let call = async |n: usize| router.call(&id_of(n % BUSY_SKILLS), json!({})).await;
            let answers = stream::iter(0..calls).map(call).buffer_unordered(16);
            answers.filter(|answer| std::future::ready(answer["ok"] != true)).count().await
        };
        let failed_while_cold = count_failures(CALLS / 10).await;
        let start = Instant::now();
        let cpu_before = router.process.cpu();
        let failed = count_failures(CALLS).await + failed_while_cold;
        let cpu = (router.process.cpu() - cpu_before).as_secs_f64();
        let background = start.elapsed().as_secs_f64() * idle_percent / 100.0;
        println!(
            "    a call takes {:.0} µs of a router's CPU beyond that; {failed} of {} failed; its peak is {:.0} MB",
            (cpu - background) / CALLS as f64 * 1e6,
            CALLS + CALLS / 10,
            router.process.peak_memory_mb()
        );
    }
}

/// `None` if the instance was replaced meanwhile.
async fn time_health_change(router: &Router, id: &str) -> Option<Duration> {
    let instances = router.instances(id).await;
    let address = instances.last()?["address"].as_str().unwrap();
    let statuses = async || {
        let instances = router.instances(id).await.into_iter();
        let own = instances.filter(|instance| instance["address"] == address);
        Vec::from_iter(own.map(|instance| instance["status"].clone()))
    };
    let start = Instant::now();
    try_invoke(address, id, &json!({"report": "degraded"})).await?;
    // With no pause, since the delay is shorter than any pause.
    let delay = loop {
        let statuses = statuses().await;
        if statuses.contains(&"degraded".into()) {
            break start.elapsed();
        }
        statuses.first()?;
        assert!(start.elapsed() < PATIENCE, "the change never arrived");
    };
    try_invoke(address, id, &json!({"report": "healthy"})).await;
    until("it is well again", async || !statuses().await.contains(&"degraded".into())).await;
    Some(delay)
}
