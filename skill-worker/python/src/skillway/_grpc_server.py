"""Serves a worker that stands alone to routers, over gRPC."""

import asyncio
import hmac
import sys
from collections.abc import AsyncIterator, Callable
from typing import Any

import grpc

from ._recall import RecentAnswers
from ._tls import Certificates
from ._wire import MAX_MESSAGE_BYTES, message
from ._worker import PROGRESS_BACKLOG, Refused, Running, Worker, progress_report, response_of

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


class GrpcServer:
    def __init__(self, worker: Worker, listen: str, token: str, certificates: Certificates | None) -> None:
        """Takes the port at once. It must be made on the event loop."""
        self._worker = worker
        self._authorization = f"Bearer {token}".encode() if token else None
        self._recent = RecentAnswers()
        self._server = grpc.aio.server(handlers=self._handlers(), options=_SERVER_OPTIONS)
        if certificates:
            port = self._server.add_secure_port(listen, certificates.credentials())
        else:
            port = self._server.add_insecure_port(listen)
        self._address = f"{listen.rpartition(':')[0]}:{port}"

    async def start(self) -> None:
        await self._server.start()
        print(f"worker listening on {self._address}", file=sys.stderr, flush=True)

    async def stop(self, patience_s: float) -> None:
        await self._server.stop(patience_s)

    def _handlers(self) -> list[Any]:
        def codec(method: str) -> tuple[Any, Any]:
            return message(f"{method}Request").FromString, message(f"{method}Response").SerializeToString

        unary = grpc.unary_unary_rpc_method_handler
        streaming = grpc.unary_stream_rpc_method_handler
        services = {
            "SkillWorker": {
                "Describe": unary(self._describe, *codec("Describe")),
                "Probe": unary(self._probe, *codec("Probe")),
                "Invoke": unary(self._invoke, *codec("Invoke")),
            },
            "SkillWorkerProgress": {"Invoke": streaming(self._invoke_with_progress, *codec("Invoke"))},
            "SkillWorkerRecall": {"Recall": unary(self._recall, *codec("Recall"))},
        }
        return [
            grpc.method_handlers_generic_handler(f"skillway.v1.{name}", methods) for name, methods in services.items()
        ]

    async def _authenticate(self, context: Any) -> dict[str, Any]:
        metadata = dict(context.invocation_metadata())
        given = metadata.get("authorization", "").encode()
        if self._authorization and not hmac.compare_digest(given, self._authorization):
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, "the worker token is missing or wrong")
        return metadata

    async def _describe(self, request: Any, context: Any) -> Any:
        await self._authenticate(context)
        return self._worker.describe()

    async def _probe(self, request: Any, context: Any) -> Any:
        await self._authenticate(context)
        return self._worker.probe(request)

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
                loop.call_soon_threadsafe(reports.put_nowait, progress_report(done, total, text))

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
        time_left_s = context.time_remaining()
        call = self._worker.invoke(request, metadata, time_left_s, report)
        if isinstance(call, Refused):
            return call.response
        if request.attempt_id:
            answer = asyncio.create_task(_answer_even_if_cancelled(call.answer))
            self._recent.keep(request.attempt_id, Running(answer, call.cancel))
            # Another router may come for the answer, so only the deadline or a router's word cancels this call.
            if time_left_s is not None:
                timer = asyncio.get_running_loop().call_later(time_left_s, call.cancel)
                call.answer.add_done_callback(lambda _: timer.cancel())
            return await asyncio.shield(answer)
        try:
            return await asyncio.shield(call.answer)
        except asyncio.CancelledError:
            call.cancel()
            raise


async def _answer_even_if_cancelled(task: "asyncio.Task[Any]") -> Any:
    """The router that sent the attempt, or one that recalls it, may still be waiting."""
    await asyncio.wait([task])
    return response_of(task)
