"""How soon two routers roll back a canary that fails 30% of its calls, at 200 calls a second on default settings.

    SKILLWAY_BIN=target/release/skillway .venv/bin/python tests/bench/canary.py [RUNS]

It needs etcd on PATH. It exits with 1 if a run misses the target, a caller sees a failure, or the load falls short.
"""

import json
import os
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any

SKILLWAY = str(Path(os.environ.get("SKILLWAY_BIN", "target/release/skillway")).resolve())
RATE = 200
TARGET_S = 30
# Calls go on before the rollout and after the rollback, since callers must not notice either.
MARGIN_S = 1
CALL, ARGUMENTS = "/v1/skills/order.get/call", {"order": "A1"}
SKILL = """
import random

from skillway import Fault, skill


@skill(domain="order", effect="read", version="{version}")
def get(order: str) -> str:
    "Looks up an order."
    if random.random() < {failing}:
        raise Fault("the backend is down")
    return "shipped"
"""


def until(condition: Callable[[], object], patience_s: float = 90) -> None:
    deadline = time.monotonic() + patience_s
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"still waiting after {patience_s} s")
        time.sleep(0.05)


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


class Connections(threading.local):
    """The standard library's client, since the load shares its cores with what it measures."""

    def __init__(self) -> None:
        self.open: dict[str, HTTPConnection] = {}

    def ask(self, address: str, path: str, body: object = None, **headers: str) -> dict[str, Any]:
        """The reply's JSON, which is empty if there was none."""
        connection = self.open.setdefault(address, HTTPConnection(address, timeout=60))
        try:
            connection.request("POST" if body else "GET", path, json.dumps(body).encode() if body else None, headers)
            return dict(json.load(connection.getresponse()))
        except (OSError, HTTPException, ValueError):
            connection.close()
            return {}


ask = Connections().ask


def start_fleet(stack: ExitStack) -> list[str]:
    """Starts etcd, two routers and a worker for each version. Returns the routers' addresses."""
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))

    def start(name: str, *command: str) -> Path:
        log = folder / f"{name}.log"
        environment = {"PATH": os.environ["PATH"]}
        with log.open("w") as output:
            process = subprocess.Popen(command, cwd=folder, env=environment, stdout=output, stderr=output)
        stack.callback(process.wait)
        stack.callback(process.terminate)
        return log

    def start_router(name: str) -> str:
        log = start(name, SKILLWAY, "router", "--listen", "127.0.0.1:0", "--etcd", url)
        listening = re.compile(r"listening on\D*(127\.0\.0\.1:\d+)\s", re.IGNORECASE)
        until(lambda: listening.search(log.read_text()))
        return str(listening.findall(log.read_text())[0])

    def start_worker(version: str, failing: float) -> None:
        (folder / version).mkdir()
        (folder / version / "orders.py").write_text(SKILL.format(version=version, failing=failing))
        start(version, SKILLWAY, "worker", version, "--etcd", url, "--python", sys.executable)
        pin = {"x-skill-version": f"v{version}"}
        until(lambda: all(ask(router, CALL, ARGUMENTS, **pin).get("ok") for router in routers))

    etcd = free_address()
    url, peer = f"http://{etcd}", f"http://{free_address()}"
    start("etcd", "etcd", "--listen-client-urls", url, "--advertise-client-urls", url, "--listen-peer-urls", peer)
    until(lambda: ask(etcd, "/health"))
    routers = [start_router("first"), start_router("second")]
    start_worker("1.0.0", 0)
    start_worker("1.1.0", 0.3)
    return routers


@dataclass
class Run:
    seconds: float
    calls: int
    rate: float
    failures: int
    why: str


def measure(routers: list[str]) -> Run:
    calls: list[Future[dict[str, Any]]] = []
    stop = threading.Event()

    def offer() -> None:
        # On a fixed schedule, so that slow answers do not lower the load.
        while not stop.wait(max(0, began + len(calls) / RATE - time.monotonic())):
            calls.append(pool.submit(ask, routers[len(calls) % 2], CALL, ARGUMENTS))

    def reports() -> list[dict[str, Any]]:
        time.sleep(0.1)
        return [ask(router, "/v1/admin/rollouts/order.get") for router in routers]

    with ThreadPoolExecutor(64) as pool:
        began = time.monotonic()
        load = pool.submit(offer)
        try:
            time.sleep(MARGIN_S)
            started = time.monotonic()
            command = ["rollout", "start", "order.get", "--to", "1.1.0", "--auto", "--router", f"http://{routers[0]}"]
            subprocess.run([SKILLWAY, *command], check=True, stdout=subprocess.DEVNULL)
            until(lambda: all(report.get("state") == "rolled_back" for report in reports()), 4 * TARGET_S)
            seconds = time.monotonic() - started
            time.sleep(MARGIN_S)
        finally:
            stop.set()
        load.result()
        failures = sum(not call.result().get("ok") for call in calls)
    rate = len(calls) / (time.monotonic() - began)
    return Run(seconds, len(calls), rate, failures, reports()[0]["last_event"]["detail"])


def main() -> int:
    runs = []
    for number in range(int(sys.argv[1]) if sys.argv[1:] else 5):
        with ExitStack() as stack:
            run = measure(start_fleet(stack))
        runs.append(run)
        print(
            f"run {number + 1}: rolled back in {run.seconds:.1f} s; {run.failures} of {run.calls} calls failed, "
            f"at {run.rate:.0f} a second; {run.why}",
            flush=True,
        )
    times, failures = [run.seconds for run in runs], sum(run.failures for run in runs)
    print(f"time to rollback: median {statistics.median(times):.1f} s, worst {max(times):.1f} s (target {TARGET_S} s)")
    print(f"failures seen by callers: {failures} of {sum(run.calls for run in runs)} (target 0)")
    is_loaded = all(run.rate >= 0.9 * RATE for run in runs)
    if not is_loaded:
        print(f"this machine did not keep up {RATE} calls a second")
    return int(max(times) > TARGET_S or failures > 0 or not is_loaded)


if __name__ == "__main__":
    sys.exit(main())
