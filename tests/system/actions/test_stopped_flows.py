"""Flows that are denied, cancelled, disabled or limited while they wait or run."""

import json

import pytest

from actions_support import ADMIN, ASYNC, BY_ENTRY, STORES, Fleet, new_entry, pending_id, step
from harness.contracts import contract
from harness.waiting import until

NOTE = "shop.note"
PAY = "shop.pay"
OVER_200 = {"when": "input.amount > 200", "scope": "refunds:approve"}
SENSITIVE = {"x-sensitive": True}
CONFIG = """
[skills."flow.limited"]
rate_limit = { per_second = 0.01, burst = 1 }
"""


def flow(name, *steps, **keys):
    return contract(f"flow.{name}", flow={"steps": list(steps)}, **keys)


def open_schema(**properties):
    return {"type": "object", "properties": properties, "additionalProperties": True}


def pay(**arguments):
    return step("pay", PAY, amount="$.input.amount", **arguments)


CONTRACTS = [
    contract(NOTE),
    contract("shop.keyed", idempotency=BY_ENTRY),
    contract("shop.vault", output_schema=open_schema(pin=SENSITIVE)),
    contract(PAY, idempotency=BY_ENTRY, approval=OVER_200),
    flow("keyed", step("only", "shop.keyed")),
    flow("inner", step("note", NOTE, sleep_ms="$.input.slow"), pay()),
    flow("outer", step("inner", "flow.inner", amount="$.input.amount")),
    flow("limited", step("note", NOTE, undo=NOTE), pay()),
    flow("approved", step("note", NOTE, sleep_ms=2000), step("last", NOTE), approval={"scope": "refunds:approve"}),
    flow("undone", step("charge", NOTE, undo="shop.keyed"), step("ship", NOTE, order="missing")),
    flow(
        "secret",
        step("open", "shop.vault", pin="4711"),
        pay(to="$.input.iban", code="$.steps.open.echo.pin", twice={"$expr": "input.iban + input.iban"}),
        input_schema=open_schema(iban=SENSITIVE),
    ),
]


@pytest.fixture(scope="module", params=STORES)
def fleet(request, module_processes):
    return Fleet(module_processes, request.param, CONTRACTS, CONFIG)


def ask(fleet, name, **arguments):
    entry = arguments.setdefault("entry", new_entry())
    return entry, pending_id(fleet.first.call(f"flow.{name}", {"amount": 900} | arguments), "awaiting_approval")


def disable(fleet, skill):
    fleet.first.run("disable", skill, "--reason", "a test", token=ADMIN)
    until(lambda: fleet.second.outcome(skill) == "skill_disabled", "the other router")


def enable(fleet, skill):
    fleet.first.run("enable", skill, token=ADMIN)
    until(lambda: not fleet.second.get_json("/v1/admin/disabled", token=ADMIN)["disabled"], "the other router")


def test_a_call_with_too_little_time_ends(fleet):
    reply = fleet.first.call("flow.keyed", {"entry": new_entry()}, headers=ASYNC | {"x-skill-timeout-ms": "1"})
    assert fleet.second.end_of(reply["meta"]["call_id"])["error"] in ["timeout", "outcome_unknown"]


def test_a_disabled_flow_stops_the_approved_step_of_a_flow_within_it(fleet):
    entry, call_id = ask(fleet, "outer")
    disable(fleet, "flow.outer")
    fleet.first.answer(call_id)
    assert fleet.first.end_of(call_id)["error"] == "skill_disabled"
    assert fleet.runs(entry) == ["note"]
    enable(fleet, "flow.outer")


def test_a_key_is_free_after_a_denial_that_never_came_back_to_it(fleet):
    entry, call_id = ask(fleet, "inner")
    disable(fleet, "flow.inner")
    fleet.first.answer(call_id, approve=False)
    assert fleet.first.end_of(call_id)["error"] == "call_denied"
    enable(fleet, "flow.inner")
    assert fleet.second.outcome(PAY, {"entry": f"{entry}.pay", "amount": 90}) == "ok"


def test_no_token_leads_past_a_cancellation(fleet):
    entry, call_id = ask(fleet, "approved")
    fleet.first.answer(call_id)
    fleet.wait_for_runs(entry)
    fleet.first.cancel(call_id, token=ADMIN)
    reply = fleet.first.end_of(call_id)
    assert (reply["error"], reply.get("resume_token"), fleet.runs(entry)) == ("call_denied", None, ["note"])
    assert "stopped halfway" in reply["hint"]


def test_a_rate_limit_does_not_keep_a_denied_flow_from_undoing(fleet):
    entry, call_id = ask(fleet, "limited")
    until(lambda: fleet.second.outcome("flow.limited", {"entry": new_entry(), "amount": 1}) == "rate_limited")
    fleet.first.answer(call_id, approve=False)
    assert fleet.first.end_of(call_id)["undone_steps"] == ["note"]
    assert fleet.runs(entry) == ["note", "unnote"]


def test_an_undo_that_was_only_replayed_has_failed(fleet):
    arguments = {"entry": new_entry()}
    assert fleet.first.call("flow.undone", arguments)["undone_steps"] == ["charge"]
    again = fleet.second.call("flow.undone", arguments)
    assert (again["undone_steps"], again["failed_undo"]) == ([], "charge")


def test_the_answer_of_a_flow_that_waited_after_its_caller_left_goes_to_the_repeat(fleet):
    arguments = {"entry": new_entry(), "amount": 900, "slow": 500}
    with fleet.first.call_and_hang_up("flow.inner", arguments):
        fleet.wait_for_runs(arguments["entry"])

    def listed():
        approvals = fleet.first.get_json("/v1/approvals", token=ADMIN)["approvals"]
        return [it["call_id"] for it in approvals if arguments["entry"] in json.dumps(it)]

    (call_id,) = until(listed)
    fleet.first.answer(call_id)
    assert fleet.first.end_of(call_id, token=ADMIN)["ok"]
    assert fleet.second.call("flow.inner", arguments)["meta"]["replayed"]
    assert fleet.runs(arguments["entry"]) == ["note", "pay"]


def test_repeats_whose_callers_have_left_do_not_run(fleet):
    arguments = {"entry": new_entry(), "sleep_ms": 1500, "order": "missing"}
    with fleet.first.call_and_hang_up("shop.keyed", arguments):
        fleet.wait_for_runs(arguments["entry"])
    for _ in range(3):
        with fleet.first.call_and_hang_up("shop.keyed", arguments):
            fleet.first.get("/healthz")
    assert fleet.first.outcome("shop.keyed", arguments) == "order_not_found"
    assert len(fleet.runs(arguments["entry"])) == 2


def test_an_approver_is_not_shown_what_came_from_a_sensitive_value_and_is_shown_the_rest(fleet):
    entry, call_id = ask(fleet, "secret", iban="900")
    hidden = dict.fromkeys(["to", "code", "twice"], "[redacted]")
    assert fleet.first.approvals(call_id)[0]["arguments"] == {"entry": f"{entry}.pay", "amount": 900, **hidden}
