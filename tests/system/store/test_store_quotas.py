"""Quotas on real routers. The simulation has the exact rates, which need a clock that nothing disturbs."""

import time

import pytest

from harness.contracts import contract
from harness.etcd import Etcd
from harness.postgres import Postgres
from harness.router import Router
from harness.traffic import Traffic
from harness.waiting import until
from harness.workers import start_lab_worker

SHARE = r'quota_share_per_second\{quota="vendor"\}'


def quota(per_second, max_wait_ms):
    return f'[quotas.vendor]\nskills = ["ship.*"]\nper_second = {per_second}\nmax_wait_ms = {max_wait_ms}\n'


@pytest.mark.parametrize("store", ["postgres", "etcd"])
def test_two_routers_keep_to_one_quota_and_a_lone_busy_one_gets_most_of_it(processes, store):
    etcd = Etcd(processes)
    flags = etcd.flags + (Postgres(processes).flags if store == "postgres" else [])
    start_lab_worker(processes, [contract("ship.book")], *etcd.flags)
    first, second = [Router(processes, *flags, config=quota(10, 50)) for _ in range(2)]
    for router in (first, second):
        router.wait_until_healthy("ship.book")

    start = time.monotonic()
    with Traffic(lambda: first.outcome("ship.book"), lambda: second.outcome("ship.book")) as traffic:
        until(lambda: min(outcomes.count("ok") for outcomes in traffic.outcomes) >= 15, "both to be served")
    outcomes = traffic.outcomes[0] + traffic.outcomes[1]
    assert set(outcomes) == {"ok", "rate_limited"}
    # Each router's first turn is free.
    assert outcomes.count("ok") <= 10 * (time.monotonic() - start) + 2

    with Traffic(lambda: first.outcome("ship.book")):
        until(lambda: first.metric(SHARE) >= 9 and 0 < second.metric(SHARE) <= 1, "the quota to follow the load")
    assert first.metric(r'quota_refused_total\{quota="vendor"\}') > 0


def test_a_router_that_cannot_reach_the_store_gets_its_part_from_the_others(processes):
    etcd = Etcd(processes)
    postgres = Postgres(processes)
    connected = Router(processes, *etcd.flags, *postgres.flags, config=quota(10, 50))
    until(lambda: connected.metric(SHARE) == 10, "the first router to have all of it")

    no_such_user = postgres.url.replace("postgres@", "nobody@")
    cut_off = Router(processes, *etcd.flags, "--store", no_such_user, config=quota(10, 50))
    until(lambda: (connected.metric(SHARE), cut_off.metric(SHARE)) == (5, 5), "each to have half")

    cut_off.process.stop()
    until(lambda: connected.metric(SHARE) == 10, "the first router to have all of it again")


def test_a_router_that_starts_in_an_outage_gets_the_shares_of_those_that_leave(processes):
    etcd = Etcd(processes)
    postgres = Postgres(processes)
    old = Router(processes, *etcd.flags, *postgres.flags, config=quota(10, 50))
    until(lambda: old.metric(SHARE) == 10, "the first router to have all of it")
    postgres.crash()

    new = Router(processes, *etcd.flags, *postgres.flags, config=quota(10, 50))
    old.process.stop()
    until(lambda: new.metric(SHARE) == 10, "the new router to have all of it")


def test_calls_that_a_narrow_quota_refuses_use_up_no_turn_of_a_wide_one(processes):
    worker = start_lab_worker(processes, [contract("ship.book"), contract("ship.track")])
    narrow = '[quotas.zz]\nskills = ["ship.book"]\nper_second = 0.001\nmax_wait_ms = 0'
    router = Router(processes, workers=[worker], config=quota(2, 0) + narrow)
    router.wait_until_callable("ship.book")

    def tracks_after_a_refusal():
        assert "zz" in router.call("ship.book")["detail"]
        return router.call("ship.track")["ok"]

    until(tracks_after_a_refusal, "a turn of the wide quota")


def test_a_call_with_no_turn_takes_its_fallback_or_is_told_when_to_come_back(processes):
    contracts = [
        contract("ship.book", fallback=[{"skill": "post.book"}]),
        contract("ship.track"),
        contract("post.book"),
    ]
    router = Router(processes, workers=[start_lab_worker(processes, contracts)], config=quota(0.01, 0))
    router.wait_until_healthy("post.book")
    router.wait_until_callable("ship.track")

    assert router.call("ship.book")["meta"]["skill"] == "post.book"
    refusal = router.call("ship.track")
    assert (refusal["error"], refusal["executed"]) == ("rate_limited", "no")
    assert "vendor" in refusal["detail"] and refusal["retry_after_ms"] > 50_000

    router.reload("")
    router.wait_until_callable("ship.track")


def test_a_retry_needs_a_turn_too(processes):
    worker = start_lab_worker(processes, [contract("ship.track", effect="read", retry_policy={"max_attempts": 3})])
    router = Router(processes, workers=[worker], config=quota(0.01, 0))
    router.wait_until_healthy("ship.track")
    router.wait_until_callable("lab.control", {"mode": "fail"})
    until(lambda: router.metric(SHARE) > 0, "the router to have the quota")

    assert not router.call("ship.track")["ok"]
    assert router.call("lab.control")["result"]["runs"] == 1
