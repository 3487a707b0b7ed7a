"""Flows that skip steps, compute arguments, and take their steps back."""

import pytest

from actions_support import ASYNC, BY_ENTRY, STORES, Fleet, new_entry, pending_id, step
from harness.cli import run_skillway
from harness.contracts import contract
from harness.files import write_files

DO = "shop.do"
REFUSED = {"order": "missing"}


def flow(name, *steps, **keys):
    return contract(f"flow.{name}", flow={"steps": list(steps)}, **keys)


CONTRACTS = [
    contract(DO),
    contract("shop.keyed", idempotency=BY_ENTRY),
    contract("shop.approved", approval={"scope": "refunds:approve"}),
    flow(
        "order",
        step("reserve", DO, undo=DO),
        step("wrap", DO, undo=DO, when="input.gift"),
        step("charge", DO, undo={"skill": DO, "arguments": {"order": "$.input.undo", "sleep_ms": "$.input.slow"}}),
        step("ship", DO, undo=DO, order="$.input.order", panic="$.input.panic"),
    ),
    flow("price", step("only", DO, cents={"$expr": "input.euros * 100 / input.count"}, by={"$expr": "caller"})),
    flow("nothing", step("only", DO, when="false")),
    flow("keyed", step("charge", "shop.keyed", undo=DO), step("ship", DO, order="$.input.order")),
    flow("once", step("charge", DO, undo=DO), step("ship", DO, order="$.input.order"), idempotency=BY_ENTRY),
    contract("shop.hold", effect="idempotent"),
    flow("holds", step("one", "shop.hold", undo="shop.hold"), step("two", "shop.hold", sleep_ms=1000, **REFUSED)),
    flow("outer", step("first", DO, undo=DO), step("inner", "flow.order", gift=False, **REFUSED)),
    flow("brief", step("one", DO, undo={"skill": DO, "arguments": {"sleep_ms": 2500}}), step("two", DO, **REFUSED))
    | {"timeout_ms": 2000},
    flow("careful", step("one", DO, undo="shop.approved"), step("two", DO, **REFUSED)),
]


@pytest.fixture(scope="module", params=STORES)
def fleet(request, module_processes):
    return Fleet(module_processes, request.param, CONTRACTS)


def run(fleet, name, **arguments):
    """The reply, and what ran."""
    entry = arguments.setdefault("entry", new_entry())
    return fleet.first.call(f"flow.{name}", arguments), fleet.runs(entry)


def test_a_refusal_undoes_the_steps_that_ran_in_reverse(fleet):
    reply, runs = run(fleet, "order", gift=False, **REFUSED)
    assert runs == ["reserve", "charge", "ship", "uncharge", "unreserve"]
    assert (reply["error"], reply["failed_step"]) == ("order_not_found", "ship")
    assert (reply["completed_steps"], reply["undone_steps"]) == (["reserve", "charge"], ["charge", "reserve"])
    assert (reply["retryable"], reply.get("resume_token")) == (False, None)
    assert "were undone" in reply["hint"]


def test_nothing_is_undone_after_a_success_or_an_unknown_outcome(fleet):
    reply, runs = run(fleet, "order", gift=True)
    assert reply["ok"] and runs == ["reserve", "wrap", "charge", "ship"]

    reply, runs = run(fleet, "order", gift=False, panic=True)
    assert (reply["error"], runs) == ("outcome_unknown", ["reserve", "charge", "ship"])
    assert "nothing was undone" in reply["detail"] and "undone_steps" not in reply


def test_a_failed_undo_stops_the_undoing(fleet):
    reply, runs = run(fleet, "order", gift=False, undo="missing", **REFUSED)
    assert runs == ["reserve", "charge", "ship", "uncharge"]
    assert (reply["failed_undo"], reply["undone_steps"], reply.get("resume_token")) == ("charge", [], None)
    assert "reserve, charge" in reply["hint"]


def test_a_condition_that_cannot_be_evaluated_fails_its_step(fleet):
    reply, runs = run(fleet, "order")
    assert (reply["failed_step"], runs) == ("wrap", ["reserve", "unreserve"])
    assert "there is no input.gift" in reply["detail"]


def test_expressions_make_arguments_and_every_step_may_be_skipped(fleet):
    for euros in [5, 5.0]:
        echo = run(fleet, "price", euros=euros, count=8)[0]["result"]["echo"]
        assert (echo["cents"], echo["by"]) == (62.5, "agent")
    reply, runs = run(fleet, "nothing")
    assert (reply["result"], reply["meta"]["path"], runs) == (None, "healthy", [])


def test_a_step_that_was_only_replayed_is_not_undone(fleet):
    entry = new_entry()
    assert fleet.second.outcome("shop.keyed", {"entry": f"{entry}.charge"}) == "ok"
    reply, runs = run(fleet, "keyed", entry=entry, **REFUSED)
    assert (runs, reply.get("undone_steps")) == (["charge", "ship"], None)


