//! Writes, through orderly restarts.

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::audit::audit;
use crate::support::etcd::Etcd;
use crate::support::router::Router;
use crate::support::traffic::{Sent, Traffic, lost};
use crate::support::worker::{Ledger, Worker};
use crate::support::{ledger, weather};

fn answers(calls: &[Sent]) -> impl Iterator<Item = (&String, &Value)> {
    calls.iter().map(|call| (&call.entry, &call.reply))
}

pub(crate) async fn run() {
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
