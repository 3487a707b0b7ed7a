"""The store goes away in the middle of keyed calls, and no router dies."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.contracts import contract
from harness.postgres import Postgres
from harness.router import Router
from harness.waiting import until
from store_support import APPEND, Ledger, append, until_answered, wait_until_storing

PRESENCE_SECONDS = 6
KEY = {"idempotency-key": "order-1"}
STEPS = [
    {"id": "charge", "skill": "ledger.append", "arguments": {"entry": "charge", "sleep_ms": 1500}},
    {"id": "ship", "skill": "post.ship", "arguments": {"entry": "ship"}},
]


@pytest.fixture
def postgres(processes):
    return Postgres(processes)


def start_flow_router(processes, postgres, ship_timeout_ms):
    contracts = [
        APPEND,
        contract("post.ship", timeout_ms=ship_timeout_ms),
        contract("order.place", timeout_ms=60_000, flow={"steps": STEPS}),
    ]
    ledger = Ledger(processes, contracts=contracts)
    router = Router(processes, *postgres.flags, workers=[ledger.worker])
    wait_until_storing(router)
    router.wait_until_healthy("post.ship")
    return router, ledger


def test_a_flow_that_has_written_sits_out_a_short_outage(processes, postgres):
    router, ledger = start_flow_router(processes, postgres, ship_timeout_ms=60_000)
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(router.call, "order.place", headers=KEY)
        until(ledger.entries, "the first step")
        postgres.crash()
        until(lambda: router.call("lab.control")["result"]["running"] == 0, "the first step to end")
        postgres.start()
    assert reply.result()["ok"]
    assert ledger.entries() == ["charge", "ship"]


def test_a_repeat_finishes_a_flow_that_a_long_outage_stopped(processes, postgres):
    router, ledger = start_flow_router(processes, postgres, ship_timeout_ms=2000)
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(router.call, "order.place", headers=KEY)
        until(ledger.entries, "the first step")
        postgres.crash()
    failure = reply.result()
    assert (failure["executed"], failure["completed_steps"]) == ("yes", ["charge"])
    assert "same key" in failure["hint"]

    postgres.start()
    assert until_answered(lambda: router.call("order.place", headers=KEY))["ok"]
    assert ledger.entries() == ["charge", "ship"]


def test_an_outage_that_outlasts_the_routers_presence_loses_no_answer(processes, postgres):
    ledger = Ledger(processes)
    routers = [Router(processes, *postgres.flags, workers=[ledger.worker]) for _ in range(2)]
    for router in routers:
        wait_until_storing(router)

    def call(number, router):
        arguments = {"entry": str(number), "sleep_ms": 1500}
        return router.call("ledger.append", arguments, headers={"idempotency-key": str(number)})

    def repeat_elsewhere(number):
        return until_answered(lambda: call(number, routers[1 - number % 2]))

    with ThreadPoolExecutor(8) as pool:
        first_calls = [pool.submit(call, number, routers[number % 2]) for number in range(8)]
        until(lambda: len(ledger.entries()) == 8, "every write to begin")
        postgres.crash()
        crashed_at = time.monotonic()
        assert all(first.result()["ok"] for first in first_calls)
        # Only the first routers have the answers now.
        ledger.worker.kill_and_wait()
        repeats = [pool.submit(repeat_elsewhere, number) for number in range(8)]
        until(lambda: time.monotonic() > crashed_at + PRESENCE_SECONDS, "every router to look dead")
        postgres.start()
    assert [repeat.result().get("error") for repeat in repeats] == [None] * 8


def test_statements_that_are_given_up_do_not_pile_up_on_the_server(processes, postgres):
    router = Router(processes, *postgres.flags, workers=[Ledger(processes).worker])
    wait_until_storing(router)
    postgres.lock("skillway_calls")

    assert append(router, "blocked")["executed"] == "no"
    claims = "SELECT count(*) FROM pg_stat_activity WHERE state = 'active' AND query LIKE 'INSERT%closed_to%'"
    until(lambda: postgres.sql(claims) == "0", "the claim to be cancelled")
