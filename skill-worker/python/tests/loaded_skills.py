"""Skills that hang until they are released, or that take or give a lot of data."""

import asyncio
import atexit
import threading
import time
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator

from skillway import File, Health, _large_arguments, _occupancy, _process, skill

# The real waits would only make the tests slow.
_occupancy.GRACE_S = 0.05
_large_arguments.LONGEST_TURN_S = 0.2
_process.EXIT_HANDLERS_S = 0.5

begun = []
released = threading.Event()


def hang(name: str) -> None:
    begun.append(name)
    released.wait()


def degraded():
    return Health.degraded("feed_down", lost=["feed"])


skill(name="brief", timeout_ms=1)(hang)
skill(name="witness", timeout_ms=1)(hang)
skill(name="patient", timeout_ms=600_000)(hang)
skill(name="job", job={})(hang)
skill(name="checked", timeout_ms=1, health=degraded, capabilities=["feed", "cache"])(hang)


@skill(timeout_ms=1)
async def async_write(name: str) -> None:
    await asyncio.Event().wait()


@skill(timeout_ms=1)
def blocks_exit(name: str) -> None:
    atexit.register(released.wait)
    hang(name)


@skill
def count_begun(name: str) -> int:
    return begun.count(name)


@skill
def release() -> None:
    released.set()


def wait_for_go(value=None):
    Path("waiting").touch()
    while not Path("go").exists():
        time.sleep(0.01)
    return value


@skill(timeout_ms=1)
def overdue() -> str:
    return wait_for_go("late")


@skill
async def block_loop() -> None:
    wait_for_go()


async def ping() -> str:
    return "pong"


for number in range(4):
    skill(name=f"ping_{number}")(ping)


@skill
def slow_to_decode(text: Annotated[str, AfterValidator(wait_for_go)]) -> int:
    return len(text)


@skill
def total(numbers: list[int]) -> int:
    return sum(numbers)


@skill
async def async_total(numbers: list[int]) -> int:
    return sum(numbers)


@skill
def text(size: int) -> str:
    return "x" * size


@skill
async def attachment(size: int) -> File:
    return File(bytes(size))
