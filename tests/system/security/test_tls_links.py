"""TLS and certificates from clients to the router, and from the router to workers."""

import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import grpc
import httpx
import pytest
from cryptography import x509
from rig import EXAMPLES, SKILLWAY, run, until
from security_certificates import LOOPBACK, Authority
from security_support import Router, bearer, callers, contract, grpc_outcome, key, lab_worker, logged, traffic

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
def router(start, ca):
    flags = [*ca.issue("router", LOOPBACK).flags("tls-"), "--tls-client-ca", ca.file]
    worker = lab_worker(start, CONTRACTS).address()
    router = Router(start, CERTIFIED, "router", *flags, "--worker", worker, verify=ca.context())
    router.until_served("shop.buy", key("admin"))
    return router


def who(router, context, token=None):
    """On a connection of its own."""
    try:
        reply = httpx.get(f"{router.url}/v1/me", verify=context, headers=bearer(token), trust_env=False, timeout=45)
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
    assert [who(router, certified, it) for it in [key("admin"), "wrong"]] == ["admin", "unauthenticated"]


def test_a_certificate_carries_its_rights_to_every_door_and_the_command_line(router, ca):
    pair, skills = ca.issue("plain-bot"), ["shop.buy", "vault.open"]
    router.http = httpx.Client(base_url=router.url, verify=ca.context(pair), trust_env=False, timeout=45)
    credentials = grpc.ssl_channel_credentials(*(file.read_bytes() for file in [ca.file, pair.key, pair.cert]))
    with grpc.secure_channel(router.address, credentials, [("grpc.enable_http_proxy", 0)]) as channel:
        for call in [partial(router.outcome, "http"), partial(router.outcome, "mcp"), partial(grpc_outcome, channel)]:
            assert [call(skill, None) for skill in skills] == ["ok", "permission_denied"]
    assert f'"{router.url}/.well-known' in router.post("shop.buy", "wrong").headers["www-authenticate"]

    remote = ["--router", router.url, "--ca", ca.file, *pair.flags("")]
    assert "temperature" in run(SKILLWAY, "call", "shop.buy", *remote).stdout
    listed = run(SKILLWAY, "list", *remote).stdout
    assert "shop.buy" in listed and "vault" not in listed


def test_the_command_line_says_why_it_does_not_trust_a_router(router, stranger):
    assert "certificate" in run(SKILLWAY, "list", "--router", router.url, "--ca", stranger.file, status=2).stderr
    assert "https" in run(SKILLWAY, "list", "--router", f"http://{router.address}", status=2).stderr


def test_certificates_are_renewed_under_load_and_bad_ones_are_not_taken(router, ca, stranger, tmp_path):
    context, newcomer = ca.context(), ca.context(stranger.issue("plain-bot"))
    serial = partial(presented, router.address, context)
    first, kept_alive = serial(), partial(router.outcome, "http", "shop.buy", key("admin"), {"sleep_ms": 100})
    with traffic(kept_alive, lambda: who(router, context, key("admin")).replace("admin", "ok")):
        (tmp_path / "router.key").write_text("half a key")
        logged(router.process, "keeping the old certificates: .*router.key")
        assert serial() == first

        ca.issue("router", LOOPBACK)
        until(lambda: serial() != first)

        assert who(router, newcomer) == "no handshake"
        ca.file.write_bytes(stranger.file.read_bytes())
        until(lambda: who(router, newcomer) == "common")
    assert "half a key" not in router.process.log.read_text()


def test_settings_that_cannot_do_what_they_say_are_refused_at_start(ca):
    own, other = ca.issue("own", LOOPBACK), ca.issue("other", LOOPBACK)
    for flags, why in [
        (["--tls-cert", own.cert], "together"),
        (["--tls-cert", own.cert, "--tls-key", other.key], "other.key"),
        (["--tls-cert", own.key, "--tls-key", own.key], "no PEM certificate"),
        (own.flags("worker-"), "CA"),
        ([*own.flags("tls-"), "--tls-client-ca", ca.file], "callers"),
    ]:
        ran = run(SKILLWAY, "router", "--listen", "127.0.0.1:0", *flags, status=2, timeout=15)
        assert why in ran.stderr and "PRIVATE KEY" not in ran.stderr


