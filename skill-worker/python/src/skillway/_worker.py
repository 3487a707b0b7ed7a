"""The worker's side of the protocol."""

import asyncio
import hmac
import signal
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import grpc

from ._call import Call, Health
from ._recall import RecentAnswers
from ._redaction import sendable
from ._served import Served
from ._tls import Certificates
from ._tracing import Tracing
from ._upkeep import Upkeep
from ._wire import MAX_MESSAGE_BYTES, message

GOODBYE_S = 2.0
PROGRESS_BACKLOG = 64
# A host drops a file's old process once the new one listens, so a set-up gets this long to finish before that.
SET_UP_WAIT_S = 5.0

_NO_LIMIT = 2**31 - 1
_SERVER_OPTIONS = [
    # Otherwise a second worker on the same port would silently get half the connections.
    ("grpc.so_reuseport", 0),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    # Past these limits grpcio cancels calls that wait for the event loop, and a router cannot tell that they never
    # ran. Routers bound that queue themselves, by each skill's `max_concurrency`.
    ("grpc.server.max_pending_requests", _NO_LIMIT),
    ("grpc.server.max_pending_requests_hard_limit", _NO_LIMIT),
    ("grpc.server_max_unrequested_time_in_server", _NO_LIMIT),
]


class Worker:
    def __init__(
        self, skills: Sequence[Served], upkeep: Upkeep, token: str, tracing: Tracing, only_describes: bool
    ) -> None:
        """With `only_describes`, the host wants just the contracts, so nothing reaches for a backend."""
        self._skills = skills
        self._upkeep = upkeep
        self._authorization = f"Bearer {token}".encode() if token else None
        self._tracing = tracing
        self._only_describes = only_describes
        self._is_draining = False
        self._recent = RecentAnswers()

    async def serve(self, listen: str, drain_s: float, certificates: Certificates | None) -> None:
        """Serves until SIGTERM or Ctrl-C. It then refuses new calls, and lets running ones finish."""
        terminated = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, terminated.set)
        methods = {"Describe": self._describe, "Probe": self._probe, "Invoke": self._invoke}
        handlers = {
            name: grpc.unary_unary_rpc_method_handler(
                method, message(f"{name}Request").FromString, message(f"{name}Response").SerializeToString
            )
            for name, method in methods.items()
        }
        streaming = grpc.unary_stream_rpc_method_handler(
            self._invoke_with_progress, message("InvokeRequest").FromString, message("InvokeResponse").SerializeToString
        )
        recall = grpc.unary_unary_rpc_method_handler(
            self._recall, message("RecallRequest").FromString, message("RecallResponse").SerializeToString
        )
        server = grpc.aio.server(
            handlers=[
                grpc.method_handlers_generic_handler("skillway.v1.SkillWorker", handlers),
                grpc.method_handlers_generic_handler("skillway.v1.SkillWorkerProgress", {"Invoke": streaming}),
                grpc.method_handlers_generic_handler("skillway.v1.SkillWorkerRecall", {"Recall": recall}),
            ],
            options=_SERVER_OPTIONS,
        )
        port = (
            server.add_secure_port(listen, certificates.credentials())
            if certificates
            else server.add_insecure_port(listen)
        )
        tending = asyncio.create_task(self._tend())
        await _first_of(self._upkeep.settled, terminated, timeout=0 if self._only_describes else SET_UP_WAIT_S)
        await server.start()
        print(f"worker listening on {listen.rpartition(':')[0]}:{port}", file=sys.stderr, flush=True)

        await terminated.wait()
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
        named = (skill for skill in self._skills if skill.id == request.skill)
        return next((skill for skill in named if request.version in ("", skill.version)), None)

    async def _authenticate(self, context: Any) -> dict[str, Any]:
        metadata = dict(context.invocation_metadata())
        given = metadata.get("authorization", "").encode()
        if self._authorization and not hmac.compare_digest(given, self._authorization):
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, "the worker token is missing or wrong")
        return metadata

    async def _describe(self, request: Any, context: Any) -> Any:
        await self._authenticate(context)
        return message("DescribeResponse")(contracts=[skill.contract for skill in self._skills])

    async def _probe(self, request: Any, context: Any) -> Any:
        await self._authenticate(context)
        if not request.skill:
            return message("ProbeResponse")(health=[skill.report(self._health(skill)) for skill in self._skills])
        skill = self._find(request)
        return message("ProbeResponse")(health=[skill.report(self._health(skill)) if skill else _absent(request)])

    async def _recall(self, request: Any, context: Any) -> Any:
        await self._authenticate(context)
        if request.cancel:
            self._recent.cancel(request.attempt_id)
            return message("RecallResponse")()
        return message("RecallResponse")(answer=await self._recent.recall(request.attempt_id))

    async def _invoke_with_progress(self, request: Any, context: Any) -> AsyncIterator[Any]:
        loop = asyncio.get_running_loop()
        reports: asyncio.Queue[Any] = asyncio.Queue()

        def report(done: float, total: float, text: str) -> None:
            if reports.qsize() < PROGRESS_BACKLOG:
                progress = message("Progress")(done=done, total=total, message=sendable(text, 1000))
                loop.call_soon_threadsafe(reports.put_nowait, message("InvokeResponse")(progress=progress))

        answer = asyncio.create_task(self._invoke(request, context, report))
        answer.add_done_callback(lambda _: reports.put_nowait(None))
        try:
            while (interim := await reports.get()) is not None:
                yield interim
            yield answer.result()
        finally:
            answer.cancel()

    async def _invoke(
        self, request: Any, context: Any, report: Callable[[float, float, str], None] | None = None
    ) -> Any:
        metadata = await self._authenticate(context)
        response = message("InvokeResponse")
        skill = self._find(request)
        if skill is None:
            return response(refused=_absent(request), health=_absent(request))
        health = self._health(skill)
        capabilities = frozenset(skill.capabilities(health))
        unwell = None if health.status == "healthy" else skill.report(health)
        is_enough = request.accept_degraded and capabilities.issuperset(request.required_capabilities)
        is_able = health.status == "healthy" or (health.status == "degraded" and is_enough)
        if not is_able or skill.occupancy.is_full:
            return response(refused=skill.report(health), health=unwell)

        call = Call(
            id=request.call_id,
            caller=request.caller,
            user=request.user or None,
            session=request.session or None,
            idempotency_key=request.idempotency_key or None,
            capabilities=capabilities,
            _report=report,
        )

        async def respond() -> Any:
            return response(health=unwell, **await self._answer(skill, request.arguments, call, metadata))

        def cancel() -> None:
            call.cancelled.set()
            if skill.may_be_cancelled:
                task.cancel()

        task = asyncio.create_task(respond())
        time_left = context.time_remaining()
        skill.occupancy.add(task, call.id, time_left)
        if request.attempt_id:
            answer = asyncio.create_task(_answer_even_if_cancelled(task))
            self._recent.keep(request.attempt_id, answer, cancel)
            # Another router may come for the answer, so only the deadline or a router's word cancels this call.
            if time_left is not None:
                timer = asyncio.get_running_loop().call_later(time_left, cancel)
                task.add_done_callback(lambda _: timer.cancel())
            return await asyncio.shield(answer)
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            cancel()
            raise

    async def _answer(self, skill: Served, arguments: bytes, call: Call, metadata: dict[str, Any]) -> dict[str, Any]:
        with self._tracing.span(skill.id, call.id, metadata) as span:
            try:
                answer = await skill.answer(arguments, replace(call, traceparent=span.traceparent))
            except asyncio.CancelledError:
                span.fail("cancelled")
                raise
            if "error" in answer:
                span.fail(answer["error"].code)
            return answer


async def _first_of(*events: asyncio.Event, timeout: float) -> None:
    waits = [asyncio.create_task(event.wait()) for event in events]
    await asyncio.wait(waits, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
    for wait in waits:
        wait.cancel()


async def _answer_even_if_cancelled(task: "asyncio.Task[Any]") -> Any:
    """The router that sent the attempt, or one that recalls it, may still be waiting."""
    await asyncio.wait([task])
    if not task.cancelled():
        return task.result()
    detail = "the call was cancelled, or ran out of time"
    return message("InvokeResponse")(error=message("SkillError")(code="execution_failed", detail=detail, fault=True))


def _absent(request: Any) -> Any:
    return message("Health")(
        skill=request.skill, version=request.version, status="STATUS_UNAVAILABLE", reason="not served here"
    )
