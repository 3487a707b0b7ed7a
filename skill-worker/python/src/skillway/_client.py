"""Clients for a router. They never retry: that is the router's job."""

import os
import ssl
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import httpx
from typing_extensions import Self, TypedDict, Unpack

File = str | os.PathLike[str] | None


class Options(TypedDict, total=False):
    version: str
    session: str
    require: Sequence[str]
    timeout_ms: int
    idempotency_key: str
    intent: str
    resume: str


_HEADERS = {
    "version": "x-skill-version",
    "session": "x-session-id",
    "require": "x-skill-require",
    "timeout_ms": "x-skill-timeout-ms",
    "idempotency_key": "idempotency-key",
    "intent": "x-skill-intent",
    "resume": "x-skill-resume",
}


@dataclass(frozen=True)
class Reply:
    result: Any
    meta: dict[str, Any]


class CallError(Exception):
    """A call with no result. Its text is fit to hand to a model, and `body` is the router's whole answer."""

    def __init__(self, body: dict[str, Any]) -> None:
        self.body = body
        self.error: str = body["error"]
        self.detail: str = body.get("detail", "")
        self.hint: str = body.get("hint", "")
        self.retryable: bool = body.get("retryable", False)
        self.executed: str = body.get("executed", "unknown")
        super().__init__(f"{self.error}: {self.detail}\n{self.hint}".strip())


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


def _settings(url: str | None, token: str | None, tls: ssl.SSLContext | None) -> dict[str, Any]:
    url = url or os.environ.get("SKILLWAY_ROUTER", "http://127.0.0.1:7400")
    base = httpx.URL(url if "://" in url else f"{'https' if tls else 'http'}://{url}")
    token = token or os.environ.get("SKILLWAY_TOKEN")
    return {
        "base_url": base,
        "headers": {"authorization": f"Bearer {token}"} if token else {},
        "verify": tls or True,
        # The router keeps each call's deadline.
        "timeout": httpx.Timeout(None, connect=5),
        "trust_env": base.host not in ("127.0.0.1", "localhost", "::1"),
    }


def _request(skill: str, arguments: Mapping[str, Any] | None, options: Options) -> dict[str, Any]:
    headers = {}
    for name, value in options.items():
        if name not in _HEADERS:
            raise TypeError(f"{name} is not an option; the options are {', '.join(_HEADERS)}")
        if value is not None:
            text = ",".join(value) if isinstance(value, list | tuple) else str(value)
            headers[_HEADERS[name]] = (quote(text) if name == "intent" else text).encode()
    return {"url": f"/v1/skills/{quote(skill, safe='')}/call", "json": dict(arguments or {}), "headers": headers}


def _feedback(
    call_id: str | None, session_id: str | None, right_skill: bool | None, task_completed: bool | None
) -> dict[str, Any]:
    if call_id is None and session_id is None:
        raise TypeError("feedback needs a call_id or a session_id")
    fields = {
        "call_id": call_id,
        "session_id": session_id,
        "right_skill": right_skill,
        "task_completed": task_completed,
    }
    return {"url": "/v1/feedback", "json": {name: value for name, value in fields.items() if value is not None}}


def _body(response: httpx.Response) -> Any:
    if response.status_code == httpx.codes.NO_CONTENT:
        return None
    if not response.headers.get("content-type", "").startswith("application/json"):
        raise _lost(httpx.RemoteProtocolError(f"it said {response.status_code}, and not as a router would"))
    body = response.json()
    if not response.is_success:
        raise CallError({"error": "outcome_unknown", **body})
    return body


def _lost(error: httpx.TransportError) -> CallError:
    if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
        detail = f"cannot reach the router: {error}"
        return CallError({"error": "unavailable", "detail": detail, "retryable": True, "executed": "no"})
    hint = "It may have taken effect. Check whether it did before you call again."
    return CallError({"error": "outcome_unknown", "detail": f"no answer from the router: {error}", "hint": hint})


class Client:
    """By default it goes by SKILLWAY_ROUTER, SKILLWAY_TOKEN, SKILLWAY_CA, SKILLWAY_CERT and SKILLWAY_KEY."""

    def __init__(
        self, url: str | None = None, *, token: str | None = None, ca: File = None, cert: File = None, key: File = None
    ) -> None:
        self._http = httpx.Client(**_settings(url, token, _tls(ca, cert, key)))

    def call(self, skill: str, arguments: Mapping[str, Any] | None = None, **options: Unpack[Options]) -> Reply:
        """Raises CallError if there is no result."""
        body = self._send("POST", **_request(skill, arguments, options))
        return Reply(body["result"], body["meta"])

    def skills(self) -> list[dict[str, Any]]:
        return list(self._send("GET", url="/v1/skills")["skills"])

    def feedback(
        self,
        *,
        call_id: str | None = None,
        session_id: str | None = None,
        right_skill: bool | None = None,
        task_completed: bool | None = None,
    ) -> None:
        """Reports how a call or a session turned out."""
        self._send("POST", **_feedback(call_id, session_id, right_skill, task_completed))

    def _send(self, method: str, **request: Any) -> Any:
        try:
            return _body(self._http.request(method, **request))
        except httpx.TransportError as error:
            raise _lost(error) from error

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class AsyncClient:
    """The same as Client, for asyncio. Cancelling a call cancels the skill."""

    def __init__(
        self, url: str | None = None, *, token: str | None = None, ca: File = None, cert: File = None, key: File = None
    ) -> None:
        self._http = httpx.AsyncClient(**_settings(url, token, _tls(ca, cert, key)))

    async def call(self, skill: str, arguments: Mapping[str, Any] | None = None, **options: Unpack[Options]) -> Reply:
        """Raises CallError if there is no result."""
        body = await self._send("POST", **_request(skill, arguments, options))
        return Reply(body["result"], body["meta"])

    async def skills(self) -> list[dict[str, Any]]:
        return list((await self._send("GET", url="/v1/skills"))["skills"])

    async def feedback(
        self,
        *,
        call_id: str | None = None,
        session_id: str | None = None,
        right_skill: bool | None = None,
        task_completed: bool | None = None,
    ) -> None:
        """Reports how a call or a session turned out."""
        await self._send("POST", **_feedback(call_id, session_id, right_skill, task_completed))

    async def _send(self, method: str, **request: Any) -> Any:
        try:
            return _body(await self._http.request(method, **request))
        except httpx.TransportError as error:
            raise _lost(error) from error

    async def close(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
