//! Routers with endless demand, in front of a made-up skill, a millisecond at a time.

use fastrand::Rng;

use super::*;

const TIMEOUT: Duration = Duration::from_secs(30);

enum Capacity {
    /// So many calls are worked on, and the others wait in order.
    Pool(usize),
    /// All calls share one core.
    OneCore,
}

struct Running {
    router: usize,
    sent_at: Instant,
    work_left_ms: f64,
}

struct Bench {
    now: Instant,
    capacity: Capacity,
    limits: Vec<Limit>,
    running: Vec<Running>,
    rng: Rng,
}

#[derive(Debug)]
struct Figures {
    per_second: f64,
    latency_ms: f64,
}

impl Bench {
    fn new(capacity: Capacity, seed: u64) -> Self {
        let now = Instant::now();
        let limits = vec![Limit::new(now)];
        Self { now, capacity, limits, running: Vec::new(), rng: Rng::with_seed(seed) }
    }

    fn send(&mut self, work_ms: impl Fn(&mut Rng) -> f64) {
        for (router, limit) in self.limits.iter_mut().enumerate() {
            let mut in_flight = self.running.iter().filter(|it| it.router == router).count() as u32;
            loop {
                limit.note_demand(in_flight, TIMEOUT, self.now);
                if !limit.has_room(in_flight, self.now) {
                    break;
                }
                in_flight += 1;
                let work_left_ms = work_ms(&mut self.rng);
                self.running.push(Running { router, sent_at: self.now, work_left_ms });
            }
        }
    }

    fn run(&mut self, seconds: u32, work_ms: impl Fn(&mut Rng) -> f64) -> Figures {
        let mut latencies = Vec::new();
        for _ in 0..seconds * 1000 {
            self.send(&work_ms);
            self.now += Duration::from_millis(1);
            let (at_work, speed) = match self.capacity {
                Capacity::Pool(size) => (size, 1.0),
                Capacity::OneCore => (usize::MAX, 1.0 / self.running.len() as f64),
            };
            for call in self.running.iter_mut().take(at_work) {
                call.work_left_ms -= speed;
            }
            let mut in_flight = vec![0; self.limits.len()];
            for call in &self.running {
                in_flight[call.router] += 1;
            }
            for call in self.running.extract_if(.., |call| call.work_left_ms <= 0.0) {
                let took = self.now - call.sent_at;
                let sample = Sample { kind: SampleKind::Answered, took, timeout: TIMEOUT };
                self.limits[call.router].record(sample, in_flight[call.router], self.now);
                in_flight[call.router] -= 1;
                latencies.push(took.as_secs_f64() * 1000.0);
            }
        }
        let calls = latencies.len() as f64;
        Figures {
            per_second: calls / f64::from(seconds),
            latency_ms: latencies.iter().sum::<f64>() / calls,
        }
    }
}

fn exponential(mean_ms: f64) -> impl Fn(&mut Rng) -> f64 + Copy {
    move |rng| -mean_ms * (1.0 - rng.f64()).ln()
}

#[test]
fn a_pool_is_kept_busy_with_a_short_queue() {
    let mut bench = Bench::new(Capacity::Pool(10), 1);
    bench.run(3, |_| 100.0);
    for _ in 0..15 {
        let figures = bench.run(2, |_| 100.0);
        assert!(figures.per_second >= 90.0 && figures.latency_ms < 250.0, "{figures:?}");
    }
}

#[test]
fn a_pool_whose_calls_vary_is_too() {
    for seed in 0..5 {
        let mut bench = Bench::new(Capacity::Pool(10), seed);
        bench.run(10, exponential(100.0));
        let figures = bench.run(60, exponential(100.0));
        assert!(figures.per_second >= 90.0 && figures.latency_ms < 600.0, "{seed}: {figures:?}");
    }
}

#[test]
fn a_skill_that_was_crowded_from_its_first_call_ends_up_with_a_few_at_once() {
    let mut bench = Bench::new(Capacity::OneCore, 1);
    bench.limits[0].declare(64);
    bench.run(10, |_| 10.0);
    let figures = bench.run(10, |_| 10.0);
    assert!(figures.per_second >= 90.0 && figures.latency_ms < 120.0, "{figures:?}");
}

#[test]
fn a_skill_with_no_queue_is_not_held_back_however_its_calls_vary() {
    let mostly_cached = |rng: &mut Rng| if rng.u8(..10) == 0 { 1000.0 } else { 1.0 };
    let mut bench = Bench::new(Capacity::Pool(usize::MAX), 1);
    bench.run(10, mostly_cached);
    let figures = bench.run(10, mostly_cached);
    assert!(figures.per_second >= 0.9 * 512.0 / 0.101, "{figures:?}");

    let mut bench = Bench::new(Capacity::Pool(usize::MAX), 1);
    bench.run(30, exponential(2000.0));
    let figures = bench.run(10, exponential(2000.0));
    assert!(figures.per_second >= 0.9 * 512.0 / 2.0, "{figures:?}");
}

#[test]
fn a_skill_that_gets_slower_by_itself_keeps_its_limit() {
    let mut bench = Bench::new(Capacity::Pool(usize::MAX), 1);
    bench.run(5, |_| 100.0);
    bench.run(8, |_| 500.0);
    let figures = bench.run(5, |_| 500.0);
    assert!(figures.per_second >= 0.9 * 512.0 / 0.5, "{figures:?}");
}

#[test]
fn routers_that_share_a_pool_do_not_outbid_each_other() {
    for seed in 0..2 {
        let work_ms = |rng: &mut Rng| 50.0 + 100.0 * rng.f64();
        let mut bench = Bench::new(Capacity::Pool(10), seed);
        for _ in 0..2 {
            bench.run(5, work_ms);
            bench.limits.push(Limit::new(bench.now));
        }
        bench.run(60, work_ms);
        let figures = bench.run(30, work_ms);
        assert!(figures.per_second >= 95.0 && figures.latency_ms < 3000.0, "{seed}: {figures:?}");
    }
}

#[test]
fn a_limit_that_is_a_guess_is_out_of_the_way_within_a_second() {
    let mut bench = Bench::new(Capacity::Pool(usize::MAX), 1);
    bench.run(1, |_| 20_000.0);
    bench.send(|_| 20_000.0);
    assert_eq!(bench.running.len(), 512);
}

#[test]
fn a_hang_is_not_taken_for_overload_and_its_low_limit_is_forgotten() {
    let start = Instant::now();
    let mut limit = Limit::new(start);
    let quick =
        Sample { kind: SampleKind::Answered, took: Duration::from_millis(10), timeout: TIMEOUT };
    let hung = Sample { kind: SampleKind::TimedOut, took: TIMEOUT, timeout: TIMEOUT };
    for (sample, in_flight, now) in [(quick, 1, start), (hung, 30, start + TIMEOUT)] {
        for _ in 0..8 {
            limit.record(sample, in_flight, now);
        }
    }
    assert!(!limit.explains_timeout(start, TIMEOUT));
    assert_eq!(limit.current(), 15);

    limit.note_demand(15, TIMEOUT, start + TIMEOUT + 2 * FORGET_AFTER);
    assert_eq!(limit.current(), FIRST);
}
