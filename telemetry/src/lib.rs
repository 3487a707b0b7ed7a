//! Logs and traces, shared by routers and workers.

mod span;

pub use span::Span;

/// Flushes spans that are still queued when it is dropped.
#[must_use = "dropping it stops the export of spans"]
#[derive(Debug)]
pub struct Telemetry {
    provider: Option<opentelemetry_sdk::trace::SdkTracerProvider>,
}

/// Sends logs to stderr, filtered by `SKILLWAY_LOG` (`warn`, `info`, `debug`), unless the program has
/// a subscriber already. With the `otlp` feature and an `OTEL_EXPORTER_OTLP_ENDPOINT`, it also exports
/// spans. Call it inside the Tokio runtime.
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

    let is_set = |name: &str| std::env::var(name).is_ok_and(|value| !value.is_empty());
    let wanted =
        is_set("OTEL_EXPORTER_OTLP_ENDPOINT") || is_set("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT");
    let disabled =
        std::env::var("OTEL_SDK_DISABLED").is_ok_and(|value| value.eq_ignore_ascii_case("true"));
    let provider = if wanted && !disabled { exporting_provider(service) } else { None };
    if let Some(provider) = &provider {
        span::record_with(provider);
    }
    Telemetry { provider }
}

#[cfg(feature = "otlp")]
fn exporting_provider(
    service: &'static str,
) -> Option<opentelemetry_sdk::trace::SdkTracerProvider> {
    #[allow(deprecated, reason = "the recommended provider needs cmake to build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let exporter = opentelemetry_otlp::SpanExporter::builder().build();
    let exporter =
        exporter.inspect_err(|error| tracing::warn!("spans are not exported: {error}")).ok()?;
    let mut resource = opentelemetry_sdk::Resource::builder();
    if std::env::var_os("OTEL_SERVICE_NAME").is_none() {
        resource = resource.with_service_name(service);
    }
    let provider = opentelemetry_sdk::trace::SdkTracerProvider::builder();
    Some(provider.with_resource(resource.build()).with_batch_exporter(exporter).build())
}

#[cfg(not(feature = "otlp"))]
fn exporting_provider(
    service: &'static str,
) -> Option<opentelemetry_sdk::trace::SdkTracerProvider> {
    tracing::warn!("spans are not exported: {service} was built without the otlp feature");
    None
}

impl Drop for Telemetry {
    fn drop(&mut self) {
        if let Some(provider) = &self.provider {
            let _ = provider.shutdown();
        }
    }
}
