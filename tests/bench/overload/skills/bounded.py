"""Writes whose capacity has three different bounds, and a trivial skill that shares their process."""

import asyncio
import itertools
import time

from skillway import skill

TIMEOUT_MS = 2000
POOL_SIZE = 10

_pool = asyncio.Semaphore(POOL_SIZE)
# With equal times, the threads would finish in waves, and a window's count would depend on where it cut them.
_sleep_seconds = itertools.cycle([0.40, 0.30, 0.45, 0.35, 0.50])


@skill(domain="bench", timeout_ms=TIMEOUT_MS)
def threads() -> bool:
    """Holds a thread for 400 ms on average."""
    time.sleep(next(_sleep_seconds))
    return True


@skill(domain="bench", timeout_ms=TIMEOUT_MS)
async def pool() -> bool:
    """Waits for one of ten connections, and holds it for 100 ms."""
    async with _pool:
        await asyncio.sleep(0.1)
    return True


@skill(domain="bench", timeout_ms=TIMEOUT_MS)
def cpu() -> bool:
    """Computes for 10 ms."""
    # Counted in CPU time rather than in rounds, so that capacity does not drift with the processor's speed.
    end = time.thread_time() + 0.01
    while time.thread_time() < end:
        sum(number * number for number in range(1000))
    return True


@skill(domain="bench", effect="read", timeout_ms=TIMEOUT_MS)
def trivial() -> bool:
    """Answers at once."""
    return True
