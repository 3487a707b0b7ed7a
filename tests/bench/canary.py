"""How soon two routers roll back a canary that fails 30% of its calls, at 200 calls a second on default settings.

    PYTHONPATH=tests .venv/bin/python tests/bench/canary.py [RUNS]

It needs etcd on PATH. It exits with 1 if a run misses the target, a caller sees a failure, or the load falls short.
"""

import statistics
import sys
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import httpx

from harness.cli import run_skillway
from harness.etcd import Etcd
from harness.files import write_files
from harness.paths import default_to_release_build
from harness.processes import Processes
from harness.router import Router
from harness.waiting import until
from harness.workers import start_folder_worker

RATE = 200
TARGET_S = 30
# Calls go on before the rollout and after the rollback, since callers must not notice either.
MARGIN_S = 1
SKILL = "order.get"
ARGUMENTS = {"order": "A1"}
SOURCE = """
import random

from skillway import Fault, skill


@skill(domain="order", effect="read", version="{version}")
def get(order: str) -> str:
    "Looks up an order."
    if random.random() < {failing}:
        raise Fault("the backend is down")
    return "shipped"
"""


def start_fleet(processes: Processes) -> list[Router]:
    """Starts etcd, two routers and a worker for each version."""
    etcd = Etcd(processes)
    routers = [Router(processes, *etcd.flags) for _ in range(2)]
    for version, failing in {"1.0.0": 0, "1.1.0": 0.3}.items():
        folder = write_files(processes.folder / version, {"orders.py": SOURCE.format(version=version, failing=failing)})
        start_folder_worker(processes, folder, *etcd.flags)
        for router in routers:
            router.wait_until_callable(SKILL, ARGUMENTS, headers={"x-skill-version": f"v{version}"})
    return routers


def call_succeeds(router: Router) -> bool:
    try:
        return router.outcome(SKILL, ARGUMENTS) == "ok"
    except (httpx.TransportError, ValueError):
        return False


@dataclass
class Run:
    seconds: float
    calls: int
    rate: float
    failures: int
    why: str


def measure(routers: list[Router]) -> Run:
    calls: list[Future[bool]] = []
    stop = threading.Event()

    def offer() -> None:
        # On a fixed schedule, so that slow answers do not lower the load.
        while not stop.wait(max(0, began + len(calls) / RATE - time.monotonic())):
            calls.append(pool.submit(call_succeeds, routers[len(calls) % 2]))

    def reports() -> list[dict[str, Any]]:
        return [router.get_json(f"/v1/admin/rollouts/{SKILL}") for router in routers]

    def is_rolled_back() -> bool:
        return all(report["state"] == "rolled_back" for report in reports())

    with ThreadPoolExecutor(64) as pool:
        began = time.monotonic()
        load = pool.submit(offer)
        try:
            time.sleep(MARGIN_S)
            started = time.monotonic()
            run_skillway("rollout", "start", SKILL, "--to", "1.1.0", "--auto", "--router", routers[0].url)
            until(is_rolled_back, "the rollback", patience=4 * TARGET_S, pause=0.15)
            seconds = time.monotonic() - started
            time.sleep(MARGIN_S)
        finally:
            stop.set()
        load.result()
        failures = sum(not call.result() for call in calls)
    rate = len(calls) / (time.monotonic() - began)
    return Run(seconds, len(calls), rate, failures, reports()[0]["last_event"]["detail"])


def main() -> int:
    default_to_release_build()
    runs = []
    for number in range(int(sys.argv[1]) if sys.argv[1:] else 5):
        with Processes() as processes:
            run = measure(start_fleet(processes))
        runs.append(run)
        print(
            f"run {number + 1}: rolled back in {run.seconds:.1f} s; {run.failures} of {run.calls} calls failed, "
            f"at {run.rate:.0f} a second; {run.why}",
            flush=True,
        )
    times = [run.seconds for run in runs]
    failures = sum(run.failures for run in runs)
    print(f"time to rollback: median {statistics.median(times):.1f} s, worst {max(times):.1f} s (target {TARGET_S} s)")
    print(f"failures seen by callers: {failures} of {sum(run.calls for run in runs)} (target 0)")
    is_loaded = all(run.rate >= 0.9 * RATE for run in runs)
    if not is_loaded:
        print(f"this machine did not keep up {RATE} calls a second")
    return int(max(times) > TARGET_S or failures > 0 or not is_loaded)


if __name__ == "__main__":
    sys.exit(main())
