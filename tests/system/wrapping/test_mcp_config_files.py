"""`mcp.json` as editors and desktop clients save it."""

import json
import shlex
import sys

import pytest

from harness.files import write_files
from harness.router import Router
from scripted_http import Endpoint
from wrapping_support import SERVER, at_url, on_stdio, result_of, tools_of, trouble_of

ENTRY = json.dumps(on_stdio())
FILES = {
    "line_comments": f'// Ours.\n{{"mcpServers": {{\n// "old": {{}},\n"line_comments": {ENTRY} // New.\n}}}}\n// End.',
    "block_comments": f'{{/* One "quote,\ntwo lines. */ "mcpServers": {{"block_comments": /**/ {ENTRY}}}}}',
    "trailing_commas": f'{{"inputs": [{{}},], "servers": {{"trailing_commas": {ENTRY}, /* Last. */ }},}}',
    "bom_and_crlf": f'\ufeff{{\r\n// Saved on Windows.\r\n"mcpServers": {{"bom_and_crlf": {ENTRY}}}\r\n}}\r\n',
    "vs_code_settings": json.dumps({"editor.tabSize": 2, "mcp": {"servers": {"vs_code_settings": on_stdio()}}}),
    "zed": json.dumps({"context_servers": {"zed": on_stdio(source="custom")}}),
    "opencode": json.dumps({"mcp": {"opencode": {"type": "local", "command": [sys.executable, SERVER]}}}),
    "cline": json.dumps({"mcpServers": {"//": "A note.", "cline": on_stdio(timeout=60, autoApprove=[], env=None)}}),
    "repeated_key": f'{{"mcpServers": {{"repeated_key": {{"command": "old"}}, "repeated_key": {ENTRY}}}}}',
    "one_line": json.dumps({"mcpServers": {"one_line": {"command": shlex.join([sys.executable, SERVER])}}}),
}
ENV_FILE = [
    "# Settings",
    "export TEST_PLAIN=two words # why",
    'TEST_QUOTED="a#b"',
    "TEST_PRICE=$5",
    "TEST_BOTH=from the file",
]
SERVERS = {
    "variables": on_stdio(
        "${workspaceFolder}${/}data",
        "${workspaceFolderBasename}",
        "${userHome}",
        "~/notes",
        "http://127.0.0.1/*not a comment*/",
        env={
            "TEST_EDITOR": "${env:GREETING}, world",
            "TEST_SHELL": "${GREETING}",
            "TEST_UNSET": "${env:UNSET}",
            "TEST_DEFAULT": "${UNSET:-fallback}",
        },
        cwd="${workspaceFolder}/data",
    ),
    "scalars": on_stdio(args=[SERVER, 8080], env={"TEST_PORT": 5432, "TEST_DEBUG": True, "TEST_NULL": None}),
    "env_file": on_stdio(envFile="${workspaceFolder}/.env", env={"TEST_BOTH": "from env"}),
    "included": on_stdio(includeTools=["say", "inspect"]),
    "excluded": on_stdio(excludeTools=["say"], disabledTools=["outlast_a_list"]),
    "included_and_excluded": on_stdio(includeTools=["say", "inspect"], excludeTools=["say"]),
    "copilot": on_stdio(tools=["inspect"]),
    "one_name": on_stdio(tools="inspect"),
    "disabled": on_stdio(disabled=True),
    "not_enabled": on_stdio(enabled=False),
    "prompted": on_stdio(env={"TEST_KEY": "${input:api-key}"}),
    "unset": on_stdio(env={"TEST_KEY": "${UNSET}"}),
    "no_env_file": on_stdio(envFile="missing.env"),
    "wrong_type": on_stdio(env={"TEST_KEY": ["a-secret-value"]}),
    "wrong_filter": on_stdio(includeTools="say"),
    "mixed_filter": on_stdio(tools=["say", 7]),
    "empty": {},
}
URL_KEYS = ["url", "httpUrl", "serverUrl"]


@pytest.fixture(scope="module")
def folder(module_processes):
    return module_processes.folder / "project"


