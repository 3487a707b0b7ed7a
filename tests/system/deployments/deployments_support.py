"""Two routers on real etcd, and deployments on them. Each test has a deployment, and a domain, of its own."""

import json
import uuid
from functools import partial

from harness.callers import callers, key_of
from harness.cli import run_skillway
from harness.contracts import contract
from harness.etcd import Etcd
from harness.files import write_files
from harness.router import Router
from harness.traffic import unbroken_traffic
from harness.waiting import until
from harness.web import try_get
from harness.workers import start_folder_worker, start_lab_worker

CONFIG = callers(
    owner="admin = true",
    billing="",
    support="",
    narrow='skills = ["none.*", "partly.seen"]',
    tenant='inject = { tenant = "a" }',
)
CONFIG += """
[skills."guarded.old"]
approval = {}
"""
OWNER = key_of("owner")


def schema(*required, **properties):
    return {"type": "object", "properties": {name: {} for name in required} | properties, "required": list(required)}


def python_skills(domain, names, body):
    """A file with one read skill for each name. `body` is an expression, which may use `name`."""
    header = "import itertools\nfrom skillway import skill\nturns = itertools.count()\n"
    function = '@skill(domain="{}", effect="read")\ndef {}() -> str:\n    name = "{}"\n    return {}\n'
    return header + "".join(function.format(domain, name, name, body) for name in names)


class Fleet:
    def __init__(self, processes, config=""):
        self.processes = processes
        self.etcd = Etcd(processes)
        self._config = CONFIG + config
        self.routers = [self.start_router(), self.start_router()]
        self.first, self.second = self.routers

    def start_router(self):
        variables = {"SKILLWAY_WEBHOOK_SECRET": "the key that signs a test's notices"}
        router = Router(
            self.processes, *self.etcd.flags, config=self._config, log_calls=True, token=OWNER, env=variables
        )
        router.wait_until_ready()
        return router

    def cli(self, *words, caller="owner", status=0):
        variables = {"SKILLWAY_ROUTER": self.first.url, "SKILLWAY_TOKEN": key_of(caller)}
        return run_skillway(*words, status=status, env=variables)


class Deployment:
    """Its workers are stopped by `close`. Its name is also the domain of its skills."""

    def __init__(self, fleet, name=None):
        self.fleet = fleet
        self.name = name or "d" + uuid.uuid4().hex[:6]
        self._workers = []

    def close(self):
        for worker in self._workers:
            worker.kill_and_wait()

    def id(self, skill):
        return f"{self.name}.{skill}"

    def contract(self, skill, version="1.0.0", **keys):
        return contract(self.id(skill), version, **{"effect": "read"} | keys)

    def _flags(self, build):
        return [*self.fleet.etcd.flags, "--deployment", self.name, "--build", build] if build else self.fleet.etcd.flags

    def start(self, build, *contracts):
        """The Rust SDK's worker. With no build it is in no deployment."""
        before = self.instances(build) if build else 0
        worker = start_lab_worker(self.fleet.processes, contracts, *self._flags(build), bare=True)
        return self._adopt(worker, build, before)

    def start_folder(self, build, files, *flags):
        before = self.instances(build)
        folder = write_files(self.fleet.processes.folder / self.name / build, files)
        worker = start_folder_worker(
            self.fleet.processes, folder, *self._flags(build), *flags, "--health-listen", "127.0.0.1:0"
        )
        worker.health_url = worker.wait_for_log(r"health at (\S+)")[1]
        worker.until(lambda: not readiness(worker).text.startswith(("starting", "waiting")), "its files")
        return self._adopt(worker, build, before)

    def _adopt(self, worker, build, instances_before):
        self._workers.append(worker)
        address = worker.address()
        if build:
            worker.until(lambda: self.instances(build) > instances_before, f"every router to know {address}")
        return worker

    def instances(self, build):
        """The fewest that a router knows of."""

        def known_to(router):
            builds = router.get(f"/v1/admin/deployments/{self.name}").json().get("builds", [])
            return sum(it["instances"] for it in builds if it["build"] == build)

        return min(map(known_to, self.fleet.routers))

    def report(self, router=None):
        return (router or self.fleet.first).get_json(f"/v1/admin/deployments/{self.name}")

    def record(self):
        return self.fleet.etcd.value(f"/skillway/v1/domains/.deployments/{self.name}")

    def settled(self, **expected):
        until(lambda: all(expected.items() <= self.report(it).items() for it in self.fleet.routers), str(expected))

    def move(self, action, *flags, status=0):
        """Returns once every router has it."""
        done = self.fleet.cli("rollout", action, "--deployment", self.name, *flags, status=status)
        self.settled(revision=self.report()["revision"])
        return done

    def release(self, build):
        self.move("start", "--to", build, "--percent", "100", "--override", "a test")
        self.move("promote")

    def call(self, skill, arguments=None, *, router=None, caller="owner", session=None, build=None, version=None):
        options = {"x-session-id": session, "x-skill-build": build, "x-skill-version": version}
        headers = {name: value for name, value in options.items() if value}
        return (router or self.fleet.first).call(self.id(skill), arguments, token=key_of(caller), headers=headers)

    def reached(self, skill, arguments=None, **options):
        """The builds that answer some calls through both routers, or the errors."""
        replies = [self.call(skill, arguments, router=router, **options) for router in self.fleet.routers * 3]
        return {reply["meta"].get("build", "none") if reply["ok"] else reply["error"] for reply in replies}

    def approve(self, pending):
        """Returns what then comes of billing's call."""
        call_id = pending["meta"]["call_id"]

        def asked():
            waiting = self.fleet.first.get_json("/v1/approvals")["approvals"]
            return [it["number"] for it in waiting if it["call_id"] == call_id]

        def outcome():
            return self.fleet.first.get(f"/v1/calls/{call_id}/result", token=key_of("billing")).json()

        answered = until(asked, "the request for approval")
        self.fleet.cli("approvals", "approve", call_id)
        until(lambda: outcome().get("error") != "call_pending" or asked() > answered, "it to go on")
        return outcome()

    def unbroken_load(self, *skills):
        """Calls each through both routers during a block. None may fail."""

        def outcome(router, skill):
            reply = self.call(skill, router=router)
            return "ok" if reply["ok"] else reply["detail"]

        return unbroken_traffic(*[partial(outcome, router, skill) for router in self.fleet.routers for skill in skills])

    def tools(self, router=None, headers=None):
        """The names of its skills in a list of tools."""
        router = router or self.fleet.first
        all_headers = {"authorization": f"Bearer {OWNER}"} | (headers or {})
        tools = router.http.get("/v1/tools", params={"format": "mcp", "domain": self.name}, headers=all_headers)
        return {tool["name"].removeprefix(f"{self.name}_") for tool in tools.json()["tools"]}

    def history(self):
        return json.loads(self.fleet.cli("rollout", "history", "--deployment", self.name, "--json").stdout)["events"]


def readiness(worker):
    return try_get(f"{worker.health_url}/readyz")
