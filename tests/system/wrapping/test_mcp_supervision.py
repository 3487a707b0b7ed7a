"""Servers that are slow, list their tools badly or are down. All start together, so the waits overlap."""

import sys

import pytest

from harness.ports import free_address
from harness.servers import Response
from wrapping_support import HELLO, SAY_HELLO, at_url, on_stdio, result_of, tools_of, trouble_of, wrap

ALL_TOOLS = {"say", "inspect", "outlast_a_list"}


@pytest.fixture(scope="module")
def router(module_processes):
    sign_in_page = Response(b"<h1>Sign in</h1>", headers={"content-type": "text/html"})
    servers = {
        "slow": on_stdio("--start-seconds", 11),
        "lists_once": on_stdio("--lists", 1),
        "dislikes_discovery": on_stdio("--exit-at-discovery"),
        "endless": on_stdio("--pages", "endless"),
        "two": on_stdio("--pages", "two"),
        "same-cursor": on_stdio("--pages", "same-cursor"),
        "empty-cursor": on_stdio("--pages", "empty-cursor"),
        "refuses_handshake": on_stdio("--refuse-handshake", "the licence has expired"),
        "never_lists": on_stdio("--lists", 0),
        "crashes": {"command": sys.executable, "args": ["-c", "raise SystemExit('no database at db.sqlite')"]},
        "missing": {"command": "./no-such-program"},
        "unreachable": {"url": f"http://{free_address()}/mcp"},
        "unauthorised": at_url(module_processes, lambda _: Response(status=401)),
        "wrong_path": at_url(module_processes, lambda _: Response(status=404)),
        "web_page": at_url(module_processes, lambda _: sign_in_page),
    }
    return wrap(module_processes, servers)


def test_a_periodic_list_that_fails_costs_neither_a_running_call_nor_the_tools(router):
    before = result_of(router, "lists_once.inspect")
    after = result_of(router, "lists_once.outlast_a_list")
    assert after["pid"] == before["pid"]
    router.process.wait_for_log("lists_once: it cannot list its tools: the catalog is locked")
    assert router.call("lists_once.inspect")["result"]["pid"] == before["pid"]
    assert tools_of(router, "lists_once") == ALL_TOOLS


def test_a_server_that_needs_eleven_seconds_is_served_at_its_first_start(router):
    assert result_of(router, "slow.say", SAY_HELLO) == HELLO
    assert "error: slow.server" not in router.process.log.read_text()


def test_a_server_that_exits_at_discovery_is_started_again_without_it(router):
    assert result_of(router, "dislikes_discovery.say", SAY_HELLO) == HELLO


@pytest.mark.parametrize("server", ["two", "same-cursor", "empty-cursor"])
def test_pages_are_read_until_they_bring_nothing_new(router, server):
    router.wait_until_healthy(f"{server}.inspect")
    assert tools_of(router, server) == ALL_TOOLS
    assert [entry for entry in router.get_json("/v1/admin/status")["unwell"] if entry["id"].startswith(server)] == []


def test_of_an_endless_list_the_start_is_served_and_status_says_so(router):
    assert result_of(router, "endless.say", SAY_HELLO) == HELLO
    assert "does not end after 100 pages" in trouble_of(router, "endless.server")


@pytest.mark.parametrize(
    "server, words",
    [
        ("refuses_handshake", "the MCP handshake failed: the licence has expired"),
        ("never_lists", "it cannot list its tools: the catalog is locked"),
        ("crashes", "no database at db.sqlite"),
        ("missing", "No such file"),
        ("unreachable", "Connection refused"),
        ("unauthorised", "401 Unauthorized"),
        ("wrong_path", "404 Not Found"),
        ("web_page", "text/html"),
    ],
)
def test_a_server_that_is_down_has_its_real_reason(router, server, words):
    reason = trouble_of(router, f"{server}.server")
    assert words in reason
    assert "exit status: 0" not in reason
