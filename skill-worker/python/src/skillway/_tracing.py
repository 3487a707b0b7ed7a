"""A span for each call, if OpenTelemetry is installed and has somewhere to send it."""

import logging
import os
import ssl
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

log = logging.getLogger("skillway")

FLUSH_S = 2.0

# Each names a plugin that supplies the exporter's credentials.
_GRPC_CREDENTIAL_PROVIDERS = (
    "OTEL_PYTHON_EXPORTER_OTLP_GRPC_TRACES_CREDENTIAL_PROVIDER",
    "OTEL_PYTHON_EXPORTER_OTLP_GRPC_CREDENTIAL_PROVIDER",
)


class _BadTlsSetting(Exception):
    pass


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
            # Only recent versions of OpenTelemetry add an id themselves. Theirs, or one that was given, wins.
            resource = Resource({"service.instance.id": str(uuid.uuid4())}).merge(resource)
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


def _tls_file(setting: str) -> str:
    """The path for a setting such as `CLIENT_KEY`, or an empty one if no variable gives it."""
    for variable in (f"OTEL_EXPORTER_OTLP_TRACES_{setting}", f"OTEL_EXPORTER_OTLP_{setting}"):
        if path := _variable(variable):
            # The HTTP exporter would not notice until it had spans to lose.
            try:
                Path(path).read_bytes()
            except OSError as error:
                # The usual mistake is to put the key itself in its variable.
                named = "a file" if setting == "CLIENT_KEY" else path
                raise _BadTlsSetting(f"{variable} names {named}: {error.strerror}") from None
            return path
    return ""


def _system_authorities(library_variable: str) -> str:
    """Left alone, each exporter trusts a bundle of its own, which lacks the authorities added to the system."""
    return _variable(library_variable) or ssl.get_default_verify_paths().cafile or ""


def _grpc_exporter(authorities: str, client_key: str, client_certificate: str) -> Any:
    import grpc
    from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter

    if _variable(*_GRPC_CREDENTIAL_PROVIDERS):
        return OTLPSpanExporter()

    def read(path: str) -> bytes | None:
        return Path(path).read_bytes() if path else None

    # The exporter itself ignores a client certificate unless an authority is set by a variable of the same form.
    credentials = grpc.ssl_channel_credentials(
        root_certificates=read(authorities or _system_authorities("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH")),
        private_key=read(client_key),
        certificate_chain=read(client_certificate),
    )
    return OTLPSpanExporter(credentials=credentials)


def _exporter() -> Any:
    authorities = _tls_file("CERTIFICATE")
    client_key = _tls_file("CLIENT_KEY")
    client_certificate = _tls_file("CLIENT_CERTIFICATE")
    # gRPC aborts the process if it is given half of a pair.
    if bool(client_key) != bool(client_certificate):
        raise _BadTlsSetting(
            "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and OTEL_EXPORTER_OTLP_CLIENT_KEY must be set together"
        )
    if _variable("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL") == "grpc":
        return _grpc_exporter(authorities, client_key, client_certificate)
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

    # It reads the client's two variables itself.
    return OTLPSpanExporter(certificate_file=authorities or _system_authorities("REQUESTS_CA_BUNDLE"))


def from_environment() -> Tracing:
    is_off = _variable("OTEL_SDK_DISABLED").lower() == "true" or _variable("OTEL_TRACES_EXPORTER") == "none"
    if is_off or not _variable("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"):
        return Tracing()
    try:
        return _Exporting()
    except ImportError:
        log.warning("spans are not exported: install skillway[otel]")
        return Tracing()
    except _BadTlsSetting as error:
        log.warning("spans are not exported: %s", error)
        return Tracing()
