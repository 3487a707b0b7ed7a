"""What an MCP client meets before its first call: the address, the check of its origin, and the scopes to ask for."""

import re

import pytest

from harness.callers import bearer, callers, key_of
from harness.mcp import LEGACY, MODERN, mcp_headers
from harness.router import Router
from harness.workers import start_lab_worker
from security_issuer import issuer, keys_in_a_file
from security_support import contract

METADATA = "/.well-known/oauth-protected-resource/mcp"
CONTRACTS = [
    contract("shop.look", effect="read"),
    contract("shop.ledger", permissions={"scopes": ["money", "orders:read"]}),
    contract("mail.send", permissions={"scopes": ["money"]}),
]
CONFIG = 'public_url = "https://skills.example:8443/"\n' + callers(agent="") + '[skills."mail.*"]\nscopes = ["mail"]\n'


@pytest.fixture(scope="module")
def keys(module_processes):
    return keys_in_a_file(module_processes.folder)


@pytest.fixture(scope="module")
def worker(module_processes):
    return start_lab_worker(module_processes, CONTRACTS)


@pytest.fixture(scope="module")
def router(module_processes, worker, keys):
    router = Router(module_processes, workers=[worker], config=CONFIG + issuer(keys))
    router.wait_until_callable("shop.look", token=key_of("agent"))
    return router


def scopes_of_challenge(response):
    assert response.status_code == 401
    found = re.search(r' scope="([^"]*)"', response.headers["www-authenticate"])
    return found and found[1].split()


def test_by_default_clients_are_told_to_ask_for_the_scopes_that_skills_need(router):
    needed = ["mail", "money", "orders:read"]
    assert router.get_json(METADATA)["scopes_supported"] == needed
    for credential in [None, "not-a-token"]:
        assert scopes_of_challenge(router.post_mcp("tools/list", token=credential)) == needed


@pytest.mark.parametrize(
    ("setting", "named"),
    [('["openid", "api://skillway/use"]', ["api://skillway/use", "openid"]), ("[]", None)],
    ids=["its-own", "none"],
)
def test_an_issuers_scopes_take_their_place(processes, worker, keys, setting, named):
    router = Router(processes, workers=[worker], config=CONFIG + issuer(keys, more=f"scopes = {setting}"))
    router.wait_until_callable("shop.look", token=key_of("agent"))
    assert router.get_json(METADATA).get("scopes_supported") == named
    assert scopes_of_challenge(router.post_mcp("tools/list")) == named


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"origin": "https://skills.example:8443"}, 200),
        ({"origin": "https://skills.example:8443", "host": "skills.example:8443"}, 200),
        ({"host": "SKILLS.example"}, 200),
        ({"origin": "http://skills.example:8443"}, 403),
        ({"origin": "https://skills.example"}, 403),
        ({"origin": "https://skills.example.pages.example:8443"}, 403),
        ({"origin": "null"}, 403),
        ({"host": "pages.example"}, 403),
    ],
    ids=str,
)
def test_the_public_url_is_the_only_other_origin_or_host(router, headers, status):
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    response = router.post("/mcp", request, token=key_of("agent"), headers=mcp_headers(LEGACY) | headers)
    assert response.status_code == status


@pytest.mark.parametrize("revision", [LEGACY, MODERN])
def test_a_call_works_with_a_slash_after_the_address(router, revision):
    result = router.call_tool(revision, "shop_look", {"n": 1}, path="/mcp/", headers=bearer(key_of("agent")))
    assert result["structuredContent"]["echo"] == {"n": 1}


def test_the_slash_keeps_the_query_the_stream_and_the_challenge(router):
    listing = router.post_mcp("tools/list", token=key_of("agent"), path="/mcp/?mode=search")
    assert "find_skills" in [tool["name"] for tool in listing.json()["result"]["tools"]]

    with router.http.stream("GET", "/mcp/", headers=mcp_headers(LEGACY) | bearer(key_of("agent"))) as stream:
        assert (stream.status_code, stream.headers["content-type"]) == (200, "text/event-stream")

    assert f"https://skills.example:8443{METADATA}" in router.post_mcp("ping", path="/mcp/").headers["www-authenticate"]
    assert router.get_json(METADATA + "/") == router.get_json(METADATA)
