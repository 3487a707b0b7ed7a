"""The Compose file's services, run as plain processes on loopback."""

import re
import shutil
from collections import defaultdict
from functools import partial

from deploy_support import SECRETS, compose_services
from harness.cli import run_skillway
from harness.client import RouterClient
from harness.paths import skillway_binary
from harness.ports import free_port
from harness.postgres import Postgres
from harness.processes import run
from harness.traffic import unbroken_traffic
from harness.waiting import until
from harness.web import try_get

SKILL = "order.look_up"
ORDER = {"order_number": "A1001"}


class Topology:
    """Gives each service's ports and volumes a place on this host, and changes nothing else.

    PostgreSQL is up from the start, since the others' variables name its port.
    """

    def __init__(self, processes):
        self.services = compose_services()
        self._processes = processes
        self._ports = defaultdict(free_port)
        self.postgres = self._start_postgres()

    def _start_postgres(self):
        """Makes the user and the database, as the image does from these variables."""
        variables = self.services["postgres"]["environment"]
        assert variables["POSTGRES_DB"] == variables["POSTGRES_USER"]
        postgres = Postgres(self._processes)
        postgres.add_user(variables["POSTGRES_USER"], variables["POSTGRES_PASSWORD"])
        self._ports["postgres", "5432"] = postgres.port
        return postgres

    def localise(self, name, word):
        def address(match):
            host = name if match[1] in ("0.0.0.0", "127.0.0.1") else match[1]
            assert host in self.services
            assert self.services[host]["networks"].keys() & self.services[name]["networks"].keys()
            return f"127.0.0.1:{self._ports[host, match[2]]}"

        for volume in self.services[name]["volumes"]:
            if word.startswith(volume["target"]):
                return f"{self._processes.folder / name}{word}"
        return re.sub(r"([\w.-]+):(\d+)", address, word)

    def up(self, name, without=None):
        """`without` names a variable to leave out."""
        service = self.services[name]
        for volume in service["volumes"]:
            if volume["type"] == "bind":
                shutil.copytree(volume["source"], self.localise(name, volume["target"]), dirs_exist_ok=True)
        program = {"skillway": skillway_binary(), "skillway-etcd": "etcd"}[service["image"]]
        arguments = [self.localise(name, word) for word in service.get("command") or []]
        variables = {key: self.localise(name, value) for key, value in service["environment"].items()}
        variables.pop(without, None)
        process = self._processes.start(name, program, *arguments, env=variables)
        if name.startswith("router"):
            process.wait_for_log("router listening on")
        return process

    def named(self, *kinds):
        return [name for name in self.services if name.startswith(kinds)]

    def client(self, name, key="AGENT_KEY"):
        published = self.localise(name, f"http://{name}:{self.services[name]['ports'][0]['target']}")
        return RouterClient(published, token=SECRETS[key])

    def is_healthy(self, name):
        command = [self.localise(name, word) for word in self.services[name]["healthcheck"]["test"][1:]]
        return run(*command, status=None).returncode == 0

    def is_leader(self, member):
        url = self.localise(member, self.services[member]["environment"]["ETCD_ADVERTISE_CLIENT_URLS"])
        return "\netcd_server_is_leader 1" in try_get(f"{url}/metrics").text


def all_have_instances(routers, count):
    return all(sum(router.instances(SKILL).values()) == count for router in routers)


def look_up_order(router):
    """`ok`, or else the reply."""
    reply = router.call(SKILL, ORDER)
    return "ok" if reply["ok"] and reply["result"]["status"] == "on its way" else str(reply)


def look_up_order_with_key(router, key="once"):
    return router.call(SKILL, ORDER, headers={"idempotency-key": key})


def is_replayed(router, key="once"):
    """Repeats a call with an idempotency key until it succeeds."""

    def success():
        reply = look_up_order_with_key(router, key)
        return reply if reply["ok"] else None

    return until(success, "a call with a key to succeed")["meta"].get("replayed", False)


def test_both_routers_answer_while_the_etcd_leader_a_worker_and_postgres_are_killed(processes):
    topology = Topology(processes)
    assert [len(topology.named(kind)) for kind in ("etcd", "router", "worker")] == [3, 2, 2]
    running = {name: topology.up(name) for name in topology.named("etcd", "router", "worker")}
    routers = [topology.client(name) for name in topology.named("router")]
    assert topology.is_healthy("postgres")
    until(lambda: all_have_instances(routers, 2))
    for name, router in zip(topology.named("router"), routers, strict=True):
        assert topology.is_healthy(name)
        anonymous = RouterClient(router.url)
        assert anonymous.get("/healthz").status_code == 200
        assert anonymous.get("/v1/skills").status_code == 401
        run_skillway("status", "--router", router.url, "--token", SECRETS["ADMIN_KEY"])

    # A new fleet is on PostgreSQL with no switch, so one router finds the other's calls.
    assert not is_replayed(routers[0])
    call_id = routers[0].call(SKILL, ORDER)["meta"]["call_id"]
    until(lambda: routers[1].get_json("/v1/calls", call_id=call_id)["calls"], "the call to be in the history")

    with unbroken_traffic(*[partial(look_up_order, router) for router in routers]) as traffic:
        traffic.wait_for_more(50)
        leader = until(lambda: next(filter(topology.is_leader, topology.named("etcd")), None))
        running[leader].kill()
        running["worker-1"].kill()
        traffic.wait_for_more(50)
        until(lambda: all_have_instances(routers, 1))

        # The two members that are left take a worker's writes.
        running["worker-1"] = topology.up("worker-1")
        until(lambda: all_have_instances(routers, 2))

        topology.postgres.crash()
        traffic.wait_for_more(50)
        assert not topology.is_healthy("postgres")
        assert all(topology.is_healthy(name) for name in topology.named("router"))
        # This is what SkillwayStoreUnavailable reads.
        metrics = topology.client("router-1", "METRICS_KEY")
        until(lambda: "\nskillway_store_up 0\n" in metrics.metrics(), "the outage to show")
        assert "\nskillway_store_full 0\n" in metrics.metrics()
        topology.postgres.start()
        assert is_replayed(routers[1])

        assert running["worker-2"].stop() == 0
        traffic.wait_for_more(50)
    for name in topology.named("router"):
        assert running[name].stop() == 0
        assert SECRETS["STORE_PASSWORD"] not in running[name].log.read_text()


def test_a_fleet_that_ran_without_postgres_keeps_its_keys_through_a_switch(processes):
    topology = Topology(processes)
    for name in [*topology.named("etcd"), "worker-1"]:
        topology.up(name)
    before = topology.up("router-1", without="SKILLWAY_STORE")
    assert not is_replayed(topology.client("router-1"))
    assert before.stop() == 0

    for name in topology.named("router"):
        topology.up(name)
    routers = [topology.client(name) for name in topology.named("router")]
    until(lambda: all_have_instances(routers, 1))
    assert look_up_order(routers[0]) == "ok"
    refusal = look_up_order_with_key(routers[0])
    assert (refusal["error"], refusal["executed"]) == ("unavailable", "no"), refusal
    status = routers[0].get_json("/v1/admin/status", token=SECRETS["ADMIN_KEY"])
    assert "skillway store switch" in status["store"]["error"]

    switch = ["store", "switch", "--router", routers[0].url, "--token", SECRETS["ADMIN_KEY"]]
    assert "now keeps its calls in PostgreSQL" in run_skillway(*switch).stdout
    assert "already" in run_skillway(*switch).stdout
    assert all(is_replayed(router) for router in routers)
    assert [is_replayed(router, "new") for router in routers] == [False, True]