@pytest.fixture(scope="module")
def router(module_processes, folder):
    url = at_url(module_processes, Endpoint())["url"]
    remote = {key: {key: "${env:SERVER_URL}"} for key in URL_KEYS}
    write_files(folder, {"mcp.json": {"servers": SERVERS | remote}, "data/empty": "", "broken/mcp.json": "{\n\n  ]"})
    # As bytes, so that the line endings stay.
    (folder / ".env").write_bytes("\r\n".join(ENV_FILE).encode())
    for name, text in FILES.items():
        (folder / name).mkdir()
        (folder / name / "mcp.json").write_bytes(text.encode())
    return Router(module_processes, dev=folder, env={"GREETING": "hello", "HOME": str(folder), "SERVER_URL": url})


@pytest.mark.parametrize("name", FILES)
def test_a_file_in_this_form_is_served(router, folder, name):
    assert result_of(router, f"{name}.inspect")["cwd"] == str(folder / name)


@pytest.mark.parametrize("key", URL_KEYS)
def test_a_url_under_this_key_is_served(router, key):
    assert result_of(router, f"{key}.inspect")["params"]["name"] == "inspect"


def test_variables_are_filled_in_as_editors_do(router, folder):
    seen = result_of(router, "variables.inspect")
    assert seen["cwd"] == f"{folder}/data"
    assert seen["words"] == [
        f"{folder}/data",
        "project",
        str(folder),
        f"{folder}/notes",
        "http://127.0.0.1/*not a comment*/",
    ]
    assert seen["env"] == {
        "TEST_EDITOR": "hello, world",
        "TEST_SHELL": "hello",
        "TEST_UNSET": "",
        "TEST_DEFAULT": "fallback",
    }


def test_numbers_and_booleans_are_text_and_null_is_not_set(router):
    seen = result_of(router, "scalars.inspect")
    assert seen["words"] == ["8080"]
    assert seen["env"] == {"TEST_PORT": "5432", "TEST_DEBUG": "true"}


def test_an_env_file_is_read_and_env_wins_over_it(router):
    assert result_of(router, "env_file.inspect")["env"] == {
        "TEST_PLAIN": "two words",
        "TEST_QUOTED": "a#b",
        "TEST_PRICE": "$5",
        "TEST_BOTH": "from env",
    }


@pytest.mark.parametrize(
    "server, served",
    [
        ("included", {"say", "inspect"}),
        ("excluded", {"inspect"}),
        ("included_and_excluded", {"inspect"}),
        ("copilot", {"inspect"}),
        ("one_name", {"inspect"}),
    ],
)
def test_hidden_tools_are_neither_listed_nor_callable(router, server, served):
    router.wait_until_healthy(f"{server}.inspect")
    assert tools_of(router, server) == served
    assert router.outcome(f"{server}.outlast_a_list") == "skill_not_found"


@pytest.mark.parametrize("server", ["disabled", "not_enabled"])
def test_a_server_that_is_switched_off_is_left_out(router, server):
    # By then it would be served, or in `status` as starting.
    router.wait_until_healthy("variables.inspect")
    assert tools_of(router, server) == set()
    assert server not in json.dumps(router.get_json("/v1/admin/status")["unwell"])


@pytest.mark.parametrize(
    "server, words",
    [
        ("prompted", ["${input:api-key}", "write ${env:API_KEY}"]),
        ("unset", ["UNSET is not set"]),
        ("no_env_file", ["envFile", "missing.env"]),
        ("wrong_type", ["env.TEST_KEY has the wrong type"]),
        ("wrong_filter", ["includeTools", "list"]),
        ("mixed_filter", ["tools must be a list of names"]),
        ("empty", ["a command or a url"]),
    ],
)
def test_status_says_what_is_wrong_with_an_entry(router, server, words):
    reason = trouble_of(router, f"{server}.server")
    assert [each for each in words if each not in reason] == [], reason
    assert "a-secret-value" not in reason


def test_status_gives_the_line_of_a_syntax_error(router):
    assert "line 3" in trouble_of(router, "broken_mcp.json")


def test_in_an_editors_own_folder_the_workspace_is_the_one_above(processes):
    config = {"servers": {"own": on_stdio("${workspaceFolder}")}}
    write_files(processes.folder, {".vscode/mcp.json": config})
    seen = result_of(Router(processes, dev=".vscode"), "own.inspect")
    assert seen["words"] == [seen["cwd"]] == [str(processes.folder)]
