"""One router and one worker are of the last release. `scripts/test-mixed-fleet` runs this."""

import os
from pathlib import Path

import pytest

from harness.cli import run_skillway
from harness.contracts import contract
from harness.etcd import Etcd
from harness.files import write_files
from harness.postgres import Postgres
from harness.router import Router
from harness.servers import Response, WebServer
from harness.traffic import unbroken_traffic
from harness.waiting import until
from harness.workers import start_lab_worker

RELEASED = Path(os.environ["SKILLWAY_RELEASED_BIN"])
OLD_SKILL = "shop.look"


class Fleet:
    def __init__(self, processes):
        self.processes = processes
        self.etcd = Etcd(processes)
        self.old = Router(processes, *self.etcd.flags, binary=RELEASED)
        (key,) = until(lambda: self.etcd.keys("/skillway/v1/routers/"), "the old router's record")
        # It gives no name but this.
        self.name_of_old = key.rpartition("/")[2]
        self.new = Router(processes, *self.etcd.flags)

        backend = processes.enter_context(WebServer(lambda _: Response({"status": "shipped"})))
        self.old_contract = contract(OLD_SKILL, endpoints=[{"url": backend.url}], input_schema={"title": "Order"})
        folder = write_files(processes.folder / "skills", {"look.contract.json": self.old_contract})
        processes.start("old-worker", RELEASED, "worker", folder, *self.etcd.flags)
        for router in [self.old, self.new]:
            router.wait_until_callable(OLD_SKILL)

    def start(self, contracts, *flags):
        return start_lab_worker(self.processes, contracts, *self.etcd.flags, *flags, bare=True)

    def cli(self, *words, router=None, status=0):
        return run_skillway(*words, "--router", (router or self.new).url, status=status)

    def unbroken_load(self):
        return unbroken_traffic(lambda: self.old.outcome(OLD_SKILL), lambda: self.new.outcome(OLD_SKILL))


@pytest.fixture
def fleet(processes):
    return Fleet(processes)


def test_the_new_moves_are_refused_by_the_old_routers_name_until_it_has_gone(fleet):
    flow = contract("crm.flow", flow={"steps": [{"id": "only", "skill": OLD_SKILL}]})
    start = ["rollout", "start", "--deployment", "crm", "--to", "b2", "--percent", "50"]
    with fleet.unbroken_load():
        for build in ["b1", "b2"]:
            fleet.start([contract("crm.find"), flow], "--deployment", "crm", "--build", build)
            fleet.new.wait_until_callable("crm.flow", headers={"x-skill-build": build})
        assert [skill["id"] for skill in fleet.old.get_json("/v1/skills")["skills"]] == [OLD_SKILL]

        assert fleet.name_of_old in fleet.cli(*start, status=1).stderr
        assert fleet.name_of_old in fleet.cli("disable", OLD_SKILL, "--reason", "a test", status=1).stderr
        with_store = Router(fleet.processes, *fleet.etcd.flags, *Postgres(fleet.processes).flags)
        assert fleet.name_of_old in fleet.cli("store", "switch", router=with_store, status=1).stderr
        assert fleet.name_of_old in fleet.cli("status").stdout

    fleet.old.process.stop()
    until(lambda: fleet.cli(*start, status=None).returncode == 0, "the old router's record to lapse")


def test_both_routers_share_the_rollout_of_a_version(fleet):
    with fleet.unbroken_load():
        fleet.start([fleet.old_contract | {"input_schema": {"title": "In other words"}}])
        fleet.start([fleet.old_contract | {"version": "1.1.0"}])
        until(lambda: fleet.old.instances(OLD_SKILL) == fleet.new.instances(OLD_SKILL) == {"1.0.0": 2, "1.1.0": 1})

        fleet.cli("rollout", "start", OLD_SKILL, "--to", "1.1.0", "--percent", "50")
        until(lambda: fleet.old.get_json(f"/v1/admin/rollouts/{OLD_SKILL}")["state"] == "running")
        for number in range(20):
            session = {"x-session-id": f"session-{number}"}
            assert len({it.call(OLD_SKILL, headers=session)["meta"]["version"] for it in [fleet.old, fleet.new]}) == 1

        seen = fleet.new.get_json(f"/v1/admin/rollouts/{OLD_SKILL}")["revision"]
        fleet.cli("rollout", "set", OLD_SKILL, "--percent", "60", router=fleet.old)
        fleet.cli("rollout", "promote", OLD_SKILL, "--revision", str(seen), status=1)

        fleet.cli("rollout", "start", OLD_SKILL, "--to", "1.1.0", "--auto", "--min-calls", "5", "--step-time", "1s")
        fleet.cli("rollout", "status", OLD_SKILL, "--wait", "--timeout", "40s")
        until(lambda: fleet.old.call(OLD_SKILL)["meta"]["version"] == "1.1.0")
