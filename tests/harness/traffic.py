"""Calls that go on in the background while a test changes something."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from typing_extensions import Self

from .waiting import until


class Traffic:
    """Repeats each function on a thread of its own during the block. `outcomes` has a list for each."""

    def __init__(self, *calls: Callable[[], object], pause: float = 0.005) -> None:
        self.outcomes: list[list[object]] = [[] for _ in calls]
        self._pause = pause
        self._is_over = threading.Event()
        self._threads = [
            threading.Thread(target=self._repeat, args=(call, outcomes))
            for call, outcomes in zip(calls, self.outcomes, strict=True)
        ]

    def _repeat(self, call: Callable[[], object], outcomes: list[object]) -> None:
        while not self._is_over.wait(self._pause):
            try:
                outcomes.append(call())
            except Exception as error:
                outcomes.append(repr(error))

    def wait_for_more(self, calls: int) -> None:
        """Until each function has been called so many more times."""
        goals = [len(outcomes) + calls for outcomes in self.outcomes]

        def all_have_reached_their_goal() -> bool:
            return all(len(outcomes) >= goal for outcomes, goal in zip(self.outcomes, goals, strict=True))

        until(all_have_reached_their_goal, f"{calls} more calls")

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_over.set()
        for thread in self._threads:
            thread.join()


@contextmanager
def unbroken_traffic(*calls: Callable[[], str]) -> Iterator[Traffic]:
    """Each function must keep returning `ok`: before the block, during it and after it."""
    with Traffic(*calls) as traffic:
        traffic.wait_for_more(5)
        yield traffic
        traffic.wait_for_more(5)
    distinct = [set(outcomes) for outcomes in traffic.outcomes]
    assert distinct == [{"ok"}] * len(calls), distinct
