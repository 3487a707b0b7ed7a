"""No contract, argument or header makes the program panic, hang or fail without a reason."""

import json

import grpc
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from harness.cli import run_skillway
from harness.client import DOORS
from harness.rpc import grpc_failure
from harness.workers import start_lab_worker
from operations_strategies import CONTRACT_KEYS, ROOTS, VALUES, VERSIONS, damaged, one_of, seeded
from operations_support import MCP_HEADERS, CappedRouter, contract, holding

REPAIRABLE = [
    {"type": "integer"},
    {"type": "boolean"},
    {"type": "string", "format": "date"},
    {"enum": ["red", "İß"]},
    {"type": "array", "items": {"type": "number"}},
    {"type": "object", "properties": {"a": {"type": "integer"}}},
]
CONTRACTS = [contract("any"), *(contract(f"r{n}", input_schema=holding(it)) for n, it in enumerate(REPAIRABLE))]


def drawn(strategy, count):
    """Examples to use in bulk, where one process for each would be too slow."""
    found = []

    @seeded(count)
    @given(strategy)
    def collect(example):
        found.append(example)

    collect()
    return found


def check(folder, texts):
    """The problems that `contract check` finds in each file."""
    folder.mkdir()
    for name, text in texts.items():
        (folder / name).write_bytes(text)
    ran = run_skillway("contract", "check", "--json", folder, status=None)
    assert ran.returncode in (0, 1) and not ran.stderr, ran.stderr
    files = json.loads(ran.stdout)["files"]
    assert len(files) == len(texts)
    return {each["file"].removeprefix(f"{folder}/"): each["problems"] for each in files}


def test_contract_check_gives_every_file_a_verdict(tmp_path):
    texts = {}
    for number, (schema, keys) in enumerate(drawn(st.tuples(ROOTS, CONTRACT_KEYS), 250)):
        texts[f"c{number}.contract.json"] = json.dumps(contract(f"c{number}", input_schema=schema) | keys).encode()
        texts[f"y{number}.contract.yaml"] = yaml.safe_dump(contract(f"y{number}") | keys).encode()
    for number, text in enumerate(drawn(damaged(CONTRACT_KEYS.map(lambda keys: contract("d") | keys)), 150)):
        texts[f"d{number}.contract.{('json', 'yaml')[number % 2]}"] = text
    problems = check(tmp_path / "contracts", texts).values()
    assert all(0 < len(problem["message"]) < 1000 for found in problems for problem in found)
    assert 50 < sum(not found for found in problems) < len(texts) - 50


@pytest.fixture(scope="module")
def fleet(module_processes):
    """A router, and its skills: ones that invite repairs, and ones with generated schemas."""
    made = [contract(f"g{number}", input_schema=schema) for number, schema in enumerate(drawn(ROOTS, 120))]
    problems = check(
        module_processes.folder / "made", {f"{it['name']}.contract.json": json.dumps(it).encode() for it in made}
    )
    sound = [it for it in made if not problems[f"{it['name']}.contract.json"]]
    assert len(sound) > 20
    router = CappedRouter(module_processes, [start_lab_worker(module_processes, CONTRACTS + sound)], log_calls=True)
    yield router, [f"t.{it['name']}" for it in CONTRACTS * 5 + sound]
    router.assert_serving()


ARGUMENTS = st.fixed_dictionaries({"value": VALUES})


@seeded(150)
@given(data=st.data(), arguments=ARGUMENTS)
def test_every_door_gives_the_same_verdict_on_any_json(fleet, data, arguments):
    router, skills = fleet
    skill = data.draw(st.sampled_from(skills))
    replies = [router.call(skill, arguments, door) for door in DOORS]
    # In a session, an MCP call takes another way through the router.
    replies.append(router.call(skill, arguments, "mcp", headers={"x-session-id": "s"}))
    [(error, detail, _)] = {(it.get("error"), it.get("detail"), json.dumps(it.get("result"))) for it in replies}
    assert error is None or (error == "invalid_parameters" and detail)


