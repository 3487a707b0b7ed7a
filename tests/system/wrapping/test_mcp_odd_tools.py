"""One list of tools whose definitions cannot all be taken as they are."""

import pytest

from harness.cli import run_skillway
from harness.files import write_files
from scripted_server import tool
from wrapping_support import call, on_stdio, result_of, tools_of, trouble_of, wrap


def taking(schema_of_a, **members):
    return {"inputSchema": {"type": "object", "properties": {"a": schema_of_a}} | members}


NUMBER = taking({"type": "number"})["inputSchema"]
# The odd members of a definition, words from what is assumed, a value of `a` that is taken, and one that is not.
REPAIRED = {
    "python_types": (taking({"type": "int"}), '"int" is "integer"', 1, "one"),
    "type_for_schema": (taking("number"), "stands for its type", 1, "one"),
    "draft_4_bound": (taking({"type": "number", "minimum": 0, "exclusiveMinimum": True}), "draft 4", 1, 0),
    "draft_7_tuple": (taking({"type": "array", "items": [{"type": "number"}]}), "tuple", [1, "x"], ["x"]),
    "required_flag": (taking({"type": "number", "required": True}), "required on a property", 1, None),
    "required_null": (taking({"type": "number"}, required=None), "required null is left out", 1, "one"),
    "lost_reference": (taking({"type": "number", "$ref": "#/$defs/Lost"}), "#/$defs/Lost", 1, "one"),
    "broken_pattern": (taking({"type": "string", "pattern": "(["}), "pattern", "x", []),
    "null_description": (taking({"type": "number", "description": None}), "description null", 1, "one"),
    "snake_case_key": ({"inputSchema": None, "input_schema": NUMBER}, "input_schema is its inputSchema", 1, "one"),
    "schema_in_a_string": ({"inputSchema": '{"properties": {"a": {"type": "number"}}}'}, "in a string", 1, "one"),
    "odd_output": ({"inputSchema": NUMBER, "outputSchema": "object"}, "results are not checked", 1, "one"),
}
HARMLESS = {
    "sound": {},
    "half_an_emoji": {"description": "Cut \ud83d"},
    "nulls": {"description": None, "title": None, "annotations": None, "outputSchema": None},
    "wrong_hints": {"annotations": {"readOnlyHint": "yes", "title": 3}},
    "empty_schema": {"inputSchema": {}},
    "no_schema": {"inputSchema": None},
    "long_description": {"description": "Long. " * 20_000},
    "deep_default": taking({"default": {"enum": 1e30}}),
    "long_integer": taking({"enum": ["x", 2**70]}),
    "recursive": taking({"anyOf": [{"type": "string"}, {"$ref": "#"}]}),
    "remote_reference": taking({"$ref": "http://127.0.0.1:1/a.json"}),
    "unknown_draft": taking({"type": "string"}, **{"$schema": "http://127.0.0.1:1/draft"}),
}
ODD_NAMES = ["get user", "get_user", "get/user", "查询", "n" * 300, "mcp.resources", "1st", ".hidden", "a..b"]
TOOLS = [
    None,
    {"description": "It has no name."},
    tool("twice", description="The first."),
    tool("twice", description="The second."),
    *(tool(name, **case[0]) for name, case in REPAIRED.items()),
    *(tool(name, **members) for name, members in HARMLESS.items()),
]


@pytest.fixture(scope="module")
def router(module_processes):
    lists = write_files(module_processes.folder, {"odd.json": TOOLS, "names.json": list(map(tool, ODD_NAMES))})
    servers = {name: on_stdio("--tools", lists / f"{name}.json") for name in ("odd", "names")}
    router = wrap(module_processes, servers)
    router.wait_until_healthy("odd.sound")
    router.wait_until_healthy("names.get_user")
    return router


def assumed_of(router, skill):
    return [line for line in router.get_json("/v1/admin/status")["assumptions"] if line.startswith(f"{skill}: ")]


def listed(router):
    return {each["name"]: each for each in router.post_mcp("tools/list").json()["result"]["tools"]}


@pytest.mark.parametrize("name", REPAIRED)
def test_a_plain_meaning_is_enforced_and_status_says_what_was_assumed(router, name):
    _, words, taken, refused = REPAIRED[name]
    assert router.call(f"odd.{name}", {"a": taken})["result"]["params"]["arguments"] == {"a": taken}
    assert call(router, f"odd.{name}", {"a": refused})["error"] == "invalid_parameters"
    assert words in "\n".join(assumed_of(router, f"odd.{name}"))


@pytest.mark.parametrize("name", HARMLESS)
def test_the_tool_is_listed_and_answers(router, name):
    assert router.outcome(f"odd.{name}", {"a": "x"}) == "ok"
    assert listed(router)[f"odd_{name}"]["inputSchema"]["type"] == "object"


def test_nothing_is_assumed_of_a_sound_tool(router):
    assert assumed_of(router, "odd.sound") == []


def test_the_status_command_prints_assumptions(router):
    printed = run_skillway("status", "--router", router.url, status=None).stdout
    assert "Assumed for odd.no_schema: it has no inputSchema" in printed


def test_half_an_emoji_in_a_description_is_replaced(router):
    assert listed(router)["odd_half_an_emoji"]["description"] == "Cut \ufffd"


def test_a_hint_of_the_wrong_type_does_not_make_a_read(router):
    assert listed(router)["odd_wrong_hints"]["annotations"]["readOnlyHint"] is False


def test_status_names_by_their_place_those_that_are_not_served(router):
    assert "no name" in trouble_of(router, "odd.tool_1")
    assert "no name" in trouble_of(router, "odd.tool_2")
    assert 'the first tool named "twice" is served' in trouble_of(router, "odd.tool_4")
    assert listed(router)["odd_twice"]["description"] == "The first."


def test_every_odd_name_gets_a_skill_of_its_own(router):
    reached = {name: result_of(router, f"names.{name}")["params"]["name"] for name in tools_of(router, "names")}
    assert sorted(reached.values()) == sorted(ODD_NAMES)
    assert reached["get_user"] == "get_user"
