"""One call's bad luck is not passed on: to other callers, or to a worker that could serve it."""

import threading

from harness.contracts import contract
from harness.etcd import Etcd
from harness.files import write_files
from harness.router import Router
from harness.servers import Response, WebServer
from harness.waiting import until
from harness.workers import start_lab_worker
from isolation_support import LONGER_THAN_ANY_TEST_MS, Caller, assert_all_succeed, problems_of


def test_a_hurried_callers_timeout_does_not_mark_a_source_as_down(processes, tmp_path):
    test_is_over = threading.Event()
    processes.callback(test_is_over.set)

    def slow_for_the_hurried(request):
        if request.query()["caller"] == "hurried":
            test_is_over.wait()
        return Response({"from": "first"})

    first = processes.enter_context(WebServer(slow_for_the_hurried))
    backup = processes.enter_context(WebServer(lambda _: Response({"from": "backup"})))
    rate = contract("t.rate", effect="read", endpoints=[{"url": first.url}, {"url": backup.url}])
    router = Router(processes, dev=write_files(tmp_path / "skills", {"rate.contract.json": rate}))
    router.wait_until_healthy("t.rate")

    def hurried_call_reaches_the_backup():
        router.call("t.rate", {"caller": "hurried"}, headers={"x-skill-timeout-ms": "2000"})
        return backup.requests

    until(hurried_call_reaches_the_backup, "the first source to time out")
    reply = router.call("t.rate", {"caller": "patient"})
    assert (reply.get("result"), reply["meta"]["path"]) == ({"from": "first"}, "healthy"), reply
    assert problems_of(router, "t.rate") == []


def test_a_read_whose_only_worker_dies_is_retried_on_one_that_joined_during_the_call(processes):
    etcd = Etcd(processes)
    contracts = [contract("t.read", effect="read", timeout_ms=LONGER_THAN_ANY_TEST_MS)]
    first = start_lab_worker(processes, contracts, *etcd.flags, name="first")
    router = Router(processes, *etcd.flags)
    router.wait_until_healthy("t.read")
    router.wait_until_callable("lab.control", {"delay_ms": LONGER_THAN_ANY_TEST_MS})

    call = Caller(router).start("t.read", {})
    until(lambda: router.call("lab.control")["result"]["running"] == 1, "the read to start")
    start_lab_worker(processes, contracts, *etcd.flags, name="second")
    router.wait_until_healthy("t.read", instances=2)
    first.kill_and_wait()
    assert_all_succeed([call])
