//! Wall time, for what is stored.

use std::cell::Cell;

use tokio::time::Instant;

use crate::as_ms;

thread_local! {
    /// A moment on Tokio's clock, and the wall time that it stands for.
    static SIMULATION_START: Cell<Option<(Instant, i64)>> = const { Cell::new(None) };
}

/// Unix milliseconds. Where a test has moved Tokio's clock ahead, it is ahead by as much.
pub fn now_ms() -> i64 {
    if let Some((start, start_ms)) = SIMULATION_START.get() {
        return start_ms + as_ms(start.elapsed());
    }
    let real = std::time::Instant::now();
    let ahead = Instant::now().into_std().saturating_duration_since(real);
    jiff::Timestamp::now().as_millisecond() + as_ms(ahead)
}

/// From now on, this thread's wall time follows Tokio's clock alone. A simulation on a slow machine would
/// otherwise see real time pass.
pub fn simulate_wall_time() {
    SIMULATION_START.set(Some((Instant::now(), jiff::Timestamp::now().as_millisecond())));
}
