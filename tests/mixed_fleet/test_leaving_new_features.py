"""What docs/upgrades.md says to undo before a downgrade, and what the last release does if it is left."""

import pytest

from fleet import CONFIG, Fleet
from harness.contracts import contract
from harness.files import write_files
from harness.postgres import Postgres
from harness.waiting import until
from writes import Write, Writes


@pytest.fixture
def fleet(processes, new):
    fleet = Fleet(processes)
    fleet.add_router(new)
    fleet.add_worker(new)
    return fleet


def test_a_fleet_on_postgresql_goes_back_by_way_of_the_registry(processes, old, new):
    postgres = Postgres(processes)
    fleet = Fleet(processes, CONFIG + "[idempotency]\nttl_ms = 3000\n")
    on_postgres = fleet.add_router(new, *postgres.flags)
    fleet.add_worker(new)
    writes = Writes()
    until(lambda: on_postgres.get_json("/v1/admin/status")["ok"], "the store to be up")
    writes.send_one_of_each_kind(on_postgres)
    assert postgres.sql("SELECT count(*) FROM skillway_calls") == str(len(writes.answered))

    leaving = fleet.add_router(new, "--previous-store", postgres.url)
    fleet.cli(new, "store", "switch", router=leaving)
    fleet.stop_router(on_postgres)

    def status_mentions_database():
        return str(postgres.port) in fleet.cli(new, "status").stdout

    assert status_mentions_database()
    until(lambda: not status_mentions_database(), "its keys to expire", patience=120, pause=1)

    released = fleet.add_router(old)
    released.wait_until_healthy("shop.charge")
    write = writes.send(leaving, writes.new_charge())
    writes.repeat(released, write)
    fleet.stop_router(leaving)
    writes.send_one_of_each_kind(released)
    writes.assert_each_ran_once(fleet.ledger)


def test_an_old_router_ignores_the_off_switch(fleet, old, new):
    fleet.cli(new, "disable", "shop.price", "--reason", "a test")
    until(lambda: fleet.routers[0].outcome("shop.price", {"item": "tea"}) == "skill_disabled")
    fleet.add_router(old).wait_until_callable("shop.price", {"item": "tea"})
    until(lambda: not fleet.routers[0].get_json("/v1/admin/status")["ok"], "the new router to notice the old one")


@pytest.mark.parametrize("key", [{"idempotency": {"key": "arguments"}}, {"internal": True}, {"formerly": ["shop.was"]}])
def test_an_old_router_does_not_run_a_version_with_a_newer_key(fleet, old, new, key):
    flow = {"steps": [{"id": "only", "skill": "shop.ship", "arguments": {"order": "A1"}}]}
    folder = write_files(fleet.processes.folder / "newer", {"a.contract.json": contract("shop.send", flow=flow, **key)})
    fleet.cli(new, "contract", "publish", folder)

    released = fleet.add_router(old)
    released.wait_until_callable("shop.price", {"item": "tea"})
    assert released.outcome("shop.send") == "unavailable"
    assert fleet.ledger.runs() == {}


def test_an_old_router_does_not_run_a_keyed_job_again(fleet, old):
    (router,) = fleet.routers
    released = fleet.add_router(old)
    released.wait_until_healthy("shop.charge")
    write = Write("shop.charge", {"order": "A1", "slow": True})

    with fleet.ledger.slow_charges_held():
        headers = {"idempotency-key": write.order, "prefer": "respond-async"}
        call_id = router.call(write.skill, write.arguments, headers=headers)["meta"]["call_id"]
        until(fleet.ledger.runs, "the job to start")
        assert write.send(released)["error"] == "idempotency_conflict"
        assert released.get(f"/v1/calls/{call_id}/result").status_code == 404

    result = router.get_json(f"/v1/calls/{call_id}/result", wait_ms=30_000)["result"]
    until(lambda: write.send(released).get("result") == result, "the old router to replay the answer")
    assert fleet.ledger.runs() == {"charge:A1": 1}


def test_an_old_router_does_not_know_a_key_that_was_sent_for_a_user(processes, old, new):
    fleet = Fleet(processes, CONFIG + "acts_for_users = true\n")
    router = fleet.add_router(new)
    fleet.config = CONFIG
    released = fleet.add_router(old)
    fleet.add_worker(new)

    headers = {"idempotency-key": "A1", "x-skill-user": "ana"}
    for each in [router, router, released]:
        assert each.call("shop.charge", {"order": "A1"}, headers=headers)["ok"]
    assert fleet.ledger.runs() == {"charge:A1": 2}


def test_an_old_router_does_not_start_with_a_newer_config_key(old, tmp_path):
    config = write_files(tmp_path, {"router.toml": '[skills."shop.*"]\nmax_result_bytes = 100000\n'}) / "router.toml"
    assert "max_result_bytes" in old.run("router", "--listen", "127.0.0.1:0", "--config", config, status=2).stderr
