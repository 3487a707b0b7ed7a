"""The call log rotates, and keeps out what is secret."""

import json

import pytest
from operations_support import DOORS, Router, contract, lab_worker
from rig import Processes, until

SECRET = "correct-horse-battery"
KEY = "the-key-of-the-test-caller"
CALLER = '[[callers]]\nname = "agent"\nkey_env = "KEY"\nadmin = true\ninject = { tenant = "a-hidden-tenant" }'
SENSITIVE = {"type": "string", "x-sensitive": True}
FIELDS = {
    "card": SENSITIVE,
    "密码": SENSITIVE,
    "pin": {"type": "integer", "writeOnly": True},
    "phrase": {"type": "string", "format": "password"},
    "people": {"type": "array", "items": {"$ref": "#/$defs/person"}},
    "note": {"type": "string"},
}
SCHEMA = {"type": "object", "properties": FIELDS, "$defs": {"person": {"properties": {"passport": SENSITIVE}}}}
CONTRACTS = [
    contract("any"),
    contract("pay", input_schema=SCHEMA),
    contract("tenant", injected=["tenant"], input_schema={"type": "object", "properties": {"tenant": SENSITIVE}}),
    contract("issue", output_schema={"properties": {"echo": {"properties": {"code": SENSITIVE | {"maxLength": 3}}}}}),
]


def lines(file):
    return [json.loads(line) for line in file.read_text().split("\n")[:-1]] if file.exists() else []


@pytest.fixture(scope="module")
def logged(tmp_path_factory):
    """Makes a call, and gives its line in the log."""
    with Processes(tmp_path_factory.mktemp("log")) as start:
        file = start.folder / "calls.jsonl"
        router = Router(start, [lab_worker(start, CONTRACTS)], "--call-log", file, config=CALLER, KEY=KEY)

        def call(skill, arguments, door="http", **headers):
            before = len(lines(file))
            router.call(skill, arguments, door, {"authorization": f"Bearer {KEY}"} | headers)
            [line] = until(lambda: lines(file)[before:])
            return line

        yield call
        assert KEY not in file.read_text() + router.process.log.read_text()
        assert file.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("door", DOORS)
def test_marked_fields_are_redacted_and_the_rest_is_kept(logged, door):
    line = logged("t.pay", {"card": SECRET, "pin": 482913, "people": [{"passport": SECRET}], "note": "lunch"}, door)
    hidden = "[redacted]"
    assert line["arguments"] == {"card": hidden, "pin": hidden, "people": [{"passport": hidden}], "note": "lunch"}
    assert line["ok"] and SECRET not in str(line) and "482913" not in line["result"]["preview"]


CASES = {
    "format_password": ("t.pay", {"phrase": SECRET}),
    "secret_name": ("t.any", {"headers": {"X-Api-Key": SECRET}}),
    "token_in_prose": ("t.any", {"note": f"use sk-{SECRET}-{'A1b2' * 8} for it"}),
    "password_in_url": ("t.any", {"note": f"https://user:{SECRET}@example.com/"}),
    "misspelt_name": ("t.pay", {"Card": SECRET}),
    "escaped_name": ("t.pay", json.dumps({"密码": SECRET}, ensure_ascii=True).encode()),
    "quoted_in_an_error": ("t.pay", {"pin": SECRET}),
    "long_and_quoted_in_an_error": ("t.pay", {"pin": SECRET * 50}),
    "past_the_cut_and_quoted_in_an_error": ("t.pay", {"note": "n" * 20_000, "pin": SECRET}),
    "json_as_text": ("t.pay", {"people": json.dumps([{"passport": SECRET}])}),
    "whole_body_as_text": ("t.pay", json.dumps({"card": SECRET})),
    "malformed": ("t.pay", b"{card: '%s" % SECRET.encode()),
    "unknown_skill": ("t.pey", {"card": SECRET}),
    "cut_in_the_preview": ("t.pay", {"note": "n" * 130, "card": SECRET * 3}),
    "in_a_refused_result": ("t.issue", {"code": SECRET}),
}


@pytest.mark.parametrize("case", CASES)
def test_a_secret_stays_out_however_it_is_sent(logged, case):
    line = logged(*CASES[case])
    assert line["arguments_bytes"] > 0 and SECRET[:10] not in str(line)


def test_a_secret_stays_out_of_the_intent(logged):
    assert logged("t.pay", {"card": SECRET}, **{"x-skill-intent": f"pay with {SECRET}"})["intent"] == (
        "pay with [redacted]"
    )


def test_hidden_arguments_are_not_logged(logged):
    line = logged("t.tenant", {})
    assert line["ok"] and "a-hidden-tenant" not in str(line)


def test_a_full_log_gives_way_to_a_new_file_and_only_the_oldest_lines_go(start, tmp_path):
    file = tmp_path / "calls.jsonl"
    config = "call_log = { max_mb = 1, keep = 2 }"
    router = Router(start, [lab_worker(start, CONTRACTS)], "--call-log", file, config=config)
    for number in range(170):
        assert router.call("t.any", {"number": number, "note": "n" * 16_000})["ok"]
    router.process.terminate()
    assert router.process.wait(45) == 0

    files = sorted(tmp_path.glob("calls*"), reverse=True)
    assert [each.name for each in files] == ["calls.jsonl.2", "calls.jsonl.1", "calls.jsonl"]
    numbers = [line["arguments"]["number"] for each in files for line in lines(each)]
    assert numbers[0] > 0 and numbers == list(range(numbers[0], 170))
    assert {each.stat().st_mode & 0o777 for each in files} == {0o600}


def test_a_log_that_is_moved_away_is_begun_again(start, tmp_path):
    file = tmp_path / "calls.jsonl"
    router = Router(start, [lab_worker(start, CONTRACTS)], "--call-log", file)
    router.call("t.any", {"number": 1})
    until(lambda: lines(file))
    file.rename(tmp_path / "moved")
    router.call("t.any", {"number": 2})
    assert [line["arguments"] for line in until(lambda: lines(file))] == [{"number": 2}]


def test_a_full_disk_drops_lines_and_fails_no_call(start):
    router = Router(start, [lab_worker(start, CONTRACTS)], "--call-log", "/dev/full")
    for _ in range(3):
        router.assert_serving()
    until(lambda: "\nskillway_call_log_dropped_total 3\n" in router.metrics())
    assert router.process.log.read_text().count("cannot write the call log") == 1
