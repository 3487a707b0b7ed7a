"""The contender has one core to itself. The worker, the load and this program share another."""

import os

from .failure import Failure

_CORES = sorted(os.sched_getaffinity(0))
# Put before a contender's command. Tokio then makes one worker thread.
ON_PROXY_CORE = ["taskset", "--cpu-list", str(_CORES[-1])]


def move_to_load_core() -> None:
    """Everything that this program starts inherits it, except for a contender."""
    if len(_CORES) < 2:
        raise Failure("two cores are needed: one for the proxy, and one for the worker and h2load")
    os.sched_setaffinity(0, _CORES[:1])
