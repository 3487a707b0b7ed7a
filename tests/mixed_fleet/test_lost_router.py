"""A router of one release dies under a keyed write, and the repeat reaches a router of the other."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from fleet import Fleet
from harness.waiting import until
from writes import Write


@pytest.mark.parametrize("dying", ["old", "new"])
def test_the_write_is_not_sent_again(processes, old, new, dying):
    fleet = Fleet(processes)
    first = fleet.add_router(old if dying == "old" else new)
    second = fleet.add_router(new if dying == "old" else old)
    fleet.add_worker(new)
    write = Write("shop.charge", {"order": "cut-off", "slow": True})

    with ThreadPoolExecutor() as threads, fleet.ledger.slow_charges_held():
        answer = threads.submit(write.send, first)
        until(fleet.ledger.runs, "the write to start")
        first.process.kill_and_wait()
        assert isinstance(answer.exception(), httpx.TransportError)

    until(lambda: write.send(second)["error"] == "outcome_unknown", "the router to count as dead", pause=0.2)
    assert fleet.ledger.runs() == {"charge:cut-off": 1}
