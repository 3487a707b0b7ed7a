"""A span for each call, if OpenTelemetry is installed and has somewhere to send it."""

import logging
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

log = logging.getLogger("skillway")

FLUSH_S = 2.0


class Span(NamedTuple):
    traceparent: str | None
    fail: Callable[[str], None]


class Tracing:
    """Exports nothing, and only carries the caller's trace onward."""

    @contextmanager
    def span(self, skill: str, call_id: str, metadata: Mapping[str, Any]) -> Iterator[Span]:
        yield Span(metadata.get("traceparent"), lambda code: None)

    def flush(self) -> None:
        pass


class _Exporting(Tracing):
    def __init__(self) -> None:
        # Imported here, since they are optional and slow to load.
        from opentelemetry import trace
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        provider = trace.get_tracer_provider()
        # A file that has set up tracing for itself keeps its provider.
        if not isinstance(provider, TracerProvider):
            is_named = _variable("OTEL_SERVICE_NAME") or "service.name=" in _variable("OTEL_RESOURCE_ATTRIBUTES")
            resource = Resource.create({} if is_named else {"service.name": "skillway-python"})
            provider = TracerProvider(resource=resource, shutdown_on_exit=False)
            provider.add_span_processor(BatchSpanProcessor(_exporter()))
            trace.set_tracer_provider(provider)
        self._provider = provider
        self._tracer = provider.get_tracer("skillway")

    @contextmanager
    def span(self, skill: str, call_id: str, metadata: Mapping[str, Any]) -> Iterator[Span]:
        from opentelemetry.trace import SpanKind, StatusCode
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        propagator = TraceContextTextMapPropagator()
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": skill,
            "gen_ai.tool.call.id": call_id,
        }
        with self._tracer.start_as_current_span(
            f"execute_tool {skill}", propagator.extract(metadata), SpanKind.SERVER, attributes
        ) as span:

            def fail(code: str) -> None:
                span.set_attribute("error.type", code)
                span.set_status(StatusCode.ERROR, code)

            onward: dict[str, str] = {}
            propagator.inject(onward)
            yield Span(onward.get("traceparent"), fail)

    def flush(self) -> None:
        # The exporter keeps trying a collector that is away, and a drain has to end.
        flushing = threading.Thread(target=self._provider.shutdown, daemon=True)
        flushing.start()
        flushing.join(FLUSH_S)


def _variable(*names: str) -> str:
    return next((value for name in names if (value := os.environ.get(name))), "")


def _exporter() -> Any:
    if _variable("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL") == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as OverGrpc

        return OverGrpc()
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as OverHttp

    return OverHttp()


def from_environment() -> Tracing:
    is_off = _variable("OTEL_SDK_DISABLED").lower() == "true" or _variable("OTEL_TRACES_EXPORTER") == "none"
    if is_off or not _variable("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"):
        return Tracing()
    try:
        return _Exporting()
    except ImportError:
        log.warning("spans are not exported: install skillway[otel]")
        return Tracing()
