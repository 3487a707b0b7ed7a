//! Logs, traces and metrics, shared by routers and workers.

mod metrics;
#[cfg(feature = "otlp")]
mod otlp;
mod span;

pub use metrics::record_call;
use opentelemetry_sdk::metrics::SdkMeterProvider;
use opentelemetry_sdk::trace::SdkTracerProvider;
#[cfg(feature = "otlp")]
use otlp::exporting;
pub use span::Span;

/// Flushes spans that are still queued when it is dropped.
#[must_use = "dropping it stops the export of spans"]
#[derive(Debug)]
pub struct Telemetry {
    traces: Option<SdkTracerProvider>,
    metrics: Option<SdkMeterProvider>,
}

/// Sends logs to stderr, filtered by `SKILLWAY_LOG` (`warn`, `info`, `debug`), unless the program has
/// a subscriber already. With the `otlp` feature and an `OTEL_EXPORTER_OTLP_ENDPOINT`, it also exports
/// spans and metrics. Call it inside the Tokio runtime.
pub fn init(service: &'static str) -> Telemetry {
    use tracing_subscriber::prelude::*;
    let level = std::env::var("SKILLWAY_LOG")
        .ok()
        .and_then(|level| level.parse().ok())
        .unwrap_or(tracing::Level::INFO);
    // Libraries' debug logs can hold headers, so they stay off.
    let targets =
        tracing_subscriber::filter::Targets::new().with_default(level.min(tracing::Level::WARN));
    let output = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let _ = tracing_subscriber::registry()
        .with(output)
        // rmcp logs each client's mistakes and departures as errors of this program.
        .with(
            targets
                .with_target("skillway", level)
                .with_target("rmcp", tracing::level_filters::LevelFilter::OFF),
        )
        .try_init();

    let telemetry = exporting(service);
    telemetry.traces.iter().for_each(span::record_with);
    telemetry.metrics.iter().for_each(metrics::record_with);
    telemetry
}

#[derive(Clone, Copy)]
enum Signal {
    Traces,
    Metrics,
}

#[cfg_attr(not(feature = "otlp"), expect(dead_code, reason = "only the exporters look inside"))]
struct Setting {
    variable: String,
    value: String,
}

/// An empty one counts as unset.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

impl Signal {
    fn name(self) -> &'static str {
        match self {
            Self::Traces => "TRACES",
            Self::Metrics => "METRICS",
        }
    }

    /// One of the exporter's. The signal's own wins over the one for all signals.
    fn setting(self, name: &str) -> Option<Setting> {
        let own = format!("OTEL_EXPORTER_OTLP_{}_{name}", self.name());
        let shared = format!("OTEL_EXPORTER_OTLP_{name}");
        let read = |name: String| Some(Setting { value: variable(&name)?, variable: name });
        read(own).or_else(|| read(shared))
    }

    fn is_wanted(self) -> bool {
        let is =
            |name: &str, value| variable(name).is_some_and(|it| it.eq_ignore_ascii_case(value));
        self.setting("ENDPOINT").is_some()
            && !is("OTEL_SDK_DISABLED", "true")
            && !is(&format!("OTEL_{}_EXPORTER", self.name()), "none")
    }
}

#[cfg(not(feature = "otlp"))]
fn exporting(service: &'static str) -> Telemetry {
    if Signal::Traces.is_wanted() || Signal::Metrics.is_wanted() {
        tracing::warn!("telemetry is not exported: {service} was built without the otlp feature");
    }
    Telemetry { traces: None, metrics: None }
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        let _ = self.traces.as_ref().map(SdkTracerProvider::shutdown);
        let _ = self.metrics.as_ref().map(SdkMeterProvider::shutdown);
    }
}
