"""What wrapped servers have besides tools, through the MCP door."""

import json
import sys

import pytest

from agents import FEW_KINDS, Kind, ProtocolError
from harness.callers import callers, key_of
from harness.cli import run_skillway
from harness.files import write_files
from harness.mcp import MODERN, text_of
from harness.waiting import until
from mcp_support import HERE, INVALID_PARAMS, SHORT_PATIENCE, by_name, serving

# Those that have tools.
BRANCHES = ["careless", "north", "south", "vast", "west"]
CONFIG = callers(
    reader='skills = ["north.*", "south.*"]',
    northerner='skills = ["north.*"]',
    linker='skills = ["north.links"]',
    visitor='skills = ["west.*"]',
    owner="admin = true",
)
CONFIG += """
[skills."west.*"]
max_result_bytes = 1000
"""
RESOURCE_NOT_FOUND = -32002
REMINDER = {"name": "south.loan.remind", "arguments": {"book": "Emma"}}


def hours_of(branch):
    return f"skillway://{branch}/file:///hours.txt"


@pytest.fixture(scope="module")
def library(module_processes):
    script = str(HERE / "library_server.py")
    servers = {name: {"command": sys.executable, "args": [script, name]} for name in [*BRANCHES, "archive"]}
    folder = write_files(module_processes.folder / "skills", {"mcp.json": {"mcpServers": servers}})
    with serving(module_processes, folder, config=CONFIG, token=key_of("owner")) as router:
        for branch in BRANCHES:
            router.wait_until_callable(f"{branch}.links")
        yield router


@pytest.fixture(scope="module", params=FEW_KINDS, ids=str)
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def agent(kind, library):
    with kind.to_router(library, caller="reader") as agent:
        yield agent


def ask(library, caller, method, params=None, path="/mcp"):
    """The whole JSON-RPC answer, with no official client between."""
    return library.post_mcp(method, params, token=key_of(caller), path=path).json()


def instructions_for(library, caller, path="/mcp"):
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "tests", "version": "1"}}
    return ask(library, caller, "initialize", hello, path)["result"]["instructions"]


def test_two_servers_resources_with_one_uri_stay_apart(agent):
    uris = [each["uri"] for each in agent.resources() if each["name"] == "hours"]
    assert uris == [hours_of("north"), hours_of("south")]
    for branch in ("north", "south"):
        assert agent.read(hours_of(branch)) == [{"uri": hours_of(branch), "text": f"file:///hours.txt of {branch}"}]


@pytest.mark.parametrize("id", ["7", "a%2Fb?page=1#top", "红楼梦"])
def test_a_template_is_filled_in_as_it_is_listed(agent, id):
    _, south = (each["uriTemplate"] for each in agent.templates())
    assert agent.read(south.format(id=id))[0]["text"] == f"book://{id} of south"


def test_prompts_are_named_after_their_servers(agent):
    prompts = by_name(agent.prompts())
    assert prompts["north.loan.remind"]["arguments"] == [{"name": "book", "required": True}]
    words, link = (message["content"] for message in agent.prompt(REMINDER))
    assert words["text"] == "Return Emma to south."
    assert link["uri"] == hours_of("south")


def test_completions_come_from_the_server_under_its_own_names(agent):
    argument = {"name": "book", "value": "Em"}
    of_prompt = {"type": "ref/prompt", "name": "south.loan.remind"}
    of_template = {"type": "ref/resource", "uri": "skillway://north/book://{id}"}
    assert agent.complete({"ref": of_prompt, "argument": argument}) == ["south", "loan.remind", "Em"]
    assert agent.complete({"ref": of_template, "argument": argument}) == ["north", "book://{id}", "Em"]


def test_instructions_come_under_a_heading_for_each_server(agent):
    assert agent.instructions().split("\n\n") == [
        "# The server north, whose tool NAME is called north_NAME here",
        "Whisper in the north branch.",
        "# The server south, whose tool NAME is called south_NAME here",
        "Whisper in the south branch.",
    ]


@pytest.mark.parametrize("tool", ["south_links", "south_structured_links"])
def test_a_link_in_a_result_can_be_followed_and_a_web_link_is_left_alone(agent, tool):
    own, on_the_web = agent.call(tool)["content"]
    assert agent.read(own["uri"])[0]["text"] == "file:///hours.txt of south"
    assert on_the_web["uri"] == "https://library.example/map"


@pytest.mark.parametrize("uri", ["skillway://north/file:///none", "skillway://nowhere/x", "file:///hours.txt"])
def test_an_unknown_or_ambiguous_uri_is_not_found(agent, kind, uri):
    with pytest.raises(ProtocolError) as raised:
        agent.read(uri)
    assert raised.value.code == (INVALID_PARAMS if kind.revision == MODERN else RESOURCE_NOT_FOUND)


@pytest.mark.parametrize("name", ["north.none", "nowhere.loan.remind", "remind"])
def test_an_unknown_prompt_is_an_invalid_parameter(agent, name):
    with pytest.raises(ProtocolError) as raised:
        agent.prompt({"name": name})
    assert raised.value.code == INVALID_PARAMS


@pytest.mark.parametrize("listener", [Kind("python-auto", "stdio"), Kind("ts1", "http")], ids=str)
def test_changes_of_both_lists_are_announced(library, listener):
    with listener.to_router(library, caller="reader") as agent:
        if listener.revision == MODERN:
            agent.listen("resources")
            agent.listen("prompts")
        acquired = []

        # A client opens its stream in the background, and may miss the first change.
        def acquire_and_hear():
            acquired.append(text_of(agent.call("north_acquire")))
            return agent.changes("resources") and agent.changes("prompts")

        until(acquire_and_hear, "both announcements", patience=SHORT_PATIENCE, pause=0.3)
        assert acquired[-1] in by_name(agent.resources())
        assert f"north.{acquired[-1]}" in by_name(agent.prompts())


