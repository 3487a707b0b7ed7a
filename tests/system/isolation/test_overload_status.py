"""`status` says that a skill is overloaded, by whom, and since when."""

import re
import time

from harness.callers import callers, key_of
from harness.cli import run_skillway
from harness.etcd import Etcd
from harness.router import Router
from harness.waiting import until
from harness.workers import start_folder_worker
from isolation_support import Caller, GatedRouter, assert_all_succeed, gated_folder, problems_of

ADMIN = key_of("admin")
GREEDY = key_of("greedy")


def overload_of(router):
    return next((it for it in problems_of(router, "t.read") if it["reason"].startswith("overloaded")), None)


def test_every_router_reports_an_overload_until_it_is_over(processes):
    etcd = Etcd(processes)
    start_folder_worker(processes, gated_folder(processes), *etcd.flags)
    options = {"config": callers(admin="admin = true", greedy=""), "token": ADMIN}
    idle = Router(processes, *etcd.flags, name="idle", **options)
    busy = GatedRouter(processes, *etcd.flags, name="busy", **options)
    until(lambda: busy.serves("t.read"))
    assert overload_of(busy) is None

    before_ms = time.time() * 1000
    calls = busy.fill("t.read", token=GREEDY)
    calls.append(Caller(busy, token=GREEDY).start("t.read", {"label": "waiting"}))
    for router in (busy, idle):
        overload = until(lambda router=router: overload_of(router), "the overload to be reported")
        assert overload["callers"] == ["greedy"]
        assert before_ms - 1000 <= overload["since_ms"] <= time.time() * 1000
        printed = run_skillway("status", "--router", router.url, "--token", ADMIN, status=None).stdout
        assert re.search(r"t\.read .*overloaded.*\(by greedy, for \d+ s\)", printed), printed

    busy.open_gate()
    assert_all_succeed(calls)
    until(lambda: not overload_of(busy) and not overload_of(idle), "the report to clear")
