"""Legal calls whose cost depends on their data, under a cap on memory."""

import json
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from harness.certificates import LOOPBACK, Authority
from harness.contracts import contract, skill_id
from harness.etcd import Etcd
from harness.files import write_files
from harness.nginx import Nginx
from harness.router import Router
from harness.servers import Response, WebServer
from harness.traffic import Traffic
from harness.waiting import PATIENCE, until
from harness.workers import start_folder_worker, start_lab_worker, start_python_worker
from isolation_support import (
    GATED_SKILLS,
    LONGER_THAN_ANY_TEST_MS,
    MIB,
    Caller,
    GatedRouter,
    assert_all_succeed,
    assert_no_breaker_is_open,
    problems_of,
    replies_to,
    under_memory_cap,
)

JSON = {"content-type": "application/json"}
LONG_IDS = [10**20 + row for row in range(15_000)]
ROWS = {"rows": [{"id": long_id} for long_id in LONG_IDS]}
# `$..*` gives the text once for each level, which is 420 MiB.
NESTED = b'{"a":' * 120 + b'"' + b"x" * (7 * MIB // 2) + b'"' + b"}" * 120


def read(skill, **keys):
    return contract(skill, effect="read", timeout_ms=LONGER_THAN_ANY_TEST_MS, **keys)


def write_contracts(processes, contracts):
    return write_files(processes.folder / "skills", {f"{skill_id(it)}.contract.json": it for it in contracts})


def echo(request):
    return Response(request.body or b"{}", headers=JSON)


@contextmanager
def small_calls_beside(router):
    with Traffic(lambda: router.outcome("t.small"), lambda: router.get("/healthz").status_code, pause=0.05) as traffic:
        yield
        traffic.wait_for_more(1)
    assert [set(outcomes) for outcomes in traffic.outcomes] == [{"ok"}, {200}]


@pytest.fixture(scope="module")
def templates(module_processes):
    source = module_processes.enter_context(WebServer(echo, keeps_requests=False))

    def mapped_by_flow(skill, path):
        return read(skill, flow={"steps": [{"id": "small", "skill": "t.small"}], "result": {"found": path}})

    def mapped_by_endpoint(skill, path):
        return read(skill, endpoints=[{"url": source.url, "method": "POST", "result": {"found": path}}])

    contracts = [
        read("t.small", endpoints=[{"url": source.url}]),
        mapped_by_flow("t.ids_by_flow", "$.input.rows[*].id"),
        mapped_by_endpoint("t.ids_by_endpoint", "$.result.rows[*].id"),
        mapped_by_flow("t.everything_by_flow", "$..*"),
        mapped_by_endpoint("t.everything_by_endpoint", "$..*"),
    ]
    router = Router(module_processes, dev=write_contracts(module_processes, contracts), **under_memory_cap(512))
    router.wait_until_callable("t.ids_by_flow")
    router.wait_until_callable("t.ids_by_endpoint")
    return router


@pytest.mark.parametrize("skill", ["t.ids_by_flow", "t.ids_by_endpoint"])
def test_a_template_over_many_long_integers_ends_and_keeps_their_digits(templates, skill):
    caller = Caller(templates)
    with small_calls_beside(templates):
        replies = replies_to([caller.start(skill, ROWS) for _ in range(2)])
    for reply in replies:
        assert reply["ok"], reply
        assert reply["result"]["found"] == LONG_IDS


def test_a_flows_template_that_multiplies_its_data_is_refused(templates):
    with small_calls_beside(templates):
        reply = templates.call("t.everything_by_flow", NESTED)
    assert not reply["ok"]
    assert "the template gives over" in reply["detail"]


def test_an_endpoints_template_that_multiplies_its_data_is_refused_once(templates):
    with small_calls_beside(templates):
        reply = templates.call("t.everything_by_endpoint", NESTED)
    assert (reply.get("error"), reply["meta"]["attempts"]) == ("too_large", 1), reply.get("detail")
    assert problems_of(templates, "t.everything_by_endpoint") == []


def test_a_folder_worker_reads_only_a_few_large_replies_at_once(processes):
    count = 24
    # An error page costs little but its size. Together, they are more than the worker's cap.
    page = b"x" * (15 * MIB)
    all_have_asked = threading.Barrier(count, timeout=PATIENCE)

    def answer(request):
        if request.path == "/small":
            return Response({})
        all_have_asked.wait()
        return Response(page, status=404)

    source = processes.enter_context(WebServer(answer, keeps_requests=False))
    contracts = [read(f"t.{name}", endpoints=[{"url": f"{source.url}/{name}"}]) for name in ("small", "large")]
    worker = start_folder_worker(processes, write_contracts(processes, contracts), **under_memory_cap(352))
    router = Router(processes, workers=[worker])
    router.wait_until_callable("t.small")

    caller = Caller(router)
    with small_calls_beside(router):
        replies = replies_to([caller.start("t.large", {}) for _ in range(count)])
    assert {reply["error"] for reply in replies} == {"http_404"}


def test_large_replies_that_wait_unread_do_not_block_their_http2_connection(processes, tmp_path):
    count = 12
    text = "x" * (4 * MIB)
    all_have_asked = threading.Barrier(count, timeout=PATIENCE)

    def answer(request):
        if request.path == "/small":
            return Response({})
        all_have_asked.wait()
        return Response(text.encode(), headers={"content-type": "text/plain"})

    source = processes.enter_context(WebServer(answer))
    ca = Authority(tmp_path, "ca")
    settings = 'proxy_set_header X-Connection "$server_protocol $connection";'
    nginx = Nginx(processes, [source], identity=ca.issue("nginx", LOOPBACK), http2=True, settings=settings)
    contracts = [read(f"t.{name}", endpoints=[{"url": f"{nginx.url}/{name}"}]) for name in ("small", "large")]
    router = Router(processes, dev=write_contracts(processes, contracts), env={"SSL_CERT_FILE": str(ca.file)})
    # This opens the connection. Otherwise each call would open its own.
    router.wait_until_callable("t.small")
    router.wait_until_healthy("t.large")

    caller = Caller(router)
    replies = replies_to([caller.start("t.large", {}) for _ in range(count)])
    assert [reply.get("detail") for reply in replies if not reply["ok"]] == []
    assert all(text in json.dumps(reply["result"]) for reply in replies)
    connections = [request.headers["x-connection"] for request in source.requests if request.path == "/large"]
    assert connections == [connections[0]] * count
    assert connections[0].startswith("HTTP/2")


def test_a_large_write_with_no_key_whose_caller_hangs_up_is_replayed(processes):
    etcd = Etcd(processes)
    router = GatedRouter(processes, *etcd.flags, workers=[start_python_worker(processes, GATED_SKILLS)])
    arguments = {"label": "x" * (MIB // 4)}
    abandoned = Caller(router).start("t.write", arguments)
    router.wait_until_started(1)

    abandoned.cancel()
    until(lambda: etcd.keys("/skillway/v1/unanswered/"), "the router to see that the caller has left")
    router.open_gate()
    reply = router.call("t.write", arguments)
    assert reply["ok"] and reply["meta"].get("replayed"), reply["meta"]
    assert len(router.started()) == 1


def cpu_ticks_by_thread_name(process):
    ticks = {}
    for thread in Path(f"/proc/{process.pid}/task").iterdir():
        name, _, fields = (thread / "stat").read_text().partition("(")[2].rpartition(")")
        user, system = fields.split()[11:13]
        ticks[name] = ticks.get(name, 0) + int(user) + int(system)
    return ticks


def test_bodies_with_many_keys_are_checked_off_the_threads_that_serve_small_calls(processes):
    schema = {"type": "object", "additionalProperties": {"type": "integer"}}
    worker = start_lab_worker(processes, [read("t.small"), read("t.wide", input_schema=schema)], bare=True)
    router = Router(processes, workers=[worker], **under_memory_cap(768))
    router.wait_until_callable("t.small")
    wide = json.dumps({f"k{number}": 1 for number in range(40_000)}).encode()

    caller = Caller(router)
    with small_calls_beside(router):
        assert_all_succeed([caller.start("t.wide", wide) for _ in range(3)])
    ticks = cpu_ticks_by_thread_name(router.process)
    assert ticks["calls"] < ticks["large values"], ticks
    assert problems_of(router, "t.small") == []


LARGE_FUNCTION = """
    from skillway import skill

    @skill(domain="t", version="1", effect="read")
    def function() -> str:
        with open("function.runs", "a") as runs:
            runs.write("ran\\n")
        return "x" * (17 << 20)
"""
LARGE_TOOL = """
    import json
    import sys

    TOOL = {"name": "tool", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}

    def result_of(request):
        if request["method"] == "initialize":
            server = {"name": "large", "version": "1"}
            return {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": server}
        if request["method"] == "tools/list":
            return {"tools": [TOOL]}
        if request["method"] == "tools/call":
            with open("tool.runs", "a") as runs:
                runs.write("ran\\n")
            return {"content": [{"type": "text", "text": "x" * (17 << 20)}]}
        return {} if request["method"] == "ping" else None

    for line in sys.stdin:
        request = json.loads(line)
        if "id" in request:
            result = result_of(request)
            unknown = {"error": {"code": -32601, "message": "no such method"}}
            answer = unknown if result is None else {"result": result}
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""


@pytest.fixture(scope="module")
def large_results(module_processes):
    folder = module_processes.folder / "large"

    def answer(_):
        with (folder / "endpoint.runs").open("a") as runs:
            runs.write("ran\n")
        return Response("x" * (17 * MIB))

    source = module_processes.enter_context(WebServer(answer, keeps_requests=False))
    files = {
        "function.py": LARGE_FUNCTION,
        "server.py": LARGE_TOOL,
        "mcp.json": {"mcpServers": {"wrapped": {"command": sys.executable, "args": ["server.py"]}}},
        "endpoint.contract.json": read("t.endpoint", endpoints=[{"url": source.url}]),
    }
    worker = start_folder_worker(module_processes, write_files(folder, files), **under_memory_cap(768))
    config = '[skills."*"]\nbreaker = { consecutive_faults = 1, open_ms = 600000, max_open_ms = 600000 }'
    return Router(module_processes, workers=[worker], config=config, **under_memory_cap(512)), folder


@pytest.mark.parametrize("skill", ["t.function", "t.endpoint", "wrapped.tool"])
def test_a_result_over_16_mib_is_computed_once_and_is_no_fault(large_results, skill):
    router, folder = large_results
    until(lambda: router.serves(skill), f"{skill} to be served")
    router.wait_until_healthy(skill)

    reply = router.call(skill)
    assert (reply.get("error"), reply.get("retryable")) == ("too_large", False), reply.get("detail")
    assert (folder / f"{skill.split('.')[1]}.runs").read_text() == "ran\n"
    assert_no_breaker_is_open(router)
    assert problems_of(router, skill) == []
