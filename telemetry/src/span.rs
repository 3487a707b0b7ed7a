//! Spans that cost nothing unless someone is tracing.

use std::sync::OnceLock;

use http::{HeaderMap, HeaderName, HeaderValue};
use opentelemetry::propagation::{Extractor, Injector, TextMapPropagator};
use opentelemetry::trace::{SpanKind, Status, TraceContextExt, Tracer, TracerProvider};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};

/// Kept here because OpenTelemetry's global tracer sits behind a lock that every call would take.
static TRACER: OnceLock<SdkTracer> = OnceLock::new();

pub(crate) fn record_with(provider: &SdkTracerProvider) {
    let _ = TRACER.set(provider.tracer("skillway"));
}

/// A span, which ends when it is dropped. In a process that exports none, it only carries the caller's
/// trace onward.
#[derive(Debug, Default)]
pub struct Span(Option<Context>);

impl Span {
    /// The span of a call to `skill` that arrived with `headers`.
    pub fn serving(skill: &str, headers: &HeaderMap) -> Self {
        let parent = headers
            .contains_key("traceparent")
            .then(|| TraceContextPropagator::new().extract(&Headers(headers)));
        Self(parent).child("execute_tool", skill, SpanKind::Server)
    }

    /// The span of one attempt, sent on behalf of this call.
    pub fn attempt(&self, skill: &str) -> Self {
        self.child("invoke", skill, SpanKind::Client)
    }

    fn child(&self, operation: &'static str, skill: &str, kind: SpanKind) -> Self {
        let Some(tracer) = TRACER.get() else { return Self(self.0.clone()) };
        let parent = self.0.clone().unwrap_or_default();
        let attributes = [
            KeyValue::new("gen_ai.operation.name", "execute_tool"),
            KeyValue::new("gen_ai.tool.name", skill.to_owned()),
        ];
        let builder = tracer
            .span_builder(format!("{operation} {skill}"))
            .with_kind(kind)
            .with_attributes(attributes);
        Self(Some(parent.with_span(builder.start_with_context(tracer, &parent))))
    }

    fn recording(&self) -> Option<opentelemetry::trace::SpanRef<'_>> {
        self.0.as_ref().map(TraceContextExt::span).filter(|span| span.is_recording())
    }

    /// Whether it will be exported.
    pub fn is_recording(&self) -> bool {
        self.recording().is_some()
    }

    /// Names the span after the skill that the caller's words turned out to mean, if any.
    pub fn rename(&self, skill: &str) {
        if let Some(span) = self.recording() {
            span.update_name(format!("execute_tool {skill}").trim_end().to_owned());
        }
        self.set("gen_ai.tool.name", skill);
    }

    /// Sets an attribute.
    pub fn set(&self, key: &'static str, value: &str) {
        if let Some(span) = self.recording() {
            span.set_attribute(KeyValue::new(key, value.to_owned()));
        }
    }

    /// Marks the span as failed with the error `code`.
    pub fn fail(&self, code: &str) {
        self.set("error.type", code);
        if let Some(span) = self.recording() {
            span.set_status(Status::error(code.to_owned()));
        }
    }

    /// The trace's id in hex, if there is a trace.
    pub fn trace_id(&self) -> Option<String> {
        let span = self.0.as_ref()?.span();
        span.span_context().is_valid().then(|| span.span_context().trace_id().to_string())
    }

    /// The headers that make a request a child of this span.
    pub fn headers(&self) -> HeaderMap {
        let mut headers = Headers(HeaderMap::new());
        if let Some(context) = &self.0 {
            TraceContextPropagator::new().inject_context(context, &mut headers);
        }
        headers.0
    }
}

struct Headers<T>(T);

impl Extractor for Headers<&HeaderMap> {
    fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.to_str().ok()
    }

    fn keys(&self) -> Vec<&str> {
        self.0.keys().map(HeaderName::as_str).collect()
    }
}

impl Injector for Headers<HeaderMap> {
    fn set(&mut self, key: &str, value: String) {
        if let (Ok(name), Ok(value)) = (HeaderName::try_from(key), HeaderValue::try_from(value))
            && !value.is_empty()
        {
            self.0.insert(name, value);
        }
    }
}
