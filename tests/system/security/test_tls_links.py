"""TLS and certificates from clients to the router, and from the router to workers."""

import json
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import grpc
import httpx
import pytest
from cryptography import x509

from harness.callers import bearer, callers, key_of
from harness.certificates import LOOPBACK, Authority
from harness.cli import run_skillway
from harness.client import DOORS, RouterClient
from harness.files import write_files
from harness.paths import example_binary
from harness.router import Router
from harness.rpc import unary_call
from harness.traffic import unbroken_traffic
from harness.waiting import until
from harness.web import http_client
from harness.workers import PYTHON_WORKER, start_lab_worker
from security_support import contract
from skillway._wire import message

CONTRACTS = [contract("shop.buy"), contract("vault.open")]
TOKEN = "the-secret-worker-token"
CERTIFIED = callers(admin="admin = true") + "".join(
    f'[[callers]]\nname = "{name}"\ncertificate = "{certificate}"\nskills = ["shop.*"]\n'
    for name, certificate in {"uri": "spiffe://example/bot", "dns": "bot.example", "common": "plain-bot"}.items()
)


@pytest.fixture
def ca(tmp_path):
    return Authority(tmp_path, "ca")


@pytest.fixture
def stranger(tmp_path):
    return Authority(tmp_path, "stranger")


@pytest.fixture
def router(processes, ca):
    flags = [*ca.issue("router", LOOPBACK).flags("tls-"), "--tls-client-ca", ca.file]
    worker = start_lab_worker(processes, CONTRACTS)
    router = Router(processes, *flags, workers=[worker], config=CERTIFIED, log_calls=True, ca=ca)
    router.wait_until_callable("shop.buy", token=key_of("admin"))
    return router


def who(router, context, token=None):
    """On a connection of its own."""
    try:
        with http_client(router.url, tls=context) as client:
            reply = client.get("/v1/me", headers=bearer(token))
    except (httpx.TransportError, ssl.SSLError):
        return "no handshake"
    return reply.json().get("name") or reply.json()["error"]


def presented(address, context):
    host, port = address.split(":")
    with context.wrap_socket(socket.create_connection((host, port)), server_hostname=host) as connection:
        return connection.getpeercert()["serialNumber"]


def test_a_client_certificate_names_its_caller(router, ca, stranger):
    dns = x509.DNSName("bot.example")
    assert who(router, ca.context(ca.issue("a", x509.UniformResourceIdentifier("spiffe://example/bot")))) == "uri"
    assert who(router, ca.context(ca.issue("b", dns))) == "dns"
    assert who(router, ca.context(ca.issue("plain-bot"))) == "common"
    assert who(router, ca.context(ca.issue("plain-bot", x509.DNSName("other.example")))) == "unauthenticated"
    assert who(router, ca.context()) == "unauthenticated"
    assert who(router, ca.context(ca.issue("expired", dns, days=-1))) == "no handshake"
    assert who(router, ca.context(stranger.issue("foreign", dns))) == "no handshake"
    # A key that is sent decides, even a wrong one.
    certified = ca.context(ca.issue("b", dns))
    assert [who(router, certified, it) for it in [key_of("admin"), "wrong"]] == ["admin", "unauthenticated"]


def test_a_certificate_carries_its_rights_to_every_door_and_the_command_line(router, ca):
    pair = ca.issue("plain-bot")
    client = RouterClient(router.url, ca=ca, identity=pair)
    for door in DOORS:
        assert [client.outcome(skill, door=door) for skill in ["shop.buy", "vault.open"]] == ["ok", "permission_denied"]
    assert f'"{router.url}/.well-known' in client.post_call("shop.buy", token="wrong").headers["www-authenticate"]

    remote = ["--router", router.url, "--ca", ca.file, *pair.flags("")]
    assert "temperature" in run_skillway("call", "shop.buy", *remote).stdout
    listed = run_skillway("list", *remote).stdout
    assert "shop.buy" in listed and "vault" not in listed


def test_the_command_line_says_why_it_does_not_trust_a_router(router, stranger):
    assert "certificate" in run_skillway("list", "--router", router.url, "--ca", stranger.file, status=2).stderr
    assert "https" in run_skillway("list", "--router", f"http://{router.address}", status=2).stderr


def test_certificates_are_renewed_under_load_and_bad_ones_are_not_taken(router, ca, stranger, tmp_path):
    context = ca.context()
    newcomer = ca.context(stranger.issue("plain-bot"))
    serial = partial(presented, router.address, context)
    first = serial()
    kept_alive = partial(router.outcome, "shop.buy", {"sleep_ms": 100}, token=key_of("admin"))
    with unbroken_traffic(kept_alive, lambda: who(router, context, key_of("admin")).replace("admin", "ok")):
        (tmp_path / "router.key").write_text("half a key")
        router.process.wait_for_log("keeping the old certificates: .*router.key")
        assert serial() == first

        ca.issue("router", LOOPBACK)
        until(lambda: serial() != first)

        assert who(router, newcomer) == "no handshake"
        ca.file.write_bytes(stranger.file.read_bytes())
        until(lambda: who(router, newcomer) == "common")
    assert "half a key" not in router.process.log.read_text()