def test_a_step_that_was_undone_is_not_replayed_as_done(fleet):
    entry = new_entry()
    run(fleet, "keyed", entry=entry, **REFUSED)
    reply, runs = run(fleet, "keyed", entry=entry)
    assert (reply["error"], reply["executed"]) == ("idempotency_conflict", "no")
    assert "undoing" in reply["detail"] and runs == ["charge", "ship", "uncharge"]


def test_a_flow_that_was_undone_invites_no_correction_and_is_not_called_done(fleet):
    entry = new_entry()
    assert "cannot be sent again" in run(fleet, "once", entry=entry, **REFUSED)[0]["hint"]
    conflict, runs = run(fleet, "once", entry=entry, order="corrected")
    assert (conflict["error"], runs) == ("idempotency_conflict", ["charge", "ship", "uncharge"])
    assert "undoing" in conflict["detail"] and "already done" not in conflict["detail"]


def test_a_flow_of_idempotent_steps_is_undone_although_its_caller_has_left(fleet):
    entry = new_entry()
    with fleet.first.call_and_hang_up("flow.holds", {"entry": entry}):
        fleet.wait_for_runs(entry, 2)
    fleet.wait_for_runs(entry, 3)
    assert fleet.runs(entry) == ["one", "two", "unone"]


def test_an_inner_flow_is_undone_first(fleet):
    reply, runs = run(fleet, "outer")
    assert runs == ["first", "reserve", "charge", "ship", "uncharge", "unreserve", "unfirst"]
    assert reply["undone_steps"] == ["inner/charge", "inner/reserve", "first"]


def test_an_undo_has_a_deadline_of_its_own(fleet):
    assert run(fleet, "brief")[0]["undone_steps"] == ["one"]


def test_an_undo_waits_for_its_approval(fleet):
    entry = new_entry()
    reply, runs = run(fleet, "careful", entry=entry)
    call_id = pending_id(reply, "awaiting_approval")
    assert runs == ["one", "two"]
    fleet.second.answer(call_id)
    reply = fleet.second.end_of(call_id)
    assert (reply["error"], reply["undone_steps"]) == ("order_not_found", ["one"])
    assert fleet.runs(entry) == ["one", "two", "unone"]


def test_another_router_finishes_the_undoing_and_repeats_none(fleet):
    doomed = fleet.start_router()
    arguments = {"entry": new_entry(), "gift": False, "slow": 3000, **REFUSED}
    call_id = pending_id(doomed.call("flow.order", arguments, headers=ASYNC), "running")
    fleet.wait_for_runs(arguments["entry"], 4)
    doomed.process.kill_and_wait()
    assert fleet.second.end_of(call_id)["undone_steps"] == ["charge", "reserve"]
    assert fleet.runs(arguments["entry"]) == ["reserve", "charge", "ship", "uncharge", "unreserve"]


def closed(**properties):
    return {"type": "object", "properties": properties, "additionalProperties": False}


LINE = closed(sku={"type": "string"})
LOOK_UP = contract(
    "shop.look_up",
    effect="read",
    input_schema=closed(id={"type": "string"}),
    output_schema=closed(total={"type": "number"}, lines={"type": "array", "items": {"$ref": "#/$defs/line"}})
    | {"$defs": {"line": LINE}},
)


@pytest.mark.parametrize(
    ("second", "finding"),
    [
        ({"when": "steps.frist.total > 1"}, "steps[1].when reads the unknown step frist"),
        ({"when": "steps.first.totl > 1"}, "steps[1].when reads steps.first.totl"),
        ({"when": "stepz.first.total > 1"}, "steps[1].when reads $.stepz"),
        ({"when": "steps.first.total >"}, "steps[1].when is wrong"),
        ({"arguments": {"id": "$.steps.first.lines[*].skew"}}, "arguments.id reads steps.first.lines[0].skew"),
        ({"arguments": {"id": {"$expr": "input.address.cty"}}}, "did you mean city?"),
        ({"arguments": {"id": "$.steps.first.total.cents"}}, "has no cents"),
        ({"when": "steps.first.lines.exists(line, line.skew == 'a')"}, "reads steps.first.lines[0].skew"),
        ({"arguments": {"idd": "x"}}, "arguments.idd is not an argument of shop.look_up"),
        ({"undo": {"skill": "shop.look_up", "arguments": {"id": "$.steps.second.id"}}}, "undo.arguments.id reads"),
        ({"arguments": {"id": "$.steps.first.lines[0].sku"}, "when": "has(input.address.city)"}, None),
    ],
)
def test_contract_check_finds_what_a_flow_would_miss(tmp_path, second, finding):
    steps = [{"id": "first", "skill": "shop.look_up"}, {"id": "second", "skill": "shop.look_up", **second}]
    checked = flow("checked", *steps, input_schema=closed(address=closed(city={"type": "string"})))
    write_files(tmp_path, {"look_up.contract.json": LOOK_UP, "checked.contract.json": checked})
    printed = run_skillway("contract", "check", tmp_path, status=1 if finding else 0).stdout
    lines = [line for line in printed.splitlines() if "checked.contract.json" in line and "warning" not in line]
    assert (finding or ": ok, flow.checked") in lines[0]
