//! The rate of keyed writes: beside pgbench and etcd, and as the store grows.

use std::process::Command;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use serde_json::json;
use tempfile::NamedTempFile;

use crate::percentile;
use crate::support::etcd::Etcd;
use crate::support::postgres::Postgres;
use crate::support::router::Router;
use crate::support::worker::Worker;
use crate::support::{ledger, until};

const ROUNDS: usize = 5;
const TURN: Duration = Duration::from_secs(4);
const IN_FLIGHT: usize = 64;
const LOOK_UPS: usize = 300;
const CALLS_IN_A_SESSION: usize = 10;
/// The router's default.
const CONNECTIONS: &str = "10";
const INSERT: &str = include_str!("../../callstore/src/backend/postgres/statements/insert.sql");
const UPDATE: &str = include_str!("../../callstore/src/backend/postgres/statements/update.sql");

/// One router and one worker, on default settings.
struct Fleet {
    router: Router,
    _worker: Worker,
    _etcd: Etcd,
}

impl Fleet {
    async fn start(postgres: Option<&Postgres>) -> Self {
        let etcd = Etcd::start(1).await;
        let router = Router::storing_in(&etcd, postgres).await;
        let worker = Worker::on(&etcd, &[ledger(json!({}))]).await;
        router.until_healthy("ledger.append", 1).await;
        let fleet = Self { router, _worker: worker, _etcd: etcd };
        fleet.write().await;
        fleet
    }

    async fn write(&self) {
        let key = fastrand::u128(..).to_string();
        let headers = [("idempotency-key", key.as_str()), ("x-session-id", &key[..5])];
        let reply = self.router.call_with("ledger.append", json!({"order": key}), &headers).await;
        assert_eq!(reply["ok"], true, "{reply}");
    }

    async fn writes_per_second(&self) -> f64 {
        let start = Instant::now();
        let keep_writing = async || {
            let mut writes = 0;
            while start.elapsed() < TURN {
                self.write().await;
                writes += 1;
            }
            writes
        };
        let writes: u32 = join_all((0..IN_FLIGHT).map(|_| keep_writing())).await.into_iter().sum();
        f64::from(writes) / start.elapsed().as_secs_f64()
    }

    /// The median, in milliseconds, over values from 0 to `values`. Each must find `expected` calls.
    async fn look_up(&self, filter: &str, values: usize, expected: usize) -> f64 {
        let mut times = Vec::new();
        for _ in 0..LOOK_UPS {
            let value = format!("filler-{}", fastrand::usize(..values));
            let start = Instant::now();
            let page = self.router.client.get(&["v1", "calls"], &[(filter, &value)]).await.unwrap();
            times.push(start.elapsed());
            assert_eq!(page["calls"].as_array().unwrap().len(), expected);
        }
        percentile(times, 50)
    }
}

/// Prints each round's figure for both, and the median and range of their ratios.
fn compare(title: &str, measured: &[f64], baseline: &[f64]) {
    let mut ratios: Vec<f64> = measured.iter().zip(baseline).map(|(a, b)| a / b).collect();
    ratios.sort_by(f64::total_cmp);
    println!(
        "  {title}: {:.2} ({:.2} to {:.2}), from {measured:.2?} and {baseline:.2?}",
        ratios[ratios.len() / 2],
        ratios[0],
        ratios[ratios.len() - 1]
    );
}

/// A keyed write's three statements: the claim, the attempt and the answer.
fn pgbench_script() -> String {
    let with_parameters = |statement: &str, sequence: &str, router: &str| {
        let parameters = [
            ":key::text",
            ":key::text",
            sequence,
            router,
            ":due::bigint",
            ":expires::bigint",
            ":record::text",
            ":generation::bigint",
        ];
        let filled =
            parameters.iter().enumerate().fold(statement.to_owned(), |text, (index, it)| {
                text.replace(&format!("${}", index + 1), it)
            });
        format!("{filled};\n")
    };
    [
        "\\set key random(0, 9000000000000000000)\n".into(),
        "\\set due 30000\n\\set expires 3600000\n\\set generation 1\n".into(),
        with_parameters(INSERT, "0", "'router'::text"),
        with_parameters(UPDATE, "1", "'router'::text"),
        with_parameters(UPDATE, "2", "NULL::text"),
    ]
    .concat()
}

