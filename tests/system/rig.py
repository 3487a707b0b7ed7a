"""Real processes on loopback, and the plain ways to talk to them."""

import os
import random
import re
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx

ROOT = Path(__file__).resolve().parents[2]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
SKILLWAY = Path(os.environ.get("SKILLWAY_BIN", TARGET / "debug/skillway")).resolve()
EXAMPLES = SKILLWAY.parent / "examples"
# As in the image, python3 has the SDK, and nothing else is set.
BASE_ENVIRONMENT = {
    "PATH": os.pathsep.join([str(Path(sys.executable).parent), str(ROOT / ".tools/bin"), os.environ["PATH"]])
}
# Below the ports that the system hands out, so that no connection takes one before its server starts.
# Each process of a parallel run has its own.
LANE = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
UNTRIED_PORTS = random.sample(range(20000 + LANE, 32000, 8), 1000)


def free_port():
    while True:
        port = UNTRIED_PORTS.pop()
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def until(condition, patience=45):
    deadline = time.monotonic() + patience
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def run(*command, status=0, cwd=None, timeout=120, **variables):
    """Runs a command to its end, which must come with `status`."""
    environment = BASE_ENVIRONMENT | variables
    ran = subprocess.run(command, capture_output=True, text=True, timeout=timeout, cwd=cwd, env=environment)
    assert ran.returncode == status, f"exit {ran.returncode}\n{ran.stdout}{ran.stderr}"
    return ran


def get(url, key=None, **params):
    """The response, or one with the status 599 if nothing listens yet."""
    try:
        headers = {"authorization": f"Bearer {key}"} if key else {}
        return httpx.get(url, params=params, headers=headers, trust_env=False)
    except httpx.TransportError:
        return httpx.Response(599)


class Process(subprocess.Popen):
    def __init__(self, log, command, variables):
        self.log = log
        with log.open("w") as output:
            super().__init__(command, cwd=log.parent, env=BASE_ENVIRONMENT | variables, stdout=output, stderr=output)

    def address(self):
        def listening():
            assert self.poll() is None, self.log.read_text()
            return re.search(r"(?<!: worker )listening on\D*(127\.0\.0\.1:\d+)\s", self.log.read_text(), re.IGNORECASE)

        return until(listening)[1]


class Processes:
    """Calling it starts a process in `folder`. All of them end with the block, which prints their logs."""

    def __init__(self, folder):
        self.folder, self.started = folder, []

    def __call__(self, name, *command, **variables):
        self.started.append(Process(self.folder / f"{name}.log", command, variables))
        return self.started[-1]

    def etcd(self, name="etcd"):
        """The URL of a new etcd of one member."""
        client, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        urls = ["--listen-client-urls", client, "--advertise-client-urls", client, "--listen-peer-urls", peer]
        self(name, "etcd", "--data-dir", self.folder / name, *urls)
        until(lambda: get(f"{client}/health").status_code == 200)
        return client

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in reversed(self.started):
            process.kill()
            process.wait()
            print(f"--- {process.log.name}\n{process.log.read_text()[-3000:]}")
