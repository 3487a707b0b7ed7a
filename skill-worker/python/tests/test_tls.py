"""TLS in the worker and the client."""

import asyncio
import subprocess
from pathlib import Path

import grpc
import pytest
from sdk_support import SKILLWAY, WORKER, certificate, failure, invoke, until

from skillway import AsyncClient, Client

SKILLS = Path(__file__).with_name("skills_under_test.py")


@pytest.fixture
def ca(tmp_path):
    return certificate(tmp_path, "ca")


def answers(worker, ca=None, identity=None):
    own = [identity.key.read_bytes(), identity.cert.read_bytes()] if identity else []
    credentials = ca and grpc.ssl_channel_credentials(ca.cert.read_bytes(), *own)
    try:
        return invoke(worker.address, "default.echo", '{"json": 1}', credentials=credentials).result == b'[1,""]'
    except grpc.RpcError:
        return False


def test_a_client_ca_admits_only_its_own_clients(start, tmp_path, ca):
    own = certificate(tmp_path, "worker", ca)
    worker = start(*WORKER, SKILLS, "--tls-cert", own.cert, "--tls-key", own.key, SKILLWAY_TLS_CLIENT_CA=str(ca.cert))
    assert answers(worker, ca, certificate(tmp_path, "router", ca))
    assert not answers(worker, ca, certificate(tmp_path, "stranger", certificate(tmp_path, "other")))
    assert not answers(worker, ca)
    assert not answers(worker)


def test_certificates_are_renewed_and_bad_ones_are_not_taken(start, tmp_path, ca):
    own = certificate(tmp_path, "worker", ca)
    worker = start(*WORKER, SKILLS, "--tls-cert", own.cert, "--tls-key", own.key)
    next_ca = certificate(tmp_path, "next-ca")
    renewed = certificate(tmp_path, "renewed", next_ca)
    renewed.cert.replace(own.cert)
    assert answers(worker, ca)
    assert any("keeping the old certificates" in line for line in worker.process.stderr)
    renewed.key.replace(own.key)
    assert answers(worker, next_ca)
    assert not answers(worker, ca)
    worker.process.terminate()
    assert worker.process.wait(45) == 0


def test_the_client_ca_is_renewed(start, tmp_path, ca):
    own, old_ca = certificate(tmp_path, "worker", ca), certificate(tmp_path, "clients")
    worker = start(*WORKER, SKILLS, "--tls-cert", own.cert, "--tls-key", own.key, "--tls-client-ca", old_ca.cert)
    old = certificate(tmp_path, "old", old_ca)
    assert answers(worker, ca, old)
    assert answers(worker, ca, certificate(tmp_path, "new", certificate(tmp_path, "clients")))
    assert not answers(worker, ca, old)


def test_unusable_settings_are_refused_at_start(tmp_path, ca):
    own = certificate(tmp_path, "worker", ca)
    refusals = {
        "needs both": ["--tls-client-ca", ca.cert],
        "and its key": ["--tls-cert", own.cert, "--tls-key", ca.key],
        "No such file": ["--tls-cert", own.cert, "--tls-key", tmp_path / "absent"],
        "holds no PEM": ["--tls-cert", own.cert, "--tls-key", own.key, "--tls-client-ca", own.key],
        "off loopback": ["--tls-cert", own.cert, "--tls-key", own.key, "--listen", "0.0.0.0:0"],
    }
    for said, flags in refusals.items():
        ran = subprocess.run([*WORKER, SKILLS, *flags], capture_output=True, text=True, timeout=45)
        assert ran.returncode == 2 and said in ran.stderr


def test_mutual_tls_from_client_to_router_to_worker(start, tmp_path, ca):
    own, routers, agent = (certificate(tmp_path, name, ca) for name in ("worker", "router", "agent"))
    worker = start(*WORKER, SKILLS, "--tls-cert", own.cert, "--tls-key", own.key, "--tls-client-ca", ca.cert)
    (tmp_path / "router.toml").write_text('[[callers]]\nname = "agent"\ncertificate = "agent"\nskills = ["*"]\n')
    router = start(
        *(SKILLWAY, "router", "--listen", "127.0.0.1:0", "--worker", worker.address, "--config", "router.toml"),
        *("--tls-cert", routers.cert, "--tls-key", routers.key, "--tls-client-ca", ca.cert),
        *("--worker-ca", ca.cert, "--worker-cert", routers.cert, "--worker-key", routers.key),
    )
    identity = {"ca": ca.cert, "cert": agent.cert, "key": agent.key}
    with Client(router.address, **identity) as client:
        until(client.skills)
        assert client.call("echo", {"json": 1}).result == [1, ""]

    async def call():
        async with AsyncClient(f"https://{router.address}", **identity) as client:
            return await client.call("echo", {"json": 2})

    assert asyncio.run(call()).result == [2, ""]
    assert failure(Client(router.address, ca=ca.cert), "echo").error == "unauthenticated"
    distrust = failure(Client(router.address, ca=certificate(tmp_path, "other").cert), "echo")
    assert (distrust.error, distrust.executed) == ("unavailable", "no")
