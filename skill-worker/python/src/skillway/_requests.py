"""The HTTP request behind each method of the clients."""

from collections.abc import Mapping, Sequence
from typing import Any
from unicodedata import category
from urllib.parse import quote

import httpx
from typing_extensions import Required, TypedDict

CONNECT_TIMEOUT_S = 5.0
# How much later than asked a router may answer a request for a result, before it counts as lost.
RESULT_GRACE_S = 5.0


class Request(TypedDict, total=False):
    """The arguments of httpx's `request`."""

    method: Required[str]
    url: Required[str]
    params: dict[str, int]
    headers: dict[bytes, bytes]
    json: dict[str, Any]
    timeout: httpx.Timeout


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
    return Request(method="POST", url=_path("skills", skill, "call"), json=dict(arguments or {}), headers=headers)


def result(call_id: str, wait_s: float) -> Request:
    return Request(
        method="GET",
        url=_path("calls", call_id, "result"),
        params={"wait_ms": round(wait_s * 1000)},
        timeout=httpx.Timeout(wait_s + RESULT_GRACE_S, connect=CONNECT_TIMEOUT_S),
    )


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
