"""Runs the author's code, whatever kind of function it is."""

import asyncio
import contextvars
import inspect
import io
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import Executor
from functools import partial
from itertools import islice
from typing import Any

from ._call import Fault
from ._signature import is_async

MAX_ITEMS = 1_000_000

Runner = Callable[[Callable[[], Any], Callable[[Any], Any]], Awaitable[Any]]


def runner_for(function: Callable[..., Any], threads: Executor) -> Runner:
    """A runner gives `finish` what a call of the function returns, or the list of what it yields."""
    return _run_on_loop if is_async(function) else partial(_run_on_thread, threads)


async def _run_on_loop(function: Callable[[], Any], finish: Callable[[Any], Any]) -> Any:
    return finish(await _awaited(function()))


async def _run_on_thread(threads: Executor, function: Callable[[], Any], finish: Callable[[Any], Any]) -> Any:
    """`finish` runs on the same thread, so that a large result does not hold up the event loop."""

    def work() -> tuple[bool, Any]:
        try:
            result = function()
            # A plain wrapper around an async function returns its coroutine.
            if inspect.isawaitable(result) or isinstance(result, AsyncIterator):
                return False, result
            return True, finish(_collected(result))
        except StopIteration as error:
            # A future cannot hold this one, and would never complete.
            raise RuntimeError("it raised StopIteration") from error

    # With the context, spans that the function starts are children of the call's.
    context = contextvars.copy_context()
    loop = asyncio.get_running_loop()
    ended = loop.create_future()
    # This is `run_in_executor` without its chain of futures, which would cost a trivial call a twentieth more.
    submitted = threads.submit(context.run, work)
    submitted.add_done_callback(lambda _: loop.call_soon_threadsafe(_wake, ended))
    try:
        await ended
    except asyncio.CancelledError:
        # Work that still waits for a thread, such as an async skill's guard, is not done for nobody.
        submitted.cancel()
        raise
    is_finished, outcome = submitted.result()
    return outcome if is_finished else finish(await _awaited(outcome))


def _wake(waiter: "asyncio.Future[None]") -> None:
    if not waiter.cancelled():
        waiter.set_result(None)


async def _awaited(result: Any) -> Any:
    while inspect.isawaitable(result):
        result = await result
    if not isinstance(result, AsyncIterator):
        return _collected(result)
    items = []
    async for item in result:
        items.append(item)
        _check_length(items)
    return items


def _collected(result: Any) -> Any:
    # A buffer is an iterator too, but only of the lines past its position, which is usually its end.
    if isinstance(result, io.BytesIO | io.StringIO):
        return result.getvalue()
    if not isinstance(result, Iterator):
        return result
    items = list(islice(result, MAX_ITEMS + 1))
    _check_length(items)
    return items


def _check_length(items: list[Any]) -> None:
    if len(items) > MAX_ITEMS:
        raise Fault(f"it yielded more than {MAX_ITEMS:,} items; a skill's generator must end")
