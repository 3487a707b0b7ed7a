"""An OpenTelemetry collector, which keeps what it is sent."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any, Literal

import grpc
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from .servers import Request, WebServer

Protocol = Literal["http/protobuf", "grpc"]
PROTOCOLS: list[Protocol] = ["http/protobuf", "grpc"]

_GRPC_SERVICES = {
    "/v1/traces": "opentelemetry.proto.collector.trace.v1.TraceService",
    "/v1/metrics": "opentelemetry.proto.collector.metrics.v1.MetricsService",
}


class Collector(ExitStack):
    """`env` leads a process to it. In `requests`, an export over gRPC has the path that it would have over HTTP."""

    def __init__(self, protocol: Protocol = "http/protobuf") -> None:
        super().__init__()
        self.requests: list[Request] = []
        if protocol == "grpc":
            self.url = self._serve_grpc()
        else:
            server = self.enter_context(WebServer())
            self.url = server.url
            self.requests = server.requests
        self.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": self.url, "OTEL_EXPORTER_OTLP_PROTOCOL": protocol}

    def _serve_grpc(self) -> str:
        def export(path: str, body: bytes, _context: object) -> bytes:
            self.requests.append(Request(path, {}, body))
            return b""

        services = []
        for path, service in _GRPC_SERVICES.items():
            methods = {"Export": grpc.unary_unary_rpc_method_handler(partial(export, path))}
            services.append(grpc.method_handlers_generic_handler(service, methods))
        server = grpc.server(ThreadPoolExecutor(1), services)
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        self.callback(lambda: server.stop(0).wait())
        return f"http://127.0.0.1:{port}"

    def trace_exports(self) -> list[ExportTraceServiceRequest]:
        return [ExportTraceServiceRequest.FromString(body) for body in self._bodies("/v1/traces")]

    def metric_exports(self) -> list[ExportMetricsServiceRequest]:
        return [ExportMetricsServiceRequest.FromString(body) for body in self._bodies("/v1/metrics")]

    def _bodies(self, path: str) -> list[bytes]:
        return [request.body for request in self.requests if request.path == path]


def attributes(holder: Any) -> dict[str, str]:
    """Those of a resource, a span or a data point."""
    return {attribute.key: attribute.value.string_value for attribute in holder.attributes}