fn pgbench_per_second(postgres: &Postgres) -> f64 {
    let script = NamedTempFile::new().unwrap();
    std::fs::write(&script, pgbench_script()).unwrap();
    let record = postgres.sql("SELECT record FROM skillway_calls LIMIT 1");
    let output = Command::new("pgbench")
        .args(["--no-vacuum", "--protocol=extended", "--jobs=2", "--client", CONNECTIONS])
        .arg(format!("--time={}", TURN.as_secs()))
        .arg(format!("--define=record={record}"))
        .arg("--file")
        .arg(script.path())
        .arg(postgres.url())
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_ne!(
        postgres.sql("SELECT count(*) FROM skillway_calls WHERE key = holder AND sequence = 2"),
        "0"
    );
    let report = String::from_utf8(output.stdout).unwrap();
    let (_, figure) = report.split_once("tps = ").unwrap();
    figure.split(' ').next().unwrap().parse().unwrap()
}

pub(crate) async fn rate() {
    println!("\nstored-rate: keyed writes a second, {IN_FLIGHT} in flight");
    let postgres = Postgres::start().await;
    let on_postgres = Fleet::start(Some(&postgres)).await;
    let on_etcd = Fleet::start(None).await;
    let mut postgres_rates = Vec::new();
    let mut pgbench_rates = Vec::new();
    let mut etcd_rates = Vec::new();
    for _ in 0..ROUNDS {
        postgres_rates.push(on_postgres.writes_per_second().await);
        pgbench_rates.push(pgbench_per_second(&postgres));
        etcd_rates.push(on_etcd.writes_per_second().await);
    }
    compare("on PostgreSQL, to pgbench", &postgres_rates, &pgbench_rates);
    compare("on PostgreSQL, to on etcd", &postgres_rates, &etcd_rates);
    let dropped = on_postgres.router.metric("skillway_history_dropped_total").await;
    println!("  {dropped} lines of history dropped");
}

/// A fleet whose store has so many copies of a real call's record and its line of history.
async fn fleet_with_stored_calls(calls: usize) -> (Fleet, Postgres) {
    let postgres = Postgres::start().await;
    let fleet = Fleet::start(Some(&postgres)).await;
    until("the call is in the history", async || {
        postgres.sql("SELECT count(*) FROM skillway_history") == "1"
    })
    .await;
    let sessions = calls / CALLS_IN_A_SESSION;
    postgres.sql(&format!(
        r#"INSERT INTO skillway_calls
           SELECT encode(sha256(n::text::bytea), 'hex'), holder, sequence, router, due,
               expires + n * interval '1 ms', record
           FROM skillway_calls, generate_series(0, {calls} - 1) AS n;
           INSERT INTO skillway_history
           SELECT time - ({calls} - n) * interval '1 ms', 'filler-' || n, caller, owner,
               'filler-' || n % {sessions}, "user", skill, troubled, is_feedback, line
           FROM skillway_history, generate_series(0, {calls} - 1) AS n"#
    ));
    // Otherwise the work that filling leaves behind would be done during the turns.
    postgres.sql("VACUUM ANALYZE");
    postgres.sql("CHECKPOINT");
    (fleet, postgres)
}

#[derive(Default)]
struct Figures {
    writes_per_second: Vec<f64>,
    by_id_ms: Vec<f64>,
    by_session_ms: Vec<f64>,
}

impl Figures {
    async fn add_round(&mut self, fleet: &Fleet, calls: usize) {
        self.writes_per_second.push(fleet.writes_per_second().await);
        self.by_id_ms.push(fleet.look_up("id", calls, 1).await);
        let sessions = calls / CALLS_IN_A_SESSION;
        self.by_session_ms.push(fleet.look_up("session", sessions, CALLS_IN_A_SESSION).await);
    }
}

pub(crate) async fn growth() {
    const FEW: usize = 100_000;
    const MANY: usize = 1_000_000;
    println!("\nstored-growth: with {MANY} stored calls, to with {FEW}");
    let (small_fleet, _small_store) = fleet_with_stored_calls(FEW).await;
    let (large_fleet, large_store) = fleet_with_stored_calls(MANY).await;
    for table in ["skillway_calls", "skillway_history"] {
        let size = large_store.sql(&format!("SELECT pg_total_relation_size('{table}') / {MANY}"));
        println!("  {table} takes {size} bytes a call");
    }
    let mut small = Figures::default();
    let mut large = Figures::default();
    for _ in 0..ROUNDS {
        small.add_round(&small_fleet, FEW).await;
        large.add_round(&large_fleet, MANY).await;
    }
    compare("keyed writes a second", &large.writes_per_second, &small.writes_per_second);
    compare("ms to look up an id", &large.by_id_ms, &small.by_id_ms);
    compare("ms to look up a session", &large.by_session_ms, &small.by_session_ms);
}
