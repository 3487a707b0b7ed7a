"""Paces the decoding of large arguments, so that probes and small calls get through between them.

Threads alone would not do it: pydantic holds the interpreter's lock for the whole of a decoding, so a burst of them
would starve the event loop from any thread.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

LARGE_BYTES = 64 << 10
# The pause after a decoding, as a share of the time that it took.
PAUSE_SHARE = 0.25
LONGEST_PAUSE_S = 0.1
# An author's validator may hang, and must not keep the turn from other skills.
LONGEST_TURN_S = 5.0

# There is one for the process, like the interpreter's lock.
_decoding = asyncio.Lock()


@asynccontextmanager
async def turn_to_decode() -> AsyncIterator[None]:
    """The pause delays only the next decoding, so a lone call pays nothing for it."""
    await _decoding.acquire()
    loop = asyncio.get_running_loop()
    started = loop.time()
    is_over = loop.create_future()
    is_over.add_done_callback(lambda _: _decoding.release())
    # Whichever timer is first ends the turn, since a second `cancel` does nothing.
    loop.call_later(LONGEST_TURN_S, is_over.cancel)
    try:
        yield
    finally:
        pause_s = min(PAUSE_SHARE * (loop.time() - started), LONGEST_PAUSE_S)
        loop.call_later(pause_s, is_over.cancel)
