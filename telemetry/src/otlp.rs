//! Exporters for OTLP, set up from OpenTelemetry's standard variables.

use std::error::Error;
use std::time::Duration;

use opentelemetry::{Key, KeyValue};
use opentelemetry_otlp::tonic_types::transport::{Certificate, ClientTlsConfig, Identity};
use opentelemetry_otlp::{
    MetricExporter, OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT, SpanExporter, WithHttpConfig,
    WithTonicConfig,
};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::metrics::SdkMeterProvider;
use opentelemetry_sdk::resource::{EnvResourceDetector, ResourceDetector};
use opentelemetry_sdk::trace::SdkTracerProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::{Signal, Telemetry};

type Failure = Box<dyn Error + Send + Sync>;

pub(crate) fn exporting(service: &'static str) -> Telemetry {
    #[allow(deprecated, reason = "the recommended provider needs cmake to build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let resource = resource_of(service);
    let traces = if_wanted(Signal::Traces, span_exporter).map(|exporter| {
        let builder = SdkTracerProvider::builder().with_resource(resource.clone());
        builder.with_batch_exporter(exporter).build()
    });
    let metrics = if_wanted(Signal::Metrics, metric_exporter).map(|exporter| {
        SdkMeterProvider::builder().with_resource(resource).with_periodic_exporter(exporter).build()
    });
    Telemetry { traces, metrics }
}

fn if_wanted<T>(signal: Signal, build: fn(Transport) -> Result<T, Failure>) -> Option<T> {
    let built = signal.is_wanted().then(|| Transport::of(signal).and_then(build))?;
    let warn = |error: &Failure| {
        let cause = error.source().map(|cause| format!(": {cause}")).unwrap_or_default();
        tracing::warn!("{} are not exported: {error}{cause}", signal.name().to_lowercase());
    };
    built.inspect_err(warn).ok()
}

/// What the environment states wins.
fn resource_of(service: &'static str) -> Resource {
    let stated = EnvResourceDetector::new().detect();
    let lacks = |name: &'static str| stated.get(&Key::new(name)).is_none();
    let mut builder = Resource::builder();
    if lacks("service.name") && crate::variable("OTEL_SERVICE_NAME").is_none() {
        builder = builder.with_service_name(service);
    }
    // Without one, the series of two processes are the same series.
    if lacks("service.instance.id") {
        let id = uuid::Uuid::new_v4().to_string();
        builder = builder.with_attribute(KeyValue::new("service.instance.id", id));
    }
    builder.build()
}

fn span_exporter(transport: Transport) -> Result<SpanExporter, Failure> {
    let builder = SpanExporter::builder();
    Ok(match transport {
        Transport::Plain => builder.build()?,
        Transport::Grpc(tls) => builder.with_tonic().with_tls_config(*tls).build()?,
        Transport::Http(client) => builder.with_http().with_http_client(client).build()?,
    })
}

fn metric_exporter(transport: Transport) -> Result<MetricExporter, Failure> {
    let builder = MetricExporter::builder();
    Ok(match transport {
        Transport::Plain => builder.build()?,
        Transport::Grpc(tls) => builder.with_tonic().with_tls_config(*tls).build()?,
        Transport::Http(client) => builder.with_http().with_http_client(client).build()?,
    })
}

/// The library reads none of the variables for TLS, and over gRPC it trusts nobody.
enum Transport {
    Plain,
    Grpc(Box<ClientTlsConfig>),
    Http(reqwest::blocking::Client),
}

impl Transport {
    fn of(signal: Signal) -> Result<Self, Failure> {
        if !uses_tls(signal) {
            return Ok(Self::Plain);
        }
        let files = PemFiles::of(signal)?;
        if is_set_to(signal, "PROTOCOL", "grpc") {
            return Ok(Self::Grpc(files.for_grpc().into()));
        }
        let timeout = signal.setting("TIMEOUT").and_then(|it| it.value.parse().ok());
        let timeout = timeout.map_or(OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT, Duration::from_millis);
        // A blocking client cannot be built on a thread of the runtime.
        let building = std::thread::spawn(move || files.for_http(timeout));
        Ok(Self::Http(building.join().map_err(|_| "the HTTP client cannot be built")??))
    }
}

fn is_set_to(signal: Signal, name: &str, value: &str) -> bool {
    signal.setting(name).is_some_and(|it| it.value.eq_ignore_ascii_case(value))
}

fn uses_tls(signal: Signal) -> bool {
    let endpoint = signal.setting("ENDPOINT").map(|it| it.value).unwrap_or_default();
    match endpoint.split_once("://") {
        Some((scheme, _)) => scheme.eq_ignore_ascii_case("https"),
        None => !is_set_to(signal, "INSECURE", "true"),
    }
}

struct PemFiles {
    /// In place of the system's.
    authorities: Option<Vec<u8>>,
    /// A certificate and its key.
    identity: Option<(Vec<u8>, Vec<u8>)>,
}

impl PemFiles {
    fn of(signal: Signal) -> Result<Self, Failure> {
        let certificate = read::<CertificateDer>(signal, "CLIENT_CERTIFICATE", "certificate")?;
        let key = read::<PrivateKeyDer>(signal, "CLIENT_KEY", "private key")?;
        if certificate.is_some() != key.is_some() {
            let both = "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY";
            return Err(format!("{both} must be set together").into());
        }
        let authorities = read::<CertificateDer>(signal, "CERTIFICATE", "certificate")?;
        Ok(Self { authorities, identity: certificate.zip(key) })
    }

    fn for_grpc(self) -> ClientTlsConfig {
        let tls = match self.authorities {
            Some(pem) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        match self.identity {
            Some((certificate, key)) => tls.identity(Identity::from_pem(certificate, key)),
            None => tls,
        }
    }

    fn for_http(self, timeout: Duration) -> reqwest::Result<reqwest::blocking::Client> {
        let mut builder = reqwest::blocking::Client::builder().timeout(timeout);
        if let Some(pem) = self.authorities {
            builder = builder.tls_certs_only(reqwest::Certificate::from_pem_bundle(&pem)?);
        }
        if let Some((certificate, key)) = self.identity {
            builder =
                builder.identity(reqwest::Identity::from_pem(&[certificate, key].join(&b'\n'))?);
        }
        builder.build()
    }
}

/// The file that a setting names, which must hold a `T`.
fn read<T: PemObject>(signal: Signal, name: &str, what: &str) -> Result<Option<Vec<u8>>, Failure> {
    let Some(setting) = signal.setting(name) else { return Ok(None) };
    // The usual mistake is to put the key itself in its variable.
    let named = if name == "CLIENT_KEY" { "a file" } else { &setting.value };
    let place = format!("{} names {named}", setting.variable);
    let pem = std::fs::read(&setting.value).map_err(|error| format!("{place}: {error}"))?;
    // The parser's own message could quote a line of a key.
    T::from_pem_slice(&pem).map_err(|_| format!("{place}, which holds no PEM {what}"))?;
    Ok(Some(pem))
}
