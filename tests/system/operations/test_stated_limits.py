"""Each limit is refused in words at each door, by a router that has little memory and goes on serving."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import grpc
import pytest

from harness.cli import run_skillway
from harness.client import DOORS
from harness.workers import start_lab_worker, start_python_worker
from operations_support import MIB, PYTHON_SKILLS, CappedRouter, contract, holding

TEXTS = {"type": "array", "items": {"type": "string"}}
TREE = {"anyOf": [{"type": "string"}, *[{"type": "array", "items": {"$ref": "#/$defs/tree"}}] * 2]}
CONTRACTS = [
    contract("any"),
    contract("texts", input_schema=holding(TEXTS)),
    contract("texts_or_null", input_schema=holding({"anyOf": [TEXTS, {"type": "null"}]})),
    contract("tree", input_schema=holding({"$ref": "#/$defs/tree"}, **{"$defs": {"tree": TREE}})),
    contract("backtracks", input_schema=holding({"type": "string", "pattern": r"^(a+)+\1b$"})),
    contract("looks_ahead", input_schema=holding({"type": "string", "pattern": "(?=.*[A-Z])(?=.*[0-9])"})),
]
at_each_door = pytest.mark.parametrize("door", DOORS)


@pytest.fixture(scope="module")
def shared(module_processes):
    return CappedRouter(
        module_processes,
        [start_lab_worker(module_processes, CONTRACTS), start_python_worker(module_processes, PYTHON_SKILLS)],
    )


@pytest.fixture
def router(shared):
    yield shared
    shared.assert_serving()


@pytest.fixture
def own_router(processes):
    """For input that could end or stall a router, which would fail the other tests too."""
    return CappedRouter(processes, [start_lab_worker(processes, CONTRACTS)])


def of_size(size):
    return b'{"value":"%s"}' % (b"x" * (size - 12))


def nested(levels):
    return b'{"value":' + b"[" * (levels - 1) + b"0" + b"]" * (levels - 1) + b"}"


def repeated(item, size):
    return b'{"value":[%s]}' % b",".join([item] * (size // (len(item) + 1)))


def assert_refused(reply, error, *words):
    assert (reply.get("ok"), reply.get("error")) == (False, error), str(reply)[:500]
    assert all(word in reply["detail"] for word in words), reply["detail"]
    assert len(json.dumps(reply)) < 20_000


@at_each_door
def test_arguments_of_4_mib_pass_and_one_byte_more_is_too_large(router, door):
    assert router.call("t.any", of_size(4 * MIB), door).get("ok")
    assert_refused(router.call("t.any", of_size(4 * MIB + 1), door), "too_large", "4194304 bytes")


@at_each_door
def test_a_client_that_sends_far_too_much_still_gets_to_read_why(router, door):
    assert_refused(router.call("t.any", of_size(24 * MIB), door), "too_large", "4194304 bytes")


@pytest.mark.parametrize("path", ["/v1/skills/t.any/call", "/mcp", "/v1/feedback", "/v1/admin/contracts"])
def test_a_body_that_is_announced_as_too_large_is_refused_before_it_is_sent(router, path):
    with router.connect() as client:
        client.sendall(f"POST {path} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {1 << 40}\r\n\r\n".encode())
        assert client.recv(4096).startswith(b"HTTP/1.1 413")


@at_each_door
def test_deep_nesting_is_refused_with_the_limit(router, door):
    assert router.call("t.any", nested(100), door)["ok"]
    for levels in (128, 500_000):
        assert_refused(router.call("t.any", nested(levels), door), "invalid_parameters", "127")


@at_each_door
def test_a_mistake_deep_in_a_recursive_union_is_refused_without_trying_every_branch(router, door):
    assert_refused(router.call("t.tree", nested(100), door), "invalid_parameters")


@at_each_door
def test_a_pattern_that_backtracks_is_given_up(router, door):
    assert router.call("t.backtracks", {"value": "aab"}, door)["ok"]
    assert_refused(router.call("t.backtracks", {"value": "a" * 60}, door), "invalid_parameters", "too costly")


def test_a_pattern_that_looks_ahead_is_given_up_on_a_long_string(own_router):
    assert own_router.call("t.looks_ahead", {"value": "Aa1"})["ok"]
    assert_refused(own_router.call("t.looks_ahead", of_size(MIB)), "invalid_parameters", "too costly")


@at_each_door
def test_thousands_of_mistakes_get_a_short_answer(router, door):
    assert_refused(router.call("t.texts", repeated(b"0", 20_000), door), "invalid_parameters", "value[0]", "more")


@at_each_door
@pytest.mark.parametrize("item", [b'{"":0}', b"[[[[0]]]]"])
def test_arguments_with_too_many_values_are_refused(router, door, item):
    assert_refused(router.call("t.any", repeated(item, 4 * MIB - 20), door), "invalid_parameters", "250000 values")


def test_a_large_value_that_fits_no_branch_is_refused_in_a_few_words(router):
    assert_refused(router.call("t.texts_or_null", repeated(b"0", 490_000)), "invalid_parameters")


def test_a_result_with_too_many_values_is_a_fault(router):
    assert_refused(router.call("t.records", {"count": 600_000}), "invalid_result", "1000000 values")


@at_each_door
def test_a_result_over_16_mib_is_refused_with_the_limit(router, door):
    assert len(router.call("t.text", {"size": 5 * MIB}, door)["result"]) == 5 * MIB
    reply = router.call("t.text", {"size": 16 * MIB}, door)
    assert_refused(reply, "too_large")
    assert "16777216" in reply["detail"] or "16 MiB" in reply["detail"]


def test_a_contract_over_512_kib_is_refused_as_a_file_and_by_the_router(router, tmp_path):
    properties = {f"field_{number}": {"type": "string"} for number in range(20_000)}
    large = contract("large", input_schema={"type": "object", "properties": properties})
    (tmp_path / "large.contract.json").write_text(json.dumps(large))
    assert "524288" in run_skillway("contract", "check", tmp_path, status=1).stdout
    response = router.post("/v1/admin/contracts", {"contract": large})
    assert (response.status_code, "524288" in response.text) == (400, True), response.text


def chain(length, link):
    """A schema of definitions that each lead to the next, as `link` says."""
    levels = {f"d{level}": link({"$ref": f"#/$defs/d{level + 1}"}) for level in range(length)}
    return holding({"$ref": "#/$defs/d0"}, **{"$defs": levels | {f"d{length}": {"type": "string"}}})


TWICE = {"type": "object", "allOf": [{"properties": {"value": {"$ref": "#"}}}] * 2}
COSTLY = {
    "doubling_unions": (chain(30, lambda onward: {"anyOf": [onward] * 2}), {"value": 1}),
    "doubling_intersections": (chain(30, lambda onward: {"allOf": [onward] * 2}), {"value": 1}),
    "doubling_recursion": (TWICE, b'{"value":' * 60 + b"1" + b"}" * 60),
    "long_chain": (chain(8000, lambda onward: onward), {"value": 1}),
    "many_slow_matches": (holding({"items": {"pattern": r"^(?:(a+)+\1b|a*)$"}}), {"value": ["a" * 14] * 100_000}),
}


@pytest.mark.parametrize("case", COSTLY)
def test_a_costly_schema_is_refused_or_its_calls_are(processes, tmp_path, case):
    schema, arguments = COSTLY[case]
    costly = contract("costly", input_schema=schema)
    (tmp_path / "costly.contract.json").write_text(json.dumps(costly))
    checked = run_skillway("contract", "check", tmp_path, status=None, timeout=60)
    if checked.returncode != 0:
        assert (checked.returncode, "input_schema" in checked.stdout) == (1, True), checked
        return
    router = CappedRouter(processes, [start_lab_worker(processes, [contract("any"), costly])])
    assert_refused(router.call("t.costly", arguments), "invalid_parameters")
    router.assert_serving()


@at_each_door
@pytest.mark.parametrize(
    ("header", "most", "too_much", "words"),
    [
        ("idempotency-key", "k" * 256, "k" * 257, "256"),
        ("x-skill-require", "", ",".join(f"c{number}" for number in range(65)), "64"),
        ("x-skill-version", "1", "1.0.0-" + "a" * 95, "must be a version"),
    ],
    ids=["key", "require", "version"],
)
def test_a_header_past_its_limit_is_refused_by_name(router, door, header, most, too_much, words):
    assert router.call("t.any", {}, door, headers={header: most})["ok"]
    reply = router.call("t.any", {}, door, headers={header: too_much})
    assert_refused(reply, "invalid_parameters", words)
    assert header in reply["detail"].lower()


def test_headers_well_over_64_kib_are_refused(router):
    assert all(router.call("t.any", {}, door, headers={"x-padding": "x" * 60_000})["ok"] for door in DOORS)
    for path in ("/v1/skills/t.any/call", "/mcp"):
        with router.connect() as client:
            with suppress(ConnectionError):
                client.sendall(f"POST {path} HTTP/1.1\r\nx-padding: {'x' * 140_000}\r\n\r\n".encode())
            assert client.recv(4096).startswith(b"HTTP/1.1 431")
    with pytest.raises(grpc.RpcError, match="431|metadata|header"):
        router.send_grpc(b"", headers={"x-padding": "x" * 70_000})


def test_many_large_calls_at_once_are_served_or_told_to_wait(router):
    body = of_size(3 * MIB).replace(b'{"value"', b'{"sleep_ms":1500,"value"')
    with ThreadPoolExecutor(48) as threads:
        replies = list(threads.map(lambda _: router.call("t.any", body) | {"result": None}, range(48)))
    assert any(reply["ok"] for reply in replies)
    for reply in replies:
        assert reply["ok"] or (reply["error"], reply["retryable"]) == ("unavailable", True), reply
