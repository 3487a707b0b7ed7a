//! A three-member etcd is partitioned, stopped and emptied, under traffic.
//!
//! It all happens inside fresh network and mount namespaces, so the machine's own network is untouched.

use std::process::Command;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::support::etcd::{Etcd, Member};
use crate::support::router::Router;
use crate::support::traffic::{Traffic, lost};
use crate::support::worker::Worker;
use crate::support::{ledger, until, weather};

pub(crate) const INSIDE: &str = "partition-inside-its-namespaces";

pub(crate) fn run() {
    let mut command = Command::new("unshare");
    command
        .args(["--map-root-user", "--net", "--mount"])
        .arg(std::env::current_exe().unwrap())
        .arg(INSIDE);
    assert!(command.status().unwrap().success(), "this needs user and network namespaces");
}

fn shell(script: &str) {
    assert!(Command::new("sh").args(["-ec", script]).status().unwrap().success(), "{script}");
}

/// One namespace for each member, joined by a bridge in this one.
fn lay_out_network() -> Vec<Member> {
    let devices = std::fs::read_to_string("/proc/self/net/route").unwrap();
    assert_eq!(
        devices.lines().skip(1).count(),
        0,
        "this must run in a network namespace of its own"
    );
    shell(
        "mount -t tmpfs none /run; ip link set lo up; ip link add hub type bridge; ip addr add 10.77.0.1/24 dev hub; ip link set hub up",
    );
    let member = |n: usize| {
        let ip = format!("10.77.0.{}", 10 + n);
        shell(&format!(
            "ip netns add m{n}; ip link add v{n} type veth peer name eth0 netns m{n}; ip link set v{n} master hub up
             ip -n m{n} addr add {ip}/24 dev eth0; ip -n m{n} link set eth0 up; ip -n m{n} link set lo up"
        ));
        Member::at(format!("{ip}:2379"), format!("{ip}:2380"), Some(format!("m{n}")))
    };
    (0..3).map(member).collect()
}

/// Makes a member drop every packet from `sources`, or with none heals it.
fn cut(member: usize, sources: Option<&str>) {
    let rule = sources.map(|sources| format!("table ip cut {{ chain input {{ type filter hook input priority 0; ip saddr {sources} drop; }}; }}"));
    shell(&format!("ip netns exec m{member} nft 'flush ruleset; {}'", rule.unwrap_or_default()));
}

async fn releases(router: &Router) -> Vec<Value> {
    let release = async |skill| {
        let report = router.client.rollout(skill).await.unwrap_or_default();
        json!([report["stable"], report["rolled_back"], report["stable_instances"]])
    };
    vec![release("weather.get").await, release("ledger.append").await]
}

pub(crate) async fn run_inside() {
    println!(
        "\npartition: 100 reads and 100 writes a second, with three etcd members in network namespaces"
    );
    let mut etcd = Etcd::of(lay_out_network()).await;
    let router = Router::on(&etcd).await;
    let versions = ["1.0.0", "2.0.0", "3.0.0"].map(|version| json!({"version": version}));
    let contracts = [versions.clone().map(weather), versions.map(ledger)].concat();
    let _workers = join_all((0..3).map(|_| Worker::on(&etcd, &contracts))).await;
    router.until_healthy("weather.get", 9).await;
    for command in [
        "start weather.get --to 2 --percent 5",
        "promote weather.get",
        "start weather.get --to 1 --percent 5",
        "rollback weather.get",
        "start ledger.append --to 3 --percent 5",
        "promote ledger.append",
    ] {
        assert_eq!(router.run(&format!("rollout {command}")).await.code, 0);
    }
    let before = releases(&router).await;
    let traffic =
        ["weather.get", "ledger.append"].map(|skill| Traffic::start(&router.client, skill, 100, 5));

    let leader = etcd.leader().await;
    cut(leader, Some("10.77.0.10-10.77.0.12"));
    let start = Instant::now();
    let _newcomer = Worker::on(&etcd, &[weather(json!({"name": "new"}))]).await;
    router.until_healthy("weather.new", 1).await;
    println!(
        "  the leader is cut off from its peers for 15 s: a new worker was routable after {:.1} s",
        start.elapsed().as_secs_f64()
    );
    sleep(Duration::from_secs(15).saturating_sub(start.elapsed())).await;

    for (what, sources) in [
        ("every member is cut off from its peers", "10.77.0.10-10.77.0.12"),
        ("all are cut off from routers and workers", "10.77.0.1"),
    ] {
        (0..3).for_each(|member| cut(member, Some(sources)));
        sleep(Duration::from_secs(15)).await;
        println!(
            "  {what} for 15 s: the table is {:.0} s old",
            router.metric("skillway_table_age_seconds").await
        );
    }
    (0..3).for_each(|member| cut(member, None));
    until("the router follows again", async || router.metric("skillway_registry_up").await == 1.0)
        .await;
    sleep(Duration::from_secs(10)).await;

    etcd.wipe();
    sleep(Duration::from_secs(60)).await;
    etcd.resume().await;
    let (start, newcomer) = (Instant::now(), Router::on(&etcd).await);
    until("a new router agrees", async || releases(&newcomer).await == before).await;
    println!(
        "  stopped for 60 s and back empty: after {:.1} s a new router had the same releases, {}",
        start.elapsed().as_secs_f64(),
        json!(before)
    );

    for (calls, stable) in
        join_all(traffic.map(Traffic::finish)).await.iter().zip(["2.0.0", "3.0.0"])
    {
        let strays = calls.iter().filter(|call| call.reply["meta"]["version"] != stable).count();
        println!(
            "  {} of {} calls lost, {strays} not answered by {stable}",
            lost(calls).len(),
            calls.len()
        );
    }
}
