"""Waiting for a condition under a deadline."""

import time
from collections.abc import Callable
from typing import TypeVar

# In seconds. Generous, because it is reached only when something is broken.
PATIENCE = 45

Found = TypeVar("Found")


class GaveUp(AssertionError):
    """What was waited for did not come. It is no TimeoutError, which would pass for a socket's error."""


def until(
    condition: Callable[[], Found | None],
    what: str = "a condition",
    *,
    patience: float = PATIENCE,
    pause: float = 0.05,
) -> Found:
    """The first value of `condition` that is true."""
    deadline = time.monotonic() + patience
    while not (found := condition()):
        if time.monotonic() > deadline:
            raise GaveUp(f"gave up waiting for {what} after {patience} s")
        time.sleep(pause)
    return found
