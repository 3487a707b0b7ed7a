//! Wall time, for what is stored. Deadlines use Tokio's clock.

pub fn now_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}
