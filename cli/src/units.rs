//! Durations as people type them.

use std::time::Duration;

/// `500ms`, `30s`, `72h`, `7d`, `1h30m`.
pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    let span = text
        .parse::<jiff::Span>()
        .and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()));
    span.ok()
        .and_then(|span| span.try_into().ok())
        .ok_or_else(|| "it must be a number and a unit, such as 500ms, 30s, 10m, 72h or 7d".into())
}
