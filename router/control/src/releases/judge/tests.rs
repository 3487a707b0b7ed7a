//! Whole rollouts on default settings, at 200 calls a second, with a look every second.

use std::time::Duration;

use skillway_contracts::Version;
use skillway_registry::{Auto, Plan, Release};

use super::*;

#[derive(Clone, Copy)]
struct Behaviour {
    faults: f64,
    bad_arguments: f64,
    mean_ms: f64,
}

const USUAL: Behaviour = Behaviour { faults: 0.01, bad_arguments: 0.05, mean_ms: 40.0 };

/// The calls that the canary had had when it was rolled back, if it was. `world` is told the second
/// and whether it is the canary that is called.
fn roll_out(seed: u64, world: impl Fn(i64, bool) -> Behaviour) -> Option<u64> {
    let release = Release::first(Version::new(1, 0, 0), 0).start(
        Version::new(1, 1, 0),
        Plan::Auto(Auto::default()),
        0,
    );
    let mut trial = release.unwrap().canary.unwrap();
    let mut steps = Auto::default().steps.into_iter().skip(1);
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut evidence = Evidence::default();
    let mut calls = 0;
    for second in 1..3600 {
        let step = evidence.steps.entry(trial.step_since_ms).or_default();
        for _ in 0..200 {
            let is_canary = rng.u8(..100) < trial.percent;
            let side = if is_canary { &mut step.canary } else { &mut step.stable };
            let behaviour = world(second, is_canary);
            calls += u64::from(is_canary);
            side.faults.note(rng.f64() < behaviour.faults);
            side.bad_arguments.note(rng.f64() < behaviour.bad_arguments);
            // A tenth of the calls also stand for the measures that are rarer or dearer to draw.
            if rng.u8(..10) == 0 {
                side.invalid_results.note(rng.f64() < 0.01);
                side.wrong_skill.note(rng.f64() < 0.1);
                side.task_failed.note(rng.f64() < 0.3);
                side.latency.note(Duration::from_secs_f64(
                    -(1.0 - rng.f64()).ln() * behaviour.mean_ms / 1e3,
                ));
            }
        }
        match judge(&evidence, &trial, second * 1000).decision {
            Decision::RollBack => return Some(calls),
            Decision::Advance => {
                trial.percent = steps.next()?;
                trial.step_since_ms = second * 1000;
            }
            Decision::Hold => {}
        }
    }
    panic!("seed {seed} was never decided")
}

fn rollbacks(runs: u64, world: impl Fn(i64, bool) -> Behaviour) -> Vec<u64> {
    let mut calls: Vec<u64> = (0..runs).filter_map(|seed| roll_out(seed, &world)).collect();
    calls.sort();
    let at = |share: f64| calls.get((calls.len() as f64 * share) as usize);
    println!(
        "{} of {runs} rolled back; canary calls by then: median {:?}, 99th percentile {:?}",
        calls.len(),
        at(0.5),
        at(0.99)
    );
    calls
}

#[test]
fn equal_versions_are_rolled_back_at_most_once_in_a_hundred() {
    assert!(rollbacks(1000, |_, _| USUAL).len() <= 10);
}

#[test]
fn a_rise_in_faults_from_one_to_five_percent_is_caught() {
    assert!(
        rollbacks(1000, |_, is_canary| Behaviour {
            faults: if is_canary { 0.05 } else { 0.01 },
            ..USUAL
        })
        .len()
            >= 990
    );
}

#[test]
fn a_slower_or_more_confusing_canary_is_caught() {
    assert_eq!(
        rollbacks(30, |_, is_canary| Behaviour {
            mean_ms: if is_canary { 160.0 } else { 40.0 },
            ..USUAL
        })
        .len(),
        30
    );
    assert_eq!(
        rollbacks(30, |_, is_canary| Behaviour {
            bad_arguments: if is_canary { 0.15 } else { 0.05 },
            ..USUAL
        })
        .len(),
        30
    );
}

#[test]
fn an_outage_of_both_sides_is_not_held_against_the_canary() {
    assert!(
        rollbacks(100, |second, _| Behaviour {
            faults: if (130..150).contains(&second) { 0.6 } else { 0.01 },
            ..USUAL
        })
        .len()
            <= 1
    );
}
