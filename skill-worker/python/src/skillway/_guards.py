"""The contract keys that guard an action, as `@skill` takes them."""

from collections.abc import Sequence
from typing import Literal

from typing_extensions import TypedDict


class Idempotency(TypedDict, total=False):
    """What makes two calls the same order. It needs `key`, `required`, or both."""

    key: str | Sequence[str]
    """JSONPaths such as `$.input.order_id`, or `arguments` for all of them."""
    window_ms: int
    """How long after a call has ended a repeat gets its answer. By default a day."""
    per: Literal["owner", "skill"]
    """By default each caller has keys of its own. With `skill`, an order runs once whoever sends it."""
    required: bool
    """Refuse a call that has no `Idempotency-Key`."""


class Approval(TypedDict, total=False):
    """When a call must wait for a person, and for whom."""

    when: str
    """A CEL condition such as `input.amount > 200`. Without it, every call waits."""
    scope: str
    """The scope that the approver needs. Without it, an admin approves."""
    expires_ms: int
    """How long the call waits for an answer. By default a day."""


class Job(TypedDict, total=False):
    """A call that may take long."""

    wait_ms: int
    """How long the caller waits before it is told that the call is pending. By default 20 s."""
