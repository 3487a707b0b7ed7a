"""Every route and door, crossed with no key, a wrong key, a limited caller and an admin."""

import asyncio
import http.client
import re
import select

import grpc
import httpx
import pytest
from mcp import ClientSession, StdioServerParameters, stdio_client
from rig import SKILLWAY, Processes, run
from security_support import DOORS, MCP_HEADERS, Router, bearer, callers, contract, key, lab_worker, logged

CALLERS = callers(admin="admin = true", limited='skills = ["shop.*"]', scraper='skills = []\nscopes = ["metrics"]')
TOKENS = [None, "a-wrong-key", key("limited"), key("admin")]
GRPC_CALL = "POST /skillway.v1.SkillRouter/Call"


def public():
    return [200] * 4


def caller(status=200):
    return [401, 401, status, status]


def admin(status=200):
    return [401, 401, 403, status]


def by_skill(status=200):
    """The table asks about a skill that the limited caller may not call."""
    return admin(status)


# The statuses for each of TOKENS. A POST has an empty object as its body, so a 400 is the handler's own.
ROWS = {
    "GET /healthz": public(),
    "GET /readyz": public(),
    "GET /.well-known/oauth-protected-resource": public(),
    "GET /.well-known/oauth-protected-resource/mcp": public(),
    "GET /": public(),
    "GET /console/{*file}": public(),
    "POST /v1/skills/{id}/call": by_skill(),
    "POST /mcp": caller(),
    "GET /mcp": caller(),
    "GET /v1/tools": caller(),
    "GET /v1/search": caller(),
    "GET /v1/skills": caller(),
    "GET /v1/skills/{id}": by_skill(),
    "POST /v1/feedback": by_skill(),
    "GET /v1/reviews": caller(),
    "POST /v1/reviews/{id}": admin(409),
    "GET /v1/me": caller(),
    "GET /v1/fleet": caller(),
    "GET /v1/calls": caller(),
    "GET /v1/failures": caller(),
    "GET /v1/releases": caller(),
    "GET /v1/releases/{id}": by_skill(),
    "GET /v1/market/skills": caller(),
    "GET /v1/market/skills/{id}": by_skill(),
    "POST /v1/market/skills/{id}/{action}": by_skill(),
    "POST /v1/market/submissions": by_skill(400),
    "GET /v1/market/authors": caller(),
    "POST /v1/sandbox/{action}": caller(404),
    "GET /metrics": admin(),
    "GET /v1/admin/status": admin(),
    "GET /v1/admin/routes": admin(),
    "GET /v1/admin/rollouts/{id}": admin(),
    "POST /v1/admin/rollouts/{id}/{action}": admin(400),
    "GET /v1/admin/history/{id}": admin(),
    "POST /v1/admin/overrides/{id}": admin(400),
    "POST /v1/admin/contracts": admin(400),
    "POST /v1/admin/contracts/{id}/{version}": admin(400),
    "GET /v1/admin/consumers": admin(),
    "POST /v1/admin/consumers/{name}": admin(400),
    "DELETE /v1/admin/consumers/{name}": admin(404),
}
BODIES = {
    "POST /mcp": {"jsonrpc": "2.0", "id": 1, "method": "tools/list"},
    "POST /v1/feedback": {"session": "s", "skill": "vault.open", "right_skill": True},
    "POST /v1/reviews/{id}": {"answer": "accept", "consumer": "another"},
    "POST /v1/market/skills/{id}/{action}": {"stars": 5},
    "POST /v1/market/submissions": {"name": "", "description": "", "contract": contract("vault.new"), "report": {}},
}
GRPC_UTILITIES = {
    "/grpc.health.v1.Health/Check": (b"", b"\x08\x01"),
    "/grpc.health.v1.Health/Watch": (b"", b"\x08\x01"),
    # An empty list_services, which is field 7.
    "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo": (b"\x3a\x00", b"skillway.v1.SkillRouter"),
    "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo": (b"\x3a\x00", b"skillway.v1.SkillRouter"),
}


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    with Processes(tmp_path_factory.mktemp("worker")) as start:
        yield lab_worker(start, [contract("shop.look"), contract("vault.open")]).address()


@pytest.fixture(scope="module")
def router(tmp_path_factory, worker):
    with Processes(tmp_path_factory.mktemp("table")) as start:
        router = Router(start, CALLERS, "router", "--worker", worker)
        router.until_served("vault.open", key("admin"))
        yield router


def ask(client, row, headers):
    """The response's head. The body is left unread, since one of them has no end."""
    method, path = row.split()
    action = "rate" if "market" in path else "start"
    fillers = {"id": "vault.open", "action": action, "version": "1.0.0", "name": "nobody", "*file": "index.html"}
    path = re.sub(r"\{(.*?)\}", lambda hole: fillers[hole[1]], path)
    query = {"/v1/search": {"q": "widget"}, "/v1/tools": {"format": "mcp"}}.get(path)
    body = BODIES.get(row, {}) if method == "POST" else None
    with client.stream(method, path, params=query, json=body, headers=MCP_HEADERS | headers) as response:
        return response


def listed(client, token):
    routes = client.get("/v1/admin/routes", headers=bearer(token)).json()["routes"]
    return {f"{route['method']} {route['path']}": route["access"] for route in routes}


def test_every_route_has_a_row(router):
    assert set(listed(router.http, key("admin"))) == {*ROWS, GRPC_CALL}