def test_settings_that_cannot_do_what_they_say_are_refused_at_start(ca):
    own = ca.issue("own", LOOPBACK)
    other = ca.issue("other", LOOPBACK)
    for flags, why in [
        (["--tls-cert", own.cert], "together"),
        (["--tls-cert", own.cert, "--tls-key", other.key], "other.key"),
        (["--tls-cert", own.key, "--tls-key", own.key], "no PEM certificate"),
        (own.flags("worker-"), "CA"),
        ([*own.flags("tls-"), "--tls-client-ca", ca.file], "callers"),
    ]:
        ran = run_skillway("router", "--listen", "127.0.0.1:0", *flags, status=2, timeout=15)
        assert why in ran.stderr and "PRIVATE KEY" not in ran.stderr


def test_a_worker_with_mutual_tls_serves_only_routers_that_it_trusts(processes, ca, stranger):
    flags = [*ca.issue("worker", LOOPBACK).flags("tls-"), "--tls-client-ca", ca.file]
    process = start_lab_worker(processes, CONTRACTS, *flags)
    worker = process.address()
    trusting = ["--worker-ca", ca.file]
    ways = {
        "sound": [*trusting, *ca.issue("router").flags("worker-")],
        "plain": [],
        "bare": trusting,
        "foreign": [*trusting, *stranger.issue("foreign").flags("worker-")],
        "wary": ["--worker-ca", stranger.file, *ca.issue("wary").flags("worker-")],
    }

    def start_router(way):
        return Router(processes, *ways[way], workers=[process], config="", log_calls=True, name=way)

    # Together, since each router that is refused waits a while for its worker.
    with ThreadPoolExecutor(len(ways)) as pool:
        sound, *refused = pool.map(start_router, ways)
    sound.wait_until_callable("shop.buy")
    for router in refused:
        assert router.call("shop.buy")["ok"] is False
        router.process.wait_for_log(f"{worker}.*(?i:certificate|TLS)")
    process.wait_for_log("TLS handshake")

    context = ca.context(ca.issue("observer"))
    first = presented(worker, context)
    with unbroken_traffic(partial(sound.outcome, "shop.buy")):
        ca.issue("worker", LOOPBACK)
        until(lambda: presented(worker, context) != first)


def test_a_workers_certificate_must_name_the_host_that_is_called(processes, ca):
    worker = start_lab_worker(processes, CONTRACTS, *ca.issue("worker", x509.DNSName("other.example")).flags("tls-"))
    router = Router(processes, "--worker-ca", ca.file, workers=[worker], config="", log_calls=True)
    router.process.wait_for_log("certificate not valid for name")
    assert router.call("shop.buy")["ok"] is False


def grpc_status(address, token, method="SkillWorker/Invoke"):
    request = message("InvokeRequest")(skill="shop.buy", version="1.0.0", arguments=b"{}").SerializeToString()
    try:
        unary_call(address, f"/skillway.v1.{method}", request, headers=bearer(token))
    except grpc.RpcError as error:
        return error.code().name
    return "OK"


def test_the_worker_token_guards_every_method(processes):
    worker = start_lab_worker(processes, CONTRACTS, env={"SKILLWAY_WORKER_TOKEN": TOKEN})
    for method in ["SkillWorker/Describe", "SkillWorker/Probe", "SkillWorker/Invoke", "SkillWorkerProgress/Invoke"]:
        codes = [grpc_status(worker.address(), token, method) for token in [None, TOKEN[:-1], TOKEN]]
        assert codes == ["UNAUTHENTICATED", "UNAUTHENTICATED", "OK"], method
    assert TOKEN[:-1] not in worker.log.read_text()


def test_the_worker_inside_dev_takes_calls_only_from_its_router(processes, tmp_path):
    skill = 'from skillway import skill\n@skill(domain="shop", version="1.0.0")\ndef buy() -> int:\n    return 1\n'
    # As a program, since a Python file of the folder has no port.
    write_files(tmp_path / ".code", {"shop.py": skill})
    (tmp_path / "skills.toml").write_text(f"[programs.shop]\ncommand = {json.dumps([*PYTHON_WORKER, '.code/shop.py'])}")
    router = Router(processes, dev=tmp_path, config=callers(admin=""), env={"SKILLWAY_LOG": "debug"})
    router.wait_until_callable("shop.buy", token=key_of("admin"))
    child = router.process.wait_for_log(r"shop.program: worker listening on (\S+)\n")[1]
    addresses = [child, router.call("shop.buy", token=key_of("admin"))["meta"]["instance"]]
    assert [grpc_status(address, None) for address in addresses] == ["UNAUTHENTICATED"] * 2


def test_a_worker_with_no_token_refuses_to_leave_loopback(tmp_path):
    (tmp_path / "skills.toml").write_text(f'[programs.echo]\ncommand = ["{example_binary("echo_worker")}"]')
    assert "SKILLWAY_WORKER_TOKEN" in run_skillway("worker", tmp_path, "--listen", "0.0.0.0:0", status=2).stderr
