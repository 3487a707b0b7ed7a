//! Writes through two routers and three workers, while parts of the fleet are killed at random.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use skillway_client::Client;
use tokio::time::sleep;

use crate::audit::audit;
use crate::support::etcd::Etcd;
use crate::support::ledger;
use crate::support::postgres::Postgres;
use crate::support::router::Router;
use crate::support::traffic::reply_of;
use crate::support::worker::{Ledger, Worker};

struct Plan {
    writes: usize,
    in_flight: usize,
    is_keyed: fn(usize) -> bool,
    between_kills_ms: Range<u64>,
}

pub(crate) async fn on_etcd() {
    println!("\nwrites: 10,000, half with a key in etcd; a SIGKILL about every 300 ms");
    let plan = Plan {
        writes: 10_000,
        in_flight: 64,
        is_keyed: |number| number.is_multiple_of(2),
        between_kills_ms: 100..500,
    };
    run(plan, None).await;
}

pub(crate) async fn on_postgres() {
    println!("\nstored-kills: 100,000 writes with a key in PostgreSQL; a kill about every 2 s");
    let plan =
        Plan { writes: 100_000, in_flight: 256, is_keyed: |_| true, between_kills_ms: 500..3500 };
    run(plan, Some(Postgres::start().await)).await;
}

/// With a key it is sent again until there is a verdict. Without, only if it is certain not to have run.
async fn write(clients: &Mutex<[Client; 2]>, entry: &str, is_keyed: bool) -> Value {
    loop {
        let client = clients.lock().unwrap()[fastrand::usize(..2)].clone();
        let call =
            client.call("ledger.append", json!({"entry": entry, "sleep_ms": 50}).to_string());
        let call = if is_keyed { call.idempotency_key(entry) } else { call };
        let reply = reply_of(call.send().await);
        let may_be_sent_again = reply["retryable"] == true
            || reply["error"] == "unreachable"
            || (is_keyed && reply["error"] == "no_answer");
        if !may_be_sent_again {
            return reply;
        }
        sleep(Duration::from_millis(200)).await;
    }
}

async fn run(plan: Plan, mut postgres: Option<Postgres>) {
    let etcd = Etcd::start(1).await;
    let book = Ledger::new();
    let contracts = [ledger(json!({}))];
    let mut routers = [
        Router::storing_in(&etcd, postgres.as_ref()).await,
        Router::storing_in(&etcd, postgres.as_ref()).await,
    ];
    let mut workers = join_all((0..3).map(|_| Worker::writing(&etcd, &book, &contracts))).await;
    routers[0].until_healthy("ledger.append", 3).await;
    let clients = Mutex::new(routers.each_ref().map(|router| router.client.clone()));

    let write_one = async |number: usize| {
        let entry = format!("entry-{number}");
        let reply = write(&clients, &entry, (plan.is_keyed)(number)).await;
        (entry, reply)
    };
    let writing = stream::iter(0..plan.writes).map(write_one).buffer_unordered(plan.in_flight);

    let mut kills = BTreeMap::<&str, u32>::new();
    let mut dice = fastrand::Rng::with_seed(1);
    let victims = if postgres.is_some() { 6 } else { 5 };
    let killing = async {
        loop {
            sleep(Duration::from_millis(dice.u64(plan.between_kills_ms.clone()))).await;
            match (dice.usize(..victims), &mut postgres) {
                (index @ 0..3, _) => {
                    *kills.entry("workers").or_default() += 1;
                    workers[index].process.kill();
                    workers[index] = Worker::writing(&etcd, &book, &contracts).await;
                }
                (5, Some(postgres)) => {
                    *kills.entry("database").or_default() += 1;
                    postgres.crash();
                    postgres.resume().await;
                }
                (victim, postgres) => {
                    *kills.entry("routers").or_default() += 1;
                    let index = victim - 3;
                    routers[index].process.kill();
                    routers[index] = Router::storing_in(&etcd, postgres.as_ref()).await;
                    clients.lock().unwrap()[index] = routers[index].client.clone();
                }
            }
        }
    };
    let replies: Vec<(String, Value)> = tokio::select! {
        replies = writing.collect() => replies,
        never = killing => never,
    };
    println!("  kills: {kills:?}");
    print_answers(&replies);
    audit(&book, replies.iter().map(|(entry, reply)| (entry, reply)));
}

fn print_answers(replies: &[(String, Value)]) {
    let mut tally = BTreeMap::<String, u32>::new();
    for (_, reply) in replies {
        let kind = match reply["error"].as_str() {
            None if reply["meta"]["replayed"] == true => "ok, on a repeat".into(),
            None => "ok".into(),
            Some(code) => {
                // Ports differ from one worker to the next.
                let detail = reply["detail"].as_str().unwrap_or_default();
                format!("{code}: {}", detail.replace(|c: char| c.is_ascii_digit(), ""))
            }
        };
        *tally.entry(kind).or_default() += 1;
    }
    for (kind, count) in tally {
        println!("  {count:>6} {kind}");
    }
}
