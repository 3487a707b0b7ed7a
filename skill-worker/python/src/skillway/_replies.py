"""What a router answers, as a client's user sees it."""

from dataclasses import dataclass
from typing import Any, Literal

import httpx


@dataclass(frozen=True)
class Reply:
    result: Any
    meta: dict[str, Any]


class CallError(Exception):
    """A call with no result, or none yet. Its text is fit to hand to a model.

    Attributes:
        body: The router's whole answer.
        call_id: What `result` and `cancel` take. None if the request did not come to be a call.
        state: Why the call is still pending. None for any other error.
    """

    def __init__(self, body: dict[str, Any]) -> None:
        self.body = body
        self.error: str = body["error"]
        self.detail: str = body.get("detail", "")
        self.hint: str = body.get("hint", "")
        self.retryable: bool = body.get("retryable", False)
        self.executed: str = body.get("executed", "unknown")
        self.call_id: str | None = body.get("meta", {}).get("call_id") or None
        self.state: Literal["awaiting_approval", "running"] | None = body.get("state")
        super().__init__(f"{self.error}: {self.detail}\n{self.hint}".strip())


def reply_from(body: dict[str, Any]) -> Reply:
    return Reply(body["result"], body["meta"])


def read_body(response: httpx.Response) -> Any:
    """Raises CallError unless the request succeeded."""
    if response.status_code == httpx.codes.NO_CONTENT:
        return None
    if not response.headers.get("content-type", "").startswith("application/json"):
        raise no_answer(f"it said {response.status_code}, and not as a router would")
    body = response.json()
    # A 202 says that the call is pending, and has no result.
    if not response.is_success or response.status_code == httpx.codes.ACCEPTED:
        raise CallError({"error": "outcome_unknown", **body})
    return body


def never_sent(code: str, detail: str, *, retryable: bool) -> CallError:
    return CallError({"error": code, "detail": detail, "retryable": retryable, "executed": "no"})


def unreachable(cause: str) -> CallError:
    return never_sent("unavailable", f"cannot reach the router: {cause}", retryable=True)


def out_of_time(timeout_s: float) -> CallError:
    detail = f"no connection to the router was ready within {timeout_s:g} s, so the request was not sent"
    return never_sent("timeout", detail, retryable=True)


def no_answer(cause: str) -> CallError:
    """The error for a request that the router may have received."""
    detail = f"no answer from the router: {cause}"
    hint = "It may have taken effect. Check whether it did before you call again."
    body = {"error": "outcome_unknown", "detail": detail, "hint": hint, "retryable": False, "executed": "unknown"}
    return CallError(body)
