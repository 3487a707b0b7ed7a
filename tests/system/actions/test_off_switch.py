"""`skillway disable` and `enable`."""

import pytest

from actions_support import ADMIN, AGENT, ASYNC, BY_ENTRY, Fleet, new_entry, pending_id, step
from harness.cli import run_skillway
from harness.client import DOORS
from harness.contracts import contract
from harness.etcd import to_base64
from harness.files import write_files
from harness.waiting import until

CONTRACTS = [
    contract("shop.refund", idempotency=BY_ENTRY, fallback=[{"skill": "spare.refund"}]),
    contract("shop.large", approval={"scope": "refunds:approve"}),
    contract("spare.refund"),
    contract("spare.look", effect="read"),
    contract(
        "desk.settle",
        flow={"steps": [step("note", "spare.refund", sleep_ms=4000, undo="spare.refund"), step("pay", "shop.refund")]},
    ),
]


@pytest.fixture(scope="module")
def shared_fleet(module_processes):
    return Fleet(module_processes, "etcd", CONTRACTS)


@pytest.fixture
def fleet(shared_fleet):
    yield shared_fleet
    for switch in switches(shared_fleet.first):
        shared_fleet.first.run("enable", switch["pattern"], token=ADMIN)
    until(lambda: not switches(shared_fleet.second), "the other router")


def switches(router):
    return router.get_json("/v1/admin/disabled", token=ADMIN)["disabled"]


def disable(fleet, pattern):
    words = ["disable", pattern, "--reason", "incident 7", "--message", "Refunds are paused."]
    printed = fleet.first.run(*words, token=ADMIN).stdout
    until(lambda: switches(fleet.second) == switches(fleet.first), "the other router")
    return printed


def test_it_holds_at_every_door_of_every_router_with_no_fallback(fleet):
    assert "Disabled shop.large, shop.refund." in disable(fleet, "shop.*")
    entry = new_entry()
    for router in [fleet.first, fleet.second, fleet.start_router()]:
        for door in DOORS:
            reply = router.call("shop.refund", {"entry": entry}, door)
            assert reply["error"] == "skill_disabled"
            assert "Refunds are paused." in reply["detail"] and "incident" not in str(reply)
    assert (fleet.first.post_call("shop.large").status_code, fleet.runs(entry)) == (403, [])
    status = fleet.second.run("status", token=ADMIN).stdout
    assert "Disabled: shop.* (2 skills) by admin" in status and "incident 7" in status

    fleet.second.run("enable", "shop.*", token=ADMIN)
    assert fleet.second.outcome("shop.refund", {"entry": entry}) == "ok"


def test_a_repeat_of_a_call_that_has_run_still_gets_its_answer(fleet):
    arguments = {"entry": new_entry()}
    fleet.first.call("shop.refund", arguments)
    disable(fleet, "shop_refund")
    assert fleet.second.call("shop.refund", arguments)["meta"]["replayed"]


@pytest.mark.parametrize("pattern", ["shop.refund", "desk.settle"])
def test_a_running_flow_stops_at_its_next_step_and_a_new_one_does_not_start(fleet, pattern):
    running = {"entry": new_entry()}
    call_id = pending_id(fleet.second.call("desk.settle", running, headers=ASYNC), "running")
    fleet.wait_for_runs(running["entry"])
    disable(fleet, pattern)
    new = {"entry": new_entry()}
    assert (fleet.second.outcome("desk.settle", new), fleet.runs(new["entry"])) == ("skill_disabled", [])
    assert fleet.second.end_of(call_id)["error"] == "skill_disabled"
    assert fleet.runs(running["entry"]) == ["note", "unnote"]


def test_an_approved_call_does_not_run(fleet):
    arguments = {"entry": new_entry()}
    call_id = pending_id(fleet.first.call("shop.large", arguments), "awaiting_approval")
    disable(fleet, "shop.large")
    fleet.second.answer(call_id)
    assert (fleet.first.end_of(call_id)["error"], fleet.runs(arguments["entry"])) == ("skill_disabled", [])


def test_a_disabled_backup_is_passed_over(fleet):
    chain = [{"skill": "spare.look"}, {"value": {"from": "the contract"}}]
    primary = fleet.start_worker([contract("desk.look", effect="read", fallback=chain)])
    until(lambda: fleet.first.serves("desk.look"))
    primary.stop()
    disable(fleet, "spare.look")
    assert fleet.first.call("desk.look")["result"] == {"from": "the contract"}


def test_bad_requests_are_refused(fleet):
    assert "admin" in fleet.first.run("disable", "shop.*", "--reason", "x", token=AGENT, status=1).stderr
    assert "only at its end" in fleet.first.run("disable", "*.refund", "--reason", "x", token=ADMIN, status=1).stderr
    assert "No skill matches" in disable(fleet, "shp.*")
    assert "shp.*" in fleet.first.run("enable", "shop.*", token=ADMIN, status=1).stderr


def test_it_is_refused_while_a_router_would_ignore_it(fleet):
    released_router = to_base64("/skillway/v1/routers/0123abcd")
    fleet.etcd.request("kv/put", key=released_router, value=to_base64('{"format": 1}'))
    refusal = fleet.first.run("disable", "shop.*", "--reason", "x", token=ADMIN, status=1)
    fleet.etcd.request("kv/deleterange", key=released_router)
    assert "0123abcd" in refusal.stderr and not switches(fleet.first)


def test_it_is_written_back_after_etcd_has_lost_it(fleet):
    disable(fleet, "shop.refund")
    key = to_base64("/skillway/v1/domains/.fleet/disabled")
    assert fleet.etcd.request("kv/deleterange", key=key)["deleted"] == "1"
    until(lambda: "kvs" in fleet.etcd.request("kv/range", key=key), "the record")
    assert fleet.start_router().outcome("shop.refund", {"entry": new_entry()}) == "skill_disabled"


def test_the_config_file_disables_while_etcd_is_away(processes):
    fleet = Fleet(processes, "etcd", CONTRACTS)
    fleet.etcd.process.kill_and_wait()
    assert fleet.first.outcome("spare.look") == "ok"
    fleet.first.reload('[skills."spare.*"]\ndisabled = true\n' + fleet.config)
    until(lambda: fleet.first.outcome("spare.look") == "skill_disabled")
    assert "config file" in fleet.first.run("status", token=ADMIN).stdout


def test_a_contract_may_still_declare_the_new_codes_as_its_own(tmp_path):
    errors = {code: {"hint": "Ask later."} for code in ["call_pending", "call_denied", "skill_disabled"]}
    write_files(tmp_path, {"old.contract.json": contract("shop.old", errors=errors)})
    assert "ok, shop.old" in run_skillway("contract", "check", tmp_path).stdout