@seeded(200)
@given(data=st.data(), text=damaged(ARGUMENTS), door=one_of("http", "grpc"))
def test_damaged_arguments_are_served_or_refused_as_invalid(fleet, data, text, door):
    router, skills = fleet
    reply = router.call(data.draw(st.sampled_from(skills)), text, door)
    assert reply["ok"] or (reply["error"] == "invalid_parameters" and reply["detail"])


@seeded(100)
@given(request=st.binary(max_size=30) | st.binary(max_size=20).map(b"\x0a\x05t.any\x12".__add__))
def test_any_grpc_message_is_served_or_refused_with_a_reason(fleet, request):
    try:
        assert fleet[0].send_grpc(request)
    except grpc.RpcError as error:
        assert grpc_failure(error)["error"] in ("invalid_parameters", "skill_not_found")


OPTIONS = one_of("version", "session", "require", "timeout_ms", "idempotency_key", "intent", "resume", "user")
META = st.dictionaries(OPTIONS.map("skillway/{}".format) | st.just("progressToken"), VALUES, max_size=2)
MESSAGES = st.fixed_dictionaries(
    {
        "jsonrpc": st.just("2.0"),
        "id": st.just(1) | VALUES,
        "method": one_of(*["tools/call"] * 4, "tools/list", "initialize", "ping", "notifications/cancelled", "other"),
        "params": st.fixed_dictionaries(
            {"name": st.just("t.any")}, optional={"arguments": VALUES, "_meta": META, "cursor": VALUES}
        )
        | VALUES,
    }
)


@seeded(250)
@given(body=MESSAGES.map(lambda message: json.dumps(message).encode()) | damaged(MESSAGES))
def test_any_mcp_message_is_served_or_refused_with_a_reason(fleet, body):
    response = fleet[0].post("/mcp", body, headers=MCP_HEADERS)
    assert response.status_code < 500 and (response.content or response.status_code == 202)
    assert b'"code":-32603' not in response.content, "an internal error"


HEADER_NAMES = one_of(
    *["x-skill-version", "x-session-id", "x-skill-require", "x-skill-timeout-ms", "x-skill-intent", "x-skill-resume"],
    *["idempotency-key", "traceparent", "tracestate", "authorization", "origin", "mcp-protocol-version", "mcp-name"],
    *["grpc-timeout", "x-skill-user"],
)
HEADER_VALUES = st.one_of(
    VERSIONS,
    one_of("", "0", "-1", "18446744073709551615", "99999999H", "1n", "%", "%ff%00", ",,", "Bearer", "2026-07-28"),
    one_of(f"00-{'a' * 32}-{'b' * 16}-01", f"00-{'0' * 32}-é-01", "é" * 600, "%E5%90%8D" * 400, "://"),
    st.text(st.characters(min_codepoint=0x20, max_codepoint=0xFF, exclude_characters="\x7f"), max_size=12),
)
HEADERS_MAY_CAUSE = {"invalid_parameters", "version_not_found", "permission_denied", "idempotency_conflict"}


@seeded(300)
@given(headers=st.dictionaries(HEADER_NAMES, HEADER_VALUES, min_size=1, max_size=3), door=one_of(*DOORS))
def test_any_headers_are_served_or_refused_with_a_reason(fleet, headers, door):
    if door == "grpc":
        # Its client sends only printable ASCII, and sets the time-out itself.
        headers = {name: ascii(value)[1:-1] for name, value in headers.items() if name != "grpc-timeout"}
    elif door == "mcp" and headers.keys() & {"mcp-protocol-version", "mcp-name"}:
        body = b'{"jsonrpc":"2.0","id":1,"method":"tools/list"}'
        response = fleet[0].post("/mcp", body, headers=MCP_HEADERS | headers)
        assert response.status_code < 500 and response.content
        return
    reply = fleet[0].call("t.any", {}, door, headers=headers)
    allowed = HEADERS_MAY_CAUSE | ({"timeout"} if headers.keys() & {"x-skill-timeout-ms", "grpc-timeout"} else set())
    allowed |= {"unavailable"} if "x-skill-require" in headers else set()
    assert reply["ok"] or (reply["error"] in allowed and reply["detail"])
