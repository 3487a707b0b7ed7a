"""Guards that could seem to hold and not, and approvals that could seem to be for something else."""

import pytest

from actions_support import ADMIN, MANAGER, Fleet, new_entry, pending_id
from harness.contracts import contract

LINES = {
    "type": "object",
    "properties": {"entry": {}, "account": {}, "amount": {"default": 900}, "line": {"default": 1}},
}
CONTRACTS = [
    contract(
        "shop.pay",
        input_schema=LINES,
        approval={"when": "has(input.amount) && input.amount > 200", "scope": "refunds:approve"},
        idempotency={"key": ["$.input.entry", "$.input.line"]},
    ),
    contract("shop.price", effect="read", idempotency={"key": "arguments"}, fallback=[{"value": {"price": 0}}]),
]
CONFIG = """
[skills."shop.pay"]
approval = { when = "has(input.amont) && input.amont > 200" }
[skills."shop.pya"]
approval = {}
"""


@pytest.fixture(scope="module")
def fleet(module_processes):
    return Fleet(module_processes, "etcd", CONTRACTS, CONFIG)


def test_guards_and_approvers_see_the_defaults_that_the_skill_will_take(fleet):
    entry = new_entry()
    call_id = pending_id(fleet.first.call("shop.pay", {"entry": entry}), "awaiting_approval")
    assert fleet.first.approvals(call_id)[0]["arguments"] == {"entry": entry, "amount": 900, "line": 1}
    assert fleet.first.outcome("shop.pay", {"entry": entry, "amount": 5, "line": 1}) == "idempotency_conflict"


def test_the_command_shows_every_digit_and_every_character(fleet):
    fleet.first.call("shop.pay", {"entry": "a\u202eb", "account": 123456789012345678901234567890})
    listed = fleet.first.run("approvals", "list", token=MANAGER).stdout
    assert "123456789012345678901234567890" in listed and "a\\u202eb" in listed


def test_status_names_a_guard_in_the_config_file_that_misses(fleet):
    status = fleet.first.run("status", token=ADMIN).stdout
    assert "amont" in status and '[skills."shop.pya"] matches no skill' in status


@pytest.mark.parametrize("pattern", ["shop_*", "..", "shop.pa'y; x"])
def test_an_off_switch_that_could_match_nothing_is_refused(fleet, pattern):
    fleet.first.run("disable", pattern, "--reason", "a slip", token=ADMIN, status=1)
    assert fleet.first.get_json("/v1/admin/disabled", token=ADMIN)["disabled"] == []


def test_a_fallbacks_fixed_value_is_not_kept_under_the_key(fleet):
    arguments = {"entry": new_entry(), "panic": True}
    replies = [fleet.first.call("shop.price", arguments)["meta"] for _ in range(2)]
    assert [(meta["path"], meta.get("replayed", False)) for meta in replies] == [("fallback", False)] * 2
