"""The calls that take up a skill's limit, and which of them are stuck."""

import asyncio
import logging
from collections.abc import Mapping
from typing import Any

from ._call import Health

log = logging.getLogger("skillway")

GRACE_S = 5.0
DEFAULT_TIMEOUT_S = 30.0
DEFAULT_JOB_TIMEOUT_S = 3600.0


class Occupancy:
    def __init__(self, skill_id: str, contract: Mapping[str, Any], limit: int, unit: str) -> None:
        """`unit` names what each call takes up, such as `threads`."""
        self.limit = limit
        self._skill_id = skill_id
        self._unit = unit
        self._timeout_s = _timeout_s(contract)
        self._live: set[asyncio.Task[Any]] = set()
        self._stuck: set[asyncio.Task[Any]] = set()
        self._changed = asyncio.Event()

    @property
    def is_full(self) -> bool:
        return len(self._live) + len(self._stuck) >= self.limit

    def add(self, task: "asyncio.Task[Any]", call_id: str, time_left_s: float | None) -> None:
        # Callers choose their deadlines, so a short one alone must not make a sound skill look broken.
        allowed_s = max(self._timeout_s, time_left_s or 0) + GRACE_S
        timer = task.get_loop().call_later(allowed_s, self._mark_stuck, task, call_id)

        def remove(_: object) -> None:
            timer.cancel()
            self._live.discard(task)
            self._stuck.discard(task)
            self._changed.set()

        self._live.add(task)
        task.add_done_callback(remove)

    def _mark_stuck(self, task: "asyncio.Task[Any]", call_id: str) -> None:
        log.warning("%s is stuck in call %s, which has outlasted its deadline and timeout_ms", self._skill_id, call_id)
        self._live.discard(task)
        self._stuck.add(task)
        self._changed.set()

    def _is_mostly_stuck(self) -> bool:
        return 2 * len(self._stuck) >= self.limit

    def health(self, checked: Health) -> Health:
        """What the skill's own check says, made worse if too many calls are stuck.

        A folder's host replaces the process when a reason begins with `stuck:`. The reasons hold no running count,
        because each new reason is published as a change of health.
        """
        if not self._is_mostly_stuck():
            return checked
        if len(self._stuck) >= self.limit:
            return Health.unavailable(f"stuck: all {self.limit} {self._unit} are in calls that never ended")
        reason = f"stuck: at least half of its {self.limit} {self._unit} are in calls that never ended"
        if checked.status == "unavailable":
            return Health.unavailable(reason)
        return Health.degraded(reason, checked.lost)

    async def drained(self) -> None:
        """Returns once every call has ended. A few that are overdue may still end, but not so many."""
        while self._live or (self._stuck and not self._is_mostly_stuck()):
            self._changed.clear()
            await self._changed.wait()


def _timeout_s(contract: Mapping[str, Any]) -> float:
    stated = contract.get("timeout_ms")
    # Any other value is left for the contract's check, which says what is wrong with it.
    if isinstance(stated, int | float):
        return stated / 1000
    return DEFAULT_JOB_TIMEOUT_S if "job" in contract else DEFAULT_TIMEOUT_S
