//! Two real pipelines on a real embedded registry, under random faults, on a virtual clock.
//!
//! Only the workers are made up. A seed decides everything, so a failure can be run again with
//! `SKILLWAY_SEEDS=N..N+1`, and more seeds can be tried with a wider range.

mod actions;
mod fleet;
mod quotas;
mod side_effects;
mod storm;
mod unanswered;
mod worker;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use tokio::time::sleep;

use crate::outcome::Outcome;

const TICK: Duration = Duration::from_millis(10);

/// How often each kind of ending came up.
type Tally = BTreeMap<String, u32>;

/// With no outcome, the caller left.
fn count(tally: &mut Tally, outcome: Option<&Outcome>) {
    let name = match outcome {
        Some(Ok(answer)) if answer.meta.replayed => "replayed",
        Some(Ok(answer)) => answer.meta.path.unwrap().name(),
        Some(Err(failure)) => failure.error.name(),
        None => "left",
    };
    *tally.entry(name.to_owned()).or_default() += 1;
}

fn run(seed: u64, simulate: impl AsyncFn() -> Tally) -> Tally {
    println!("seed {seed}");
    fastrand::seed(seed);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();
    // failsafe reads a clock of its own, which has to be moved along with Tokio's.
    failsafe::clock::freeze(|clock| {
        let keep_in_step = async {
            loop {
                sleep(TICK).await;
                clock.advance(TICK);
            }
        };
        runtime.block_on(async {
            skillway_callstore::simulate_wall_time();
            tokio::select! {
                biased;
                tally = simulate() => tally,
                never = keep_in_step => never,
            }
        })
    })
}

/// The usual seeds must come upon every ending in `expected`, or they would prove little.
fn run_seeds(usual: Range<u64>, expected: &[&str], simulate: impl AsyncFn() -> Tally) {
    let chosen = std::env::var("SKILLWAY_SEEDS").ok().map(|range| {
        let (first, end) = range.split_once("..").unwrap();
        first.parse().unwrap()..end.parse().unwrap()
    });
    let seeds = chosen.clone().unwrap_or(usual);
    let seen: BTreeSet<String> = seeds.flat_map(|seed| run(seed, &simulate).into_keys()).collect();
    if chosen.is_none() {
        assert!(expected.iter().all(|ending| seen.contains(*ending)), "{seen:?}");
    }
}
