"""The official clients check a result against the listed schema, so it must promise no more than is enforced."""

import pytest

from agents import Kind
from harness.files import write_files
from harness.mcp import text_of
from harness.servers import Response, WebServer
from harness.waiting import until
from mcp_support import by_name, serving

CLOCK = '''
    from datetime import datetime

    from pydantic import BaseModel

    from skillway import skill


    class Reading(BaseModel):
        at: datetime


    @skill(domain="clock", effect="read")
    def read() -> Reading:
        """The time, with no zone."""
        return Reading(at=datetime(2026, 1, 2, 3, 4, 5))
'''
EMAIL = {"type": "string", "format": "email"}
# The schema of a result's field `a`, and a value that the router lets pass and a client's validator would not.
DISPUTED = {
    "format": (EMAIL, "nobody"),
    "nested_format": ({"type": "array", "items": {"anyOf": [EMAIL, {"type": "null"}]}}, ["nobody"]),
    "pattern": ({"type": "string", "pattern": r"^\p{Han}+$"}, "红楼梦"),
    "one_of_formats": ({"oneOf": [EMAIL, {"type": "string", "maxLength": 3}]}, "nobody"),
    "tuple": ({"type": "array", "prefixItems": [{"type": "string"}], "items": {"type": "number"}}, ["x", 1]),
    "decimal_step": ({"type": "number", "multipleOf": 0.01}, 0.07),
    "reference_into_one_of": (
        {
            "properties": {
                "b": {"oneOf": [EMAIL, {"type": "null"}]},
                "c": {"$ref": "#/properties/a/properties/b/oneOf/0"},
            }
        },
        {"c": "nobody"},
    ),
}
NAMED_LIKE_KEYWORDS = {"type": "object", "properties": {"format": EMAIL, "pattern": {"type": "number"}}}


def echo_contract(name, url, schema_of_a, **keys):
    return {
        "domain": "echo",
        "name": name,
        "version": "1.0.0",
        "description": "Gives its arguments back.",
        "effect": "read",
        "input_schema": {"type": "object", "properties": {"a": {}}},
        "output_schema": {"type": "object", "properties": {"a": schema_of_a}, "required": ["a"]},
        "endpoints": [{"url": url, "method": "POST"}],
    } | keys


@pytest.fixture(scope="module")
def echoes(module_processes):
    url = module_processes.enter_context(WebServer(lambda request: Response(request.json()))).url
    digits = {"type": "string", "pattern": "^[0-9]+$"}
    contracts = [
        *(echo_contract(name, url, schema) for name, (schema, _) in DISPUTED.items()),
        echo_contract("keywords", url, NAMED_LIKE_KEYWORDS),
        # With retries, the clients' calls together would open its breaker.
        echo_contract("enforced", url, digits, retry_policy={"max_attempts": 1}),
        echo_contract("reported", url, digits, result_check="report"),
    ]
    files = {f"{contract['name']}.contract.json": contract for contract in contracts}
    folder = write_files(module_processes.folder / "skills", files | {"clock.py": CLOCK})
    with serving(module_processes, folder) as router:
        until(lambda: router.serves("clock.read", *(f"echo.{each['name']}" for each in contracts)), "the skills")
        yield router


@pytest.fixture(scope="module", params=["ts1", "ts2-auto", "python-auto"])
def agent(request, echoes):
    with Kind(request.param, "http").to_router(echoes) as agent:
        # A client checks results only against the output schemas that it has listed.
        agent.tools()
        yield agent


def test_a_datetime_with_no_zone_is_accepted(agent):
    assert "outputSchema" in by_name(agent.tools())["clock_read"]
    assert agent.call("clock_read")["structuredContent"] == {"at": "2026-01-02T03:04:05"}


@pytest.mark.parametrize("name", DISPUTED)
def test_what_the_router_lets_pass_is_accepted(agent, name):
    _, value = DISPUTED[name]
    result = agent.call(f"echo_{name}", {"a": value})
    assert result.get("structuredContent") == {"a": value}, result


def test_fields_that_are_named_like_keywords_stay_listed(agent):
    listed = by_name(agent.tools())["echo_keywords"]["outputSchema"]["properties"]["a"]
    assert listed["properties"] == {"format": {"type": "string"}, "pattern": {"type": "number"}}


def test_a_pattern_that_is_not_listed_is_still_enforced(agent):
    result = agent.call("echo_enforced", {"a": "none"})
    assert result["_meta"]["skillway/error"]["error"] == "invalid_result"


@pytest.mark.parametrize("value", ["none", None])
def test_a_mismatch_that_is_only_reported_is_accepted_with_a_note(agent, value):
    result = agent.call("echo_reported", {"a": value})
    assert result["structuredContent"] == {"a": value}
    assert "not quite as its source documents it" in text_of(result)
