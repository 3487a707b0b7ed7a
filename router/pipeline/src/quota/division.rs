//! How a quota is divided. Each router works this out for itself, from what all have said.

use serde::{Deserialize, Serialize};

/// Divided equally whatever the demand, so that an idle router can take a first call at once.
const RESERVE: f64 = 0.1;

/// One router's part in one quota. Both are fractions of the whole quota.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Stake {
    pub(super) demand: f64,
    pub(super) share: f64,
}

/// A router gives up at once what it has beyond its due. It takes only what others have given up, and
/// of that only its part, since they may all be taking at this moment.
///
/// `pinned` is the share of the routers that cannot take part in this.
pub(super) fn next_share(own: Stake, others: &[Stake], pinned: f64) -> f64 {
    let to_divide = (1.0 - pinned).max(0.0);
    let all = || others.iter().chain([&own]);
    let weight = |stake: &Stake| stake.demand.clamp(0.0, 1.0) + RESERVE / (others.len() + 1) as f64;
    let total_weight: f64 = all().map(weight).sum();
    let due = |stake: &Stake| to_divide * weight(stake) / total_weight;
    let shortfall = |stake: &Stake| (due(stake) - stake.share).max(0.0);

    if shortfall(&own) == 0.0 {
        return due(&own);
    }
    let free = (to_divide - all().map(|stake| stake.share).sum::<f64>()).max(0.0);
    let total_shortfall: f64 = all().map(shortfall).sum();
    own.share + shortfall(&own) * (free / total_shortfall).min(1.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// All routers move at once, each by the stakes as they were.
    fn step(stakes: &mut [Stake]) {
        let before = stakes.to_vec();
        for (index, stake) in stakes.iter_mut().enumerate() {
            stake.share =
                next_share(*stake, &[&before[..index], &before[index + 1..]].concat(), 0.0);
        }
    }

    #[test]
    fn the_only_busy_router_gets_nearly_all() {
        let mut stakes = [Stake { demand: 1.0, share: 0.5 }, Stake { demand: 0.0, share: 0.5 }];
        step(&mut stakes);
        step(&mut stakes);
        assert!(stakes[0].share > 0.95 && stakes[1].share > 0.04, "{stakes:?}");
    }

    #[test]
    fn a_router_makes_room_for_a_pinned_share() {
        assert_eq!(next_share(Stake { demand: 1.0, share: 1.0 }, &[], 0.25), 0.75);
    }

    #[test]
    fn the_shares_never_add_up_to_more_than_the_quota() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut stakes = [Stake::default(); 5];
        for _ in 0..2000 {
            stakes[random.usize(..5)].demand = random.f64() * f64::from(random.u8(..3));
            step(&mut stakes);
            assert!(stakes.iter().map(|stake| stake.share).sum::<f64>() < 1.0 + 1e-9, "{stakes:?}");
        }
    }
}
