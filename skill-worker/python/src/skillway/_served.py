"""One skill at run time: its health, its limit, and running it."""

import asyncio
import contextvars
import inspect
import json
import logging
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from pydantic_core import from_json

from ._call import Call, Fault, Health, SkillError
from ._paths import Confinement, Root, confine
from ._redaction import sendable, without_secrets
from ._signature import Signature
from ._skill import Declared
from ._wire import MAX_RESULT_BYTES, message

log = logging.getLogger("skillway")

MAX_THREADS = 64
MAX_TASKS = 1024
CHECK_EVERY_S = 0.5
CHECK_TIMEOUT_S = 5.0


class Served:
    def __init__(self, declared: Declared) -> None:
        self._declared = declared
        self._signature = Signature(declared.function)
        contract = declared.contract(self._signature)
        self.contract = json.dumps(contract).encode()
        self.id = f"{contract['domain']}.{contract['name']}"
        self.version: str = contract["version"]
        self.health = Health.unavailable("starting") if declared.health else Health.healthy()
        self.running: set[asyncio.Task[Any]] = set()
        self._capabilities: list[str] = contract.get("capabilities", [])
        self._confinement = Confinement(contract, self._signature.parameters)
        is_async = inspect.iscoroutinefunction(declared.function)
        # A thread cannot be interrupted, and a write must not be.
        self.may_be_cancelled = is_async and contract["effect"] != "write"
        self.limit = MAX_TASKS if is_async else MAX_THREADS
        # Each skill has its own threads, so that a slow one starves no other. One more is for its check.
        self._threads = ThreadPoolExecutor(MAX_THREADS + 1, thread_name_prefix=self.id)

    def capabilities(self, health: Health) -> list[str]:
        return [name for name in self._capabilities if name not in health.lost]

    def report(self, health: Health) -> Any:
        return message("Health")(
            skill=self.id,
            version=self.version,
            status=f"STATUS_{health.status.upper()}",
            reason=sendable(health.reason, 300),
            capabilities=self.capabilities(health),
        )

    async def _run(self, function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        if inspect.iscoroutinefunction(function):
            return await function(**arguments)
        # With the context, spans that the function starts are children of the call's.
        work = partial(contextvars.copy_context().run, _call, function, arguments)
        result = await asyncio.get_running_loop().run_in_executor(self._threads, work)
        return await result if inspect.isawaitable(result) else result

    async def keep_checking(self) -> None:
        while self._declared.health:
            check = asyncio.ensure_future(self._run(self._declared.health, {}))
            # A check that hangs is waited for, or every later one would take another thread.
            while not (await asyncio.wait([check], timeout=CHECK_TIMEOUT_S))[0]:
                self.health = Health.unavailable(f"its health check did not finish in {CHECK_TIMEOUT_S:.0f} s")
            if error := check.exception():
                self.health = Health.unavailable(f"its health check raised {type(error).__name__}")
            elif isinstance(check.result(), Health):
                self.health = check.result()
            else:
                self.health = Health.unavailable("its health check did not return a Health")
            await asyncio.sleep(CHECK_EVERY_S)

    async def answer(self, arguments: bytes, call: Call) -> dict[str, Any]:
        """The `result` or the `error` of an InvokeResponse."""
        has_started = False
        roots: dict[str, Root] = {}
        try:
            decoded = self._signature.decode(arguments, call)

            def resolve_paths() -> None:
                roots.update(self._confinement.roots(from_json(arguments or b"{}")))
                call.resolved.update({name: confine(name, decoded[name], root) for name, root in roots.items()})

            if self._confinement.root_names:
                await self._run(resolve_paths, {})
            if self._declared.guard:
                await self._run(self._declared.guard, decoded)
            has_started = True
            result = self._signature.encode(await self._run(self._declared.function, decoded))
            if len(result) > MAX_RESULT_BYTES:
                raise Fault(f"the result has {len(result)} bytes; the limit is {MAX_RESULT_BYTES}")
            return {"result": result}
        except SkillError as error:
            return {"error": _on_wire(error, has_started)}
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if isinstance(error, asyncio.CancelledError) and call.cancelled.is_set():
                raise
            log.error("%s failed in call %s\n%s", self.id, call.id, without_secrets(traceback.format_exc().rstrip()))
            detail = f"{type(error).__name__}: {error}"
            for root in roots.values():
                detail = root.hide(detail)
            return {"error": _on_wire(Fault(without_secrets(detail)), has_started, type(error).__name__)}


def _call(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    try:
        return function(**arguments)
    except StopIteration as error:
        # A future cannot hold this one, and would never complete.
        raise RuntimeError("it raised StopIteration") from error


def _on_wire(error: SkillError, has_started: bool, error_class: str = "") -> Any:
    return message("SkillError")(
        code=sendable(error.code, 100),
        detail=sendable(error.detail, 4000),
        hint=sendable(error.hint, 1000),
        fault=isinstance(error, Fault),
        not_started=error.not_started or not has_started,
        retry_after_ms=max(0, min(int(error.retry_after_ms), 2**32 - 1)),
        error_class=sendable(error_class, 100),
    )
