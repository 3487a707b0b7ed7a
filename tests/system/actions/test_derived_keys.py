"""`idempotency`: the router knows a repeat by its arguments."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from actions_support import ADMIN, BY_ENTRY, OTHER, STORES, Fleet, new_entry, step
from harness.client import DOORS
from harness.contracts import contract
from harness.waiting import until

NUMBERS = {"type": "object", "properties": {"amount": {"type": "number"}}, "additionalProperties": True}
CONTRACTS = [
    contract("shop.refund", idempotency=BY_ENTRY, input_schema=NUMBERS),
    contract("shop.refund", "1.1.0", input_schema=NUMBERS),
    contract("shop.shared", idempotency={**BY_ENTRY, "per": "skill"}),
    contract("shop.brief", idempotency={"key": "arguments", "window_ms": 1500}),
    contract("shop.strict", idempotency={"required": True}),
    contract("shop.note"),
    contract("wrapped.send"),
    contract("shop.settle", flow={"steps": [step("refund", "shop.refund", sleep_ms="$.input.sleep_ms")]}),
    contract(
        "shop.pair",
        idempotency=BY_ENTRY,
        flow={"steps": [step("one", "shop.note"), step("two", "shop.brief", order="$.input.order")]},
    ),
]
CONFIG = """
[skills."wrapped.*"]
idempotency = { key = ["$.input.entry"] }
[skills."wrapped.send"]
idempotency = { key = "$.input.ticket" }
"""


@pytest.fixture(scope="module", params=STORES)
def fleet(request, module_processes):
    return Fleet(module_processes, request.param, CONTRACTS, CONFIG)


def test_repeats_at_every_door_of_two_routers_wait_for_the_one_run(fleet):
    entry = new_entry()
    amounts = [900, 900.0, "900"]
    ways = [(router, door, amount) for router in (fleet.first, fleet.second) for door in DOORS for amount in amounts]

    def refund(way):
        router, door, amount = way
        return router.call("shop.refund", {"entry": entry, "amount": amount, "sleep_ms": 700}, door)

    with ThreadPoolExecutor(len(ways)) as threads:
        replies = list(threads.map(refund, ways))
    assert all(reply["ok"] and reply["result"] == replies[0]["result"] for reply in replies), replies
    assert len(fleet.runs(entry)) == 1
    assert refund((fleet.second, "http", 900))["meta"]["replayed"]


def test_other_arguments_are_a_conflict_that_names_the_first_call(fleet):
    entry = new_entry()
    first = fleet.first.call("shop.refund", {"entry": entry, "amount": 5})
    conflict = fleet.second.call("shop.refund", {"entry": entry, "amount": 6})
    assert (conflict["error"], conflict["retryable"], conflict["executed"]) == ("idempotency_conflict", False, "no")
    assert first["meta"]["call_id"] in conflict["detail"] and "already done" in conflict["detail"]
    assert len(fleet.runs(entry)) == 1


@pytest.mark.parametrize("arguments", [{}, {"entry": None}])
def test_a_call_that_lacks_part_of_the_key_is_refused(fleet, arguments):
    reply = fleet.first.call("shop.refund", arguments)
    assert (reply["error"], reply["executed"]) == ("invalid_parameters", "no")
    assert "entry is required" in reply["detail"]


def test_keys_are_each_owners_unless_they_are_the_skills(fleet):
    own = {"entry": new_entry()}
    assert fleet.first.call("shop.refund", own)["ok"]
    assert "replayed" not in fleet.second.call("shop.refund", own, token=OTHER)["meta"]

    shared = {"entry": new_entry()}
    first = fleet.first.call("shop.shared", shared)
    conflict = fleet.second.call("shop.shared", shared, token=OTHER)
    assert conflict["error"] == "idempotency_conflict"
    assert first["meta"]["call_id"] not in str(conflict) and "result" not in conflict
    assert fleet.second.call("shop.shared", shared)["meta"]["replayed"]
    assert len(fleet.runs(shared["entry"])) == 1


def test_the_skills_own_error_frees_the_key(fleet):
    entry = new_entry()
    assert fleet.first.outcome("shop.refund", {"entry": entry, "order": "missing"}) == "order_not_found"
    assert fleet.second.outcome("shop.refund", {"entry": entry, "order": "found"}) == "ok"


def test_a_write_in_doubt_keeps_the_key(fleet):
    arguments = {"entry": new_entry(), "panic": True}
    assert fleet.first.outcome("shop.refund", arguments) == "outcome_unknown"
    repeat = fleet.second.call("shop.refund", arguments)
    assert (repeat["error"], repeat["meta"]["replayed"]) == ("outcome_unknown", True)
    assert len(fleet.runs(arguments["entry"])) == 1


def test_the_window_starts_when_the_call_ends(fleet):
    arguments = {"entry": new_entry(), "sleep_ms": 2000}
    with ThreadPoolExecutor() as threads:
        replies = list(threads.map(lambda router: router.call("shop.brief", arguments), [fleet.first, fleet.second]))
    assert sorted(reply["meta"].get("replayed", False) for reply in replies) == [False, True]
    until(lambda: "replayed" not in fleet.second.call("shop.brief", arguments)["meta"], "the window to end")
    assert len(fleet.runs(arguments["entry"])) == 2


def test_no_header_pin_or_narrower_pattern_lifts_a_key(fleet):
    entry = new_entry()
    for headers in [{"idempotency-key": new_entry()}, {"idempotency-key": new_entry()}, {"x-skill-version": "1.1.0"}]:
        assert fleet.first.call("shop.refund", {"entry": entry}, headers=headers)["ok"]
    assert len(fleet.runs(entry)) == 1

    entry = new_entry()
    ticket = new_entry()
    assert fleet.first.outcome("wrapped.send", {"entry": entry, "ticket": ticket}) == "ok"
    for arguments in [{"entry": entry, "ticket": new_entry()}, {"entry": new_entry(), "ticket": ticket}]:
        assert fleet.second.outcome("wrapped.send", arguments) == "idempotency_conflict"


def test_an_override_cannot_set_a_guard(fleet):
    for key in ["idempotency", "approval", "job", "max_result_bytes", "disabled"]:
        refusal = fleet.first.post("/v1/admin/overrides/shop.note", {"overrides": {key: {}}}, token=ADMIN)
        assert refusal.status_code == 400 and "config file" in refusal.json()["detail"]


def test_a_required_key_must_be_sent(fleet):
    assert "Idempotency-Key" in fleet.first.call("shop.strict")["detail"]
    assert fleet.first.call("shop.strict", headers={"idempotency-key": new_entry()})["ok"]


def test_a_step_and_a_direct_call_share_the_key(fleet):
    entry = new_entry()
    direct = fleet.first.call("shop.refund", {"entry": f"{entry}.refund"})
    flow = fleet.second.call("shop.settle", {"entry": entry})
    assert (flow["result"], flow["meta"]["replayed_steps"]) == (direct["result"], ["refund"])
    assert fleet.runs(entry) == ["refund"]


def test_a_flows_key_replays_its_failure_and_yields_to_its_token(fleet):
    arguments = {"entry": new_entry(), "order": "missing"}
    token = fleet.first.call("shop.pair", arguments)["resume_token"]
    repeat = fleet.second.call("shop.pair", arguments)
    assert (repeat["resume_token"], repeat["meta"]["replayed"]) == (token, True)
    assert fleet.runs(arguments["entry"]) == ["one", "two"]

    resumed = fleet.second.call("shop.pair", arguments, headers={"x-skill-resume": token})
    assert (resumed["failed_step"], resumed["meta"].get("replayed")) == ("two", None)
    assert fleet.runs(arguments["entry"]) == ["one", "two", "two"]


def test_a_direct_call_finishes_the_step_of_a_flow_whose_router_died(fleet):
    entry = new_entry()
    doomed = fleet.start_router()
    with doomed.call_and_hang_up("shop.settle", {"entry": entry, "sleep_ms": 3000}):
        fleet.wait_for_runs(entry)
        doomed.process.kill_and_wait()
    reply = fleet.second.call("shop.refund", {"entry": f"{entry}.refund", "sleep_ms": 3000})
    assert reply["ok"] and reply["meta"]["replayed"], reply
    assert fleet.runs(entry) == ["refund"]


def test_status_points_out_the_writes_that_have_no_key(fleet):
    status = fleet.first.get_json("/v1/admin/status", token=ADMIN)
    assert status["writes_without_idempotency"] == ["lab.control", "shop.note"]
