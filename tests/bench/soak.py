"""Whether a router's memory and file descriptors stay flat while workers come and go. Linux only.

    PYTHONPATH=tests .venv/bin/python tests/bench/soak.py [--minutes 20] [--rate 30]

It needs etcd on PATH, and the binary that SKILLWAY_BIN names (target/release/skillway by default) with
examples/lab_worker beside it. It exits with 1 if either grows, or if a call fails.
"""

import argparse
import http.client
import itertools
import os
import random
import signal
import statistics
import sys
import threading
import time
import uuid
from collections import Counter, deque

from harness.client import Door
from harness.contracts import contract
from harness.etcd import Etcd
from harness.paths import default_to_release_build
from harness.processes import Process, Processes
from harness.router import Router
from harness.workers import start_lab_worker

SKILLS = [f"soak.skill_{number}" for number in range(10)]
WORKERS = 3
CHURN_EVERY_S = 3
# The last quarter's median may be this far above the second's. The first quarter is warm-up.
MEMORY_SLACK = 1.05
DESCRIPTOR_SLACK = 3


def call(router: Router, number: int) -> str:
    """Makes one call on a new connection, in a new session, and tells how it went."""
    skill = SKILLS[number % len(SKILLS)]
    is_mistaken = number % 11 == 0
    arguments = {"twon" if is_mistaken else "town": str(uuid.uuid4())}
    headers = {"x-session-id": str(uuid.uuid4())}
    if number % 7 == 0:
        headers["idempotency-key"] = str(uuid.uuid4())
    door: Door = "mcp" if number % 3 == 0 else "http"
    reply = router.call(skill, arguments, door, headers=headers)
    if is_mistaken and reply.get("error") == "invalid_parameters":
        return f"{door} refused, as it should be"
    if not is_mistaken and "temperature" in reply.get("result", {}):
        return f"{door} ok"
    return f"FAILED {door} {str(reply)[:120]}"


class Fleet:
    """etcd, a router and some workers, through which calls succeed."""

    def __init__(self, processes: Processes) -> None:
        self.processes = processes
        self.etcd = Etcd(processes)
        config = "call_log = { max_mb = 1, keep = 2 }"
        self.router = Router(processes, *self.etcd.flags, config=config, log_calls=True, keep_alive=False)
        self.workers: deque[Process] = deque()
        for _ in range(WORKERS):
            self.add_worker()
        self.router.wait_until_callable(SKILLS[0])

    def add_worker(self) -> None:
        schema = {"type": "object", "properties": {"town": {"type": "string"}}}
        contracts = [contract(skill, effect="read", input_schema=schema) for skill in SKILLS]
        self.workers.append(start_lab_worker(self.processes, contracts, *self.etcd.flags, bare=True))

    def replace_oldest_worker(self, how: signal.Signals) -> None:
        self.add_worker()
        oldest = self.workers.popleft()
        oldest.send_signal(how)
        oldest.wait()


def sample(process: Process) -> tuple[float, int]:
    """Resident memory in MB, without the pages of the program's own file, and open descriptors."""
    return process.memory_kb("RssAnon") / 1000, len(os.listdir(f"/proc/{process.pid}/fd"))


def medians(samples: list[tuple[float, int]], parts: int) -> list[tuple[float, float]]:
    cuts = [len(samples) * part // parts for part in range(parts + 1)]
    spans = [samples[start:end] for start, end in itertools.pairwise(cuts)]
    return [(statistics.median(s[0] for s in span), statistics.median(s[1] for s in span)) for span in spans]


def soak(fleet: Fleet, minutes: float, rate: float) -> bool:
    done = threading.Event()
    chance = random.Random(0)
    outcomes: Counter[str] = Counter()
    ends: Counter[str] = Counter()

    def load() -> None:
        for number in itertools.count():
            began = time.monotonic()
            try:
                outcomes[call(fleet.router, number)] += 1
            except (OSError, http.client.HTTPException, KeyError, ValueError) as error:
                outcomes[f"FAILED {error!r}"] += 1
            if done.wait(began + 1 / rate - time.monotonic()):
                return

    def churn() -> None:
        while not done.wait(CHURN_EVERY_S):
            how = chance.choice([signal.SIGTERM, signal.SIGKILL])
            fleet.replace_oldest_worker(how)
            ends[how.name] += 1

    threads = [threading.Thread(target=job) for job in (load, churn)]
    samples = []
    deadline = time.monotonic() + 60 * minutes
    try:
        for thread in threads:
            thread.start()
        while time.monotonic() < deadline:
            samples.append(sample(fleet.router.process))
            time.sleep(1)
    finally:
        done.set()
        for thread in threads:
            thread.join()

    print("to minute  memory MB  descriptors  (medians of a sample a second)")
    for tenth, (memory, descriptors) in enumerate(medians(samples, 10), 1):
        print(f"{minutes * tenth / 10:9.1f}  {memory:9.1f}  {descriptors:11.0f}")
    print(f"workers replaced: {dict(ends)}\ncalls: {dict(outcomes)}")
    _, early, _, late = medians(samples, 4)
    flat = {"memory": late[0] <= early[0] * MEMORY_SLACK, "descriptors": late[1] <= early[1] + DESCRIPTOR_SLACK}
    for (name, is_flat), before, after in zip(flat.items(), early, late, strict=True):
        print(
            f"{name}: {before:.1f} in the second quarter, {after:.1f} in the last: {'flat' if is_flat else 'GROWING'}"
        )
    return all(flat.values()) and not any(outcome.startswith("FAILED") for outcome in outcomes)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--rate", type=float, default=30, help="calls a second, at most")
    flags = parser.parse_args()
    if flags.minutes < 0.25 or flags.rate <= 0:
        parser.error("--minutes must be at least 0.25, and --rate above 0")
    default_to_release_build()
    with Processes() as processes:
        return 0 if soak(Fleet(processes), flags.minutes, flags.rate) else 1


if __name__ == "__main__":
    sys.exit(main())
