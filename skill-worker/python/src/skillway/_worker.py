"""A worker's life, and its answers to the protocol's requests, whatever carries them."""

import asyncio
import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

from ._call import Call, Health
from ._process import on_termination
from ._redaction import sendable, without_secrets
from ._served import Served
from ._tracing import Tracing
from ._upkeep import Upkeep
from ._wire import message

log = logging.getLogger("skillway")

GOODBYE_S = 2.0
# The reports of one call that may wait to be sent. Further ones are dropped.
PROGRESS_BACKLOG = 64
# A host drops a file's old process once the new one serves, so a set-up gets this long to finish before that.
SET_UP_WAIT_S = 5.0


class Server(Protocol):
    """Brings requests to a worker."""

    async def start(self) -> None: ...

    async def stop(self, patience_s: float) -> None:
        """Waits that long for the last answers to leave."""


@dataclass(slots=True)
class Running:
    """A call that the worker has taken."""

    answer: "asyncio.Task[Any]"
    """Gives the InvokeResponse."""
    cancel: Callable[[], None]
    """Tells the skill that nobody wants it."""


@dataclass(slots=True)
class Refused:
    response: Any


class Worker:
    def __init__(self, skills: Sequence[Served], upkeep: Upkeep, tracing: Tracing, only_describes: bool) -> None:
        """With `only_describes`, the host wants just the contracts, so nothing reaches for a backend."""
        self._skills = skills
        self._skills_by_id: dict[str, list[Served]] = {}
        for skill in skills:
            self._skills_by_id.setdefault(skill.id, []).append(skill)
        self._upkeep = upkeep
        self._tracing = tracing
        self._only_describes = only_describes
        self._is_draining = False
        self._terminated = asyncio.Event()

    def terminate(self) -> None:
        self._terminated.set()

    async def serve(self, server: Server, drain_s: float) -> None:
        """Serves until SIGTERM or Ctrl-C. It then refuses new calls, and lets running ones finish."""
        on_termination(self.terminate)
        tending = asyncio.create_task(self._tend())
        await _first_of(self._upkeep.settled, self._terminated, timeout=0 if self._only_describes else SET_UP_WAIT_S)
        await server.start()

        await self._terminated.wait()
        self._is_draining = True
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self._drained(), drain_s)
        await server.stop(GOODBYE_S)
        tending.cancel()
        await self._upkeep.tear_down()
        self._tracing.flush()

    async def _drained(self) -> None:
        for skill in self._skills:
            await skill.occupancy.drained()

    async def _tend(self) -> None:
        """Health checks come after the set-up, since they may use what it makes."""
        if not self._only_describes:
            await self._upkeep.set_up()
            await asyncio.gather(*(skill.keep_checking() for skill in self._skills))

    def _health(self, skill: Served) -> Health:
        problem = "draining" if self._is_draining else self._upkeep.problem
        return Health.unavailable(problem) if problem else skill.occupancy.health(skill.health)

    def _find(self, request: Any) -> Served | None:
        for skill in self._skills_by_id.get(request.skill, ()):
            if request.version in ("", skill.version):
                return skill
        return None

    def describe(self) -> Any:
        return message("DescribeResponse")(contracts=[skill.contract for skill in self._skills])

    def probe(self, request: Any) -> Any:
        if not request.skill:
            return message("ProbeResponse")(health=[skill.report(self._health(skill)) for skill in self._skills])
        skill = self._find(request)
        return message("ProbeResponse")(health=[skill.report(self._health(skill)) if skill else _absent(request)])

    def invoke(
        self,
        request: Any,
        trace: Mapping[str, Any],
        time_left_s: float | None,
        report: Callable[[float, float, str], None] | None,
    ) -> Running | Refused:
        """`trace` has the caller's `traceparent` and `tracestate`. The skill may call `report` on any thread."""
        response = message("InvokeResponse")
        skill = self._find(request)
        if skill is None:
            return Refused(response(refused=_absent(request), health=_absent(request)))
        health = self._health(skill)
        capabilities = frozenset(skill.capabilities(health))
        unwell = None if health.status == "healthy" else skill.report(health)
        if not _is_enough(health, capabilities, request) or skill.occupancy.is_full:
            return Refused(response(refused=skill.report(health), health=unwell))

        call_id = request.call_id
        cancelled = threading.Event()

        async def respond() -> Any:
            with self._tracing.span(skill.id, call_id, trace) as span:
                call = Call(
                    id=call_id,
                    caller=request.caller,
                    user=request.user or None,
                    session=request.session or None,
                    idempotency_key=request.idempotency_key or None,
                    capabilities=capabilities,
                    traceparent=span.traceparent,
                    cancelled=cancelled,
                    _report=report,
                )
                try:
                    answer = await skill.answer(request.arguments, call)
                except asyncio.CancelledError:
                    span.fail("cancelled")
                    raise
                if "error" in answer:
                    span.fail(answer["error"].code)
                return response(health=unwell, **answer)

        def cancel() -> None:
            cancelled.set()
            if skill.may_be_cancelled:
                task.cancel()

        task = asyncio.create_task(respond())
        skill.occupancy.add(task, call_id, time_left_s)
        return Running(task, cancel)


def progress_report(done: float, total: float, text: str) -> Any:
    progress = message("Progress")(done=done, total=total, message=sendable(text, 1000))
    return message("InvokeResponse")(progress=progress)


def response_of(ended: "asyncio.Task[Any]") -> Any:
    """An InvokeResponse however the call has ended, since somebody may still be waiting."""
    if ended.cancelled():
        detail = "the call was cancelled, or ran out of time"
    elif error := ended.exception():
        # Such as a SkillError with a field of the wrong type.
        detail = without_secrets(f"its answer could not be sent: {type(error).__name__}: {error}")
        log.error("%s", detail)
    else:
        return ended.result()
    fault = message("SkillError")(code="execution_failed", detail=sendable(detail, 4000), fault=True)
    return message("InvokeResponse")(error=fault)


def _is_enough(health: Health, capabilities: frozenset[str], request: Any) -> bool:
    if health.status == "degraded":
        return bool(request.accept_degraded) and capabilities.issuperset(request.required_capabilities)
    return health.status == "healthy"


async def _first_of(*events: asyncio.Event, timeout: float) -> None:
    waits = [asyncio.create_task(event.wait()) for event in events]
    await asyncio.wait(waits, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
    for wait in waits:
        wait.cancel()


def _absent(request: Any) -> Any:
    return message("Health")(
        skill=request.skill, version=request.version, status="STATUS_UNAVAILABLE", reason="not served here"
    )
