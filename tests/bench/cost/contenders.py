"""How each proxy is started, and how its answers are known to be successes."""

import re
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from string import Template

from . import calls
from .stage import HTTP, ROOT, SKILLWAY, Failure, Process, Stage, free_port

HERE = Path(__file__).parent
TOOLS = ROOT / ".tools/bench/bin"


@dataclass(frozen=True)
class Backend:
    worker_port: int
    etcd: str | None = None


@dataclass
class Proxy:
    process: Process
    port: int
    # How many calls it has answered with success, if it counts them.
    successes: Callable[[], int] | None = None
    # Work that it shed under load, which makes its figures look better. Asked last, since it may end the process.
    shortfall: Callable[[], str] = field(default=lambda: "")


def metric(port: int, pattern: str) -> int:
    page = HTTP.get(f"http://127.0.0.1:{port}/metrics").text
    return sum(int(value) for value in re.findall(rf"^skillway_{pattern} (\d+)$", page, re.MULTILINE))


def start_router(stage: Stage, name: str, *flags: object, **variables: str) -> Proxy:
    port = free_port()
    command = [SKILLWAY, "router", "--listen", f"127.0.0.1:{port}", *flags]
    process = stage.start_proxy(name, *command, **variables).listening(port)
    process.until("knows the skill", lambda: HTTP.get(f"http://127.0.0.1:{port}/v1/skills/{calls.SKILL}").is_success)
    healthy = rf'calls_total\{{skill="{calls.SKILL}",[^}}]*outcome="healthy"\}}'
    return Proxy(process, port, partial(metric, port, healthy))


def plain(stage: Stage, name: str, backend: Backend, *flags: object, **variables: str) -> Proxy:
    return start_router(stage, name, "--worker", f"127.0.0.1:{backend.worker_port}", *flags, **variables)


def on_etcd(stage: Stage, name: str, backend: Backend) -> Proxy:
    return start_router(stage, name, "--etcd", backend.etcd)


def share_lost(lost: int, total: int, what: str) -> str:
    return f"dropped {lost / total:.1%} of {what}" if lost > 0 else ""


def logging(stage: Stage, name: str, backend: Backend) -> Proxy:
    proxy = plain(stage, name, backend, "--call-log", stage.folder / "calls.jsonl")
    count = partial(metric, proxy.port)
    proxy.shortfall = lambda: share_lost(count("call_log_dropped_total"), count(r"calls_total\{.*\}"), "log lines")
    return proxy


def tracing(stage: Stage, name: str, backend: Backend) -> Proxy:
    spans: list[int] = []

    class Sink(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            # Decoding them would take the core from the worker.
            spans.append(self.rfile.read(int(self.headers["content-length"])).count(b"execute_tool bench.echo"))
            self.send_response_only(200)
            self.send_header("content-length", "0")
            self.end_headers()

    def shortfall() -> str:
        total = metric(proxy.port, r"calls_total\{.*\}")
        proxy.process.drain()
        if not any(spans):
            raise Failure("no span reached the sink")
        return share_lost(total - sum(spans), total, "traces")

    sink = stage.enter_context(HTTPServer(("127.0.0.1", 0), Sink))
    threading.Thread(target=sink.serve_forever, daemon=True).start()
    stage.callback(sink.shutdown)
    proxy = plain(
        stage,
        name,
        backend,
        OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{sink.server_port}",
        OTEL_EXPORTER_OTLP_PROTOCOL="http/protobuf",
        OTEL_METRICS_EXPORTER="none",
    )
    proxy.shortfall = shortfall
    return proxy


def configured(stage: Stage, template: str, port: int, backend: Backend) -> Path:
    text = Template((HERE / template).read_text()).substitute(port=port, worker_port=backend.worker_port)
    (stage.folder / template).write_text(text)
    return stage.folder / template


def envoy(stage: Stage, name: str, backend: Backend) -> Proxy:
    port = free_port()
    flags = ["--concurrency", 1, "--disable-hot-restart", "--log-level", "warn"]
    config = configured(stage, "envoy.yaml", port, backend)
    return Proxy(stage.start_proxy(name, TOOLS / "envoy", "--config-path", config, *flags).listening(port), port)


def haproxy(stage: Stage, name: str, backend: Backend) -> Proxy:
    port = free_port()
    config = configured(stage, "haproxy.cfg", port, backend)
    return Proxy(stage.start_proxy(name, "haproxy", "-db", "-f", config).listening(port), port)


def fastmcp(stage: Stage, name: str, _: Backend) -> Proxy:
    port, echo_port, command = free_port(), free_port(), [TOOLS / "python", HERE / "fastmcp_server.py"]
    echo = stage.start("mcp-echo", *command, echo_port)
    proxy = stage.start_proxy(name, *command, port, f"http://127.0.0.1:{echo_port}/mcp")
    echo.listening(echo_port)
    return Proxy(proxy.listening(port), port)


@dataclass(frozen=True)
class Contender:
    title: str
    start: Callable[[Stage, str, Backend], Proxy]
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
    "trace": Contender("Skillway gRPC, tracing", tracing, calls.router_call),
    "fleet": Contender("Skillway gRPC, large fleet", on_etcd, calls.router_call),
}
