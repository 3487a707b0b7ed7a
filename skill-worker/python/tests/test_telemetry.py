"""The worker's spans, and the client's feedback."""

import asyncio
import json
import socket

import pytest

from harness.otlp import PROTOCOLS, Collector, attributes
from harness.servers import Response, WebServer
from harness.workers import invoke, start_python_worker
from skillway import AsyncClient, Client

TRACE = "ab" * 16
PARENT = "cd" * 8
TRACED = {"traceparent": f"00-{TRACE}-{PARENT}-01"}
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
def worker(processes, tmp_path):
    (tmp_path / "traced.py").write_text(SKILLS)
    return lambda env: start_python_worker(processes, tmp_path / "traced.py", env=env)


def work(worker, refuse=False):
    return invoke(worker.address(), "default.work", {"refuse": refuse}, headers=TRACED)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_each_call_is_a_span_and_a_drain_sends_them(processes, worker, protocol):
    collector = processes.enter_context(Collector(protocol))
    traced = worker(collector.env | {"OTEL_BSP_SCHEDULE_DELAY": "600000"})
    onward = json.loads(work(traced).result)
    work(traced, refuse=True)
    assert traced.stop() == 0

    assert len(collector.requests) == 1
    [export] = collector.trace_exports()
    [resource] = export.resource_spans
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
        assert attributes(span) == expected | error
        assert (span.status.code == span.status.STATUS_CODE_ERROR) == bool(error)
    assert query.parent_span_id == served.span_id
    assert onward == f"00-{TRACE}-{served.span_id.hex()}-01"


def test_a_silent_collector_does_not_hold_up_a_drain(worker):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        traced = worker({"OTEL_EXPORTER_OTLP_ENDPOINT": url, "OTEL_EXPORTER_OTLP_TIMEOUT": "600"})
        assert work(traced).result
        assert traced.stop(patience=20) == 0


def test_without_the_extra_the_trace_is_only_passed_on(processes, worker, tmp_path):
    with (tmp_path / "traced.py").open("a") as file:
        file.write("import sys\nsys.modules['opentelemetry.sdk.trace'] = None\n")
    collector = processes.enter_context(Collector())
    plain = worker({"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url})
    assert json.loads(work(plain).result) == TRACED["traceparent"]


def test_feedback_sends_what_was_given(processes):
    receiver = processes.enter_context(WebServer(lambda _: Response(status=204)))
    with Client(receiver.url) as client:
        client.feedback(call_id="c1", right_skill=False)
        with pytest.raises(TypeError):
            client.feedback(right_skill=True)

    async def send():
        async with AsyncClient(receiver.url) as client:
            await client.feedback(session_id="s1", task_completed=True)

    asyncio.run(send())
    assert [(request.path, request.json()) for request in receiver.requests] == [
        ("/v1/feedback", {"call_id": "c1", "right_skill": False}),
        ("/v1/feedback", {"session_id": "s1", "task_completed": True}),
    ]
