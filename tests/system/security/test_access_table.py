"""Every route and door, crossed with no key, a wrong key, a limited caller and an admin."""

import asyncio
import http.client
import re
import select

import grpc
import pytest
from mcp import ClientSession, StdioServerParameters, stdio_client

from harness.callers import bearer, callers, key_of
from harness.cli import run_skillway
from harness.client import DOORS
from harness.mcp import mcp_headers
from harness.paths import skillway_binary
from harness.router import Router
from harness.rpc import grpc_failure, open_channel, unary_call
from harness.waiting import PATIENCE
from harness.web import http_client
from harness.workers import start_lab_worker
from security_support import contract

CALLERS = callers(admin="admin = true", limited='skills = ["shop.*"]', scraper='skills = []\nscopes = ["metrics"]')
TOKENS = [None, "a-wrong-key", key_of("limited"), key_of("admin")]
GRPC_ROWS = [f"POST /skillway.v1.SkillRouter/{method}" for method in ["Call", "GetResult", "Cancel"]]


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
    "GET /v1/openapi.json": caller(),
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
    "GET /v1/calls/{id}/result": caller(404),
    "DELETE /v1/calls/{id}": caller(404),
    "GET /v1/approvals": caller(),
    "POST /v1/approvals/{id}": caller(400),
    "GET /v1/failures": caller(),
    "GET /v1/releases": caller(),
    "GET /v1/releases/{id}": by_skill(),
    "GET /v1/deployments": caller(),
    "GET /v1/deployments/{name}": caller(404),
    "POST /v1/deployments/{name}/review": caller(400),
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
    "GET /v1/admin/deployments/{name}": admin(404),
    "POST /v1/admin/deployments/{name}/{action}": admin(404),
    "GET /v1/admin/deployments/{name}/history": admin(404),
    "POST /v1/admin/overrides/{id}": admin(400),
    "POST /v1/admin/contracts": admin(400),
    "POST /v1/admin/contracts/{id}/{version}": admin(400),
    "GET /v1/admin/consumers": admin(),
    "POST /v1/admin/store/switch": admin(),
    "GET /v1/admin/disabled": admin(),
    "POST /v1/admin/disabled": admin(400),
    "DELETE /v1/admin/disabled/{pattern}": admin(404),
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
def worker(module_processes):
    return start_lab_worker(module_processes, [contract("shop.look"), contract("vault.open")])


@pytest.fixture(scope="module")
def router(module_processes, worker):
    router = Router(module_processes, workers=[worker], config=CALLERS, log_calls=True)
    router.wait_until_callable("vault.open", token=key_of("admin"))
    return router


def ask(client, row, headers):
    """The response's head. The body is left unread, since one of them has no end."""
    method, path = row.split()
    action = "rate" if "market" in path else "start"
    fillers = {"id": "vault.open", "action": action, "version": "1.0.0", "name": "nobody", "*file": "index.html"}
    fillers["pattern"] = "nothing.*"
    path = re.sub(r"\{(.*?)\}", lambda hole: fillers[hole[1]], path)
    query = {"/v1/search": {"q": "widget"}, "/v1/tools": {"format": "mcp"}}.get(path)
    body = BODIES.get(row, {}) if method == "POST" else None
    with client.stream(method, path, params=query, json=body, headers=mcp_headers() | headers) as response:
        return response


def listed(client, token):
    routes = client.get("/v1/admin/routes", headers=bearer(token)).json()["routes"]
    return {f"{route['method']} {route['path']}": route["access"] for route in routes}


def test_every_route_has_a_row(router):
    assert set(listed(router.http, key_of("admin"))) == {*ROWS, *GRPC_ROWS}


@pytest.mark.parametrize("row", ROWS)
def test_a_route_admits_only_those_that_its_row_says(router, row):
    responses = [ask(router.http, row, bearer(token)) for token in TOKENS]
    assert [response.status_code for response in responses] == ROWS[row]
    challenge = f'Bearer resource_metadata="{router.url}/.well-known/oauth-protected-resource/mcp"'
    assert all(it.headers["www-authenticate"].startswith(challenge) for it in responses if it.status_code == 401)


def test_every_route_refuses_a_foreign_origin_or_host_even_from_an_admin(router):
    for foreign in [{"origin": "https://pages.example"}, {"host": "pages.example"}]:
        statuses = {row: ask(router.http, row, bearer(key_of("admin")) | foreign).status_code for row in ROWS}
        assert statuses == dict.fromkeys(ROWS, 403)


@pytest.mark.parametrize("door", DOORS)
def test_each_door_judges_a_call_alike(router, door):
    refused = ["unauthenticated"] * 2
    allowed = [router.outcome("shop.look", door=door, token=token) for token in TOKENS]
    assert allowed == [*refused, "ok", "ok"]
    for_admins = [router.outcome("vault.open", door=door, token=token) for token in TOKENS]
    assert for_admins == [*refused, "permission_denied", "ok"]
    assert router.outcome("no.such", door=door) == "unauthenticated"


