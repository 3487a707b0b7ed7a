"""Sets a worker's lifespans up, tries again if that fails, and tears them down."""

import asyncio
import logging
import traceback
from collections.abc import Sequence
from typing import Any

from ._lifespan import Lifespan
from ._redaction import without_groups, without_secrets

log = logging.getLogger("skillway")

FIRST_PAUSE_S = 0.5
LONGEST_PAUSE_S = 30.0
TEAR_DOWN_S = 5.0


class _Holder:
    """Holds one lifespan open. It has a task of its own, since a task group must end in the task that began it."""

    def __init__(self, lifespan: Lifespan[Any]) -> None:
        self._lifespan = lifespan
        self._task: asyncio.Task[None] | None = None
        self._released = asyncio.Event()
        self.is_up = asyncio.Event()
        self.problem = f"starting; the set-up of {lifespan.name} has not finished"

    def start(self, failed: asyncio.Event) -> None:
        self._task = asyncio.create_task(self._keep_up(failed))

    async def _keep_up(self, failed: asyncio.Event) -> None:
        pause_s = FIRST_PAUSE_S
        while True:
            try:
                await self._hold()
            except (Exception, SystemExit, asyncio.CancelledError) as error:
                self._report(without_groups(error)[0])
                failed.set()
            if self._released.is_set():
                return
            await asyncio.sleep(pause_s)
            pause_s = min(2 * pause_s, LONGEST_PAUSE_S)

    async def _hold(self) -> None:
        async with self._lifespan._held_by_worker():
            self.is_up.set()
            try:
                await self._released.wait()
            finally:
                self.is_up.clear()

    def _report(self, error: BaseException) -> None:
        is_leaving = self._released.is_set()
        if is_leaving and isinstance(error, asyncio.CancelledError):
            return
        summary = f"the {'tear-down' if is_leaving else 'set-up'} of {self._lifespan.name} failed"
        problem = without_secrets(f"{summary}: {type(error).__name__}: {error}")
        # The same failure at every try would fill the log.
        if problem != self.problem:
            log.error("%s\n%s", summary, without_secrets(traceback.format_exc().rstrip()))
        self.problem = problem

    async def release(self) -> None:
        if self._task is None:
            return
        self._released.set()
        if not self.is_up.is_set():
            self._task.cancel()
        _, unfinished = await asyncio.wait([self._task], timeout=TEAR_DOWN_S)
        if unfinished:
            log.error("the tear-down of %s did not finish in %.0f s", self._lifespan.name, TEAR_DOWN_S)


class Upkeep:
    def __init__(self, lifespans: Sequence[Lifespan[Any]]) -> None:
        self._holders = [_Holder(lifespan) for lifespan in lifespans]
        self.settled = asyncio.Event()
        """Set once every set-up has finished, or one has failed."""

    @property
    def problem(self) -> str | None:
        """Why no skill can be served, if that is so."""
        return next((holder.problem for holder in self._holders if not holder.is_up.is_set()), None)

    async def set_up(self) -> None:
        """Goes in order, so that a lifespan can use an earlier one. It returns once all are up."""
        for holder in self._holders:
            holder.start(failed=self.settled)
            await holder.is_up.wait()
        self.settled.set()

    async def tear_down(self) -> None:
        for holder in reversed(self._holders):
            await holder.release()
