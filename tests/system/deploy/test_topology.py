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
from harness.processes import run
from harness.traffic import unbroken_traffic
from harness.waiting import until
from harness.web import try_get

SKILL = "order.look_up"
ORDER = {"order_number": "A1001"}


class Topology:
    """Gives each service's ports and volumes a place on this host, and changes nothing else."""

    def __init__(self, processes):
        self.services = compose_services()
        self._processes = processes
        self._ports = defaultdict(free_port)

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

    def up(self, name):
        service = self.services[name]
        for volume in service["volumes"]:
            if volume["type"] == "bind":
                shutil.copytree(volume["source"], self.localise(name, volume["target"]), dirs_exist_ok=True)
        program = {"skillway": skillway_binary(), "skillway-etcd": "etcd"}[service["image"]]
        arguments = [self.localise(name, word) for word in service.get("command") or []]
        variables = {key: self.localise(name, value) for key, value in service["environment"].items()}
        return self._processes.start(name, program, *arguments, env=variables)

    def named(self, kind):
        return [name for name in self.services if name.startswith(kind)]

    def published(self, name):
        return self.localise(name, f"http://{name}:{self.services[name]['ports'][0]['target']}")

    def is_leader(self, member):
        url = self.localise(member, self.services[member]["environment"]["ETCD_ADVERTISE_CLIENT_URLS"])
        return "\netcd_server_is_leader 1" in try_get(f"{url}/metrics").text


def all_have_instances(routers, count):
    return all(sum(router.instances(SKILL).values()) == count for router in routers)


def look_up_order(router):
    """`ok`, or else the reply."""
    reply = router.call(SKILL, ORDER)
    return "ok" if reply["ok"] and reply["result"]["status"] == "on its way" else str(reply)


def look_up_order_once(router):
    """The reply to a call with an idempotency key, if it succeeds."""
    reply = router.call(SKILL, ORDER, headers={"idempotency-key": "once"})
    return reply if reply["ok"] else None


def test_both_routers_answer_while_the_etcd_leader_and_a_worker_are_killed(processes):
    topology = Topology(processes)
    assert [len(topology.named(kind)) for kind in ("etcd", "router", "worker")] == [3, 2, 2]
    running = {name: topology.up(name) for name in topology.services}
    for name in topology.named("router"):
        running[name].wait_for_log("router listening on")
    routers = [RouterClient(topology.published(name), token=SECRETS["AGENT_KEY"]) for name in topology.named("router")]
    until(lambda: all_have_instances(routers, 2))
    for name, router in zip(topology.named("router"), routers, strict=True):
        run(*(topology.localise(name, word) for word in topology.services[name]["healthcheck"]["test"][1:]))
        anonymous = RouterClient(router.url)
        assert anonymous.get("/healthz").status_code == 200
        assert anonymous.get("/v1/skills").status_code == 401
        run_skillway("status", "--router", router.url, "--token", SECRETS["ADMIN_KEY"])

    with unbroken_traffic(*[partial(look_up_order, router) for router in routers]) as traffic:
        traffic.wait_for_more(50)
        leader = until(lambda: next(filter(topology.is_leader, topology.named("etcd")), None))
        running[leader].kill()
        running["worker-1"].kill()
        traffic.wait_for_more(50)
        until(lambda: all_have_instances(routers, 1))

        # The two members that are left take writes, from a worker and from both routers.
        running["worker-1"] = topology.up("worker-1")
        until(lambda: all_have_instances(routers, 2))
        until(lambda: look_up_order_once(routers[0]))
        assert until(lambda: look_up_order_once(routers[1]))["meta"]["replayed"]

        assert running["worker-2"].stop() == 0
        traffic.wait_for_more(50)
    for name in topology.named("router"):
        assert running[name].stop() == 0