@pytest.mark.parametrize("method", ["GetResult", "Cancel"])
def test_grpc_asks_who_wants_a_stored_call(router, method):
    def error_for(token):
        with pytest.raises(grpc.RpcError) as refusal:
            unary_call(router.address, f"/skillway.v1.SkillRouter/{method}", b"", headers=bearer(token))
        return grpc_failure(refusal.value)["error"]

    assert [error_for(token) for token in TOKENS] == ["unauthenticated"] * 2 + ["call_not_found"] * 2


def test_mcp_on_stdio_has_the_rights_of_its_key(router):
    async def use():
        variables = {"SKILLWAY_ROUTER": router.url, "SKILLWAY_TOKEN": key_of("limited")}
        command = StdioServerParameters(command=str(skillway_binary()), args=["mcp"], env=variables)
        async with stdio_client(command) as streams, ClientSession(*streams) as session:
            await session.initialize()
            return await session.list_tools(), await session.call_tool("vault_open")

    listing, refusal = asyncio.run(use())
    assert [tool.name for tool in listing.tools] == ["shop_look"]
    assert "permission_denied" in refusal.content[0].text


@pytest.mark.parametrize("path", ["/v1/skills/shop.look/call", "/mcp"])
def test_a_refusal_does_not_cost_the_next_request_on_its_connection(router, path):
    connection = http.client.HTTPConnection(router.address, timeout=PATIENCE)
    connection.request("POST", path, headers={"content-length": "2"})
    # The body comes late, as it does from clients that send it in a packet of its own.
    select.select([connection.sock], [], [], 0.5)
    connection.send(b"{}")
    with connection.getresponse() as refusal:
        assert (refusal.status, b"unauthenticated" in refusal.read()) == (401, True)
    connection.request("POST", "/v1/skills/shop.look/call", "{}", bearer(key_of("limited")))
    assert connection.getresponse().status == 200
    connection.close()


@pytest.mark.parametrize("method", GRPC_UTILITIES)
def test_grpc_health_and_reflection_are_public_and_name_no_skill(router, method):
    request, expected = GRPC_UTILITIES[method]
    with open_channel(router.address) as channel:
        for token in TOKENS:
            reply = next(channel.stream_stream(method)(iter([request]), PATIENCE, list(bearer(token).items())))
            assert expected in reply and b"vault" not in reply


def test_the_worker_protocol_is_not_served_by_a_router(router):
    with pytest.raises(grpc.RpcError) as refusal:
        unary_call(router.address, "/skillway.v1.SkillWorker/Describe", b"")
    assert refusal.value.code() == grpc.StatusCode.UNIMPLEMENTED


def test_the_metrics_scope_opens_metrics_and_nothing_else(router):
    assert router.get("/metrics", token=key_of("scraper")).status_code == 200
    assert router.get("/v1/admin/status", token=key_of("scraper")).status_code == 403
    assert router.get("/v1/skills", token=key_of("scraper")).json()["skills"] == []


def test_an_admin_port_takes_the_admin_routes_and_still_asks_for_keys(processes, worker):
    router = Router(processes, "--admin-listen", "127.0.0.1:0", workers=[worker], config=CALLERS, log_calls=True)
    router.wait_until_callable("vault.open", token=key_of("admin"))
    with http_client(router.process.wait_for_log(r"admin routes at (\S+)\n")[1]) as private:
        for row, access in listed(private, key_of("admin")).items():
            if access in ("admin", "metrics"):
                assert ask(router.http, row, bearer(key_of("admin"))).status_code == 404, row
                assert [ask(private, row, bearer(token)).status_code for token in TOKENS] == ROWS[row], row
        for row in ["POST /v1/skills/{id}/call", "POST /mcp"]:
            assert ask(private, row, bearer(key_of("admin"))).status_code == 404


@pytest.mark.parametrize(
    "flags", [["--listen", "0.0.0.0:0"], ["--listen", "127.0.0.1:0", "--admin-listen", "0.0.0.0:0"]]
)
def test_an_open_router_refuses_to_leave_loopback(flags):
    assert "--allow-anonymous" in run_skillway("router", *flags, status=2).stderr


def test_allow_anonymous_opens_calls_and_no_admin_route(processes):
    router = Router(processes, "--allow-anonymous", config="", log_calls=True, listen="0.0.0.0:0")
    assert router.call("no.such")["error"] == "skill_not_found"
    closed = [row for row in ROWS if "/v1/admin/" in row] + ["GET /v1/calls", "GET /v1/failures"]
    assert {row: ask(router.http, row, {}).status_code for row in closed} == dict.fromkeys(closed, 403)


@pytest.mark.parametrize("command", ["router", "dev", "worker"])
def test_every_server_listens_on_loopback_unless_told_otherwise(command):
    usage = run_skillway(command, "--help").stdout
    assert re.search(r"--listen .*?\[default: (.*?):", usage, re.DOTALL)[1] == "127.0.0.1"
