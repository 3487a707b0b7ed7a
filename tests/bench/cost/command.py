"""How a benchmark's command begins and ends."""

import signal
import sys
from collections.abc import Callable

from harness.paths import default_to_release_build
from harness.waiting import GaveUp

from .failure import Failure


def run_benchmark(main: Callable[[], None]) -> None:
    default_to_release_build()
    # So that the processes which it has started are stopped.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        main()
    except (Failure, GaveUp) as failure:
        sys.exit(f"FAILED: {failure}")
    except KeyboardInterrupt:
        sys.exit(130)
