//! Writes, through restarts and kills.

use std::collections::{BTreeMap, HashSet};
use std::sync::Mutex;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::support::etcd::Etcd;
use crate::support::router::Router;
use crate::support::traffic::{Sent, Traffic, lost, reply_of};
use crate::support::worker::{Ledger, Worker};
use crate::support::{ledger, weather};

const WRITES: usize = 10_000;

/// Fails unless each entry is in the ledger at most once, and is there exactly if its answer said so.
fn audit<'a>(book: &Ledger, answers: impl IntoIterator<Item = (&'a String, &'a Value)>) {
    let entries = book.entries();
    let distinct: HashSet<&String> = entries.iter().collect();
    let (mut missing, mut denied) = (0, 0);
    for (entry, reply) in answers {
        missing += usize::from(reply["ok"] == true && !distinct.contains(entry));
        denied += usize::from(
            (reply["executed"] == "no" || reply["error"] == "unreachable")
                && distinct.contains(entry),
        );
    }
    let duplicates = entries.len() - distinct.len();
    println!(
        "  ledger: {} entries, {duplicates} duplicates, {missing} answered ok but absent, {denied} said not to have run but present",
        entries.len()
    );
    assert_eq!((duplicates, missing, denied), (0, 0, 0));
}

fn answers(calls: &[Sent]) -> impl Iterator<Item = (&String, &Value)> {
    calls.iter().map(|call| (&call.entry, &call.reply))
}

pub(crate) async fn restarts() {
    println!(
        "\nrestarts: 150 reads and 150 writes a second of 50 ms each; SIGTERM to each of three workers in turn, five times over"
    );
    let (etcd, book, contracts) =
        (Etcd::start(1).await, Ledger::new(), [ledger(json!({})), weather(json!({}))]);
    let mut router = Router::on(&etcd).await;
    let mut workers = join_all((0..3).map(|_| Worker::writing(&etcd, &book, &contracts))).await;
    router.until_healthy("ledger.append", 3).await;
    let [reads, writes] = ["weather.get", "ledger.append"]
        .map(|skill| Traffic::start(&router.client, skill, 150, 50));
    for turn in 0..15 {
        writes.pass(75).await;
        workers[turn % 3].process.terminate().await;
        workers[turn % 3] = Worker::writing(&etcd, &book, &contracts).await;
        router.until_healthy("ledger.append", 3).await;
    }
    let (reads, writes) = tokio::join!(reads.finish(), writes.finish());
    println!(
        "  {} of {} reads and {} of {} writes lost",
        lost(&reads).len(),
        reads.len(),
        lost(&writes).len(),
        writes.len()
    );
    audit(&book, answers(&writes));

    println!("then SIGTERM to the router, under 300 writes a second of 1 s each");
    let (book, before) = (Ledger::new(), workers.len());
    workers.extend(join_all((0..3).map(|_| Worker::writing(&etcd, &book, &contracts))).await);
    for mut old in workers.drain(..before) {
        old.process.terminate().await;
    }
    router.until_healthy("ledger.append", 3).await;
    let traffic = Traffic::start(&router.client, "ledger.append", 300, 1000);
    traffic.pass(300).await;
    router.process.terminate().await;
    let calls = traffic.finish().await;
    let answered = calls.len() - lost(&calls).len();
    println!(
        "  {} writes reached a worker and {answered} were answered ok; the other {} found the port closed",
        book.entries().len(),
        calls.len() - answered
    );
    audit(&book, answers(&calls));
    assert_eq!(book.entries().len(), answered);
}

pub(crate) async fn under_kills() {
    println!(
        "\nwrites: {WRITES} through two routers and three workers, one of which gets SIGKILL about every 300 ms"
    );
    let (etcd, book, contracts) = (Etcd::start(1).await, Ledger::new(), [ledger(json!({}))]);
    let mut routers = [Router::on(&etcd).await, Router::on(&etcd).await];
    let mut workers = join_all((0..3).map(|_| Worker::writing(&etcd, &book, &contracts))).await;
    routers[0].until_healthy("ledger.append", 3).await;
    let clients = Mutex::new(routers.each_ref().map(|router| router.client.clone()));

    // Even entries carry a key, and are sent again until there is a verdict. Odd ones are sent again
    // only when it is certain that they did not run.
    let write = async |number: usize| {
        let (entry, is_keyed) = (format!("entry-{number}"), number.is_multiple_of(2));
        loop {
            let client = clients.lock().unwrap()[fastrand::usize(..2)].clone();
            let call =
                client.call("ledger.append", json!({"entry": entry, "sleep_ms": 50}).to_string());
            let reply =
                reply_of(if is_keyed { call.idempotency_key(&entry) } else { call }.send().await);
            if reply["retryable"] != true
                && reply["error"] != "unreachable"
                && !(is_keyed && reply["error"] == "no_answer")
            {
                return (entry, reply);
            }
            sleep(Duration::from_millis(200)).await;
        }
    };
    let (mut kills, mut dice) = ([0, 0], fastrand::Rng::with_seed(1));
    let kill = async {
        loop {
            sleep(Duration::from_millis(dice.u64(100..500))).await;
            let victim = dice.usize(..5);
            kills[victim / 3] += 1;
            if victim < 3 {
                workers[victim].process.kill();
                workers[victim] = Worker::writing(&etcd, &book, &contracts).await;
            } else {
                routers[victim - 3].process.kill();
                routers[victim - 3] = Router::on(&etcd).await;
                clients.lock().unwrap()[victim - 3] = routers[victim - 3].client.clone();
            }
        }
    };
    let replies: Vec<(String, Value)> = tokio::select! {
        replies = stream::iter(0..WRITES).map(&write).buffer_unordered(64).collect() => replies,
        never = kill => never,
    };
    let mut tally = BTreeMap::new();
    replies.iter().for_each(|(_, reply)| {
        *tally.entry(reply["error"].as_str().unwrap_or("ok")).or_insert(0) += 1
    });
    println!("  {} worker kills, {} router kills; answers: {tally:?}", kills[0], kills[1]);
    audit(&book, replies.iter().map(|(entry, reply)| (entry, reply)));
}
