"""How each proxy is started, and how its answers are known to be successes."""

import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from string import Template

from harness.etcd import Etcd
from harness.ports import free_port
from harness.postgres import Postgres
from harness.processes import Process, Processes, Variables, Word
from harness.router import Router
from harness.servers import Request, Response, WebServer
from harness.workers import start_folder_worker

from . import calls
from .cores import ON_PROXY_CORE
from .failure import Failure
from .programs import PROGRAMS, envoy_command

HERE = Path(__file__).parent
ALL_CALLS = r"calls_total\{.*\}"
SUCCESSFUL_CALLS = rf'calls_total\{{skill="{calls.SKILL}",[^}}]*outcome="healthy"\}}'


@dataclass(frozen=True)
class Backend:
    worker: Process
    worker_port: int
    etcd: Etcd | None = None

    def worker_flags(self) -> list[str]:
        return ["--worker", f"127.0.0.1:{self.worker_port}"]


@dataclass
class Proxy:
    process: Process
    port: int
    # If it is Skillway, which counts its calls.
    router: Router | None = None
    # For a whole path: the workers, which count too, with all that they have started.
    behind: list[Process] = field(default_factory=list)
    # Work that it shed under load, which makes its figures look better. Asked last, since it may end the process.
    shortfall: Callable[[], str] = field(default=lambda: "")

    def measured(self) -> list[int]:
        """The ids of the processes whose CPU and memory count."""
        return [self.process.pid, *(pid for process in self.behind for pid in process.tree())]

    def successes(self) -> int:
        """How many calls it has answered with success. It is 0 for one that does not count them."""
        return int(self.router.metric(SUCCESSFUL_CALLS)) if self.router else 0


def start_router(processes: Processes, name: str, *flags: Word, env: Variables | None = None) -> Router:
    router = Router(processes, *flags, name=name, env=env, launcher=ON_PROXY_CORE)
    router.process.until(lambda: router.get(f"/v1/skills/{calls.SKILL}").is_success, "the skill", patience=60)
    return router


def as_proxy(router: Router) -> Proxy:
    return Proxy(router.process, int(router.address.partition(":")[2]), router)


def start_other_proxy(processes: Processes, name: str, port: int, *command: Word) -> Proxy:
    process = processes.start(name, *ON_PROXY_CORE, *command)
    process.wait_for_port(port)
    return Proxy(process, port)


def plain(processes: Processes, name: str, backend: Backend) -> Proxy:
    return as_proxy(start_router(processes, name, *backend.worker_flags()))


def with_worker(processes: Processes, name: str, backend: Backend) -> Proxy:
    proxy = plain(processes, name, backend)
    proxy.behind.append(backend.worker)
    return proxy


def with_python_folder(file: str, processes: Processes, name: str, _: Backend) -> Proxy:
    folder = processes.folder / f"{name}-skills"
    folder.mkdir()
    shutil.copy(HERE / "skills" / file, folder)
    port = free_port()
    host = start_folder_worker(processes, folder, "--listen", f"127.0.0.1:{port}", "--python", sys.executable)
    return with_worker(processes, name, Backend(host, port))


def on_etcd(processes: Processes, name: str, backend: Backend) -> Proxy:
    assert backend.etcd, "only a fleet has etcd"
    return as_proxy(start_router(processes, name, *backend.etcd.flags))


def share_lost(lost: float, total: float, what: str) -> str:
    return f"dropped {lost / total:.1%} of {what}" if lost > 0 else ""


def logging(processes: Processes, name: str, backend: Backend) -> Proxy:
    router = start_router(processes, name, *backend.worker_flags(), "--call-log", processes.folder / "calls.jsonl")
    proxy = as_proxy(router)
    proxy.shortfall = lambda: share_lost(router.metric("call_log_dropped_total"), router.metric(ALL_CALLS), "log lines")
    return proxy


def keeping_history(processes: Processes, name: str, backend: Backend) -> Proxy:
    # It shares the core of the worker and the load, so it sets the top rate, but not the router's CPU for a call.
    postgres = Postgres(processes)
    router = start_router(processes, name, *backend.worker_flags(), *postgres.flags)
    proxy = as_proxy(router)
    proxy.shortfall = lambda: share_lost(router.metric("history_dropped_total"), router.metric(ALL_CALLS), "history")
    return proxy


