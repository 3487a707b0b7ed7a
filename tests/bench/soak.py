"""Whether a router's memory and file descriptors stay flat while workers come and go. Linux only.

    .venv/bin/python tests/bench/soak.py [--minutes 20] [--rate 30]

It needs etcd on PATH, and the binary that SKILLWAY_BIN names (target/release/skillway by default) with
examples/lab_worker beside it. It exits with 1 if either grows, or if a call fails.
"""

import argparse
import http.client
import itertools
import json
import os
import random
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from collections import Counter, deque
from contextlib import ExitStack, closing, suppress
from pathlib import Path

SKILLWAY = Path(os.environ.get("SKILLWAY_BIN", Path(__file__).parents[2] / "target/release/skillway")).resolve()
SKILLS = [f"soak.skill_{number}" for number in range(10)]
WORKERS = 3
CHURN_EVERY_S = 3
# The last quarter's median may be this far above the second's. The first quarter is warm-up.
MEMORY_SLACK = 1.05
DESCRIPTOR_SLACK = 3


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


def post(address: str, path: str, body: object, headers: dict[str, str]) -> bytes:
    with closing(http.client.HTTPConnection(address, timeout=60)) as connection:
        connection.request("POST", path, json.dumps(body), headers)
        return connection.getresponse().read()


def call(address: str, number: int) -> str:
    """Makes one call on a new connection, in a new session, and tells how it went."""
    skill, is_mistaken = SKILLS[number % len(SKILLS)], number % 11 == 0
    arguments = {"twon" if is_mistaken else "town": str(uuid.uuid4())}
    headers = {"x-session-id": str(uuid.uuid4()), "content-type": "application/json"}
    if number % 7 == 0:
        headers["idempotency-key"] = str(uuid.uuid4())
    door = "mcp" if number % 3 == 0 else "http"
    if door == "mcp":
        headers["accept"] = "application/json, text/event-stream"
        request = {"jsonrpc": "2.0", "id": number, "method": "tools/call"}
        reply = post(address, "/mcp", request | {"params": {"name": skill, "arguments": arguments}}, headers)
    else:
        reply = post(address, f"/v1/skills/{skill}/call", arguments, headers)
    if (b"invalid_parameters" if is_mistaken else b"temperature") in reply:
        return f"{door} {'refused, as it should be' if is_mistaken else 'ok'}"
    return f"FAILED {door} {reply[:120]!r}"


class Fleet(ExitStack):
    """etcd, a router and some workers, which all end with the block."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder, self.address, self.etcd = folder, free_address(), f"http://{free_address()}"
        self.workers: deque[subprocess.Popen[bytes]] = deque()

    def start(self, *command: str | Path) -> subprocess.Popen[bytes]:
        variables = {"PATH": os.environ["PATH"], "LAB_CONTRACTS": "contracts.json", "LAB_BARE": "1"}
        with (self.folder / f"{Path(command[0]).name}.log").open("a") as log:
            process = subprocess.Popen(command, cwd=self.folder, env=variables, stdout=log, stderr=log)
        self.callback(process.wait)
        self.callback(process.kill)
        return process

    def add_worker(self) -> None:
        self.workers.append(self.start(SKILLWAY.parent / "examples/lab_worker", "--etcd", self.etcd))

    def up(self) -> int:
        """Returns the router's process id once calls succeed."""
        schema = {"type": "object", "properties": {"town": {"type": "string"}}}
        common = {"domain": "soak", "version": "1.0.0", "effect": "read", "input_schema": schema}
        contracts = [common | {"name": skill.removeprefix("soak.")} for skill in SKILLS]
        (self.folder / "contracts.json").write_text(json.dumps([contracts]))
        (self.folder / "router.toml").write_text("call_log = { max_mb = 1, keep = 2 }")
        urls = ["--listen-client-urls", self.etcd, "--advertise-client-urls", self.etcd]
        self.start("etcd", "--data-dir", "etcd", *urls, "--listen-peer-urls", f"http://{free_address()}")
        files = ["--config", "router.toml", "--call-log", "calls.jsonl"]
        router = self.start(SKILLWAY, "router", "--listen", self.address, "--etcd", self.etcd, *files)
        for _ in range(WORKERS):
            self.add_worker()
        for _ in range(120):
            time.sleep(0.5)
            with suppress(OSError):
                if call(self.address, 1) == "http ok":
                    return router.pid
        sys.exit(f"the fleet did not start:\n{(self.folder / f'{SKILLWAY.name}.log').read_text()}")

    def replace_oldest_worker(self, how: signal.Signals) -> None:
        self.add_worker()
        oldest = self.workers.popleft()
        oldest.send_signal(how)
        oldest.wait()


def sample(pid: int) -> tuple[float, int]:
    """Resident memory in MB, without the pages of the program's own file, and open descriptors."""
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status["RssAnon"].split()[0]) / 1000, len(os.listdir(f"/proc/{pid}/fd"))


def medians(samples: list[tuple[float, int]], parts: int) -> list[tuple[float, float]]:
    cuts = [len(samples) * part // parts for part in range(parts + 1)]
    spans = [samples[start:end] for start, end in itertools.pairwise(cuts)]
    return [(statistics.median(s[0] for s in span), statistics.median(s[1] for s in span)) for span in spans]


def soak(fleet: Fleet, minutes: float, rate: float) -> bool:
    router, done, chance = fleet.up(), threading.Event(), random.Random(0)
    outcomes: Counter[str] = Counter()
    ends: Counter[str] = Counter()

    def load() -> None:
        for number in itertools.count():
            began = time.monotonic()
            try:
                outcomes[call(fleet.address, number)] += 1
            except (OSError, http.client.HTTPException) as error:
                outcomes[f"FAILED {error!r}"] += 1
            if done.wait(began + 1 / rate - time.monotonic()):
                return

    def churn() -> None:
        while not done.wait(CHURN_EVERY_S):
            how = chance.choice([signal.SIGTERM, signal.SIGKILL])
            fleet.replace_oldest_worker(how)
            ends[how.name] += 1

    threads = [threading.Thread(target=job) for job in (load, churn)]
    samples, deadline = [], time.monotonic() + 60 * minutes
    try:
        for thread in threads:
            thread.start()
        while time.monotonic() < deadline:
            samples.append(sample(router))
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
    with tempfile.TemporaryDirectory() as folder, Fleet(Path(folder)) as fleet:
        return 0 if soak(fleet, flags.minutes, flags.rate) else 1


if __name__ == "__main__":
    sys.exit(main())
