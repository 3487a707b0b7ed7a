//! The benchmarks behind `docs/benchmarks.md`. Run them with `scripts/bench [NAME]…`.
//!
//! They report what they measure and judge no speed. They do fail if a write is repeated or lost.
#![allow(clippy::unwrap_used)]

mod audit;
mod faults;
mod kills;
mod partition;
mod restarts;
mod scale;
mod stored;
#[path = "../support/mod.rs"]
mod support;

use std::time::Duration;

const ALL: [&str; 11] = [
    "faults",
    "outage",
    "restarts",
    "writes",
    "partition",
    "scale",
    "scale-large",
    "search",
    "stored-kills",
    "stored-rate",
    "stored-growth",
];

#[tokio::main]
async fn main() {
    let named: Vec<String> = std::env::args().skip(1).collect();
    for name in if named.is_empty() { ALL.map(String::from).into() } else { named } {
        match name.as_str() {
            "faults" => faults::one_of_three().await,
            "outage" => faults::outage().await,
            "restarts" => restarts::run().await,
            "writes" => kills::on_etcd().await,
            "partition" => partition::run(),
            partition::INSIDE => partition::run_inside().await,
            "scale" => scale::run().await,
            "scale-large" => scale::large().await,
            "search" => scale::search().await,
            "stored-kills" => kills::on_postgres().await,
            "stored-rate" => stored::rate().await,
            "stored-growth" => stored::growth().await,
            _ => panic!("the benchmarks are {ALL:?}"),
        }
    }
}

/// In milliseconds.
fn percentile(samples: impl IntoIterator<Item = Duration>, percent: usize) -> f64 {
    let mut samples: Vec<Duration> = samples.into_iter().collect();
    samples.sort();
    samples[(samples.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1000.0
}
