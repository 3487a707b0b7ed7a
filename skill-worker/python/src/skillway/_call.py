"""What a skill can say and know: its errors, its health, and the call that it is serving."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal


class SkillError(Exception):
    """A considered answer, such as `order_not_found`. It is not retried and counts against nothing."""

    def __init__(
        self, code: str, detail: str = "", *, hint: str = "", not_started: bool = False, retry_after_ms: int = 0
    ) -> None:
        """`not_started` promises that nothing took effect, so that even a write may be sent elsewhere."""
        super().__init__(detail or code)
        self.code = code
        self.detail = detail or code
        self.hint = hint
        self.not_started = not_started
        self.retry_after_ms = retry_after_ms


class Fault(SkillError):
    """The skill or its backend broke. Any other exception amounts to the same."""

    def __init__(self, detail: str, *, hint: str = "", not_started: bool = False, retry_after_ms: int = 0) -> None:
        super().__init__("execution_failed", detail, hint=hint, not_started=not_started, retry_after_ms=retry_after_ms)


@dataclass(frozen=True)
class Health:
    """How a skill is doing."""

    status: Literal["healthy", "degraded", "unavailable"]
    reason: str = ""
    lost: tuple[str, ...] = ()

    @classmethod
    def healthy(cls) -> "Health":
        return cls("healthy")

    @classmethod
    def degraded(cls, reason: str, lost: Iterable[str] = ()) -> "Health":
        """It can answer, without the capabilities in `lost`. Routers prefer a healthy instance."""
        return cls("degraded", reason, (lost,) if isinstance(lost, str) else tuple(lost))

    @classmethod
    def unavailable(cls, reason: str) -> "Health":
        return cls("unavailable", reason)


@dataclass(frozen=True)
class Call:
    """The call being served. A function gets it by having a parameter of this type, which models never see."""

    id: str = ""
    caller: str = ""
    idempotency_key: str | None = None
    """To hand to a backend that can ignore repeats."""
    capabilities: frozenset[str] = frozenset()
    """Those expected of this call: all but the ones that the health check says are lost."""
    traceparent: str | None = None
    cancelled: threading.Event = field(default_factory=threading.Event)
    """Set once nobody waits for the answer. An async read or idempotent skill is also cancelled outright."""
    resolved: dict[str, list[Path]] = field(default_factory=dict, repr=False)
    """What `path` and `paths` read. Fill it to call a function from a test."""
    user: str | None = None
    """Whom the caller acts for."""
    session: str | None = None
    """The conversation, as the caller names it. Any caller may send any name, so grant nothing by it."""
    _report: Callable[[float, float, str], object] | None = field(default=None, repr=False)

    def progress(self, done: float, total: float | None = None, message: str = "") -> None:
        """Tells a caller who is listening how far the work has come. `done` must rise from one report to the next."""
        if self._report:
            self._report(done, total or 0, message)

    def has(self, capability: str) -> bool:
        return capability in self.capabilities

    def path(self, argument: str) -> Path:
        """Where an argument in `permissions.paths` leads: an absolute path inside its root, with links resolved."""
        paths = self.paths(argument)
        if len(paths) != 1:
            raise ValueError(f"{argument} holds {len(paths)} paths; use call.paths")
        return paths[0]

    def paths(self, argument: str) -> list[Path]:
        """The same for an argument that is a list, or may be None."""
        if argument not in self.resolved:
            raise LookupError(f"{argument} is not in the skill's permissions.paths")
        return list(self.resolved[argument])
