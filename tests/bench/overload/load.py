"""When requests are sent: on a schedule, one after another, or all at once."""

import asyncio
import random
import time
from collections.abc import Iterable

from .client import Client, Reply


def random_schedule(rate: float, seconds: float, seed: int) -> list[float]:
    """Even spacing would let one caller always arrive just before another."""
    generator = random.Random(seed)
    return sorted(generator.uniform(0, seconds) for _ in range(round(rate * seconds)))


async def open_loop(port: int, request: bytes, schedule: Iterable[float]) -> list[Reply]:
    """Sends at each time in `schedule`, in seconds from now, whether or not earlier requests have been answered."""
    start = time.monotonic()
    calls = []
    with Client(port) as client:
        for due in schedule:
            wait = start + due - time.monotonic()
            if wait > 0:
                await asyncio.sleep(wait)
            calls.append(asyncio.create_task(client.send(request)))
        # `gather` would hold up the loop while it went through thousands of finished calls.
        return [await call for call in calls]


async def closed_loop(port: int, request: bytes, seconds: float) -> list[Reply]:
    """Sends each request when the one before it has been answered."""
    end = time.monotonic() + seconds
    replies = []
    with Client(port) as client:
        while time.monotonic() < end:
            replies.append(await client.send(request))
    return replies


def all_at_once(port: int, requests: list[bytes]) -> list[Reply]:
    async def send() -> list[Reply]:
        with Client(port) as client:
            # Otherwise the listener's backlog would spread the requests out.
            await client.connect_ahead(len(requests))
            return await asyncio.gather(*map(client.send, requests))

    return asyncio.run(send())
