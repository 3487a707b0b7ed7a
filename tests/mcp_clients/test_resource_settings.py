"""The settings that decide whether a server's resources and prompts are served, to whom, and how often."""

import sys

import pytest

from harness.callers import callers, key_of
from harness.files import write_files
from mcp_support import HERE, serving

CONFIG = callers(
    agent='acts_for_users = true\nscopes = ["loans"]',
    hasty="rate_limit = { per_minute = 0.01, burst = 2 }",
)
BOTH = {"resources", "prompts"}
# Each server's further keys, what a contract adds to its tool `acquire`, and what is then served.
CASES = {
    "plain": ({"forwardContext": True}, None, BOTH),
    "all_tools": ({"tools": ["*"]}, None, BOTH),
    "no_resources": ({"resources": False}, None, {"prompts"}),
    "no_prompts": ({"prompts": False}, None, {"resources"}),
    "named_tools": ({"includeTools": ["links"]}, None, set()),
    "named_tools_and_resources": ({"includeTools": ["links"], "resources": True}, None, {"resources"}),
    "scoped": ({}, {"permissions": {"scopes": ["loans"]}}, set()),
    "scoped_and_prompts": ({"prompts": True}, {"permissions": {"scopes": ["loans"]}}, {"prompts"}),
    "injected": ({}, {"injected": ["tenant"], "input_schema": {"properties": {"tenant": {"type": "string"}}}}, set()),
}


@pytest.fixture(scope="module")
def library(module_processes):
    servers = {}
    files = {"mcp.json": {"mcpServers": servers}}
    for name, (keys, addition, _) in CASES.items():
        servers[name] = {"command": sys.executable, "args": [str(HERE / "library_server.py"), name]} | keys
        if addition:
            files[f"{name}.contract.json"] = {"domain": name, "name": "acquire", "version": "0.0.0"} | addition
    folder = write_files(module_processes.folder / "skills", files)
    with serving(module_processes, folder, config=CONFIG, token=key_of("agent")) as router:
        for name in CASES:
            router.wait_until_callable(f"{name}.links")
        yield router


@pytest.mark.parametrize("server", CASES)
def test_what_is_listed_and_can_be_fetched(library, server):
    _, _, served = CASES[server]
    lists = {part: library.post_mcp(f"{part}/list", path=f"/mcp?domain={server}").json()["result"] for part in BOTH}
    assert {part for part in BOTH if lists[part][part]} == served
    fetched = {
        "resources": library.post_mcp("resources/read", {"uri": f"skillway://{server}/file:///hours.txt"}),
        "prompts": library.post_mcp("prompts/get", {"name": f"{server}.loan.remind", "arguments": {"book": "Emma"}}),
    }
    assert {part for part in BOTH if "result" in fetched[part].json()} == served


@pytest.mark.parametrize("server, description", [("plain", "For ada."), ("all_tools", "For anyone.")])
def test_only_with_forward_context_can_a_server_list_by_user(library, server, description):
    listed = library.post_mcp(
        "resources/templates/list", {"_meta": {"skillway/user": "ada"}}, path=f"/mcp?domain={server}"
    )
    assert [each["description"] for each in listed.json()["result"]["resourceTemplates"]] == [description]


def test_lists_count_against_the_callers_rate_limit(library):
    first, second, third = (
        library.post_mcp(method, token=key_of("hasty")).json()
        for method in ("resources/list", "prompts/list", "resources/list")
    )
    assert "result" in first
    assert "result" in second
    assert third["error"]["data"]["error"] == "rate_limited"