@pytest.mark.parametrize("client", ["ts1", "python-auto"])
def test_an_annotation_that_clients_refuse_does_not_cost_the_list(library, client):
    with Kind(client, "http").to_router(library, caller="owner", domain="careless") as agent:
        assert list(by_name(agent.resources())) == ["hours", "no_zone", "urgent"]


def test_a_server_with_no_tools_is_served(library):
    def read():
        return ask(library, "owner", "resources/read", {"uri": hours_of("archive")}).get("result")

    [content] = until(read, "the archive to be served", patience=SHORT_PATIENCE)["contents"]
    assert content["text"] == "file:///hours.txt of archive"


def test_a_link_can_be_followed_from_search_mode_and_from_a_tool_with_a_size_limit(library):
    searching = {"name": "call_skill", "arguments": {"skill": "south_links"}}
    searched = ask(library, "owner", "tools/call", searching, "/mcp?mode=search")
    limited = ask(library, "owner", "tools/call", {"name": "west_links"})
    assert searched["result"]["content"][0]["uri"] == hours_of("south")
    assert limited["result"]["content"][0]["uri"] == hours_of("west")


@pytest.mark.parametrize("caller, path", [("northerner", "/mcp"), ("owner", "/mcp?domain=north")])
def test_rights_and_the_domain_filter_narrow_every_list(library, caller, path):
    for method in ("resources/list", "resources/templates/list", "prompts/list"):
        listed = json.dumps(ask(library, caller, method, path=path)["result"])
        assert [branch for branch in BRANCHES if branch in listed] == ["north"], method
    assert "south" not in instructions_for(library, caller, path)


@pytest.mark.parametrize(
    "method, params",
    [
        ("resources/read", {"uri": hours_of("south")}),
        ("prompts/get", REMINDER),
        (
            "completion/complete",
            {"ref": {"type": "ref/prompt", "name": "south.loan.remind"}, "argument": {"name": "book", "value": ""}},
        ),
    ],
)
def test_a_caller_is_refused_another_servers_content(library, method, params):
    assert "result" in ask(library, "reader", method, params)
    assert ask(library, "northerner", method, params)["error"]["data"]["error"] == "permission_denied"


def test_the_right_to_one_tool_gives_the_instructions_and_no_resources(library):
    assert "Whisper in the north branch." in instructions_for(library, "linker")
    assert ask(library, "linker", "resources/list")["result"]["resources"] == []
    refusal = ask(library, "linker", "resources/read", {"uri": hours_of("north")})
    assert refusal["error"]["data"]["error"] == "permission_denied"


def test_the_off_switch_covers_resources(library):
    def listed():
        return ask(library, "visitor", "resources/list")["result"]["resources"]

    assert listed()
    connection = ["--router", library.url, "--token", key_of("owner")]
    run_skillway("disable", "west.*", "--reason", "closed", *connection)
    try:
        until(lambda: not listed(), "the list to be empty", patience=SHORT_PATIENCE)
        refusal = ask(library, "owner", "resources/read", {"uri": hours_of("west")})
        assert refusal["error"]["data"]["error"] == "skill_disabled"
    finally:
        run_skillway("enable", "west.*", *connection)
        until(listed, "the list to be back", patience=SHORT_PATIENCE)


def test_a_uri_needs_no_prefix_for_a_caller_with_one_server(library):
    [content] = ask(library, "northerner", "resources/read", {"uri": "file:///hours.txt"})["result"]["contents"]
    assert content["text"] == "file:///hours.txt of north"


def test_a_read_is_in_the_call_log(library):
    ask(library, "visitor", "resources/read", {"uri": hours_of("west")})
    logged = until(lambda: [line for line in library.logged_calls() if line.get("caller") == "visitor"], "the line")
    assert [line["skill"] for line in logged] == ["west.mcp.resources"]


def test_a_long_list_goes_on_in_a_second_page(library):
    first = ask(library, "owner", "resources/list")["result"]
    second = ask(library, "owner", "resources/list", {"cursor": first["nextCursor"]})["result"]
    assert sum(each["uri"].startswith("skillway://vast/") for each in first["resources"]) == 601
    assert [each["uri"] for each in second["resources"]] == [hours_of("west")]
    assert "nextCursor" not in second


def test_one_servers_long_instructions_leave_room_for_the_next(library):
    instructions = instructions_for(library, "owner")
    assert instructions.endswith("Whisper in the west branch.")
    assert 16_000 < len(instructions) < 17_000


def test_a_resource_past_the_size_limit_fails_alone(library):
    # Often enough to open a breaker, if it counted as the server's fault.
    for _ in range(7):
        refusal = ask(library, "owner", "resources/read", {"uri": "skillway://vast/book://endless"})
        assert "it takes over" in refusal["error"]["message"]
    assert "result" in ask(library, "owner", "resources/read", {"uri": hours_of("vast")})


def test_the_skills_that_stand_for_these_are_in_no_list(library):
    lists = [
        library.post_mcp("tools/list").text,
        library.get("/v1/skills").text,
        library.get("/v1/search", q="north mcp resources prompts server").text,
        *(library.get("/v1/tools", format=format).text for format in ("openai", "mcp", "prompt")),
    ]
    for listed in lists:
        assert "links" in listed
        assert [name for name in ("north.mcp", "north_mcp") if name in listed] == []
    assert library.get_json("/v1/admin/status")["skills"] == 3 * len(BRANCHES)
