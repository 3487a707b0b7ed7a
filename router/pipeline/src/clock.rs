//! Wall time, for what is stored. Deadlines use Tokio's clock.

pub use skillway_callstore::now_ms;

/// To the second, for people.
pub fn time_at(milliseconds: i64) -> jiff::Timestamp {
    jiff::Timestamp::from_second(milliseconds / 1000).unwrap_or_default()
}
