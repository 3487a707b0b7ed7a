"""A real etcd that asks for certificates, or for users with roles."""

import json

import pytest

from harness.callers import callers, key_of
from harness.certificates import LOOPBACK, Authority
from harness.cli import run_skillway
from harness.etcd import Etcd, from_base64, to_base64
from harness.ports import free_port
from harness.router import Router
from harness.waiting import until
from harness.workers import start_lab_worker
from security_support import contract, hidden

TOKEN = "the-secret-worker-token"
CALLERS = callers(admin='admin = true\ninject = { tenant = "the-secret-tenant" }')
# As in docs/etcd.md.
ROLES = {
    "router": ["/skillway/v1/"],
    "shop": ["/skillway/v1/domains/shop/", "/skillway/v1/aliases/shop_"],
}


def password(user):
    return f"the-secret-password-of-{user}"


def under(prefix):
    return {"key": to_base64(prefix), "range_end": to_base64(prefix[:-1] + chr(ord(prefix[-1]) + 1))}


def start_etcd_with_users(processes, ca):
    """Each of ROLES is a user too. The test itself is signed in as root."""
    etcd = Etcd(processes, "--bcrypt-cost", "4", ca=ca)
    for name, prefixes in (ROLES | {"root": []}).items():
        etcd.request("auth/user/add", name=name, password=password(name))
        etcd.request("auth/role/add", name=name)
        etcd.request("auth/user/grant", user=name, role=name)
        for prefix in prefixes:
            etcd.request("auth/role/grant", name=name, perm={"permType": "READWRITE"} | under(prefix))
    etcd.request("auth/enable")
    signed_in = etcd.request("auth/authenticate", name="root", password=password("root"))
    etcd.http.headers["authorization"] = signed_in["token"]
    return etcd


def everything_in(etcd):
    pairs = etcd.request("kv/range", **under("/"))["kvs"]
    return "\n".join(from_base64(pair[part]) for pair in pairs for part in ["key", "value"])


def user(name, secret=None):
    return {"SKILLWAY_ETCD_USER": name, "SKILLWAY_ETCD_PASSWORD": secret or password(name)}


def outage(router):
    return until(lambda: router.get("/v1/admin/status", token=key_of("admin")).json()["registry"]["error"])


@pytest.fixture
def ca(tmp_path):
    return Authority(tmp_path, "ca")


def test_a_fleet_runs_on_mutual_tls_all_round(processes, ca, tmp_path):
    etcd = Etcd(processes, "--client-cert-auth", "--trusted-ca-file", ca.file, ca=ca)
    pair = ca.issue("node", LOOPBACK)
    certified = [*etcd.flags, *pair.flags("etcd-")]
    bare = start_lab_worker(processes, [contract("shop.steal")], *etcd.flags, name="bare")
    wary_flags = ["--etcd", etcd.url, "--etcd-ca", Authority(tmp_path, "stranger").file, *pair.flags("etcd-")]
    wary = start_lab_worker(processes, [contract("shop.wary")], *wary_flags, name="wary")
    start_lab_worker(
        processes, [contract("shop.buy")], *certified, *pair.flags("tls-"), "--tls-client-ca", ca.file, bare=True
    )
    router = Router(
        processes, *certified, "--worker-ca", ca.file, *pair.flags("worker-"), config=CALLERS, log_calls=True
    )

    router.wait_until_callable("shop.buy", token=key_of("admin"))
    bare.wait_for_log(etcd.url)
    wary.wait_for_log(f"{etcd.url}.*certificate")
    assert [skill["id"] for skill in router.get("/v1/skills", token=key_of("admin")).json()["skills"]] == ["shop.buy"]


def test_roles_hold_a_worker_to_its_domain_and_no_secret_is_written_anywhere(processes, ca):
    etcd = start_etcd_with_users(processes, ca)
    quiet = {"SKILLWAY_WORKER_TOKEN": TOKEN, "SKILLWAY_LOG": "debug"}

    def worker(name, skill, access):
        return start_lab_worker(processes, [skill], *etcd.flags, name=name, bare=True, env=quiet | access)

    worker("shop", contract("shop.buy"), user("shop"))
    worker("mine", contract("shop.mine", effect="read", **hidden("tenant")), user("shop"))
    trespasser = worker("trespasser", contract("vault.open"), user("shop"))
    mistaken = worker("mistaken", contract("shop.mistaken"), user("shop", "the-secret-that-is-wrong"))
    router = Router(processes, *etcd.flags, config=CALLERS, log_calls=True, env=quiet | user("router"))

    router.wait_until_callable("shop.buy", token=key_of("admin"))
    trespasser.wait_for_log("permission denied")
    mistaken.wait_for_log("authentication failed")
    buy = {"skill": "shop.buy", "token": key_of("admin"), "headers": {"idempotency-key": "the-secret-order"}}
    assert router.call(**buy)["ok"] and router.call(**buy)["meta"]["replayed"]
    listing = until(lambda: "shop.mine" in (text := router.get("/v1/skills", token=key_of("admin")).text) and text)
    assert "vault.open" not in listing and "mistaken" not in listing

    shown = [
        router.post_call("shop.buy", token="the-secret-guess"),
        router.post_call("shop.mine", {"item": 1}, token=key_of("admin")),
    ]
    shown += [
        router.get(path, token=key_of("admin")) for path in ["/v1/admin/status", "/v1/calls", "/v1/fleet", "/metrics"]
    ]
    texts = {
        "etcd": everything_in(etcd),
        "calls": router.call_log.read_text(),
        "replies": json.dumps([it.text for it in shown]),
    }
    texts |= {process.log.name: process.log.read_text() for process in processes.started}
    assert [name for name, text in texts.items() if "the-secret" in text] == []


def test_routers_and_workers_sign_in_again_when_etcd_withdraws_their_tokens(processes, ca):
    etcd = start_etcd_with_users(processes, ca)
    start_lab_worker(processes, [contract("shop.buy")], *etcd.flags, bare=True, env=user("shop"))
    router = Router(processes, *etcd.flags, config=CALLERS, log_calls=True, env=user("router"))
    router.wait_until_callable("shop.buy", token=key_of("admin"))

    for name in ROLES:
        etcd.request("auth/user/changepw", name=name, password=password(name))
    assert router.call("shop.buy", token=key_of("admin"), headers={"idempotency-key": "after"})["ok"]
    start_lab_worker(processes, [contract("shop.later")], *etcd.flags, name="later", bare=True, env=user("shop"))
    router.wait_until_callable("shop.later", token=key_of("admin"))


def test_a_router_that_etcd_refuses_is_not_ready_and_says_why(processes, ca):
    etcd = start_etcd_with_users(processes, ca)
    router = Router(processes, *etcd.flags, config=CALLERS, log_calls=True, env=user("router", "wrong"))
    assert "authentication failed" in outage(router)
    assert router.get("/readyz").status_code == 503


def test_a_password_in_an_etcd_url_is_refused_unquoted():
    url = f"http://root:the-secret@127.0.0.1:{free_port()}"
    ran = run_skillway("router", "--listen", "127.0.0.1:0", "--etcd", url, status=2)
    assert "--etcd-user" in ran.stderr and "the-secret" not in ran.stderr
