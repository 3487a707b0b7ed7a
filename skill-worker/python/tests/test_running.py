"""Work that a call hands to a thread."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

from skillway._running import runner_for


def test_work_that_is_cancelled_while_it_waits_for_a_thread_never_runs():
    ran = threading.Event()
    released = threading.Event()

    async def cancel_while_queued():
        with ThreadPoolExecutor(1) as threads:
            threads.submit(released.wait)
            queued = asyncio.ensure_future(runner_for(ran.set, threads)(ran.set, lambda result: result))
            await asyncio.sleep(0)
            queued.cancel()
            await asyncio.wait([queued])
            released.set()

    asyncio.run(cancel_while_queued())
    assert not ran.is_set()
