//! Whole rollouts on default settings, at 200 calls a second, with a look every second.

use std::time::Duration;

use skillway_pipeline::counters::canary_stats::{Step, VersionStats};
use skillway_registry::{Plan, Release};

use super::*;

#[derive(Clone, Copy)]
struct Behaviour {
    faults: f64,
    bad_arguments: f64,
    task_failed: f64,
    mean_ms: f64,
}

const USUAL: Behaviour =
    Behaviour { faults: 0.01, bad_arguments: 0.05, task_failed: 0.3, mean_ms: 40.0 };
const FAILING: Behaviour = Behaviour { faults: 0.3, ..USUAL };

/// How many calls a second one caller makes to one skill.
#[derive(Clone, Copy)]
struct Traffic {
    skill: usize,
    caller: &'static str,
    rate: f64,
    /// It picks a session that is on the canary.
    seeks_canary: bool,
}

const ONE_SKILL: Traffic = Traffic { skill: 0, caller: "agent", rate: 200.0, seeks_canary: false };

fn ten_skills(rate_of_last: f64) -> Vec<Traffic> {
    let rate = |skill| if skill == 9 { rate_of_last } else { 20.0 };
    (0..10).map(|skill| Traffic { skill, rate: rate(skill), ..ONE_SKILL }).collect()
}

/// When a call is made, and where it goes.
#[derive(Clone, Copy)]
struct Occasion {
    second: i64,
    is_canary: bool,
    traffic: Traffic,
}

fn note_call(side: &mut VersionStats, behaviour: Behaviour, rng: &mut fastrand::Rng) {
    side.faults.note(rng.f64() < behaviour.faults);
    side.bad_arguments.note(rng.f64() < behaviour.bad_arguments);
    // A tenth of the calls also stand for the measures that are rarer or dearer to draw.
    if rng.u8(..10) == 0 {
        side.invalid_results.note(rng.f64() < 0.01);
        side.wrong_skill.note(rng.f64() < 0.1);
        side.task_failed.note(rng.f64() < behaviour.task_failed);
        side.latency
            .note(Duration::from_secs_f64(-(1.0 - rng.f64()).ln() * behaviour.mean_ms / 1e3));
    }
}

/// The calls that the canary had had when it was rolled back, and why, if it was.
fn roll_out(
    seed: u64,
    all_traffic: &[Traffic],
    world: impl Fn(Occasion) -> Behaviour,
) -> Option<(u64, String)> {
    let release =
        Release::first("old".into(), 0).start("new".into(), Plan::Auto(Auto::default()), 0);
    let mut trial = release.unwrap().canary.unwrap();
    let mut steps = Auto::default().steps.into_iter().skip(1);
    let mut rng = fastrand::Rng::with_seed(seed);
    let ids: Vec<SkillId> =
        (0..10).map(|number| SkillId::parse(&format!("a.s{number}")).unwrap()).collect();
    let mut by_skill = BTreeMap::<SkillId, Evidence>::new();
    let mut calls = 0;
    for second in 1..7200 {
        for traffic in all_traffic.iter().copied() {
            let mut sides = Sides::default();
            for _ in 0..(traffic.rate + rng.f64()) as u64 {
                let is_canary = traffic.seeks_canary || rng.u8(..100) < trial.percent;
                let side = if is_canary { &mut sides.canary } else { &mut sides.stable };
                note_call(side, world(Occasion { second, is_canary, traffic }), &mut rng);
                calls += u64::from(is_canary);
            }
            let news =
                Step { all: sides.clone(), by_caller: [(traffic.caller.into(), sides)].into() };
            let evidence = by_skill.entry(ids[traffic.skill].clone()).or_default();
            evidence.steps.entry(trial.step_since_ms).or_default().add(&news);
        }
        // The bound holds however often one looks, and ten skills take ten times as long to look at.
        if all_traffic.len() > 2 && second % 10 != 0 {
            continue;
        }
        let verdict = judge(&by_skill, &trial, second * 1000);
        match verdict.decision {
            Decision::RollBack => return Some((calls, verdict.why)),
            Decision::Advance => {
                trial.percent = steps.next()?;
                trial.step_since_ms = second * 1000;
            }
            Decision::Hold => {}
        }
    }
    panic!("seed {seed} was never decided")
}

