"""Starts calls in batches while they are cheap, and one at a time while threads fight for the interpreter.

A batch of calls that compute would share the interpreter from their first moment, and all end late together. A router
would then take that for the skill's own latency, and go on sending as many.
"""

import asyncio
import time
from collections.abc import Callable
from itertools import islice

# If the event loop is kept from running for this long in one turn, other threads are busy.
CROWDED_S = 0.003
LONGEST_PAUSE_S = 0.02
# A batch that takes every waiting call shows nothing of that, so the size is found afresh this often.
FORGET_AFTER_S = 0.25


class Intake:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        # What starts each call, by its id. The oldest is first.
        self._waiting: dict[int, Callable[[], None]] = {}
        self._batch_size = 1
        self._forget_at = 0.0
        self._is_due = False

    def add(self, call_id: int, start: Callable[[], None]) -> None:
        self._waiting[call_id] = start

    def withdraw(self, call_id: int) -> None:
        self._waiting.pop(call_id, None)

    def clear(self) -> None:
        self._waiting.clear()

    def start_waiting(self) -> None:
        """Starts one batch now, and another in each later turn of the event loop."""
        if self._is_due:
            return
        now = time.monotonic()
        if now >= self._forget_at:
            self._batch_size = 1
            self._forget_at = now + FORGET_AFTER_S
        self._start_batch()

    def _start_batch(self) -> None:
        for call_id in list(islice(self._waiting, self._batch_size)):
            self._waiting.pop(call_id)()
        self._is_due = bool(self._waiting)
        if self._is_due:
            self._loop.call_soon(self._go_on, _time_not_running())

    def _go_on(self, not_running_before: float) -> None:
        kept_waiting_s = _time_not_running() - not_running_before
        if kept_waiting_s > CROWDED_S:
            self._batch_size = 1
            # The calls that have started get as long again to themselves.
            self._loop.call_later(min(kept_waiting_s, LONGEST_PAUSE_S), self._start_batch)
        else:
            self._batch_size += min(self._batch_size, len(self._waiting))
            self._start_batch()


def _time_not_running() -> float:
    """A clock that goes only while this thread is off the CPU."""
    return time.monotonic() - time.thread_time()
