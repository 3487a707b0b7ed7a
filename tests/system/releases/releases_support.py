"""A fleet on real etcd whose skills are HTTP contracts, answered by functions that the test supplies."""

import base64
import json
from collections import Counter

from harness import contracts
from harness.callers import callers, key_of
from harness.cli import run_skillway
from harness.contracts import skill_id
from harness.etcd import Etcd, from_base64, to_base64
from harness.files import write_files
from harness.router import Router
from harness.servers import Response, WebServer
from harness.waiting import until
from harness.workers import start_folder_worker

CONFIG = callers(
    owner='skills = ["*"]\nadmin = true',
    billing='skills = ["*"]',
    support='skills = ["*"]',
    reports='skills = ["*"]',
)
WEBHOOK_KEY = b"the key that signs a test's notices"
WEBHOOK_SECRET = "whsec_" + base64.b64encode(WEBHOOK_KEY).decode()
TEXT = {"type": "string"}


def schema(*required, **properties):
    return {"type": "object", "properties": dict.fromkeys(required, TEXT) | properties, "required": list(required)}


def contract(skill, version, **keys):
    usual = {
        "description": "Looks up an order.",
        "effect": "read",
        "input_schema": schema("order", region=TEXT),
        "endpoints": [{"method": "GET", "url": "${BACKEND}/order"}],
    }
    return contracts.contract(skill, version, **usual | keys)


def breaking(skill, version="2.0.0", **keys):
    """`region` becomes required."""
    return contract(skill, version, input_schema=schema("order", "region"), **keys)


def write_contract(folder, document):
    name = f"{document['name']}-{document['version']}.contract.json"
    return write_files(folder, {name: document}) / name


def shipped(_request):
    return Response({"status": "shipped"})


class Fleet:
    """Requests go to the first of `routers` unless they name another, and are the owner's unless they name a caller."""

    def __init__(self, processes, routers):
        self.processes = processes
        self._answers = []
        self._server = processes.enter_context(WebServer(self._answer, keeps_requests=False))
        self.etcd = Etcd(processes)
        self.routers = []
        for _ in range(routers):
            self.add_router()

    def _answer(self, request):
        number = int(request.path.split("/")[1])
        return self._answers[number](request)

    def url_for(self, answer):
        """Requests to this URL, or below it, are handed to the function."""
        self._answers.append(answer)
        return f"{self._server.url}/{len(self._answers) - 1}"

    def add_router(self):
        router = Router(
            self.processes,
            *self.etcd.flags,
            config=CONFIG,
            log_calls=True,
            env={"SKILLWAY_WEBHOOK_SECRET": WEBHOOK_SECRET},
            token=key_of("owner"),
        )
        router.wait_until_ready()
        self.routers.append(router)

    def serve(self, document, answer=shipped):
        """Starts a worker of this version, and waits until every router knows it."""
        skill = skill_id(document)
        version = document["version"]
        folder = self.processes.folder / f"{skill}-{version}"
        write_contract(folder, document)
        worker = start_folder_worker(self.processes, folder, *self.etcd.flags, env={"BACKEND": self.url_for(answer)})
        worker.until(lambda: all(router.instances(skill).get(version) for router in self.routers), "every router")
        return worker

    def instances(self, skill):
        return self.routers[0].instances(skill)

    def call(self, skill, caller="billing", version=None, session=None, router=None, **arguments):
        """Asks for an order, as billing unless another caller is named."""
        headers = {name: it for name, it in [("x-skill-version", version), ("x-session-id", session)] if it}
        router = router or self.routers[0]
        return router.call(skill, {"order": "A1"} | arguments, token=key_of(caller), headers=headers)

    def versions_reached(self, skill, caller, **options):
        """The versions that answer some calls, which suit both the old contract and the breaking one."""
        replies = [self.call(skill, caller, router=it, region="eu", **options) for it in self.routers * 3]
        return {reply["meta"]["version"] if reply["ok"] else reply["error"] for reply in replies}

    def cli(self, *arguments, caller="owner", status=0, cwd=None):
        variables = {"SKILLWAY_ROUTER": self.routers[0].url, "SKILLWAY_TOKEN": key_of(caller)}
        return run_skillway(*arguments, status=status, cwd=cwd or self.processes.folder, env=variables)

    def report(self, *arguments, **options):
        return json.loads(self.cli(*arguments, "--json", **options).stdout)

    def rollout(self, skill, router=None):
        return (router or self.routers[0]).get(f"/v1/admin/rollouts/{skill}").json()

    def settled(self, skill, **expected):
        """Waits until every router reports these values."""
        until(lambda: all(expected.items() <= self.rollout(skill, it).items() for it in self.routers), str(expected))

    def history(self, skill):
        return self.report("rollout", "history", skill)["events"]

    def age_review(self, skill, version, by):
        """Moves a review's opening back in this fleet's etcd, since a test cannot wait for a day."""
        domain, name = skill.split(".")
        key = to_base64(f"/skillway/v1/domains/{domain}/releases/{name}")

        def swapped():
            (entry,) = self.etcd.request("kv/range", key=key)["kvs"]
            release = json.loads(from_base64(entry["value"]))
            release["reviews"][version]["opened_ms"] -= int(by.total_seconds() * 1000)
            release["changed_at_ms"] += 1
            unchanged = {"key": key, "target": "MOD", "mod_revision": entry["mod_revision"]}
            put = {"request_put": {"key": key, "value": to_base64(json.dumps(release))}}
            return self.etcd.request("kv/txn", compare=[unchanged], success=[put]).get("succeeded")

        until(swapped)

    def logged(self, skill):
        return [line for router in self.routers for line in router.logged_calls() if line.get("skill") == skill]


def actions(events):
    return [(event["by"], event["action"]) for event in events]


def outcomes(replies):
    return Counter("ok" if reply["ok"] else reply["error"] for reply in replies)
