"""The call log rotates, and keeps out what is secret."""

import json

import pytest

from harness.callers import callers, key_of
from harness.client import DOORS
from harness.files import json_lines
from harness.waiting import until
from harness.workers import start_lab_worker
from operations_support import CappedRouter, contract

SECRET = "correct-horse-battery"
KEY = key_of("agent")
CALLER = callers(agent='admin = true\ninject = { tenant = "a-hidden-tenant" }')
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


@pytest.fixture(scope="module")
def logged(module_processes):
    """Makes a call, and gives its line in the log."""
    worker = start_lab_worker(module_processes, CONTRACTS)
    router = CappedRouter(module_processes, [worker], config=CALLER, log_calls=True, token=KEY)

    def call(skill, arguments, door="http", headers=None):
        before = len(router.logged_calls())
        router.call(skill, arguments, door, headers=headers)
        [line] = until(lambda: router.logged_calls()[before:])
        return line

    yield call
    assert KEY not in router.call_log.read_text() + router.process.log.read_text()
    assert router.call_log.stat().st_mode & 0o777 == 0o600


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
    line = logged("t.pay", {"card": SECRET}, headers={"x-skill-intent": f"pay with {SECRET}"})
    assert line["intent"] == "pay with [redacted]"


def test_hidden_arguments_are_not_logged(logged):
    line = logged("t.tenant", {})
    assert line["ok"] and "a-hidden-tenant" not in str(line)


def test_a_full_log_gives_way_to_a_new_file_and_only_the_oldest_lines_go(processes, tmp_path):
    file = tmp_path / "calls.jsonl"
    config = "call_log = { max_mb = 1, keep = 2 }"
    router = CappedRouter(processes, [start_lab_worker(processes, CONTRACTS)], "--call-log", file, config=config)
    for number in range(170):
        assert router.call("t.any", {"number": number, "note": "n" * 16_000})["ok"]
    assert router.process.stop() == 0

    files = sorted(tmp_path.glob("calls*"), reverse=True)
    assert [each.name for each in files] == ["calls.jsonl.2", "calls.jsonl.1", "calls.jsonl"]
    numbers = [line["arguments"]["number"] for each in files for line in json_lines(each)]
    assert numbers[0] > 0 and numbers == list(range(numbers[0], 170))
    assert {each.stat().st_mode & 0o777 for each in files} == {0o600}


def test_a_log_that_is_moved_away_is_begun_again(processes, tmp_path):
    file = tmp_path / "calls.jsonl"
    router = CappedRouter(processes, [start_lab_worker(processes, CONTRACTS)], "--call-log", file)
    router.call("t.any", {"number": 1})
    until(lambda: json_lines(file))
    file.rename(tmp_path / "moved")
    router.call("t.any", {"number": 2})
    assert [line["arguments"] for line in until(lambda: json_lines(file))] == [{"number": 2}]


def test_a_full_disk_drops_lines_and_fails_no_call(processes):
    router = CappedRouter(processes, [start_lab_worker(processes, CONTRACTS)], "--call-log", "/dev/full")
    for _ in range(3):
        router.assert_serving()
    until(lambda: "\nskillway_call_log_dropped_total 3\n" in router.metrics())
    assert router.process.log.read_text().count("cannot write the call log") == 1
