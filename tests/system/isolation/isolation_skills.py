"""Skills whose calls wait at a gate until a test lets them through."""

import asyncio
import threading
import time

from skillway import skill

LONGER_THAN_ANY_TEST_MS = 600_000
COMMON = {"domain": "t", "version": "1", "timeout_ms": LONGER_THAN_ANY_TEST_MS}


class Gate:
    def __init__(self) -> None:
        self.started: list[str] = []
        self.passes = threading.Semaphore(0)
        self.is_open = False

    def wait(self, label: str) -> str:
        self.started.append(label)
        self.passes.acquire()
        if self.is_open:
            self.passes.release()
        return label

    def open(self) -> None:
        self.is_open = True
        self.passes.release()


gate = Gate()


@skill(**COMMON, effect="read")
def read(label: str) -> str:
    return gate.wait(label)


@skill(**COMMON, effect="write")
def write(label: str) -> str:
    return gate.wait(label)


@skill(**COMMON, effect="read", fallback=[{"value": "the fallback"}])
def read_with_fallback(label: str) -> str:
    return gate.wait(label)


@skill(**COMMON, effect="read")
async def read_async(label: str) -> str:
    own_gate = gate
    own_gate.started.append(label)
    while not own_gate.is_open:
        await asyncio.sleep(0.25)
    return label


def brief_write(label: str) -> str:
    gate.started.append(label)
    time.sleep(0.02)
    return label


for name in ("first", "second", "third", "fourth"):
    skill(**COMMON, name=name, effect="write")(brief_write)


@skill(**COMMON, effect="read")
def started() -> list[str]:
    """The labels of the calls that have come to the gate, in that order."""
    return list(gate.started)


@skill(**COMMON)
def let_one_through() -> None:
    gate.passes.release()


@skill(**COMMON)
def open_gate() -> None:
    gate.open()


@skill(**COMMON)
def renew_gate() -> None:
    global gate
    gate.open()
    gate = Gate()
