"""Clients for a router. They never send a call twice: retrying is the router's job.

The two differ only in how they wait. What they send is in `_requests`, and what they make of it in `_replies`.
"""

import asyncio
import os
import ssl
import threading
import time
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

import httpx
from typing_extensions import Self, Unpack

from . import _requests
from ._polling import Polling
from ._replies import CallError, Reply, read_body, reply_from

File = str | os.PathLike[str] | None

# The requests that a client sends at once. Others wait for a slot.
MAX_CONNECTIONS = 100
# A socket takes this much in one go, so the deadline is checked between any two waits.
WRITE_BYTES = 16 * 1024

# The deadline of the request that this thread is sending. A connection serves many requests, so it cannot hold one.
_current_deadline: ContextVar[_requests.Deadline] = ContextVar("skillway_deadline")


def _tls(ca: File, cert: File, key: File) -> ssl.SSLContext | None:
    ca = ca or os.environ.get("SKILLWAY_CA")
    cert = cert or os.environ.get("SKILLWAY_CERT")
    key = key or os.environ.get("SKILLWAY_KEY")
    if key and not cert:
        raise ValueError("a key needs its cert")
    if not (ca or cert):
        return None
    context = ssl.create_default_context(cafile=ca or None)
    if cert:
        context.load_cert_chain(cert, key or None)
    return context


def _settings(url: str | None, token: str | None, user: str | None, tls: ssl.SSLContext | None) -> dict[str, Any]:
    url = url or os.environ.get("SKILLWAY_ROUTER", "http://127.0.0.1:7400")
    base = httpx.URL(url if "://" in url else f"{'https' if tls else 'http'}://{url}")
    token = token or os.environ.get("SKILLWAY_TOKEN")
    authorization = {b"authorization": f"Bearer {token}".encode()} if token else {}
    return {
        "base_url": base,
        "headers": authorization | _requests.user_header(user),
        "verify": tls or True,
        # Requests wait for the client's own slots, because httpx's pool can start its timeout again and again.
        "limits": httpx.Limits(max_connections=None, max_keepalive_connections=20),
        "trust_env": base.host not in ("127.0.0.1", "localhost", "::1"),
    }


def _default_timeout_s(default_timeout_ms: int | None) -> float | None:
    if default_timeout_ms is None:
        return None
    if not default_timeout_ms > 0:
        raise ValueError("default_timeout_ms must be above 0")
    return min(default_timeout_ms, _requests.LONGEST_TIMEOUT_MS) / 1000


def _keep_to_deadlines(stream: Any) -> None:
    """Makes each read and write of an httpcore network stream end by the current request's deadline.

    httpx's own timeouts start again with every byte, so they never end a reply that trickles in.
    """
    read, write = stream.read, stream.write

    def time_left() -> float:
        if left := _current_deadline.get().left_to_answer():
            return left
        raise httpx.TimeoutException("timed out")

    def read_in_time(max_bytes: int, timeout: float | None = None) -> Any:
        return read(max_bytes, time_left())

    def write_in_time(buffer: bytes, timeout: float | None = None) -> None:
        for start in range(0, len(buffer), WRITE_BYTES):
            write(buffer[start : start + WRITE_BYTES], time_left())

    stream.read, stream.write = read_in_time, write_in_time


def _trace_blocking(event: str, info: dict[str, Any]) -> None:
    if event.endswith((".connect_tcp.complete", ".start_tls.complete")):
        _keep_to_deadlines(info["return_value"])
    _current_deadline.get().trace(event, info)


