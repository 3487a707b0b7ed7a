"""What a load balancer does for an upgrade, with no retry that could hide a lost call."""

import itertools
import threading
from collections import Counter
from contextlib import contextmanager

from harness.waiting import until


class Balancer:
    def __init__(self):
        self.routers = []
        self._turns = itertools.count()
        self._in_flight = Counter()
        self._lock = threading.Lock()

    def add(self, router):
        with self._lock:
            self.routers.append(router)

    def remove(self, router):
        """Returns once no call that was given to this router is still on its way there."""
        with self._lock:
            self.routers.remove(router)
        until(lambda: self._in_flight[router] == 0, "the router's calls to end", pause=0.005)

    def call(self, *arguments, **options):
        with self._next_router() as router:
            return router.call(*arguments, **options)

    @contextmanager
    def _next_router(self):
        with self._lock:
            router = self.routers[next(self._turns) % len(self.routers)]
            self._in_flight[router] += 1
        try:
            yield router
        finally:
            with self._lock:
                self._in_flight[router] -= 1