fn rollbacks(runs: u64, traffic: &[Traffic], world: impl Fn(Occasion) -> Behaviour) -> usize {
    let mut calls: Vec<u64> =
        (0..runs).filter_map(|seed| Some(roll_out(seed, traffic, &world)?.0)).collect();
    calls.sort();
    let at = |share: f64| calls.get((calls.len() as f64 * share) as usize);
    println!(
        "{}: {} of {runs} rolled back; canary calls by then: median {:?}, 99th percentile {:?}",
        std::thread::current().name().unwrap_or_default(),
        calls.len(),
        at(0.5),
        at(0.99)
    );
    calls.len()
}

fn on_canary(behaviour: Behaviour) -> impl Fn(Occasion) -> Behaviour {
    move |call| if call.is_canary { behaviour } else { USUAL }
}

#[test]
fn equal_versions_are_rolled_back_at_most_once_in_a_hundred() {
    assert!(rollbacks(1000, &[ONE_SKILL], |_| USUAL) <= 10);
}

#[test]
fn equal_builds_of_ten_skills_are_rolled_back_no_more_often() {
    assert!(rollbacks(1000, &ten_skills(20.0), |_| USUAL) <= 10);
}

#[test]
fn a_rise_in_faults_from_one_to_five_percent_is_caught() {
    assert!(rollbacks(1000, &[ONE_SKILL], on_canary(Behaviour { faults: 0.05, ..USUAL })) >= 990);
}

#[test]
fn a_slower_or_more_confusing_canary_is_caught() {
    assert_eq!(rollbacks(30, &[ONE_SKILL], on_canary(Behaviour { mean_ms: 160.0, ..USUAL })), 30);
    assert_eq!(
        rollbacks(30, &[ONE_SKILL], on_canary(Behaviour { bad_arguments: 0.15, ..USUAL })),
        30
    );
}

#[test]
fn an_outage_of_both_sides_is_not_held_against_the_canary() {
    let world = |call: Occasion| {
        if (130..150).contains(&call.second) { Behaviour { faults: 0.6, ..USUAL } } else { USUAL }
    };
    assert!(rollbacks(100, &[ONE_SKILL], world) <= 1);
}

fn last_skill_fails(call: Occasion) -> Behaviour {
    if call.is_canary && call.traffic.skill == 9 { FAILING } else { USUAL }
}

#[test]
fn one_bad_skill_among_ten_is_caught_and_named() {
    assert_eq!(rollbacks(100, &ten_skills(20.0), last_skill_fails), 100);
    let (_, why) = roll_out(0, &ten_skills(20.0), last_skill_fails).unwrap();
    assert!(why.contains("in a.s9"), "{why}");
}

#[test]
fn so_is_one_that_gets_a_call_in_two_hundred() {
    assert!(rollbacks(100, &ten_skills(0.9), last_skill_fails) >= 98);
}

const TWO_CALLERS: [Traffic; 2] =
    [Traffic { rate: 100.0, ..ONE_SKILL }, Traffic { caller: "noisy", rate: 100.0, ..ONE_SKILL }];
const CONFUSED: Behaviour = Behaviour { bad_arguments: 0.9, task_failed: 1.0, ..USUAL };

#[test]
fn one_callers_bad_arguments_and_feedback_roll_nothing_back_but_everyones_do() {
    let world = |call: Occasion| {
        if call.is_canary && call.traffic.caller == "noisy" { CONFUSED } else { USUAL }
    };
    assert_eq!(rollbacks(30, &TWO_CALLERS, world), 0);
    assert_eq!(rollbacks(30, &TWO_CALLERS, on_canary(CONFUSED)), 30);
}

#[test]
fn a_flood_of_easy_calls_hides_no_other_callers_faults() {
    let flood = Traffic { caller: "noisy", rate: 300.0, seeks_canary: true, ..ONE_SKILL };
    let world = |call: Occasion| match call.traffic.caller {
        "noisy" => Behaviour { faults: 0.0, mean_ms: 1.0, ..USUAL },
        _ => on_canary(FAILING)(call),
    };
    assert_eq!(rollbacks(30, &[Traffic { rate: 10.0, ..ONE_SKILL }, flood], world), 30);
}
