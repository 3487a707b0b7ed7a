"""A real etcd that asks for certificates, or for users with roles."""

import base64
import json

import httpx
import pytest
from rig import SKILLWAY, free_port, run, until
from security_certificates import LOOPBACK, Authority
from security_support import Router, callers, contract, hidden, key, lab_worker, logged

TOKEN = "the-secret-worker-token"
CALLERS = callers(admin='admin = true\ninject = { tenant = "the-secret-tenant" }')
# As in docs/security.md.
ROLES = {
    "router": ["/skillway/v1/"],
    "shop": ["/skillway/v1/domains/shop/", "/skillway/v1/aliases/shop_"],
}


def password(user):
    return f"the-secret-password-of-{user}"


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def under(prefix):
    return {"key": encoded(prefix), "range_end": encoded(prefix[:-1] + chr(ord(prefix[-1]) + 1))}


class Etcd:
    def __init__(self, start, ca, *flags):
        self.url, pair = f"https://127.0.0.1:{free_port()}", ca.issue("etcd", LOOPBACK)
        urls = ["--listen-client-urls", self.url, "--advertise-client-urls", self.url]
        urls += ["--listen-peer-urls", f"http://127.0.0.1:{free_port()}"]
        tls = ["--cert-file", pair.cert, "--key-file", pair.key]
        start("etcd", "etcd", "--data-dir", start.folder / "etcd", "--bcrypt-cost", "4", *urls, *tls, *flags)
        self.http = httpx.Client(base_url=self.url, verify=ca.context(pair), trust_env=False, timeout=45)
        self.flags = ["--etcd", self.url, "--etcd-ca", ca.file]
        until(self.is_up)

    def is_up(self):
        try:
            return self.http.get("/health").status_code == 200
        except httpx.TransportError:
            return False

    def ask(self, path, **body):
        return self.http.post(f"/v3/{path}", json=body).raise_for_status().json()

    def require_users(self):
        for name, prefixes in (ROLES | {"root": []}).items():
            self.ask("auth/user/add", name=name, password=password(name))
            self.ask("auth/role/add", name=name)
            self.ask("auth/user/grant", user=name, role=name)
            for prefix in prefixes:
                self.ask("auth/role/grant", name=name, perm={"permType": "READWRITE"} | under(prefix))
        self.ask("auth/enable")
        self.sign_in()

    def sign_in(self):
        self.http.headers.pop("authorization", None)
        self.http.headers["authorization"] = self.ask("auth/authenticate", name="root", password=password("root"))[
            "token"
        ]

    def everything(self):
        pairs = self.ask("kv/range", **under("/"))["kvs"]
        return "\n".join(base64.b64decode(pair[part]).decode() for pair in pairs for part in ["key", "value"])


def user(name, secret=None):
    return {"SKILLWAY_ETCD_USER": name, "SKILLWAY_ETCD_PASSWORD": secret or password(name)}


def outage(router):
    return until(lambda: router.get("/v1/admin/status", key("admin")).json()["registry"]["error"])


@pytest.fixture
def ca(tmp_path):
    return Authority(tmp_path, "ca")


def test_a_fleet_runs_on_mutual_tls_all_round(start, ca, tmp_path):
    etcd = Etcd(start, ca, "--client-cert-auth", "--trusted-ca-file", ca.file)
    pair = ca.issue("node", LOOPBACK)
    certified = [*etcd.flags, *pair.flags("etcd-")]
    bare = lab_worker(start, [contract("shop.steal")], *etcd.flags, name="bare")
    wary_flags = ["--etcd", etcd.url, "--etcd-ca", Authority(tmp_path, "stranger").file, *pair.flags("etcd-")]
    wary = lab_worker(start, [contract("shop.wary")], *wary_flags, name="wary")
    lab_worker(start, [contract("shop.buy")], *certified, *pair.flags("tls-"), "--tls-client-ca", ca.file, LAB_BARE="1")
    router = Router(start, CALLERS, "router", *certified, "--worker-ca", ca.file, *pair.flags("worker-"))

    router.until_served("shop.buy", key("admin"))
    logged(bare, etcd.url)
    logged(wary, f"{etcd.url}.*certificate")
    assert [skill["id"] for skill in router.get("/v1/skills", key("admin")).json()["skills"]] == ["shop.buy"]


def test_roles_hold_a_worker_to_its_domain_and_no_secret_is_written_anywhere(start, ca):
    etcd = Etcd(start, ca)
    etcd.require_users()
    quiet = {"SKILLWAY_WORKER_TOKEN": TOKEN, "SKILLWAY_LOG": "debug"}

    def worker(name, skill, access):
        return lab_worker(start, [skill], *etcd.flags, name=name, LAB_BARE="1", **quiet, **access)

    worker("shop", contract("shop.buy"), user("shop"))
    worker("mine", contract("shop.mine", effect="read", **hidden("tenant")), user("shop"))
    trespasser = worker("trespasser", contract("vault.open"), user("shop"))
    mistaken = worker("mistaken", contract("shop.mistaken"), user("shop", "the-secret-that-is-wrong"))
    router = Router(start, CALLERS, "router", *etcd.flags, **quiet, **user("router"))

    router.until_served("shop.buy", key("admin"))
    logged(trespasser, "permission denied")
    logged(mistaken, "authentication failed")
    buy = {"skill": "shop.buy", "token": key("admin"), "idempotency_key": "the-secret-order"}
    assert router.call(**buy)["ok"] and router.call(**buy)["meta"]["replayed"]
    listing = until(lambda: "shop.mine" in (text := router.get("/v1/skills", key("admin")).text) and text)
    assert "vault.open" not in listing and "mistaken" not in listing

    shown = [router.post("shop.buy", "the-secret-guess"), router.post("shop.mine", key("admin"), {"item": 1})]
    shown += [router.get(path, key("admin")) for path in ["/v1/admin/status", "/v1/calls", "/v1/fleet", "/metrics"]]
    texts = {
        "etcd": etcd.everything(),
        "calls": router.call_log.read_text(),
        "replies": json.dumps([it.text for it in shown]),
    }
    texts |= {process.log.name: process.log.read_text() for process in start.started}
    assert [name for name, text in texts.items() if "the-secret" in text] == []


def test_routers_and_workers_sign_in_again_when_etcd_withdraws_their_tokens(start, ca):
    etcd = Etcd(start, ca)
    etcd.require_users()
    lab_worker(start, [contract("shop.buy")], *etcd.flags, LAB_BARE="1", **user("shop"))
    router = Router(start, CALLERS, "router", *etcd.flags, **user("router"))
    router.until_served("shop.buy", key("admin"))

    for name in ROLES:
        etcd.ask("auth/user/changepw", name=name, password=password(name))
    assert router.call("shop.buy", key("admin"), idempotency_key="after")["ok"]
    lab_worker(start, [contract("shop.later")], *etcd.flags, name="later", LAB_BARE="1", **user("shop"))
    router.until_served("shop.later", key("admin"))


def test_a_router_that_etcd_refuses_is_not_ready_and_says_why(start, ca):
    etcd = Etcd(start, ca)
    etcd.require_users()
    router = Router(start, CALLERS, "router", *etcd.flags, **user("router", "wrong"))
    assert "authentication failed" in outage(router)
    assert router.get("/readyz", None).status_code == 503


def test_a_password_in_an_etcd_url_is_refused_unquoted():
    url = f"http://root:the-secret@127.0.0.1:{free_port()}"
    ran = run(SKILLWAY, "router", "--listen", "127.0.0.1:0", "--etcd", url, status=2)
    assert "--etcd-user" in ran.stderr and "the-secret" not in ran.stderr
