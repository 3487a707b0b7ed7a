"""The HTTP request behind each method of the clients, and the deadline by which it must end."""

import asyncio
import math
import time
from collections.abc import Mapping, Sequence
from typing import Any
from unicodedata import category
from urllib.parse import quote

import httpx
from typing_extensions import Required, TypedDict

from ._replies import CallError, never_sent, no_answer, out_of_time, unreachable

CONNECT_TIMEOUT_S = 5.0
# For a call with no `timeout_ms`, which may take as long as its contract says. No contract allows more.
CALL_TIMEOUT_S = 24 * 3600.0
# For every request that is neither a call nor a request for a result.
OTHER_TIMEOUT_S = 30.0
# No contract allows more, and the timers of sockets and locks overflow on a huge number.
LONGEST_TIMEOUT_MS = 24 * 3600 * 1000
# How long the client waits past a timeout. The router's own error normally comes in that time, and says more.
GRACE_S = 2.0
# How much later than asked a router may answer a request for a result, before it counts as lost.
RESULT_GRACE_S = 5.0


class Request(TypedDict, total=False):
    """What to send, and how long it may take."""

    method: Required[str]
    url: Required[str]
    params: dict[str, int]
    headers: dict[bytes, bytes]
    json: dict[str, Any]
    # The request's own timeout. Without one, the client's default applies, or else `default_timeout_s`.
    timeout_s: float
    default_timeout_s: float
    # How long the router may wait for a pending call to end before it answers.
    wait_s: float


class Options(TypedDict, total=False):
    version: str
    build: str
    session: str
    require: Sequence[str]
    timeout_ms: int
    idempotency_key: str
    intent: str
    resume: str


_HEADERS = {
    "version": b"x-skill-version",
    "build": b"x-skill-build",
    "session": b"x-session-id",
    "require": b"x-skill-require",
    "timeout_ms": b"x-skill-timeout-ms",
    "idempotency_key": b"idempotency-key",
    "intent": b"x-skill-intent",
    "resume": b"x-skill-resume",
}


def _path(*segments: str) -> str:
    return "/v1/" + "/".join(quote(segment, safe="") for segment in segments)


def _without_none(**fields: object) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def user_header(user: str | None) -> dict[bytes, bytes]:
    """Only None means no user. An empty name is a slip, and must not pass for the caller itself."""
    if user is None:
        return {}
    # HTTP drops the spaces around a value, which would make this another user's name.
    if not user or user != user.strip(" ") or any(category(character) == "Cc" for character in user):
        raise ValueError("a user must have a name, with no control characters and no space at either end")
    return {b"x-skill-user": user.encode()}


def for_user(request: Request, user: str | None) -> Request:
    named = request.copy()
    named["headers"] = request.get("headers", {}) | user_header(user)
    return named


def call(skill: str, arguments: Mapping[str, Any] | None, respond_async: bool, options: Options) -> Request:
    headers = {b"prefer": b"respond-async"} if respond_async else {}
    for name, value in options.items():
        if name not in _HEADERS:
            known = ", ".join(["user", "wait", "respond_async", *_HEADERS])
            raise TypeError(f"{name} is not an option; the options are {known}")
        if value is not None:
            text = ",".join(value) if isinstance(value, list | tuple) else str(value)
            headers[_HEADERS[name]] = (quote(text) if name == "intent" else text).encode()
    request = Request(method="POST", url=_path("skills", skill, "call"), json=dict(arguments or {}), headers=headers)
    request["default_timeout_s"] = CALL_TIMEOUT_S
    # A timeout that is not a whole number above 0 is sent as it is, and the router explains what is wrong with it.
    timeout_ms = headers.get(_HEADERS["timeout_ms"], b"")
    if timeout_ms.isdigit() and int(timeout_ms) > 0:
        request["timeout_s"] = min(int(timeout_ms), LONGEST_TIMEOUT_MS) / 1000
    return request


def result(call_id: str, wait_s: float) -> Request:
    timeout_s = wait_s + RESULT_GRACE_S - GRACE_S
    return Request(method="GET", url=_path("calls", call_id, "result"), wait_s=wait_s, timeout_s=timeout_s)


def cancel(call_id: str) -> Request:
    return Request(method="DELETE", url=_path("calls", call_id))


