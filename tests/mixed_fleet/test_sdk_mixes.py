"""A folder's worker of either release runs Python files on the SDK of either release."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from fleet import Fleet
from harness.waiting import PATIENCE, until
from releases import sdk_folder_of
from writes import Write, Writes


@pytest.fixture(params=["new-command-old-sdk", "old-command-new-sdk"])
def mix(request, old, new):
    return new.with_sdk_of(old) if request.param == "new-command-old-sdk" else old.with_sdk_of(new)


@pytest.fixture
def fleet(processes, mix):
    fleet = Fleet(processes)
    fleet.add_router(mix)
    fleet.add_worker(mix)
    return fleet


def test_reads_errors_and_writes_are_answered(fleet, mix):
    (router,) = fleet.routers
    seen = router.call("shop.inspect", headers={"idempotency-key": "k"})["result"]
    assert seen["sdk"] == str(sdk_folder_of(mix.python))
    assert seen["caller"] == "operator"
    assert seen["key"]
    assert router.call("shop.price", {"item": "tea"})["result"]["euros"] == 3.5
    assert router.outcome("shop.price", {"item": "coffee"}) == "unknown_item"

    writes = Writes()
    for write in writes.send_one_of_each_kind(router):
        writes.repeat(router, write)
    large = writes.send(router, writes.new_charge(note="x" * 1_000_000))
    assert large.first_answer["result"]["note"] == large.arguments["note"]
    writes.assert_each_ran_once(fleet.ledger)


def test_writes_run_side_by_side_and_outlast_sigterm(fleet):
    (router,) = fleet.routers
    (worker,) = fleet.workers
    writes = Writes()
    slow = [writes.new_charge(slow=True) for _ in range(8)]

    with ThreadPoolExecutor(len(slow)) as threads, fleet.ledger.slow_charges_held():
        answers = [threads.submit(writes.send, router, write) for write in slow]
        until(lambda: len(fleet.ledger.runs()) == len(slow), "all the writes to start")
        worker.process.terminate()
        until(lambda: not fleet.offers_work_to(worker), "the worker to drain")

    assert [answer.result() for answer in answers] == slow
    assert worker.process.wait(PATIENCE) == 0
    writes.assert_each_ran_once(fleet.ledger)


def test_a_child_that_dies_under_a_write_is_replaced_and_the_write_is_not_sent_again(fleet):
    (router,) = fleet.routers
    child = router.call("shop.inspect")["result"]["process"]
    write = Write("shop.charge", {"order": "cut-off", "slow": True})

    with ThreadPoolExecutor() as threads, fleet.ledger.slow_charges_held():
        answer = threads.submit(write.send, router)
        until(fleet.ledger.runs, "the write to start")
        os.kill(child, signal.SIGKILL)
        assert answer.result()["error"] == "outcome_unknown"

    router.wait_until_callable("shop.inspect")
    assert write.send(router)["error"] == "outcome_unknown"
    assert fleet.ledger.runs() == {"charge:cut-off": 1}
