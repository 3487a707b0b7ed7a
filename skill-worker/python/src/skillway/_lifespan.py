"""The `@lifespan` decorator."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, AbstractContextManager, asynccontextmanager, contextmanager
from typing import Any, Generic, TypeVar, overload

from ._origin import Refusal

Value = TypeVar("Value")


class Lifespan(Generic[Value]):
    """Something that is set up before a file's skills are served, and torn down after their last call.

    A test that calls a skill directly enters it with `async with`, or, if it is not async, with `with`.
    """

    def __init__(self, name: str, make_manager: Callable[[], Any]) -> None:
        self.name = name
        self._make_manager = make_manager
        self._manager: Any = None
        self._value: Value
        self._is_set_up = False
        self._is_held = False
        # One thread does both ends, since things such as a sqlite3 connection must be closed where they were opened.
        self._thread = ThreadPoolExecutor(1, thread_name_prefix=name)

    @property
    def value(self) -> Value:
        """What the function yielded."""
        if not self._is_set_up:
            raise RuntimeError(
                f"the lifespan {self.name} is not set up; read its value inside a skill, "
                f"or in a test inside `async with {self.name}:`"
            )
        return self._value

    @asynccontextmanager
    async def _held_by_worker(self) -> AsyncIterator[None]:
        """Meanwhile, a skill's own `with` only gives the value. It must not close what other calls are using."""
        async with self:
            self._is_held = True
            try:
                yield
            finally:
                self._is_held = False

    def __enter__(self) -> Value:
        if self._is_held:
            return self.value
        self._manager = self._make_manager()
        if not isinstance(self._manager, AbstractContextManager):
            raise TypeError(f"the lifespan {self.name} is async; write `async with {self.name}:`")
        return self._keep(self._manager.__enter__())

    def __exit__(self, *exception: object) -> None:
        if self._is_held:
            return
        self._is_set_up = False
        self._manager.__exit__(*exception)

    async def __aenter__(self) -> Value:
        if self._is_held:
            return self.value
        self._manager = self._make_manager()
        if isinstance(self._manager, AbstractAsyncContextManager):
            return self._keep(await self._manager.__aenter__())
        return self._keep(await self._on_thread(self._manager.__enter__))

    async def __aexit__(self, *exception: object) -> None:
        if self._is_held:
            return
        self._is_set_up = False
        if isinstance(self._manager, AbstractAsyncContextManager):
            await self._manager.__aexit__(*exception)  # type: ignore[arg-type]
        else:
            await self._on_thread(self._manager.__exit__, *exception)

    def _keep(self, value: Value) -> Value:
        self._value = value
        self._is_set_up = True
        return value

    async def _on_thread(self, function: Callable[..., Any], *arguments: object) -> Any:
        return await asyncio.get_running_loop().run_in_executor(self._thread, function, *arguments)


declared_lifespans: list[Lifespan[Any]] = []


@overload
def lifespan(function: Callable[[], AsyncIterator[Value]], /) -> Lifespan[Value]: ...


@overload
def lifespan(function: Callable[[], Iterator[Value]], /) -> Lifespan[Value]: ...


@overload
def lifespan(function: Callable[[], AbstractAsyncContextManager[Value]], /) -> Lifespan[Value]: ...


@overload
def lifespan(function: Callable[[], AbstractContextManager[Value]], /) -> Lifespan[Value]: ...


def lifespan(function: Callable[[], Any] | None = None, /) -> Lifespan[Any]:
    """Makes a sync or async generator the set-up and tear-down of a file's skills.

    The code before its one `yield` runs at the start, and the code after it runs after the drain. Skills read what
    it yields as `NAME.value`. It may also be a function that has `@contextmanager` or `@asynccontextmanager`.
    """
    if function is None:
        raise Refusal("write @lifespan with no parentheses")
    name = getattr(function, "__name__", repr(function))
    made: Lifespan[Any] = Lifespan(name, _as_manager_function(name, function))
    try:
        inspect.signature(function).bind()
    except TypeError:
        raise Refusal(f"{name}: a lifespan is given no arguments; remove its parameters") from None
    declared_lifespans.append(made)
    return made


def _as_manager_function(name: str, function: Callable[[], Any]) -> Callable[[], Any]:
    if inspect.isasyncgenfunction(function):
        return asynccontextmanager(function)
    if inspect.isgeneratorfunction(function):
        return contextmanager(function)
    # contextlib's decorators keep the generator function here.
    wrapped = inspect.unwrap(function)
    if inspect.isasyncgenfunction(wrapped) or inspect.isgeneratorfunction(wrapped):
        return function
    raise Refusal(f"{name}: a lifespan must yield; write `yield VALUE` between its set-up and its tear-down")
