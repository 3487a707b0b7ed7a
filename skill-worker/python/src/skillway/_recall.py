"""Recent answers by attempt id, so that another router can finish a call whose own has died."""

import asyncio
import time
from collections import OrderedDict
from typing import Any

from ._wire import message
from ._worker import Running

KEEP_FOR_S = 3600
MAX_BYTES = 64 << 20
# Roughly what an answer costs besides its message.
ENTRY_BYTES = 400


class RecentAnswers:
    def __init__(self) -> None:
        self._running: dict[str, Running] = {}
        # When each ended, and its encoded InvokeResponse. The oldest is first.
        self._answers: OrderedDict[str, tuple[float, bytes]] = OrderedDict()
        self._bytes = 0

    def keep(self, attempt: str, running: Running) -> None:
        self._running[attempt] = running
        running.answer.add_done_callback(lambda task: self._end(attempt, task))

    def cancel(self, attempt: str) -> None:
        if running := self._running.get(attempt):
            running.cancel()

    def _end(self, attempt: str, task: "asyncio.Task[Any]") -> None:
        self._running.pop(attempt, None)
        if task.cancelled() or task.exception() or attempt in self._answers:
            return
        encoded = task.result().SerializeToString()
        self._answers[attempt] = (time.monotonic(), encoded)
        self._bytes += ENTRY_BYTES + len(encoded)
        self._forget_old()

    def _forget_old(self) -> None:
        while self._answers:
            ended, encoded = next(iter(self._answers.values()))
            if self._bytes <= MAX_BYTES and time.monotonic() - ended <= KEEP_FOR_S:
                return
            self._answers.popitem(last=False)
            self._bytes -= ENTRY_BYTES + len(encoded)

    async def recall(self, attempt: str) -> Any | None:
        """Waits for an attempt that is still running."""
        if running := self._running.get(attempt):
            return await asyncio.shield(running.answer)
        self._forget_old()
        if attempt not in self._answers:
            return None
        return message("InvokeResponse").FromString(self._answers[attempt][1])
