//! The one measurement that OpenTelemetry's conventions ask of a tool call.

use std::sync::OnceLock;
use std::time::Duration;

use opentelemetry::KeyValue;
use opentelemetry::metrics::{Histogram, MeterProvider};
use opentelemetry_sdk::metrics::SdkMeterProvider;

static DURATION: OnceLock<Histogram<f64>> = OnceLock::new();

pub(crate) fn record_with(provider: &SdkMeterProvider) {
    let meter = provider.meter("skillway");
    let bounds = (0..14).map(|power| 0.01 * 2f64.powi(power)).collect();
    let _ = DURATION.set(
        meter
            .f64_histogram("gen_ai.client.operation.duration")
            .with_unit("s")
            .with_boundaries(bounds)
            .build(),
    );
}

/// Counts a call, if metrics are exported. Neither `skill` nor `error` may be a caller's own words.
pub fn record_call(skill: &str, error: Option<&'static str>, took: Duration) {
    if let Some(histogram) = DURATION.get() {
        let names = [
            KeyValue::new("gen_ai.operation.name", "execute_tool"),
            KeyValue::new("gen_ai.tool.name", skill.to_owned()),
        ];
        let attributes: Vec<KeyValue> =
            names.into_iter().chain(error.map(|code| KeyValue::new("error.type", code))).collect();
        histogram.record(took.as_secs_f64(), &attributes);
    }
}
