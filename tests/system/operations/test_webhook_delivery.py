"""How alerts and consumers' notices travel from two routers on etcd: over https, and never after a redirect."""

import pytest

from harness.certificates import LOOPBACK, Authority
from harness.cli import run_skillway
from harness.etcd import Etcd
from harness.router import Router
from harness.servers import Response, WebServer
from harness.waiting import until
from harness.workers import start_lab_worker
from operations_support import contract

CONFIG = """
[[alerts]]
url = "{url}/states"
skills = ["t.alerting"]
types = ["skill.state"]

[[alerts]]
url = "{url}/approvals"
types = ["approval.wanted"]
"""
SECRET_PATH = "/notices?token=hunter2"
STRICTER = {"type": "object", "properties": {"region": {"type": "string"}}, "required": ["region"]}


@pytest.fixture(scope="module")
def ca(module_processes):
    return Authority(module_processes.folder, "ca")


@pytest.fixture(scope="module")
def hook(module_processes, ca):
    def answer(request):
        if request.path == "/moved":
            return Response(status=307, headers={"location": "/elsewhere"})
        return Response()

    return module_processes.enter_context(WebServer(answer, identity=ca.issue("hook", LOOPBACK)))


@pytest.fixture(scope="module")
def etcd(module_processes):
    return Etcd(module_processes)


@pytest.fixture(scope="module")
def routers(module_processes, etcd, hook, ca):
    variables = {
        "SSL_CERT_FILE": str(ca.file),
        "SKILLWAY_WEBHOOK_SECRET": "the key that signs notices",
        "BILLING_HOOK": hook.url + SECRET_PATH,
    }
    config = CONFIG.format(url=hook.url)
    return [Router(module_processes, *etcd.flags, config=config, env=variables) for _ in range(2)]


@pytest.fixture
def serve(processes, etcd, routers):
    def start_worker(document, instances=1):
        worker = start_lab_worker(processes, [document], *etcd.flags, bare=True)
        for router in routers:
            router.wait_until_healthy(f"t.{document['name']}", instances)
        return worker

    return start_worker


@pytest.fixture
def hold_release(serve, routers):
    """Holds a breaking version for a consumer of the skill's name, and gives the first outcome of its notice."""

    def hold(name, *webhook_flags):
        skill = f"t.{name}"
        serve(contract(name))
        serve(contract(name, version="2.0.0", input_schema=STRICTER), instances=2)
        variables = {"SKILLWAY_ROUTER": routers[0].url}
        run_skillway("consumer", "add", name, "--skills", skill, *webhook_flags, env=variables)
        run_skillway("rollout", "start", skill, "--to", "2.0.0", "--percent", 100, env=variables, status=1)

        def outcome():
            reviews = routers[1].get_json(f"/v1/admin/rollouts/{skill}")["reviews"]
            notices = [consumer["notice"] for review in reviews for consumer in review["consumers"]]
            return next((notice for notice in notices if notice["delivered"] or notice["error"]), None)

        return until(outcome, "an attempt at the notice")

    return hold


def posts_to(hook, path):
    return [request for request in hook.requests if request.path == path]


def test_each_router_alerts_over_https_and_only_the_webhook_of_that_type(serve, routers, hook):
    worker = serve(contract("alerting"))
    worker.kill_and_wait()

    def routers_that_told():
        for router in routers:
            router.call("t.alerting")
        alerts = [request.json() for request in posts_to(hook, "/states")]
        return {alert["router"] for alert in alerts if alert["state"] == "down"}

    until(lambda: len(routers_that_told()) == 2, "an alert from each router")
    assert posts_to(hook, "/approvals") == []


def test_a_notice_goes_once_to_the_url_in_a_variable_which_is_never_stored(hold_release, hook, etcd):
    assert hold_release("hidden", "--webhook-env", "BILLING_HOOK")["delivered"]
    (request,) = posts_to(hook, SECRET_PATH)
    assert (request.json()["type"], request.json()["consumer"]) == ("release.review", "hidden")
    stored = "".join(etcd.value(key) for key in etcd.keys("/skillway/v1/consumers/"))
    assert "BILLING_HOOK" in stored and "hunter2" not in stored


def test_a_redirect_is_a_failed_delivery(hold_release, hook):
    notice = hold_release("moved", "--webhook", f"{hook.url}/moved")
    assert not notice["delivered"] and "307" in notice["error"]
    assert posts_to(hook, "/elsewhere") == []


def test_nothing_is_sent_to_a_server_that_the_routers_do_not_trust(hold_release, tmp_path):
    with WebServer(identity=Authority(tmp_path, "other").issue("hook", LOOPBACK)) as untrusted:
        notice = hold_release("untrusted", "--webhook", untrusted.url)
    assert not notice["delivered"] and "certificate" in notice["error"]
    assert untrusted.requests == []
