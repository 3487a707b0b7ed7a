"""One skill at run time: its health, its limit, and running it."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from pydantic_core import from_json

from ._arguments import Arguments
from ._call import Call, Fault, Health, SkillError
from ._json import json_bytes
from ._large_arguments import LARGE_BYTES, turn_to_decode
from ._occupancy import Occupancy
from ._paths import Confinement, Root, confine
from ._redaction import sendable, without_groups, without_secrets
from ._results import Results, ResultTooLarge
from ._running import runner_for
from ._signature import Signature, is_async
from ._skill import Declared
from ._tracebacks import authors_traceback
from ._wire import message

log = logging.getLogger("skillway")

MAX_THREADS = 64
MAX_TASKS = 1024
CHECK_EVERY_S = 0.5
CHECK_TIMEOUT_S = 5.0


class Served:
    def __init__(self, declared: Declared) -> None:
        self._declared = declared
        signature = Signature(declared.keys["name"], declared.function, declared.origin)
        self._arguments = Arguments(signature)
        self._results = Results(signature, has_stated_schema="output_schema" in declared.keys)
        derived = {
            "description": signature.description,
            "input_schema": self._arguments.schema,
            "output_schema": self._results.schema,
        }
        contract: dict[str, Any] = {key: value for key, value in derived.items() if value} | declared.keys
        self.contract = json_bytes(contract)
        self.id = f"{contract['domain']}.{contract['name']}"
        self.version: str = contract["version"]
        self.health = Health.unavailable("starting") if declared.health else Health.healthy()
        self._capabilities: list[str] = contract.get("capabilities", [])
        self._confinement = Confinement(contract, self._arguments.parameter_names)
        self._runs_on_loop = is_async(declared.function)
        # A thread cannot be interrupted, and a write must not be.
        self.may_be_cancelled = self._runs_on_loop and contract["effect"] != "write"
        if self._runs_on_loop:
            self.occupancy = Occupancy(self.id, contract, MAX_TASKS, "tasks")
        else:
            self.occupancy = Occupancy(self.id, contract, MAX_THREADS, "threads")
        # Each skill has its own threads, so that a slow one starves no other. One more is for its check.
        self._threads = ThreadPoolExecutor(MAX_THREADS + 1, thread_name_prefix=self.id)
        self._run_skill = runner_for(declared.function, self._threads)

    def capabilities(self, health: Health) -> list[str]:
        return [name for name in self._capabilities if name not in health.lost]

    def report(self, health: Health) -> Any:
        return message("Health")(
            skill=self.id,
            version=self.version,
            status=f"STATUS_{health.status.upper()}",
            reason=sendable(health.reason, 300),
            capabilities=self.capabilities(health),
            max_concurrency=self.occupancy.limit,
        )

    async def _run(self, function: Callable[[], Any]) -> Any:
        return await runner_for(function, self._threads)(function, lambda result: result)

    async def keep_checking(self) -> None:
        while self._declared.health:
            check = asyncio.ensure_future(self._run(self._declared.health))
            # A check that hangs is waited for, or every later one would take another thread.
            while not (await asyncio.wait([check], timeout=CHECK_TIMEOUT_S))[0]:
                self.health = Health.unavailable(f"its health check did not finish in {CHECK_TIMEOUT_S:.0f} s")
            if error := asyncio.CancelledError() if check.cancelled() else check.exception():
                self.health = Health.unavailable(f"its health check raised {type(error).__name__}")
            elif isinstance(check.result(), Health):
                self.health = check.result()
            else:
                self.health = Health.unavailable("its health check did not return a Health")
            await asyncio.sleep(CHECK_EVERY_S)

    async def _decode(self, arguments: bytes, call: Call) -> dict[str, Any]:
        if len(arguments) < LARGE_BYTES:
            _refuse_if_cancelled(call)
            return self._arguments.decode(arguments, call)
        async with turn_to_decode():
            _refuse_if_cancelled(call)
            # The validators of an async function may count on its event loop.
            if self._runs_on_loop:
                return self._arguments.decode(arguments, call)
            decoded: dict[str, Any] = await self._run(lambda: self._arguments.decode(arguments, call))
            return decoded

    async def answer(self, arguments: bytes, call: Call) -> dict[str, Any]:
        """The fields of an InvokeResponse that carry the result or the error."""
        has_started = False
        roots: dict[str, Root] = {}
        try:
            decoded = await self._decode(arguments, call)

            def resolve_paths() -> None:
                roots.update(self._confinement.roots(from_json(arguments or b"{}")))
                for name, root in roots.items():
                    call.resolved[name] = confine(name, decoded[self._arguments.parameter_names[name]], root)

            if self._confinement.root_names:
                await self._run(resolve_paths)
            if self._declared.guard:
                await self._run(self._arguments.bind(self._declared.guard, decoded))
            has_started = True
            function = self._arguments.bind(self._declared.function, decoded)
            answer: dict[str, Any] = await self._run_skill(function, self._results.encode)
            return answer
        except ResultTooLarge as too_large:
            return {"error": _on_wire(too_large, has_started, "result_too_large")}
        except BaseException as raised:
            # Of several errors, one that the author did not plan for matters most.
            error = min(without_groups(raised), key=lambda each: isinstance(each, SkillError))
            if isinstance(error, SkillError):
                return {"error": _on_wire(error, has_started)}
            if isinstance(error, asyncio.CancelledError) and call.cancelled.is_set():
                raise
            log.error("%s failed in call %s\n%s", self.id, call.id, without_secrets(authors_traceback(raised)))
            detail = f"{type(error).__name__}: {error}"
            for root in roots.values():
                detail = root.hide(detail)
            return {"error": _on_wire(Fault(without_secrets(detail)), has_started, type(error).__name__)}


def _refuse_if_cancelled(call: Call) -> None:
    if call.cancelled.is_set():
        raise Fault("the call was cancelled, or ran out of time, before it started")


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
