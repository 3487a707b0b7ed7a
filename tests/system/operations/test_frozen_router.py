"""The command line keeps a deadline of its own."""

import signal

from harness.cli import run_skillway
from harness.router import Router


def test_a_call_with_a_timeout_gives_up_on_a_frozen_router(processes):
    router = Router(processes)
    router.process.send_signal(signal.SIGSTOP)
    ran = run_skillway("call", "shop.price", "--timeout-ms", 100, "--router", router.url, status=2)
    assert "no proper answer" in ran.stderr