class Client:
    """By default it goes by SKILLWAY_ROUTER, SKILLWAY_TOKEN, SKILLWAY_CA, SKILLWAY_CERT and SKILLWAY_KEY.

    With `user`, it acts for that user in every request. A method's own `user` takes its place for that one.

    Every request ends at most 2 s after its timeout. A call with no `timeout_ms` has 24 hours, and a request that is
    not a call has 30 s. `default_timeout_ms` replaces both of those, and is not sent to the router.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        user: str | None = None,
        ca: File = None,
        cert: File = None,
        key: File = None,
        default_timeout_ms: int | None = None,
    ) -> None:
        self._default_timeout_s = _default_timeout_s(default_timeout_ms)
        self._slots = threading.Semaphore(MAX_CONNECTIONS)
        self._http = httpx.Client(**_settings(url, token, user, _tls(ca, cert, key)))

    def call(
        self,
        skill: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        user: str | None = None,
        wait: float = 0,
        respond_async: bool = False,
        **options: Unpack[_requests.Options],
    ) -> Reply:
        """Raises CallError if there is no result, or none yet.

        Args:
            user: Whom the call is made for. The caller needs `acts_for_users`.
            wait: If the call is answered as pending, wait for up to this many seconds more for it to end.
            respond_async: Have the router answer at once that the call is pending, and run it in the background.
        """
        try:
            return reply_from(self._send(_requests.call(skill, arguments, respond_async, options), user))
        except CallError as error:
            if not (wait and error.state and error.call_id):
                raise
            call_id = error.call_id
        return self.result(call_id, wait, user=user)

    def result(self, call_id: str, wait: float = 0, *, user: str | None = None) -> Reply:
        """What a pending call would have returned or raised, after up to `wait` seconds for it to end."""
        polling = Polling(call_id, wait)
        while True:
            try:
                return reply_from(self._send(polling.next_request(), user))
            except CallError as error:
                time.sleep(polling.pause_after(error))

    def cancel(self, call_id: str, *, user: str | None = None) -> dict[str, Any]:
        """Withdraws or cancels a pending call. `cancelled` is false if it had ended, or has sent a write."""
        return dict(self._send(_requests.cancel(call_id), user))

    def approvals(self, *, limit: int = 100) -> list[dict[str, Any]]:
        """The oldest of the calls that wait for this caller's approval. `limit` may be up to 500."""
        body = self._send(_requests.approvals(limit))
        return list(body["approvals"])

    def approve(self, call_id: str, note: str | None = None, *, number: int | None = None) -> dict[str, Any]:
        """Lets a call run. With the listed `number`, the answer cannot land on a later approval of the same call."""
        return dict(self._send(_requests.answer_approval(call_id, approve=True, note=note, number=number)))

    def deny(self, call_id: str, note: str | None = None, *, number: int | None = None) -> dict[str, Any]:
        """Ends a call that waits for approval. Its caller sees the `note`."""
        return dict(self._send(_requests.answer_approval(call_id, approve=False, note=note, number=number)))

    def disable(self, pattern: str, reason: str, message: str | None = None) -> dict[str, Any]:
        """Stops calls to the skills that match, on every router. `reason` is for operators, `message` for callers."""
        return dict(self._send(_requests.disable(pattern, reason, message)))

    def enable(self, pattern: str) -> dict[str, Any]:
        """Lifts the off switch that has this pattern."""
        return dict(self._send(_requests.enable(pattern)))

    def skills(self) -> list[dict[str, Any]]:
        body = self._send(_requests.skills())
        return list(body["skills"])

    def feedback(
        self,
        *,
        call_id: str | None = None,
        session_id: str | None = None,
        right_skill: bool | None = None,
        task_completed: bool | None = None,
        user: str | None = None,
    ) -> None:
        """Reports how a call or a session turned out."""
        self._send(_requests.feedback(call_id, session_id, right_skill, task_completed), user)

    def _send(self, request: _requests.Request, user: str | None = None) -> Any:
        deadline = _requests.Deadline(_requests.for_user(request, user), self._default_timeout_s)
        if not self._slots.acquire(timeout=deadline.left_to_send()):
            raise deadline.missed()
        previous = _current_deadline.set(deadline)
        try:
            return read_body(self._http.request(**deadline.begin_sending(), extensions={"trace": _trace_blocking}))
        except httpx.TransportError as error:
            raise deadline.failure(error) from error
        finally:
            _current_deadline.reset(previous)
            self._slots.release()

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class AsyncClient:
    """The same as Client, for asyncio.

    Cancelling the task that awaits a call hangs up, which stops a read. A write that was sent runs on, and so does a
    job or a call that waits for approval: `cancel` is for those two.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        user: str | None = None,
        ca: File = None,
        cert: File = None,
        key: File = None,
        default_timeout_ms: int | None = None,
    ) -> None:
        self._default_timeout_s = _default_timeout_s(default_timeout_ms)
        self._slots = asyncio.Semaphore(MAX_CONNECTIONS)
        self._http = httpx.AsyncClient(**_settings(url, token, user, _tls(ca, cert, key)))

    async def call(
        self,
        skill: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        user: str | None = None,
        wait: float = 0,
        respond_async: bool = False,
        **options: Unpack[_requests.Options],
    ) -> Reply:
        """Raises CallError if there is no result, or none yet.

        Args:
            user: Whom the call is made for. The caller needs `acts_for_users`.
            wait: If the call is answered as pending, wait for up to this many seconds more for it to end.
            respond_async: Have the router answer at once that the call is pending, and run it in the background.
        """
        try:
            return reply_from(await self._send(_requests.call(skill, arguments, respond_async, options), user))
        except CallError as error:
            if not (wait and error.state and error.call_id):
                raise
            call_id = error.call_id
        return await self.result(call_id, wait, user=user)

    async def result(self, call_id: str, wait: float = 0, *, user: str | None = None) -> Reply:
        """What a pending call would have returned or raised, after up to `wait` seconds for it to end."""
        polling = Polling(call_id, wait)
        while True:
            try:
                return reply_from(await self._send(polling.next_request(), user))
            except CallError as error:
                await asyncio.sleep(polling.pause_after(error))

    async def cancel(self, call_id: str, *, user: str | None = None) -> dict[str, Any]:
        """Withdraws or cancels a pending call. `cancelled` is false if it had ended, or has sent a write."""
        return dict(await self._send(_requests.cancel(call_id), user))

    async def approvals(self, *, limit: int = 100) -> list[dict[str, Any]]:
        """The oldest of the calls that wait for this caller's approval. `limit` may be up to 500."""
        body = await self._send(_requests.approvals(limit))
        return list(body["approvals"])

    async def approve(self, call_id: str, note: str | None = None, *, number: int | None = None) -> dict[str, Any]:
        """Lets a call run. With the listed `number`, the answer cannot land on a later approval of the same call."""
        return dict(await self._send(_requests.answer_approval(call_id, approve=True, note=note, number=number)))

    async def deny(self, call_id: str, note: str | None = None, *, number: int | None = None) -> dict[str, Any]:
        """Ends a call that waits for approval. Its caller sees the `note`."""
        return dict(await self._send(_requests.answer_approval(call_id, approve=False, note=note, number=number)))

    async def disable(self, pattern: str, reason: str, message: str | None = None) -> dict[str, Any]:
        """Stops calls to the skills that match, on every router. `reason` is for operators, `message` for callers."""
        return dict(await self._send(_requests.disable(pattern, reason, message)))

    async def enable(self, pattern: str) -> dict[str, Any]:
        """Lifts the off switch that has this pattern."""
        return dict(await self._send(_requests.enable(pattern)))

    async def skills(self) -> list[dict[str, Any]]:
        body = await self._send(_requests.skills())
        return list(body["skills"])

    async def feedback(
        self,
        *,
        call_id: str | None = None,
        session_id: str | None = None,
        right_skill: bool | None = None,
        task_completed: bool | None = None,
        user: str | None = None,
    ) -> None:
        """Reports how a call or a session turned out."""
        await self._send(_requests.feedback(call_id, session_id, right_skill, task_completed), user)

    async def _send(self, request: _requests.Request, user: str | None = None) -> Any:
        deadline = _requests.Deadline(_requests.for_user(request, user), self._default_timeout_s)

        async def trace(event: str, info: dict[str, Any]) -> None:
            deadline.trace(event, info)

        async def exchange() -> httpx.Response:
            async with self._slots:
                return await self._http.request(**deadline.begin_sending(), extensions={"trace": trace})

        try:
            return read_body(await asyncio.wait_for(exchange(), deadline.left_to_answer()))
        except (httpx.TransportError, asyncio.TimeoutError) as error:
            raise deadline.failure(error) from error

    async def close(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
