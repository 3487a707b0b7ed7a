"""Processes on loopback, and what the kernel has counted for them."""

import os
import random
import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx

ROOT = Path(__file__).resolve().parents[3]
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
SKILLWAY = Path(os.environ.get("SKILLWAY_BIN", TARGET / "release/skillway")).resolve()
EXAMPLES = SKILLWAY.parent / "examples"
CORES = sorted(os.sched_getaffinity(0))
PATIENCE_SECONDS = 60
HTTP = httpx.Client(trust_env=False, timeout=PATIENCE_SECONDS)
# Below the ports that the system hands out, so that no connection takes one before its server starts.
UNTRIED_PORTS = random.sample(range(20000, 32000), 5000)


class Failure(Exception):
    """The figures of this run could not be trusted."""


def free_port() -> int:
    while True:
        port = UNTRIED_PORTS.pop()
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def is_open(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Process:
    def __init__(self, log: Path, command: list[str], variables: dict[str, str]) -> None:
        # Settings in the user's shell would make the defaults something else.
        kept = {name: value for name, value in os.environ.items() if not name.startswith(("SKILLWAY_", "OTEL_"))}
        environment = {name: value for name, value in kept.items() if not name.lower().endswith("_proxy")} | variables
        with log.open("w") as output:
            self.child = subprocess.Popen(command, cwd=log.parent, env=environment, stdout=output, stderr=output)
        self.log = log

    def until(self, what: str, condition: Callable[[], bool], pause: float = 0.02) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            if self.child.poll() is not None or time.monotonic() > deadline:
                raise Failure(f"gave up waiting until {self.log.stem} {what}\n{self.log.read_text()[-2000:]}")
            time.sleep(pause)

    def listening(self, port: int) -> "Process":
        self.until("listens", lambda: is_open(port))
        return self

    def cpu_seconds(self) -> float:
        """User and system time of all its threads."""
        # The id that clock_getcpuclockid(3) gives. /proc counts only in steps of 10 ms.
        return time.clock_gettime(~self.child.pid << 3 | 2)

    def peak_megabytes(self) -> float:
        return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.child.pid}/status").read_text())[0]) / 1024

    def drain(self) -> None:
        self.child.terminate()
        self.child.wait(PATIENCE_SECONDS)

    def kill(self) -> None:
        self.child.kill()
        self.child.wait()


class Stage(ExitStack):
    """A scratch folder, and the processes that end with it."""

    def __init__(self) -> None:
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="skillway-cost-")))

    def start(self, name: str, *command: object, **variables: str) -> Process:
        """Starts it on this program's own core, with the load."""
        process = Process(self.folder / f"{name}.log", [str(word) for word in command], variables)
        self.callback(process.kill)
        return process

    def start_proxy(self, name: str, *command: object, **variables: str) -> Process:
        """Starts it on the core that is kept for the contender. Tokio then makes one worker thread."""
        return self.start(name, "taskset", "--cpu-list", CORES[-1], *command, **variables)
