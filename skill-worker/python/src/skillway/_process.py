"""Keeps a file's code from ending the process early, or from holding it open."""

import asyncio
import atexit
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, NoReturn

log = logging.getLogger("skillway")

STRAY_THREADS_S = 0.5
EXIT_HANDLERS_S = 5.0
_TERMINATING = (signal.SIGTERM, signal.SIGINT)


def on_termination(action: Callable[[], None]) -> None:
    """Has the running event loop call `action` at SIGTERM or Ctrl-C.

    A process that a skill forks, as multiprocessing does, would inherit that. A signal meant for it would then end
    this process in its place.
    """
    for number in _TERMINATING:
        asyncio.get_running_loop().add_signal_handler(number, action)

    def release() -> None:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _TERMINATING)

    def reset() -> None:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        release()

    # They are held back during the fork, since one may come before the child has reset them.
    hold = partial(signal.pthread_sigmask, signal.SIG_BLOCK, _TERMINATING)
    os.register_at_fork(before=hold, after_in_parent=release, after_in_child=reset)


def run_to_end(work: Coroutine[Any, Any, None]) -> None:
    """Unlike `asyncio.run`, it does not wait for the tasks and threads that are left over."""
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)
    while not task.done():
        try:
            loop.run_until_complete(task)
        except (SystemExit, KeyboardInterrupt) as error:
            # asyncio stops its loop when any task raises one of these. Whatever awaits that task still gets it.
            log.error("a task raised %r, which does not stop the worker", error)
    task.result()


def limit_wait_for_threads() -> None:
    """Python waits for every thread before it exits. This ends the process if that takes more than a moment."""
    # An exit handler may wait for a stuck thread, or for a lock that one holds.
    _start_timer(STRAY_THREADS_S + EXIT_HANDLERS_S, _leave_exit_handlers_behind)
    timer = _start_timer(STRAY_THREADS_S, _leave_threads_behind)
    # Exit handlers run once the threads have ended, and this one, being the newest, runs first.
    atexit.register(timer.cancel)


def _start_timer(seconds: float, action: Callable[[], None]) -> threading.Timer:
    timer = threading.Timer(seconds, action)
    timer.daemon = True
    timer.start()
    return timer


def _leave_exit_handlers_behind() -> None:
    # Not through logging, whose lock the handler may hold.
    os.write(2, b"ending without waiting any longer for exit handlers\n")
    os._exit(0)


def _leave_threads_behind() -> None:
    atexit._run_exitfuncs()
    exit_at_once(0)


def exit_at_once(status: int) -> NoReturn:
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(status)