def test_a_worker_with_mutual_tls_serves_only_routers_that_it_trusts(start, ca, stranger):
    flags = [*ca.issue("worker", LOOPBACK).flags("tls-"), "--tls-client-ca", ca.file]
    process = lab_worker(start, CONTRACTS, *flags)
    worker, trusting = process.address(), ["--worker-ca", ca.file]
    ways = {
        "sound": [*trusting, *ca.issue("router").flags("worker-")],
        "plain": [],
        "bare": trusting,
        "foreign": [*trusting, *stranger.issue("foreign").flags("worker-")],
        "wary": ["--worker-ca", stranger.file, *ca.issue("wary").flags("worker-")],
    }

    # Together, since each router that is refused waits a while for its worker.
    with ThreadPoolExecutor(len(ways)) as pool:
        sound, *refused = pool.map(lambda it: Router(start, "", "router", "--worker", worker, *ways[it], name=it), ways)
    sound.until_served("shop.buy", None)
    for router in refused:
        assert router.call("shop.buy", None)["ok"] is False
        logged(router.process, f"{worker}.*(?i:certificate|TLS)")
    logged(process, "TLS handshake")

    context = ca.context(ca.issue("observer"))
    first = presented(worker, context)
    with traffic(partial(sound.outcome, "http", "shop.buy", None)):
        ca.issue("worker", LOOPBACK)
        until(lambda: presented(worker, context) != first)


def test_a_workers_certificate_must_name_the_host_that_is_called(start, ca):
    worker = lab_worker(start, CONTRACTS, *ca.issue("worker", x509.DNSName("other.example")).flags("tls-"))
    router = Router(start, "", "router", "--worker", worker.address(), "--worker-ca", ca.file)
    logged(router.process, "certificate not valid for name")
    assert router.call("shop.buy", None)["ok"] is False


def invoke(address, token, method="SkillWorker/Invoke"):
    request = message("InvokeRequest")(skill="shop.buy", version="1.0.0", arguments=b"{}").SerializeToString()
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        call = channel.unary_unary(f"/skillway.v1.{method}").future(request, 45, list(bearer(token).items()))
        return call.code().name


def test_the_worker_token_guards_every_method(start):
    worker = lab_worker(start, CONTRACTS, SKILLWAY_WORKER_TOKEN=TOKEN)
    for method in ["SkillWorker/Describe", "SkillWorker/Probe", "SkillWorker/Invoke", "SkillWorkerProgress/Invoke"]:
        codes = [invoke(worker.address(), token, method) for token in [None, TOKEN[:-1], TOKEN]]
        assert codes == ["UNAUTHENTICATED", "UNAUTHENTICATED", "OK"], method
    assert TOKEN[:-1] not in worker.log.read_text()


def test_the_worker_inside_dev_takes_calls_only_from_its_router(start, tmp_path):
    skill = 'from skillway import skill\n@skill(domain="shop", version="1.0.0")\ndef buy() -> int:\n    return 1\n'
    (tmp_path / "shop.py").write_text(skill)
    router = Router(start, callers(admin=""), "dev", tmp_path)
    router.until_served("shop.buy", key("admin"))
    child = logged(router.process, r"shop.py: worker listening on (\S+)\n")[1]
    addresses = [child, router.call("shop.buy", key("admin"))["meta"]["instance"]]
    assert [invoke(address, None) for address in addresses] == ["UNAUTHENTICATED"] * 2


def test_a_worker_with_no_token_refuses_to_leave_loopback(tmp_path):
    (tmp_path / "skills.toml").write_text(f'[programs.echo]\ncommand = ["{EXAMPLES / "echo_worker"}"]')
    assert "SKILLWAY_WORKER_TOKEN" in run(SKILLWAY, "worker", tmp_path, "--listen", "0.0.0.0:0", status=2).stderr
