"""What `contract check` says about how a contract will read to a model."""

import json

import pytest

from harness.cli import run_skillway, skillway_json


@pytest.fixture
def check(tmp_path):
    def check(*contracts):
        for number, contract in enumerate(contracts):
            # A write would also be warned of for having no `idempotency`.
            usual = {"version": "1", "effect": "read"}
            (tmp_path / f"{number}.contract.json").write_text(json.dumps(usual | contract))
        words = run_skillway("contract", "check", tmp_path)
        files = skillway_json("contract", "check", tmp_path)["files"]
        for file in files:
            for warning in file["warnings"]:
                assert f"{file['file']}: warning: {warning}" in words.stdout + words.stderr
        return [file["warnings"] for file in files]

    return check


@pytest.mark.parametrize("keys", [{}, {"description": "Gives the weather."}, {"description": "查询天气。"}])
def test_a_contract_with_no_trigger_is_warned_of(check, keys):
    [[warning]] = check({"name": "weather"} | keys)
    assert "add when_to_use or examples" in warning


@pytest.mark.parametrize(
    "keys",
    [
        {"when_to_use": "The user asks about rain."},
        {"examples": ["Will it rain?"]},
        {"description": "Gives the weather. Use it when the user asks about rain."},
        {"description": "用户询问天气时使用。"},
    ],
)
def test_any_trigger_will_do(check, keys):
    assert check({"name": "weather", "description": "Gives the weather."} | keys) == [[]]


def test_skills_that_read_alike_name_each_other(check):
    [[first], [second], third] = check(
        {"name": "find", "description": "Finds an order by its number.", "when_to_use": "A parcel is late."},
        {"name": "fetch", "description": "Find orders by number.", "when_to_use": "Parcels are late."},
        {"name": "cancel", "description": "Cancels an order.", "when_to_use": "The buyer regrets it."},
    )
    assert "confuse it with default.fetch" in first
    assert "confuse it with default.find" in second
    assert third == []


def test_versions_of_one_skill_may_read_alike(check):
    contract = {"name": "find", "description": "Finds an order.", "when_to_use": "A parcel is late."}
    assert check(contract, contract | {"version": "2"}) == [[], []]
