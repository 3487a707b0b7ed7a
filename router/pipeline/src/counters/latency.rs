//! Durations, counted in buckets that routers can add up.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The buckets' upper ends. One more bucket holds the rest. Routers exchange counts by position, so
/// these may be added to only at the end.
pub const BOUNDS_MS: [u64; 21] = [
    1, 2, 5, 10, 15, 25, 50, 75, 100, 150, 250, 500, 750, 1000, 1500, 2500, 5000, 10_000, 15_000,
    30_000, 60_000,
];

pub(crate) fn bucket(took: Duration) -> usize {
    let micros = took.as_micros() as u64;
    BOUNDS_MS.iter().take_while(|bound| micros > *bound * 1000).count()
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Latency(pub Vec<u64>);

impl Latency {
    fn at(&mut self, bucket: usize) -> &mut u64 {
        self.0.resize(self.0.len().max(bucket + 1), 0);
        &mut self.0[bucket]
    }

    pub fn note(&mut self, took: Duration) {
        *self.at(bucket(took)) += 1;
    }

    pub fn add(&mut self, other: &Self) {
        for (bucket, count) in other.0.iter().enumerate() {
            *self.at(bucket) += count;
        }
    }

    pub fn count(&self) -> u64 {
        self.0.iter().sum()
    }

    /// Those that are known to have taken longer than `ms`.
    pub fn count_over(&self, ms: f64) -> u64 {
        self.0
            .iter()
            .skip(1 + BOUNDS_MS.iter().take_while(|bound| (**bound as f64) < ms).count())
            .sum()
    }

    /// Placed within its bucket in proportion.
    pub fn p95_ms(&self) -> Option<f64> {
        let mut rank = self.count() as f64 * 0.95;
        let bound = |bucket: usize| BOUNDS_MS[bucket.min(BOUNDS_MS.len() - 1)] as f64;
        for (bucket, count) in self.0.iter().map(|count| *count as f64).enumerate() {
            if count > 0.0 && rank <= count {
                let floor = bucket.checked_sub(1).map_or(0.0, bound);
                return Some(
                    ((floor + (bound(bucket) - floor) * rank / count) * 10.0).round() / 10.0,
                );
            }
            rank -= count;
        }
        None
    }
}
