"""On an open router, a request that a proxy on the same machine has forwarded is no admin's."""

import json

import pytest

from harness.callers import callers, key_of
from harness.client import DOORS
from harness.router import Router
from harness.workers import start_lab_worker
from security_support import contract

CONFIG = 'public_url = "https://skills.example"\nallowed_hosts = ["inner.example"]\n'
MARKS = [
    {"forwarded": "for=192.0.2.7;proto=https"},
    {"x-forwarded-for": "192.0.2.7"},
    # The client of a proxy that only appends can make this say anything.
    {"x-forwarded-for": "127.0.0.1"},
    {"x-forwarded-proto": "https"},
    {"x-forwarded-host": "skills.example"},
    {"x-real-ip": "192.0.2.7"},
    {"via": "1.1 Caddy"},
    {"cf-connecting-ip": "192.0.2.7"},
    {"host": "skills.example"},
    {"host": "inner.example:8080"},
]


@pytest.fixture(scope="module")
def router(module_processes):
    worker = start_lab_worker(module_processes, [contract("shop.look"), contract("shop.refund", approval={})])
    router = Router(module_processes, workers=[worker], config=CONFIG, log_calls=True)
    router.wait_until_callable("shop.look")
    return router


@pytest.mark.parametrize("mark", MARKS, ids=lambda mark: "=".join(*mark.items()))
def test_a_forwarded_request_may_call_but_not_administer(router, mark):
    assert router.call("shop.look", headers=mark)["ok"]
    assert router.http.get("/v1/me", headers=mark).json()["admin"] is False
    for path in ["/v1/admin/status", "/v1/calls"]:
        assert router.http.get(path, headers=mark).status_code == 403
    assert router.post("/v1/admin/disabled", {"pattern": "shop.*", "reason": "none"}, headers=mark).status_code == 403
    # The connection is the same, as a proxy's would be.
    assert router.get("/v1/admin/status").status_code == 200


def test_a_request_in_the_form_that_nginx_sends_by_default_is_no_admins(router):
    with router.connect() as connection:
        connection.sendall(f"GET /v1/me HTTP/1.0\r\nHost: {router.address}\r\nConnection: close\r\n\r\n".encode())
        _, _, body = connection.makefile("rb").read().partition(b"\r\n\r\n")
    assert json.loads(body)["admin"] is False


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:7400", "127.0.0.1:7400", "[::1]:7400"])
def test_a_local_request_is_still_an_admins(router, host):
    assert router.http.get("/v1/admin/status", headers={"host": host}).status_code == 200


@pytest.mark.parametrize("door", DOORS)
def test_an_agent_behind_a_proxy_cannot_approve_its_own_call(router, door):
    forwarded = {"x-forwarded-for": "192.0.2.7"}
    assert router.call("shop.refund", {"door": door}, door, headers=forwarded)["error"] == "call_pending"
    (wanted,) = router.process.until(
        lambda: [it for it in router.get_json("/v1/approvals")["approvals"] if it["arguments"] == {"door": door}],
        "the approval",
    )
    path = f"/v1/approvals/{wanted['call_id']}"
    assert router.post(path, {"approve": True}, headers=forwarded).status_code == 403
    assert router.post(path, {"approve": True}).status_code == 200
    result = router.http.get(f"/v1/calls/{wanted['call_id']}/result?wait_ms=30000", headers=forwarded)
    assert result.json()["result"]["echo"] == {"door": door}


def test_an_admins_key_works_through_a_proxy(processes):
    router = Router(processes, config=CONFIG + callers(admin="admin = true"))
    headers = {"host": "skills.example", "x-forwarded-for": "192.0.2.7", "authorization": f"Bearer {key_of('admin')}"}
    assert router.http.get("/v1/admin/status", headers=headers).status_code == 200
