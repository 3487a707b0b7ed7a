"""Each kind of trouble with a store shows in `status`, the log and a metric, and plain calls go on."""

import itertools

import pytest

from harness.callers import callers, key_of
from harness.etcd import Etcd, to_base64
from harness.postgres import Postgres
from harness.router import Router
from harness.waiting import until
from store_support import Ledger, append, status_text, until_answered, wait_until_storing


def assert_only_keyed_calls_are_refused(router):
    refusal = append(router, "refused")
    assert (refusal["error"], refusal["executed"]) == ("unavailable", "no"), refusal
    assert router.call("ledger.append")["ok"]
    assert router.get("/readyz").status_code == 200


def test_a_router_starts_without_its_store_and_uses_it_when_it_comes(processes):
    postgres = Postgres(processes)
    postgres.crash()
    ledger = Ledger(processes)
    router = Router(processes, *postgres.flags, workers=[ledger.worker])
    router.wait_until_healthy("ledger.append")
    router.wait_until_ready()

    assert_only_keyed_calls_are_refused(router)
    assert router.metric("store_up") == 0
    status = status_text(router)
    assert "all well" not in status and f"127.0.0.1:{postgres.port}/postgres cannot be reached" in status
    router.process.wait_for_log("calls cannot be stored")

    postgres.start()
    assert until_answered(lambda: append(router, "refused"))["ok"]
    router.process.wait_for_log("calls can be stored again")
    until(lambda: "all well" in status_text(router), "status to say so")
    assert ledger.entries() == ["refused"]


def test_a_crash_loses_no_key_even_where_the_server_would_not_wait_for_its_disk(processes):
    postgres = Postgres(processes, "--synchronous_commit=off", "--wal_writer_delay=10s")
    ledger = Ledger(processes)
    router = Router(processes, *postgres.flags, workers=[ledger.worker])
    wait_until_storing(router)
    postgres.sql("CHECKPOINT")
    assert append(router, "once")["ok"]

    postgres.crash()
    postgres.start()
    assert until_answered(lambda: append(router, "once"))["meta"]["replayed"]
    assert ledger.entries() == ["once"]


def test_a_store_that_takes_no_writes_is_named(processes):
    postgres = Postgres(processes)
    router = Router(processes, *postgres.flags, workers=[Ledger(processes).worker])
    wait_until_storing(router)
    # It is what managed databases do when their disk is full.
    postgres.sql("ALTER SYSTEM SET default_transaction_read_only = on")
    postgres.sql("SELECT pg_reload_conf()")

    until(lambda: router.metric("store_full") == 1, "the metric")
    assert_only_keyed_calls_are_refused(router)
    assert "is read-only" in status_text(router)
    router.process.wait_for_log("is read-only")


def test_a_full_etcd_is_named(processes):
    etcd = Etcd(processes, "--quota-backend-bytes", 1 << 20)
    router = Router(processes, *etcd.flags, workers=[Ledger(processes).worker])
    wait_until_storing(router)
    filler = {"key": to_base64("filler"), "value": to_base64("x" * 200_000)}
    until(lambda: etcd.http.post("/v3/kv/put", json=filler).is_error, "etcd to be full")

    until(lambda: router.metric("registry_full") == 1, "the metric")
    assert_only_keyed_calls_are_refused(router)
    assert "NOSPACE" in status_text(router)
    router.process.wait_for_log("NOSPACE")


@pytest.mark.parametrize("store", ["postgres", "etcd"])
def test_a_caller_who_fills_its_share_locks_out_nobody_else(processes, store):
    etcd = Etcd(processes)
    flags = etcd.flags + (Postgres(processes).flags if store == "postgres" else [])
    Ledger(processes, *etcd.flags)
    config = "[idempotency]\nmax_keys = 30\n" + callers(admin="admin = true", greedy='skills = ["*"]')
    first, second = [Router(processes, *flags, config=config, token=key_of("admin")) for _ in range(2)]
    for router in (first, second):
        wait_until_storing(router)

    replies = (append(first, f"key-{number}", key_of("greedy")) for number in range(30))
    assert len(list(itertools.takewhile(lambda reply: reply["ok"], replies))) == 20

    until(lambda: second.metric("store_keys") == 20, "the other router to hear of it")
    refusal = append(second, "one more", key_of("greedy"))
    assert (refusal["error"], refusal["executed"]) == ("rate_limited", "no")
    assert "greedy's share" in refusal["detail"]
    # Keys last for an hour.
    assert 3_500_000 < refusal["retry_after_ms"] < 3_800_000
    assert append(second, "key-0", key_of("greedy"))["meta"]["replayed"]

    assert second.metric("store_shares_nearly_full") == 1
    assert "greedy holds 20 of its share of 20 idempotency keys" in status_text(second, key_of("admin"))
    second.process.wait_for_log("nearly used up")
    assert append(second, "another caller's")["ok"]
