//! Logs, traces and metrics, shared by routers and workers.

mod metrics;
mod span;

pub use metrics::record_call;
use opentelemetry_sdk::metrics::SdkMeterProvider;
use opentelemetry_sdk::trace::SdkTracerProvider;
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

    let telemetry = exporting(service, is_wanted("TRACES"), is_wanted("METRICS"));
    telemetry.traces.iter().for_each(span::record_with);
    telemetry.metrics.iter().for_each(metrics::record_with);
    telemetry
}

fn is_wanted(signal: &str) -> bool {
    let value = |name: &str| std::env::var(name).unwrap_or_default().to_lowercase();
    let has_endpoint = !(value("OTEL_EXPORTER_OTLP_ENDPOINT")
        + &value(&format!("OTEL_EXPORTER_OTLP_{signal}_ENDPOINT")))
        .is_empty();
    has_endpoint
        && value("OTEL_SDK_DISABLED") != "true"
        && value(&format!("OTEL_{signal}_EXPORTER")) != "none"
}

#[cfg(feature = "otlp")]
fn exporting(service: &'static str, wants_traces: bool, wants_metrics: bool) -> Telemetry {
    use opentelemetry_otlp::{MetricExporter, SpanExporter};
    #[allow(deprecated, reason = "the recommended provider needs cmake to build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let value = |name| std::env::var(name).unwrap_or_default();
    let is_named = !value("OTEL_SERVICE_NAME").is_empty()
        || value("OTEL_RESOURCE_ATTRIBUTES").contains("service.name=");
    let resource = || match is_named {
        true => opentelemetry_sdk::Resource::builder().build(),
        false => opentelemetry_sdk::Resource::builder().with_service_name(service).build(),
    };
    let warn = |error: &_| tracing::warn!("telemetry is not exported: {error}");
    let traces =
        wants_traces.then(|| SpanExporter::builder().build().inspect_err(warn).ok()).flatten();
    let metrics =
        wants_metrics.then(|| MetricExporter::builder().build().inspect_err(warn).ok()).flatten();
    Telemetry {
        traces: traces.map(|to| {
            SdkTracerProvider::builder().with_resource(resource()).with_batch_exporter(to).build()
        }),
        metrics: metrics.map(|to| {
            SdkMeterProvider::builder().with_resource(resource()).with_periodic_exporter(to).build()
        }),
    }
}

#[cfg(not(feature = "otlp"))]
fn exporting(service: &'static str, wants_traces: bool, wants_metrics: bool) -> Telemetry {
    if wants_traces || wants_metrics {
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
