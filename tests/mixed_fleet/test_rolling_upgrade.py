"""The steps of docs/upgrades.md, up from the last release and back, on a fleet that is serving calls."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest

from fleet import CONFIG, Fleet
from harness.client import DOORS
from harness.traffic import Traffic
from harness.waiting import PATIENCE, until
from writes import Writes

ROUTERS = 2
WORKERS = 2
NEW_CONFIG_KEYS = '[skills."shop.*"]\nmax_result_bytes = 100000\n'


class Upgrade:
    """Replaces a fleet's processes while reads, new writes and repeats of earlier writes go on."""

    def __init__(self, fleet):
        self.fleet = fleet
        self.writes = Writes()
        self.writes.send_one_of_each_kind(fleet.balancer)
        self.traffic = Traffic(self._read, self._write, self._repeat, pause=0.02)

    def _read(self):
        for door in DOORS:
            reply = self.fleet.balancer.call("shop.price", {"item": "tea", "count": 2}, door)
            assert reply.get("result", {}).get("euros") == 7, reply

    def _write(self):
        self.writes.send_any(self.fleet.balancer)

    def _repeat(self):
        self.writes.repeat_any(self.fleet.balancer)

    def failures(self):
        return [outcome for outcomes in self.traffic.outcomes for outcome in outcomes if outcome is not None]

    def replace_routers(self, release):
        for leaving in self.fleet.routers:
            joining = self.fleet.add_router(release)
            self._repeat_keys_both_ways(leaving, joining)
            self.fleet.balancer.remove(leaving)
            with self._write_in_flight(leaving):
                leaving.process.terminate()
                until(lambda leaving=leaving: not is_ready(leaving), "the router to drain")
            assert leaving.process.wait(PATIENCE) == 0
            self.traffic.wait_for_more(10)

    def replace_workers(self, release):
        for leaving in list(self.fleet.workers):
            self.fleet.add_worker(release)
            self.traffic.wait_for_more(10)
            with self._write_in_flight(self.fleet.routers[0], on_worker=leaving):
                leaving.process.terminate()
                until(lambda leaving=leaving: not self.fleet.offers_work_to(leaving), "the worker to drain")
            assert leaving.process.wait(PATIENCE) == 0
            self.fleet.workers.remove(leaving)
            self.traffic.wait_for_more(10)

    def set_config(self, config):
        self.fleet.config = config
        for router in self.fleet.routers:
            assert router.reload(config).startswith("reloaded")
        self.traffic.wait_for_more(10)

    def _repeat_keys_both_ways(self, one, other):
        for first, second in [(one, other), (other, one)]:
            for write in self.writes.send_one_of_each_kind(first):
                self.writes.repeat(second, write)

    @contextmanager
    def _write_in_flight(self, router, on_worker=None):
        """The write runs for as long as the block does, and must then be answered."""
        ledger = self.fleet.ledger
        answers = []
        with ThreadPoolExecutor(max_workers=50) as threads, ledger.slow_charges_held():

            def start_one_that_fits():
                write = self.writes.new_charge(slow=True)
                answers.append(threads.submit(self.writes.send, router, write))
                worker = until(lambda: ledger.worker_that_ran(f"charge:{write.order}"), "the write to start")
                return write if on_worker is None or worker == on_worker.name else None

            write = until(start_one_that_fits, "a write to reach that worker")
            yield
            for other in self.fleet.routers:
                assert write.send(other)["error"] == "idempotency_conflict"
        for answer in answers:
            answer.result()


def is_ready(router):
    try:
        return router.get("/readyz").is_success
    except httpx.TransportError:
        return False


def take_snapshot(etcd):
    """By the request that `etcdctl snapshot save` sends."""
    lines = etcd.http.post("/v3/maintenance/snapshot", json={}).raise_for_status().text.splitlines()
    return b"".join(base64.b64decode(json.loads(line)["result"]["blob"]) for line in lines)


@pytest.mark.parametrize("sdk_changes_separately", [False, True], ids=["sdk-with-command", "sdk-separately"])
def test_no_call_is_lost_and_no_write_runs_twice(processes, old, new, sdk_changes_separately, capsys):
    fleet = Fleet(processes)
    for _ in range(ROUTERS):
        fleet.add_router(old)
    for _ in range(WORKERS):
        fleet.add_worker(old)
    lock = (fleet.folder / "skills.lock").read_text()
    upgrade = Upgrade(fleet)

    with upgrade.traffic:
        # "Upgrading", steps 2 to 7.
        assert b"/skillway/v1/domains/shop/releases/charge" in take_snapshot(fleet.etcd)
        new.run("lock", fleet.folder, "--check")
        upgrade.replace_routers(new)
        if sdk_changes_separately:
            upgrade.replace_workers(new.with_sdk_of(old))
        upgrade.replace_workers(new)
        fleet.cli(new, "status", "--check")
        upgrade.set_config(CONFIG + NEW_CONFIG_KEYS)

        # "Downgrading", steps 2 to 5. test_leaving_new_features.py is about step 1.
        upgrade.set_config(CONFIG)
        if sdk_changes_separately:
            upgrade.replace_workers(old.with_sdk_of(new))
        upgrade.replace_workers(old)
        upgrade.replace_routers(old)
        until(lambda: "all well" in fleet.cli(old, "status").stdout, "the old router's status to be well")

    assert upgrade.failures() == []
    for write in upgrade.writes.answered:
        upgrade.writes.repeat(fleet.balancer, write)
    upgrade.writes.assert_each_ran_once(fleet.ledger)
    assert fleet.ledger.workers() == {it.log.stem for it in processes.started if "-worker" in it.log.stem}
    assert (fleet.folder / "skills.lock").read_text() == lock

    reads = len(upgrade.traffic.outcomes[0]) * len(DOORS)
    with capsys.disabled():
        print(f"\n{reads} reads, {len(upgrade.writes.answered)} keyed writes, {len(upgrade.writes.repeated)} repeats")