def tracing(processes: Processes, name: str, backend: Backend) -> Proxy:
    spans: list[int] = []

    def count_spans(request: Request) -> Response:
        # Decoding them would take the core from the worker.
        spans.append(request.body.count(b"execute_tool bench.echo"))
        return Response()

    def shortfall() -> str:
        total = router.metric(ALL_CALLS)
        router.process.stop()
        if not any(spans):
            raise Failure("no span reached the sink")
        return share_lost(total - sum(spans), total, "traces")

    sink = processes.enter_context(WebServer(count_spans, keeps_requests=False))
    variables = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": sink.url,
        "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
        "OTEL_METRICS_EXPORTER": "none",
    }
    router = start_router(processes, name, *backend.worker_flags(), env=variables)
    proxy = as_proxy(router)
    proxy.shortfall = shortfall
    return proxy


def configured(processes: Processes, template: str, port: int, backend: Backend) -> Path:
    text = Template((HERE / template).read_text()).substitute(port=port, worker_port=backend.worker_port)
    (processes.folder / template).write_text(text)
    return processes.folder / template


def envoy(processes: Processes, name: str, backend: Backend) -> Proxy:
    port = free_port()
    config = configured(processes, "envoy.yaml", port, backend)
    return start_other_proxy(processes, name, port, *envoy_command(config))


def haproxy(processes: Processes, name: str, backend: Backend) -> Proxy:
    port = free_port()
    config = configured(processes, "haproxy.cfg", port, backend)
    return start_other_proxy(processes, name, port, "haproxy", "-db", "-f", config)


def fastmcp_alone(processes: Processes, name: str, _: Backend) -> Proxy:
    port = free_port()
    return start_other_proxy(processes, name, port, PROGRAMS / "python", HERE / "fastmcp_server.py", port)


def fastmcp(processes: Processes, name: str, _: Backend) -> Proxy:
    port = free_port()
    echo_port = free_port()
    command = [PROGRAMS / "python", HERE / "fastmcp_server.py"]
    echo = processes.start("mcp-echo", *command, echo_port)
    proxy = start_other_proxy(processes, name, port, *command, port, f"http://127.0.0.1:{echo_port}/mcp")
    echo.wait_for_port(echo_port)
    return proxy


@dataclass(frozen=True)
class Contender:
    title: str
    start: Callable[[Processes, str, Backend], Proxy]
    call: Callable[[bytes], calls.Call]
    # One that is far slower than the rest gets a fixed rate of its own, or they would be measured idle.
    shares_rate: bool = True


CONTENDERS = {
    "grpc": Contender("Skillway gRPC", plain, calls.router_call),
    "envoy": Contender("Envoy", envoy, calls.worker_invoke),
    "haproxy": Contender("HAProxy", haproxy, calls.worker_invoke),
    "http": Contender("Skillway HTTP/2", plain, calls.http),
    "http1": Contender("Skillway HTTP/1.1", plain, partial(calls.http, is_http1=True)),
    "mcp": Contender("Skillway MCP, HTTP/2", plain, calls.mcp),
    "mcp1": Contender("Skillway MCP, HTTP/1.1", plain, partial(calls.mcp, is_http1=True)),
    "fastmcp": Contender("FastMCP proxy, HTTP/1.1", fastmcp, partial(calls.mcp, is_http1=True), shares_rate=False),
    "log": Contender("Skillway gRPC, call log", logging, calls.router_call),
    "history": Contender("Skillway gRPC, history", keeping_history, calls.router_call),
    "trace": Contender("Skillway gRPC, tracing", tracing, calls.router_call),
    "fleet": Contender("Skillway gRPC, large fleet", on_etcd, calls.router_call),
    "rust": Contender("Router and Rust worker", with_worker, calls.router_call),
    "python": Contender(
        "Router, host and Python def", partial(with_python_folder, "plain.py"), calls.router_call, shares_rate=False
    ),
    "python-async": Contender(
        "Router, host and Python async def",
        partial(with_python_folder, "coroutine.py"),
        calls.router_call,
        shares_rate=False,
    ),
    "python-mcp": Contender(
        "Router's MCP, host and Python async def",
        partial(with_python_folder, "coroutine.py"),
        partial(calls.mcp, is_http1=True),
        shares_rate=False,
    ),
    "fastmcp-direct": Contender(
        "FastMCP serving the async def", fastmcp_alone, partial(calls.mcp, is_http1=True), shares_rate=False
    ),
}
