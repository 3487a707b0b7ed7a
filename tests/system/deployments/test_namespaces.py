"""Fleets that share an etcd and a PostgreSQL, and nothing else."""

import json
from functools import partial

from harness.cli import run_skillway
from harness.contracts import contract
from harness.etcd import Etcd
from harness.postgres import Postgres
from harness.router import Router
from harness.waiting import until
from harness.workers import start_lab_worker

# The last two differ only in what PostgreSQL's names cannot hold.
NAMESPACES = ["", "staging-eu", "Staging_eu"]


def test_skills_keys_history_and_off_switches_are_each_fleets_own(processes):
    etcd = Etcd(processes)
    postgres = Postgres(processes)
    routers = []
    for number, namespace in enumerate(NAMESPACES):
        flags = [*etcd.flags, "--namespace", namespace]
        start_lab_worker(processes, [contract("shop.pay", description=namespace), contract(f"only.n{number}")], *flags)
        routers.append(Router(processes, *flags, *postgres.flags))

    for number, router in enumerate(routers):
        router.wait_until_healthy("shop.pay")
        pay = partial(router.call, "shop.pay", {"fleet": number}, headers={"idempotency-key": "one"})
        until(lambda pay=pay: pay()["ok"], "its store")
        assert pay()["meta"]["replayed"]
        assert [it["id"] for it in router.get_json("/v1/skills")["skills"] if "only" in it["id"]] == [f"only.n{number}"]
    for number, router in enumerate(routers):
        calls = until(lambda router=router: router.get_json("/v1/calls")["calls"], "its history")
        assert {json.loads(call["raw_arguments"])["fleet"] for call in calls} == {number}

    routers[1].post_json("/v1/admin/disabled", {"pattern": "shop.*", "reason": "a test"})
    assert [router.outcome("shop.pay") for router in routers] == ["ok", "skill_disabled", "ok"]
    assert etcd.keys("/skillway/v1/domains/shop/") and etcd.keys("/skillway/namespaces/staging-eu/v1/domains/shop/")


def test_a_name_that_could_reach_another_fleets_keys_is_refused():
    assert "namespace" in run_skillway("router", "--etcd", "127.0.0.1:1", "--namespace", "a/v1", status=2).stderr
