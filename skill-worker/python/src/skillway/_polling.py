"""Following a pending call: what to ask the router, and when to stop. The clients do the asking."""

import time

from . import _requests
from ._replies import CallError

# Short of the idle timeouts of common proxies.
LONGEST_POLL_S = 25.0
BETWEEN_POLLS_S = 0.25


class Polling:
    """Asking for a result is safe to repeat, so it sits out a router that restarts or a store that is away."""

    def __init__(self, call_id: str, wait_s: float) -> None:
        self._call_id = call_id
        self._deadline = time.monotonic() + wait_s

    def _time_left(self) -> float:
        return max(0.0, self._deadline - time.monotonic())

    def next_request(self) -> _requests.Request:
        return _requests.result(self._call_id, min(self._time_left(), LONGEST_POLL_S))

    def pause_after(self, error: CallError) -> float:
        """The seconds until the next request. If there is to be none, it raises the error for the caller."""
        # The call's own error has its id. One without is about the asking, and says nothing of the call.
        is_from_the_call = error.call_id is not None
        is_outage = not is_from_the_call and (error.retryable or error.error in ("unavailable", "outcome_unknown"))
        if (error.state or is_outage) and self._time_left() > 0:
            return min(self._time_left(), BETWEEN_POLLS_S)
        if is_from_the_call:
            raise error
        raise self._result_unknown(error, is_outage) from error

    def _result_unknown(self, error: CallError, is_outage: bool) -> CallError:
        """As it stands, `error` may say that nothing ran, and so lead the caller to send the call again."""
        body = error.body | {
            "detail": f"cannot get the result of call {self._call_id}: {error.detail}",
            "executed": "unknown",
            "retryable": False,
            "meta": error.body.get("meta", {}) | {"call_id": self._call_id},
        }
        if is_outage:
            body["hint"] = "Do not call it again. Ask for its result later, by its call_id."
        return CallError(body)
