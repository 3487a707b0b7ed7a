//! Chooses among replicas: the best class that has any, and within it the less loaded of two.

use fastrand::Rng;
use tokio::time::Instant;

use super::load::Load;

/// Below this, differences in latency are noise, and would herd calls for nothing.
const LATENCY_FLOOR: f64 = 0.002;
/// One choice in this many ignores cost, so that a replica that was once slow can show it no longer is.
const EXPLORE_ONE_IN: u8 = 16;
/// In a large fleet, this many are looked at first.
const SAMPLE: usize = 8;

/// Lower is better, and earlier fields count for more.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Class {
    /// Its breaker is open, and would allow a trial only as a last resort.
    pub(super) out: bool,
    pub(super) tried: bool,
    pub(super) degraded: bool,
    /// It has missed a probe, or is on trial when this call has no attempts to spare.
    pub(super) doubtful: bool,
    /// It is at its learnt limit. A call would rather wait for it than go to one that is worse in other ways.
    pub(super) full: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Candidate {
    pub(super) class: Class,
    pub(super) load: Load,
    pub(super) wants_trial: bool,
}

/// Picks one of `count` replicas. `candidate_at` describes one, or gives `None` if it cannot take the call.
pub(super) fn choose(
    count: usize,
    candidate_at: impl Fn(usize) -> Option<Candidate>,
    now: Instant,
    rng: &mut Rng,
) -> Option<(usize, Candidate)> {
    let sample = (count > SAMPLE).then(|| [(); SAMPLE].map(|()| rng.usize(..count)));
    let sampled = sample.and_then(|sample| two_of_the_best(sample, &candidate_at, rng));
    let [a, b] = sampled
        .filter(|[a, _]| a.1.class == Class::default())
        .or_else(|| two_of_the_best(0..count, &candidate_at, rng))?;
    Some(if prefers_first(&a.1, &b.1, now, rng) { a } else { b })
}

/// Two at random from the best class, or the same one twice if it is alone there.
fn two_of_the_best(
    indexes: impl IntoIterator<Item = usize>,
    candidate_at: impl Fn(usize) -> Option<Candidate>,
    rng: &mut Rng,
) -> Option<[(usize, Candidate); 2]> {
    let mut pair: Option<[(usize, Candidate); 2]> = None;
    let mut seen: usize = 0;
    for entry in indexes.into_iter().filter_map(|index| Some((index, candidate_at(index)?))) {
        match &mut pair {
            Some(pair) if entry.1.class == pair[0].1.class => {
                seen += 1;
                if let Some(slot) = pair.get_mut(if seen == 2 { 1 } else { rng.usize(..seen) }) {
                    *slot = entry;
                }
            }
            Some(pair) if entry.1.class > pair[0].1.class => {}
            _ => {
                pair = Some([entry; 2]);
                seen = 1;
            }
        }
    }
    pair
}

fn prefers_first(a: &Candidate, b: &Candidate, now: Instant, rng: &mut Rng) -> bool {
    if a.wants_trial != b.wants_trial {
        return a.wants_trial;
    }
    let cost = |own: &Load, other: &Load, rng: &mut Rng| {
        let latency = own.latency.or(other.latency).unwrap_or_default().max(LATENCY_FLOOR);
        // The noise spreads calls over replicas that are about as good as each other.
        latency
            * f64::from(own.in_flight + 1)
            * (1.0 + 4.0 * own.fault_rate)
            * (1.0 + rng.f64() / 2.0)
    };
    let first = match rng.u8(..EXPLORE_ONE_IN) {
        0 => rng.bool(),
        _ => cost(&a.load, &b.load, rng) < cost(&b.load, &a.load, rng),
    };
    // A replica that is warming up passes some of what it wins to a warmer one.
    let (winner, loser) = if first { (a, b) } else { (b, a) };
    first == (rng.f64() * loser.load.warmth(now) <= winner.load.warmth(now))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// The first replica's share of 3,000 choices among three, after `change` is made to it.
    fn share_of_first(change: impl Fn(&mut Load, Instant)) -> f64 {
        let start = Instant::now();
        let now = start + Duration::from_secs(60);
        let mut loads = [Load::new(start); 3];
        for load in &mut loads {
            load.record_latency(Duration::from_millis(20));
        }
        change(&mut loads[0], now);
        let candidate_at = |index: usize| {
            Some(Candidate { class: Class::default(), load: loads[index], wants_trial: false })
        };
        let mut rng = fastrand::Rng::with_seed(1);
        (0..3000).filter(|_| choose(3, candidate_at, now, &mut rng).unwrap().0 == 0).count() as f64
            / 3000.0
    }

    #[test]
    fn equals_share_equally() {
        assert!((0.30..0.37).contains(&share_of_first(|_, _| {})));
    }

    #[test]
    fn the_slow_the_busy_and_the_failing_get_little_but_not_nothing() {
        for share in [
            share_of_first(|load, _| load.record_latency(Duration::from_millis(500))),
            share_of_first(|load, _| load.in_flight = 5),
            share_of_first(|load, _| load.record_health(true)),
        ] {
            assert!((0.005..0.05).contains(&share), "{share}");
        }
    }

    #[test]
    fn a_new_replica_starts_slowly() {
        let cold = share_of_first(|load, now| *load = Load::new(now));
        let warmer = share_of_first(|load, now| *load = Load::new(now - Duration::from_secs(5)));
        assert!((0.04..0.10).contains(&cold) && (0.16..0.24).contains(&warmer), "{cold} {warmer}");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn the_choice_is_always_of_the_best_class(flags in prop::collection::vec(any::<Option<[bool; 5]>>(), 0..40), seed: u64) {
            let now = Instant::now();
            let class = |index: usize| flags[index].map(|[out, tried, degraded, doubtful, full]| Class { out, tried, degraded, doubtful, full });
            let candidate_at = |index| class(index).map(|class| Candidate { class, load: Load::new(now), wants_trial: false });
            let chosen = choose(flags.len(), candidate_at, now, &mut fastrand::Rng::with_seed(seed));
            prop_assert_eq!(chosen.and_then(|(index, _)| class(index)), (0..flags.len()).filter_map(class).min());
        }
    }
}
