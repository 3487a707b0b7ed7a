"""An integer past 64 bits in a contract is never rounded: the contract is refused."""

import json

import pytest

from harness.cli import run_skillway
from harness.files import write_files
from harness.router import Router
from harness.waiting import until

LONG = 123456789012345678901234567890
LARGEST = 2**64 - 1
SMALLEST = -(2**63)
HEAD = '"domain": "shop", "name": "find", "version": "1.0.0", "effect": "read"'


def in_schema(keywords):
    return '"input_schema": {"type": "object", "properties": {"id": {' + keywords + "}}}"


def in_step(arguments):
    return '"flow": {"steps": [{"id": "one", "skill": "shop.look", "arguments": ' + arguments + "}]}"


# In JSON, which is YAML too. N stands for the number.
PLACES = {
    "enum": in_schema('"enum": [1, N]'),
    "default": in_schema('"type": "integer", "default": N'),
    "const": in_schema('"const": N'),
    "default-after-a-bound": in_schema('"minimum": 0, "default": N'),
    "step": in_step('{"id": N}'),
    "fallback": '"fallback": [{"value": {"ids": [N]}}]',
    # These only look like the keywords whose values may be rounded.
    "argument-called-maximum": in_step('{"maximum": N}'),
    "field-called-example": '"fallback": [{"value": {"example": N}}]',
    "enum-with-the-word-minimum": in_schema('"enum": ["minimum", N]'),
}


def check(folder, suffix, keys):
    file = folder / f"find.contract.{suffix}"
    file.write_text("{" + HEAD + ",\n" + keys + "}")
    return run_skillway("contract", "check", file, status=None)


def assert_refused(ran):
    assert ran.returncode == 1, ran.stdout
    assert "past 64 bits" in ran.stdout + ran.stderr


@pytest.mark.parametrize("suffix", ["json", "yaml"])
@pytest.mark.parametrize("place", PLACES)
def test_a_contract_that_would_lose_digits_is_refused(tmp_path, suffix, place):
    assert check(tmp_path, suffix, PLACES[place].replace("N", "7")).returncode == 0
    assert_refused(check(tmp_path, suffix, PLACES[place].replace("N", str(LONG))))


@pytest.mark.parametrize("suffix", ["json", "yaml"])
@pytest.mark.parametrize("number", [LARGEST + 1, SMALLEST - 1])
def test_the_refusal_starts_just_past_64_bits_and_names_the_line(tmp_path, suffix, number):
    ran = check(tmp_path, suffix, in_schema(f'"const": {number}'))
    assert_refused(ran)
    assert "line 2" in ran.stdout + ran.stderr


def test_a_yaml_alias_does_not_bring_one_in_from_a_bound(tmp_path):
    assert_refused(check(tmp_path, "yaml", in_schema(f'"maximum": &limit {LONG}, "default": *limit ')))


@pytest.mark.parametrize("suffix", ["json", "yaml"])
@pytest.mark.parametrize("keywords", [f'"maximum": {LONG}', f'"examples": [1, {LONG}]', f'"const": "{LONG}"'])
def test_a_bound_an_example_or_a_string_may_be_that_long(tmp_path, suffix, keywords):
    ran = check(tmp_path, suffix, in_schema(keywords))
    assert ran.returncode == 0, ran.stdout


def test_a_folder_keeps_every_digit_up_to_64_bits_and_refuses_only_the_function_past_them(processes):
    functions = f"""
        from typing import Literal

        from skillway import skill

        @skill(domain="shop", effect="read")
        def look(high: int, low: int) -> list[int]:
            return [high, low]

        @skill(domain="shop", effect="read")
        def long_default(id: int = {LONG}) -> int:
            return id

        @skill(domain="shop", effect="read")
        def too_long(id: Literal[{LONG}]) -> int:
            return id
    """
    flow = "{" + HEAD + ", " + in_step(f'{{"high": {LARGEST}, "low": {SMALLEST}}}') + "}"
    files = {"functions.py": functions, "a.contract.json": flow, "b.contract.yaml": flow.replace("find", "seek")}
    router = Router(processes, dev=write_files(processes.folder / "skills", files))
    for skill in ["shop.find", "shop.seek"]:
        router.wait_until_callable(skill)
        assert router.call(skill)["result"] == [LARGEST, SMALLEST]
    assert router.call("shop.long_default")["result"] == LONG
    assert router.call("shop.too_long", {"id": LONG})["error"] == "skill_not_found"
    until(lambda: "past 64 bits" in router.get("/v1/admin/status").text, "the status to give the reason")


def test_the_route_that_publishes_a_contract_refuses_one_too(processes):
    contract = "{" + HEAD + ", " + PLACES["default"].replace("N", str(LONG)) + "}"
    response = Router(processes).post("/v1/admin/contracts", {"contract": json.loads(contract)})
    assert response.status_code == 400
    assert "past 64 bits" in response.text
