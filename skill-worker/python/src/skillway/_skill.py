"""The `@skill` decorator."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar, overload

from ._call import Health
from ._guards import Approval, Idempotency, Job
from ._origin import Origin, Refusal
from ._signature import name_of, unbound_method

Function = TypeVar("Function", bound=Callable[..., Any])
HealthCheck = Callable[[], Health | Awaitable[Health]]

UNVERSIONED = "0.0.0"
"""`skillway worker` replaces this with a version from skills.lock."""


@dataclass(frozen=True)
class Declared:
    """A decorated function. Its hints are read later, once the names that they use exist."""

    function: Callable[..., Any]
    keys: dict[str, Any]
    health: HealthCheck | None
    guard: Callable[..., Any] | None
    origin: Origin


declared: list[Declared] = []


@overload
def skill(function: Function, /) -> Function: ...


@overload
def skill(
    *,
    domain: str = ...,
    name: str | None = ...,
    version: str = ...,
    effect: Literal["read", "idempotent", "write"] = ...,
    capabilities: Sequence[str] = ...,
    health: HealthCheck | None = ...,
    guard: Callable[..., Any] | None = ...,
    idempotency: Idempotency | None = ...,
    approval: Approval | None = ...,
    job: Job | None = ...,
    max_result_bytes: int | None = ...,
    result_check: Literal["enforce", "report"] | None = ...,
    **keys: Any,
) -> Callable[[Function], Function]: ...


def skill(
    function: Function | None = None,
    /,
    *,
    domain: str = "default",
    name: str | None = None,
    version: str = UNVERSIONED,
    effect: Literal["read", "idempotent", "write"] = "write",
    capabilities: Sequence[str] = (),
    health: HealthCheck | None = None,
    guard: Callable[..., Any] | None = None,
    idempotency: Idempotency | None = None,
    approval: Approval | None = None,
    job: Job | None = None,
    max_result_bytes: int | None = None,
    result_check: Literal["enforce", "report"] | None = None,
    **keys: Any,
) -> Function | Callable[[Function], Function]:
    """Makes a sync or async function a skill, and returns it unchanged.

    Args:
        effect: Only `read` and `idempotent` skills are retried.
        capabilities: Parts of the result that the health check can report as lost.
        health: Runs twice a second.
        guard: Runs first, with the same arguments. If it raises, the skill does not start.
        idempotency: What makes two calls the same order, such as `{"key": "$.input.order_id"}`. It runs once.
        approval: When a call waits for a person, such as `{"when": "input.amount > 200"}`. With `{}`, always.
        job: Lets a call outlive its caller and its router. `{}` takes the defaults, and an hour's `timeout_ms`.
        max_result_bytes: Over MCP, a larger result is stored, and the model reads it in parts. At least 1,000.
        result_check: With `report`, a result that does not fit the return type is passed on, and is no fault.
        keys: Any other keys of the contract, such as `fallback`, `errors` or `timeout_ms`.
    """

    def declare(function: Function) -> Function:
        if isinstance(function, classmethod):
            raise unbound_method(function)
        if not callable(function):
            raise Refusal(f'@skill takes a function, not {function!r}; to name a skill, write @skill(name="NAME")')
        numbers = version.lstrip("vV")
        stated: dict[str, Any] = {
            "domain": domain,
            "name": name or name_of(function),
            "version": numbers + ".0" * (2 - numbers.count(".")),
            "effect": effect,
        }
        if capabilities:
            stated["capabilities"] = [capabilities] if isinstance(capabilities, str) else list(capabilities)
        if result_check:
            stated["result_check"] = result_check
        guards = {"idempotency": idempotency, "approval": approval, "job": job, "max_result_bytes": max_result_bytes}
        # An empty one counts: `approval={}` makes every call wait.
        stated |= {key: value for key, value in guards.items() if value is not None}
        target = function.__func__ if isinstance(function, staticmethod) else function
        declared.append(Declared(target, stated | keys, health, guard, Origin.here()))
        return function

    return declare if function is None else declare(function)
