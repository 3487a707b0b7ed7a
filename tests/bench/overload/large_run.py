"""Sends large calls to new processes, and watches their memory and the small calls beside them."""

import asyncio
import multiprocessing
import os
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, takewhile
from multiprocessing.pool import Pool
from pathlib import Path

from cost.failure import Failure
from harness.paths import ROOT
from harness.processes import Process, Processes, Word

from .client import PATIENCE_SECONDS, Reply, call_request, get_request
from .fleet import Fleet, skill_files, start_fleet
from .large_cases import MIB, LargeCalls, contracts
from .load import all_at_once, open_loop
from .outcomes import tally

SMALL_SKILL = "bench.trivial"
SMALL_RATE = 100
WARM_UP_SECONDS = 0.3
# Work can go on after its call has been answered.
AFTERMATH_SECONDS = 1
CPU_SECONDS_CAP = 90
# The load and the source yield their cores, so that they are not what delays the small calls.
LOAD_NICENESS = 10


@dataclass(frozen=True)
class SmallCalls:
    quiet: list[Reply]
    beside: list[Reply]


class Memory:
    """The peak resident size of a process. It is sampled, since one that dies at its cap can no longer be asked."""

    def __init__(self, process: Process) -> None:
        self.process = process
        self.idle_mib = process.memory_kb("VmHWM") / 1024
        self.peak_mib = self.idle_mib

    def sample(self) -> None:
        self.peak_mib = max(self.peak_mib, self.process.memory_kb("VmHWM") / 1024)


@dataclass(frozen=True)
class Run:
    large: list[Reply]
    skill: SmallCalls
    healthz: SmallCalls
    router: Memory
    worker: Memory
    # The exit status of each process that did not last, by its name.
    deaths: dict[str, int]

    @property
    def seconds(self) -> float:
        return max(reply.ended for reply in self.large) - min(reply.sent for reply in self.large)


def start_source(processes: Processes, reply: bytes) -> str:
    file = processes.folder / "reply.json"
    file.write_bytes(reply)
    command: list[Word] = ["nice", "-n", LOAD_NICENESS, sys.executable, Path(__file__).parent / "source.py", file]
    source = processes.start("source", *command, env={"PYTHONPATH": str(ROOT / "tests")})
    return f"http://{source.address()}/"


async def observe(fleet: Fleet, sender: Pool, requests: list[bytes], quiet_seconds: float) -> Run:
    is_over = asyncio.Event()

    def until_over() -> Iterator[float]:
        return takewhile(lambda _: not is_over.is_set(), count(0, 1 / SMALL_RATE))

    skill = asyncio.create_task(open_loop(fleet.port, call_request(SMALL_SKILL), until_over()))
    healthz = asyncio.create_task(open_loop(fleet.port, get_request("/healthz"), until_over()))
    await asyncio.sleep(WARM_UP_SECONDS)
    quiet_start = time.monotonic()
    await asyncio.sleep(quiet_seconds)
    quiet_end = time.monotonic()

    router = Memory(fleet.router.process)
    worker = Memory(fleet.worker)
    sending = sender.apply_async(all_at_once, (fleet.port, requests))
    end = None
    while end is None or time.monotonic() < end:
        await asyncio.sleep(0.05)
        router.sample()
        worker.sample()
        if end is None and sending.ready():
            end = time.monotonic() + AFTERMATH_SECONDS
        if end is None and time.monotonic() > quiet_end + 2 * PATIENCE_SECONDS:
            raise Failure("the process that sends the large calls did not report")
    is_over.set()
    large = sending.get()
    large_start = min(reply.sent for reply in large)

    def divide(replies: list[Reply]) -> SmallCalls:
        quiet = [reply for reply in replies if quiet_start <= reply.sent and reply.ended <= quiet_end]
        if not quiet or not all(reply.is_ok for reply in quiet):
            raise Failure(f"small calls failed before any large one was sent: {tally(quiet)}")
        return SmallCalls(quiet, beside=[reply for reply in replies if reply.ended >= large_start])

    skill_calls = divide(await skill)
    healthz_calls = divide(await healthz)
    statuses = {"router": fleet.router.process.poll(), "worker": fleet.worker.poll()}
    deaths = {name: status for name, status in statuses.items() if status is not None}
    return Run(large, skill_calls, healthz_calls, router, worker, deaths)


def run_large_calls(large: LargeCalls, quiet_seconds: float, memory_mib: int) -> Run:
    caps: list[Word] = ["prlimit", f"--data={memory_mib * MIB}", f"--cpu={CPU_SECONDS_CAP}", "--core=0"]
    requests = [call_request(large.skill, large.arguments)] * large.calls
    with Processes() as processes, multiprocessing.get_context("spawn").Pool(1) as sender:
        # The small skill has a file of its own, so it shares the router and the worker but no Python interpreter.
        files = skill_files("bounded.py", "bulky.py")
        for contract in contracts(start_source(processes, large.source_reply)):
            files[f"{contract['name']}.contract.json"] = contract
        fleet = start_fleet(processes, files, [SMALL_SKILL, "bench.count", "bench.fetch"], launcher=caps)
        fleet.worker.until(lambda: fleet.router.get(f"/v1/skills/{large.skill}").is_success, large.skill)
        sender.apply(os.nice, (LOAD_NICENESS,))
        return asyncio.run(observe(fleet, sender, requests, quiet_seconds))