def approvals(limit: int) -> Request:
    return Request(method="GET", url=_path("approvals"), params={"limit": limit})


def answer_approval(call_id: str, *, approve: bool, note: str | None, number: int | None) -> Request:
    body = _without_none(approve=approve, note=note, number=number)
    return Request(method="POST", url=_path("approvals", call_id), json=body)


def disable(pattern: str, reason: str, message: str | None) -> Request:
    body = _without_none(pattern=pattern, reason=reason, message=message)
    return Request(method="POST", url=_path("admin", "disabled"), json=body)


def enable(pattern: str) -> Request:
    return Request(method="DELETE", url=_path("admin", "disabled", pattern))


def skills() -> Request:
    return Request(method="GET", url=_path("skills"))


def feedback(
    call_id: str | None, session_id: str | None, right_skill: bool | None, task_completed: bool | None
) -> Request:
    if call_id is None and session_id is None:
        raise TypeError("feedback needs a call_id or a session_id")
    body = _without_none(call_id=call_id, session_id=session_id, right_skill=right_skill, task_completed=task_completed)
    return Request(method="POST", url=_path("feedback"), json=body)


class Deadline:
    """The clock of one request, which starts when this is made.

    The request may be sent until its timeout, and its answer may arrive until GRACE_S after that.
    """

    def __init__(self, request: Request, client_default_s: float | None) -> None:
        self._request = request
        default_s = client_default_s or request.get("default_timeout_s", OTHER_TIMEOUT_S)
        self._timeout_s = request.get("timeout_s", default_s)
        self._started = time.monotonic()
        self._has_begun = False
        self._is_talking_to_proxy = False

    def _left_of(self, seconds: float) -> float:
        return max(0.0, self._started + seconds - time.monotonic())

    def left_to_send(self) -> float:
        return self._left_of(self._timeout_s)

    def left_to_answer(self) -> float:
        return self._left_of(self._timeout_s + GRACE_S)

    def begin_sending(self) -> dict[str, Any]:
        """Call this once the request has a slot. It gives the arguments of httpx's `request` for the time left."""
        request = self._request
        if not self.left_to_send():
            raise self.missed()
        self._has_begun = True
        params = request.get("params")
        if "wait_s" in request:
            params = {"wait_ms": round(self._left_of(request["wait_s"]) * 1000)}
        # httpx allows this time twice, for TCP and then for TLS. Both must be over before the grace is, because only
        # their own errors prove that nothing was sent.
        connect_s = min(CONNECT_TIMEOUT_S, (self.left_to_send() + GRACE_S / 2) / 2)
        return {
            "method": request["method"],
            "url": request["url"],
            "params": params,
            "headers": request.get("headers"),
            "json": request.get("json"),
            "timeout": httpx.Timeout(self.left_to_answer(), connect=connect_s),
        }

    def trace(self, event: str, info: dict[str, Any]) -> None:
        """For httpx's `trace` extension. Just before the first byte leaves, it tells the router what time is left."""
        if not event.endswith(".send_request_headers.started"):
            return
        outgoing = info["request"]
        self._is_talking_to_proxy = outgoing.method == b"CONNECT"
        left_ms = math.ceil(self.left_to_send() * 1000)
        if not left_ms:
            raise self.missed()
        # A default is never passed on, because it would also limit the work of a job.
        if "timeout_s" in self._request:
            outgoing.headers = [
                (name, b"%d" % left_ms if name == _HEADERS["timeout_ms"] else value) for name, value in outgoing.headers
            ]

    def missed(self) -> CallError:
        """The error for a request whose time ran out before it could be sent."""
        return out_of_time(self._timeout_s)

    def failure(self, error: Exception) -> CallError:
        """The error for a request that httpx did not complete. Without proof to the contrary, it counts as sent."""
        if not self._has_begun:
            return self.missed()
        if isinstance(error, httpx.LocalProtocolError):
            # The text of this error repeats the header, which may hold the token.
            return never_sent("invalid_parameters", "an option or the token is not fit for a header", retryable=False)
        if self._is_talking_to_proxy or isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
            return unreachable(str(error) or "timed out")
        if isinstance(error, httpx.TimeoutException | asyncio.TimeoutError):
            return no_answer(f"gave up after {self._timeout_s + GRACE_S:g} s")
        return no_answer(str(error))
