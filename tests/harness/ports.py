"""Ports for programs that cannot be told to pick their own, or that must come back on the same one."""

import os
import random
import socket
from contextlib import suppress

# Below the ports that the system hands out, so that no connection takes one before its server starts.
_PORTS = range(20000, 32000)
# Each process of a parallel run has a share of its own.
_SHARES = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))
_OWN_SHARE = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))

_untried = list(_PORTS[_OWN_SHARE::_SHARES])
random.shuffle(_untried)


def free_port() -> int:
    while True:
        port = _untried.pop()
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def free_address() -> str:
    return f"127.0.0.1:{free_port()}"


def is_open(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
