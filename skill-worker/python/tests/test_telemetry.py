"""The worker's spans, and the client's feedback."""

import asyncio
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from sdk_support import WORKER, invoke

from skillway import AsyncClient, Client

TRACE, PARENT = "ab" * 16, "cd" * 8
TRACED = [("traceparent", f"00-{TRACE}-{PARENT}-01")]
SKILLS = """
from opentelemetry import trace
from skillway import Call, SkillError, skill

@skill
def work(refuse: bool, call: Call) -> str:
    if refuse:
        raise SkillError("sold_out")
    with trace.get_tracer("own").start_as_current_span("query"):
        return call.traceparent
"""


@pytest.fixture
def receiver():
    """Keeps what is posted to it, over HTTP or as an OTLP export over gRPC."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append((self.path, self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(204)
            self.end_headers()

    def export(body, context):
        received.append(("grpc", body))
        return b""

    methods = {"Export": grpc.unary_unary_rpc_method_handler(export)}
    service = grpc.method_handlers_generic_handler("opentelemetry.proto.collector.trace.v1.TraceService", methods)
    rpc = grpc.server(ThreadPoolExecutor(1), [service])
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        ports = {"http/protobuf": http.server_port, "grpc": rpc.add_insecure_port("127.0.0.1:0")}
        rpc.start()
        threading.Thread(target=http.serve_forever).start()
        yield SimpleNamespace(
            received=received, urls={name: f"http://127.0.0.1:{port}" for name, port in ports.items()}
        )
        http.shutdown()
        rpc.stop(None)


@pytest.fixture
def worker(start, tmp_path):
    (tmp_path / "traced.py").write_text(SKILLS)
    return lambda **variables: start(*WORKER, "traced.py", **variables)


def work(worker, refuse=False):
    return invoke(worker.address, "default.work", json.dumps({"refuse": refuse}), metadata=TRACED)


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_each_call_is_a_span_and_a_drain_sends_them(worker, receiver, protocol):
    traced = worker(
        OTEL_EXPORTER_OTLP_ENDPOINT=receiver.urls[protocol],
        OTEL_EXPORTER_OTLP_PROTOCOL=protocol,
        OTEL_BSP_SCHEDULE_DELAY="600000",
    )
    onward = json.loads(work(traced).result)
    work(traced, refuse=True)
    traced.process.terminate()
    assert traced.process.wait(45) == 0

    [(_, body)] = receiver.received
    [resource] = ExportTraceServiceRequest.FromString(body).resource_spans
    query, served, refused = sorted(
        (s for scope in resource.scope_spans for s in scope.spans), key=lambda s: s.end_time_unix_nano
    )
    expected = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "default.work",
        "gen_ai.tool.call.id": "c1",
    }
    for span, error in ((served, {}), (refused, {"error.type": "sold_out"})):
        assert (span.name, span.kind) == ("execute_tool default.work", span.SPAN_KIND_SERVER)
        assert (span.trace_id.hex(), span.parent_span_id.hex()) == (TRACE, PARENT)
        assert {each.key: each.value.string_value for each in span.attributes} == expected | error
        assert (span.status.code == span.status.STATUS_CODE_ERROR) == bool(error)
    assert query.parent_span_id == served.span_id
    assert onward == f"00-{TRACE}-{served.span_id.hex()}-01"


def test_a_silent_collector_does_not_hold_up_a_drain(worker):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        traced = worker(OTEL_EXPORTER_OTLP_ENDPOINT=url, OTEL_EXPORTER_OTLP_TIMEOUT="600")
        assert work(traced).result
        traced.process.terminate()
        assert traced.process.wait(20) == 0


def test_without_the_extra_the_trace_is_only_passed_on(worker, receiver, tmp_path):
    with (tmp_path / "traced.py").open("a") as file:
        file.write("import sys\nsys.modules['opentelemetry.sdk.trace'] = None\n")
    plain = worker(OTEL_EXPORTER_OTLP_ENDPOINT=receiver.urls["http/protobuf"])
    assert json.loads(work(plain).result) == TRACED[0][1]


def test_feedback_sends_what_was_given(receiver):
    url = receiver.urls["http/protobuf"]
    with Client(url) as client:
        client.feedback(call_id="c1", right_skill=False)
        with pytest.raises(TypeError):
            client.feedback(right_skill=True)

    async def send():
        async with AsyncClient(url) as client:
            await client.feedback(session_id="s1", task_completed=True)

    asyncio.run(send())
    assert [(path, json.loads(body)) for path, body in receiver.received] == [
        ("/v1/feedback", {"call_id": "c1", "right_skill": False}),
        ("/v1/feedback", {"session_id": "s1", "task_completed": True}),
    ]
