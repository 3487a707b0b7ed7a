"""The Compose file's services, run as plain processes on loopback."""

import re
import shutil
import threading
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

import httpx
from deploy_support import SECRETS, compose_services
from rig import SKILLWAY, free_port, get, run, until

from skillway import CallError, Client

ORDER = ("order.look_up", {"order_number": "A1001"})


class Topology:
    """Gives each service's ports and volumes a place on this host, and changes nothing else."""

    def __init__(self, folder, start):
        self.services = compose_services()
        self._folder, self._start = folder, start
        self._ports = defaultdict(free_port)

    def localise(self, name, word):
        def address(match):
            host = name if match[1] in ("0.0.0.0", "127.0.0.1") else match[1]
            assert host in self.services
            assert self.services[host]["networks"].keys() & self.services[name]["networks"].keys()
            return f"127.0.0.1:{self._ports[host, match[2]]}"

        for volume in self.services[name]["volumes"]:
            if word.startswith(volume["target"]):
                return f"{self._folder / name}{word}"
        return re.sub(r"([\w.-]+):(\d+)", address, word)

    def up(self, name):
        service = self.services[name]
        for volume in service["volumes"]:
            if volume["type"] == "bind":
                shutil.copytree(volume["source"], self.localise(name, volume["target"]), dirs_exist_ok=True)
        program = {"skillway": SKILLWAY, "skillway-etcd": "etcd"}[service["image"]]
        arguments = [self.localise(name, word) for word in service.get("command") or []]
        variables = {key: self.localise(name, value) for key, value in service["environment"].items()}
        return self._start(name, program, *arguments, **variables)

    def named(self, kind):
        return [name for name in self.services if name.startswith(kind)]

    def published(self, name):
        return self.localise(name, f"http://{name}:{self.services[name]['ports'][0]['target']}")

    def is_leader(self, member):
        url = self.localise(member, self.services[member]["environment"]["ETCD_ADVERTISE_CLIENT_URLS"])
        return "\netcd_server_is_leader 1" in get(f"{url}/metrics").text


def instances(router):
    listed = get(f"{router}/v1/skills", SECRETS["AGENT_KEY"])
    skills = listed.json()["skills"] if listed.status_code == httpx.codes.OK else []
    return sum(version["instances"] for skill in skills if skill["id"] == ORDER[0] for version in skill["versions"])


def test_both_routers_answer_while_the_etcd_leader_and_a_worker_are_killed(tmp_path, start):
    topology = Topology(tmp_path, start)
    assert [len(topology.named(kind)) for kind in ("etcd", "router", "worker")] == [3, 2, 2]
    running = {name: topology.up(name) for name in topology.services}
    routers = [topology.published(name) for name in topology.named("router")]
    until(lambda: all(instances(router) == 2 for router in routers))
    for name, router in zip(topology.named("router"), routers, strict=True):
        run(*(topology.localise(name, word) for word in topology.services[name]["healthcheck"]["test"][1:]))
        assert get(f"{router}/healthz").status_code == 200
        assert get(f"{router}/v1/skills").status_code == 401
        run(SKILLWAY, "status", "--router", router, "--token", SECRETS["ADMIN_KEY"])

    answered, done = Counter(), threading.Event()

    def keep_calling(router):
        with Client(router, token=SECRETS["AGENT_KEY"]) as client:
            while not done.is_set():
                assert client.call(*ORDER).result["status"] == "on its way"
                answered[router] += 1

    def keyed(router, key):
        try:
            with Client(router, token=SECRETS["AGENT_KEY"]) as client:
                return client.call(*ORDER, idempotency_key=key)
        except CallError:
            return None

    def traffic_goes_on():
        goal = {router: answered[router] + 50 for router in routers}
        until(lambda: any(each.done() for each in callers) or all(answered[each] > goal[each] for each in routers))

    with ThreadPoolExecutor() as threads:
        callers = [threads.submit(keep_calling, router) for router in routers]
        try:
            traffic_goes_on()
            leader = until(lambda: next(filter(topology.is_leader, topology.named("etcd")), None))
            running[leader].kill()
            running["worker-1"].kill()
            traffic_goes_on()
            until(lambda: all(instances(router) == 1 for router in routers))

            # The two members that are left take writes, from a worker and from both routers.
            running["worker-1"] = topology.up("worker-1")
            until(lambda: all(instances(router) == 2 for router in routers))
            until(lambda: keyed(routers[0], "once"))
            assert until(lambda: keyed(routers[1], "once")).meta["replayed"]

            running["worker-2"].terminate()
            assert running["worker-2"].wait(45) == 0
            traffic_goes_on()
        finally:
            done.set()
        for caller in callers:
            caller.result()
    for name in topology.named("router"):
        running[name].terminate()
        assert running[name].wait(45) == 0