@pytest.mark.parametrize("row", ROWS)
def test_a_route_admits_only_those_that_its_row_says(router, row):
    responses = [ask(router.http, row, bearer(token)) for token in TOKENS]
    assert [response.status_code for response in responses] == ROWS[row]
    challenge = f'Bearer resource_metadata="{router.url}/.well-known/oauth-protected-resource/mcp"'
    assert all(it.headers["www-authenticate"].startswith(challenge) for it in responses if it.status_code == 401)


def test_every_route_refuses_a_foreign_origin_or_host_even_from_an_admin(router):
    for foreign in [{"origin": "https://pages.example"}, {"host": "pages.example"}]:
        statuses = {row: ask(router.http, row, bearer(key("admin")) | foreign).status_code for row in ROWS}
        assert statuses == dict.fromkeys(ROWS, 403)


@pytest.mark.parametrize("door", DOORS)
def test_each_door_judges_a_call_alike(router, door):
    refused = ["unauthenticated"] * 2
    assert [router.outcome(door, "shop.look", token) for token in TOKENS] == [*refused, "ok", "ok"]
    assert [router.outcome(door, "vault.open", token) for token in TOKENS] == [*refused, "permission_denied", "ok"]
    assert router.outcome(door, "no.such", None) == "unauthenticated"


def test_mcp_on_stdio_has_the_rights_of_its_key(router):
    async def use():
        variables = {"SKILLWAY_ROUTER": router.url, "SKILLWAY_TOKEN": key("limited")}
        command = StdioServerParameters(command=str(SKILLWAY), args=["mcp"], env=variables)
        async with stdio_client(command) as streams, ClientSession(*streams) as session:
            await session.initialize()
            return await session.list_tools(), await session.call_tool("vault_open")

    listing, refusal = asyncio.run(use())
    assert [tool.name for tool in listing.tools] == ["shop_look"]
    assert "permission_denied" in refusal.content[0].text


@pytest.mark.parametrize("path", ["/v1/skills/shop.look/call", "/mcp"])
def test_a_refusal_does_not_cost_the_next_request_on_its_connection(router, path):
    connection = http.client.HTTPConnection(router.address, timeout=45)
    connection.request("POST", path, headers={"content-length": "2"})
    # The body comes late, as it does from clients that send it in a packet of its own.
    select.select([connection.sock], [], [], 0.5)
    connection.send(b"{}")
    with connection.getresponse() as refusal:
        assert (refusal.status, b"unauthenticated" in refusal.read()) == (401, True)
    connection.request("POST", "/v1/skills/shop.look/call", "{}", bearer(key("limited")))
    assert connection.getresponse().status == 200
    connection.close()


@pytest.mark.parametrize("method", GRPC_UTILITIES)
def test_grpc_health_and_reflection_are_public_and_name_no_skill(router, method):
    request, expected = GRPC_UTILITIES[method]
    with router.channel() as channel:
        for token in TOKENS:
            reply = next(channel.stream_stream(method)(iter([request]), 45, list(bearer(token).items())))
            assert expected in reply and b"vault" not in reply


def test_the_worker_protocol_is_not_served_by_a_router(router):
    with router.channel() as channel, pytest.raises(grpc.RpcError) as refusal:
        channel.unary_unary("/skillway.v1.SkillWorker/Describe")(b"", 45)
    assert refusal.value.code() == grpc.StatusCode.UNIMPLEMENTED


def test_the_metrics_scope_opens_metrics_and_nothing_else(router):
    assert router.get("/metrics", key("scraper")).status_code == 200
    assert router.get("/v1/admin/status", key("scraper")).status_code == 403
    assert router.get("/v1/skills", key("scraper")).json()["skills"] == []


def test_an_admin_port_takes_the_admin_routes_and_still_asks_for_keys(start, worker):
    router = Router(start, CALLERS, "router", "--worker", worker, "--admin-listen", "127.0.0.1:0")
    router.until_served("vault.open", key("admin"))
    with httpx.Client(base_url=logged(router.process, r"admin routes at (\S+)\n")[1], trust_env=False) as private:
        for row, access in listed(private, key("admin")).items():
            if access in ("admin", "metrics"):
                assert ask(router.http, row, bearer(key("admin"))).status_code == 404, row
                assert [ask(private, row, bearer(token)).status_code for token in TOKENS] == ROWS[row], row
        for row in ["POST /v1/skills/{id}/call", "POST /mcp"]:
            assert ask(private, row, bearer(key("admin"))).status_code == 404


@pytest.mark.parametrize(
    "flags", [["--listen", "0.0.0.0:0"], ["--listen", "127.0.0.1:0", "--admin-listen", "0.0.0.0:0"]]
)
def test_an_open_router_refuses_to_leave_loopback(flags):
    assert "--allow-anonymous" in run(SKILLWAY, "router", *flags, status=2).stderr


def test_allow_anonymous_opens_calls_and_no_admin_route(start):
    router = Router(start, "", "router", "--allow-anonymous", listen="0.0.0.0:0")
    assert router.call("no.such", None)["error"] == "skill_not_found"
    closed = [row for row in ROWS if "/v1/admin/" in row] + ["GET /v1/calls", "GET /v1/failures"]
    assert {row: ask(router.http, row, {}).status_code for row in closed} == dict.fromkeys(closed, 403)


@pytest.mark.parametrize("command", ["router", "dev", "worker"])
def test_every_server_listens_on_loopback_unless_told_otherwise(command):
    usage = run(SKILLWAY, command, "--help").stdout
    assert re.search(r"--listen .*?\[default: (.*?):", usage, re.DOTALL)[1] == "127.0.0.1"
