"""TLS in the worker and the client."""

import asyncio
from pathlib import Path

import grpc
import pytest

from harness.certificates import LOOPBACK, Authority
from harness.processes import run
from harness.router import Router
from harness.waiting import until
from harness.workers import PYTHON_WORKER, invoke, start_python_worker
from sdk_support import failure
from skillway import AsyncClient, Client

SKILLS = Path(__file__).with_name("skills_under_test.py")


@pytest.fixture
def ca(tmp_path):
    return Authority(tmp_path, "ca")


def answers(worker, ca=None, identity=None):
    credentials = ca.grpc_credentials(identity) if ca else None
    try:
        return invoke(worker.address(), "default.echo", {"json": 1}, credentials=credentials).result == b'[1,""]'
    except grpc.RpcError:
        return False


def test_a_client_ca_admits_only_its_own_clients(processes, tmp_path, ca):
    own = ca.issue("worker", LOOPBACK)
    worker = start_python_worker(processes, SKILLS, *own.flags("tls-"), env={"SKILLWAY_TLS_CLIENT_CA": str(ca.file)})
    assert answers(worker, ca, ca.issue("router", LOOPBACK))
    assert not answers(worker, ca, Authority(tmp_path, "other").issue("stranger", LOOPBACK))
    assert not answers(worker, ca)
    assert not answers(worker)


def test_certificates_are_renewed_and_bad_ones_are_not_taken(processes, tmp_path, ca):
    own = ca.issue("worker", LOOPBACK)
    worker = start_python_worker(processes, SKILLS, *own.flags("tls-"))
    worker.wait_for_log("listening on")
    next_ca = Authority(tmp_path, "next-ca")
    renewed = next_ca.issue("renewed", LOOPBACK)
    renewed.cert.replace(own.cert)
    assert answers(worker, ca)
    assert worker.wait_for_log("keeping the old certificates")
    renewed.key.replace(own.key)
    assert answers(worker, next_ca)
    assert not answers(worker, ca)
    assert worker.stop() == 0


def test_the_client_ca_is_renewed(processes, tmp_path, ca):
    own = ca.issue("worker", LOOPBACK)
    old_ca = Authority(tmp_path, "clients")
    worker = start_python_worker(processes, SKILLS, *own.flags("tls-"), "--tls-client-ca", old_ca.file)
    old = old_ca.issue("old", LOOPBACK)
    assert answers(worker, ca, old)
    # Having the same name, it writes over the old one's file.
    new_ca = Authority(tmp_path, "clients")
    assert answers(worker, ca, new_ca.issue("new", LOOPBACK))
    assert not answers(worker, ca, old)


def test_unusable_settings_are_refused_at_start(tmp_path, ca):
    own = ca.issue("worker", LOOPBACK)
    refusals = {
        "needs both": ["--tls-client-ca", ca.file],
        "and its key": ["--tls-cert", own.cert, "--tls-key", ca.issue("other").key],
        "No such file": ["--tls-cert", own.cert, "--tls-key", tmp_path / "absent"],
        "holds no PEM": [*own.flags("tls-"), "--tls-client-ca", own.key],
        "off loopback": [*own.flags("tls-"), "--listen", "0.0.0.0:0"],
    }
    for said, flags in refusals.items():
        assert said in run(*PYTHON_WORKER, SKILLS, *flags, status=2).stderr


def test_mutual_tls_from_client_to_router_to_worker(processes, tmp_path, ca):
    own = ca.issue("worker", LOOPBACK)
    routers = ca.issue("router", LOOPBACK)
    agent = ca.issue("agent", LOOPBACK)
    worker = start_python_worker(processes, SKILLS, *own.flags("tls-"), "--tls-client-ca", ca.file)
    to_clients = [*routers.flags("tls-"), "--tls-client-ca", ca.file]
    to_workers = [*routers.flags("worker-"), "--worker-ca", ca.file]
    config = '[[callers]]\nname = "agent"\ncertificate = "agent"\nskills = ["*"]\n'
    router = Router(processes, *to_clients, *to_workers, workers=[worker], config=config)
    identity = {"ca": ca.file, "cert": agent.cert, "key": agent.key}
    with Client(router.address, **identity) as client:
        until(client.skills)
        assert client.call("echo", {"json": 1}).result == [1, ""]

    async def call():
        async with AsyncClient(f"https://{router.address}", **identity) as client:
            return await client.call("echo", {"json": 2})

    assert asyncio.run(call()).result == [2, ""]
    assert failure(Client(router.address, ca=ca.file), "echo").error == "unauthenticated"
    distrust = failure(Client(router.address, ca=Authority(tmp_path, "other").file), "echo")
    assert (distrust.error, distrust.executed) == ("unavailable", "no")
