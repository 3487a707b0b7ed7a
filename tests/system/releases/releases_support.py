"""A fleet on real etcd whose skills are HTTP contracts, answered by functions that the test supplies."""

import base64
import json
import threading
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import httpx
from rig import SKILLWAY, Processes, get, run, until

CALLERS = ("billing", "support", "reports")
WEBHOOK_KEY = b"the key that signs a test's notices"
WEBHOOK_SECRET = "whsec_" + base64.b64encode(WEBHOOK_KEY).decode()
TEXT = {"type": "string"}


def key_of(caller):
    return f"the-key-of-{caller}-in-a-test"


def schema(*required, **properties):
    return {"type": "object", "properties": dict.fromkeys(required, TEXT) | properties, "required": list(required)}


def contract(skill, version, **keys):
    domain, name = skill.split(".")
    return {
        "domain": domain,
        "name": name,
        "version": version,
        "description": "Looks up an order.",
        "effect": "read",
        "input_schema": schema("order", region=TEXT),
        "endpoints": [{"method": "GET", "url": "${BACKEND}/order"}],
    } | keys


def breaking(skill, version="2.0.0", **keys):
    """`region` becomes required."""
    return contract(skill, version, input_schema=schema("order", "region"), **keys)


def write(folder, document):
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{document['name']}-{document['version']}.contract.json"
    path.write_text(json.dumps(document))
    return path


class Server(ThreadingHTTPServer):
    """Hands each request to the function in `routes` that its first segment names, for a status and a body."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.routes, self.url = {}, f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def mount(self, function):
        name = str(len(self.routes))
        self.routes[name] = function
        return f"{self.url}/{name}"

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.arguments = dict(parse_qsl(urlsplit(self.path).query))
        status, answer = self.server.routes[self.path.split("/")[1]](self)
        body = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass


def shipped(_request):
    return 200, {"status": "shipped"}


class Fleet:
    def __init__(self, start, server, client):
        self.start, self.server, self.client = start, server, client
        self.etcd, self.routers = start.etcd(), []
        self.config = start.folder / "router.toml"
        entry = '[[callers]]\nname = "{0}"\nkey_env = "KEY_{0}"\nskills = ["*"]\nadmin = {1}\n'
        self.config.write_text("".join(entry.format(it, json.dumps(it == "owner")) for it in ("owner", *CALLERS)))

    def add_router(self):
        name = f"router-{len(self.start.started)}"
        log = self.start.folder / f"{name}.jsonl"
        flags = ["--listen", "127.0.0.1:0", "--etcd", self.etcd, "--config", self.config, "--call-log", log]
        keys = {f"KEY_{caller}": key_of(caller) for caller in ("owner", *CALLERS)}
        router = self.start(name, SKILLWAY, "router", *flags, SKILLWAY_WEBHOOK_SECRET=WEBHOOK_SECRET, **keys)
        router.url, router.call_log = f"http://{router.address()}", log
        until(lambda: get(f"{router.url}/readyz").status_code == 200)
        self.routers.append(router)
        return router

    def serve(self, document, answer=shipped):
        """Starts a worker of this version, and waits until every router knows it."""
        name = f"worker-{len(self.start.started)}"
        folder = write(self.start.folder / name, document).parent
        worker = self.start(name, SKILLWAY, "worker", folder, "--etcd", self.etcd, BACKEND=self.server.mount(answer))
        skill = f"{document['domain']}.{document['name']}"
        until(lambda: all(self.instances(skill, it).get(document["version"]) for it in self.routers))
        return worker

    def request(self, method, path, caller="owner", router=None, headers=(), **options):
        headers = {"authorization": f"Bearer {key_of(caller)}", **dict(headers)}
        return self.client.request(method, (router or self.routers[0]).url + path, headers=headers, **options)

    def instances(self, skill, router=None):
        skills = self.request("GET", "/v1/skills", router=router).json()["skills"]
        return {it["version"]: it["instances"] for each in skills if each["id"] == skill for it in each["versions"]}

    def call(self, skill, caller="billing", version=None, session=None, router=None, **arguments):
        headers = {name: it for name, it in [("x-skill-version", version), ("x-session-id", session)] if it}
        path, arguments = f"/v1/skills/{skill}/call", {"order": "A1"} | arguments
        return self.request("POST", path, caller, router, headers, json=arguments).json()

    def versions_reached(self, skill, caller, **options):
        """The versions that answer some calls, which suit both the old contract and the breaking one."""
        replies = [self.call(skill, caller, router=it, region="eu", **options) for it in self.routers * 3]
        return {reply["meta"]["version"] if reply["ok"] else reply["error"] for reply in replies}

    def cli(self, *arguments, caller="owner", status=0, cwd=None):
        variables = {"SKILLWAY_ROUTER": self.routers[0].url, "SKILLWAY_TOKEN": key_of(caller)}
        return run(SKILLWAY, *arguments, status=status, cwd=cwd or self.start.folder, **variables)

    def report(self, *arguments, **options):
        return json.loads(self.cli(*arguments, "--json", **options).stdout)

    def rollout(self, skill, router=None):
        return self.request("GET", f"/v1/admin/rollouts/{skill}", router=router).json()

    def settled(self, skill, **expected):
        """Waits until every router reports these values."""
        until(lambda: all(expected.items() <= self.rollout(skill, it).items() for it in self.routers))

    def history(self, skill):
        return self.report("rollout", "history", skill)["events"]

    def age_review(self, skill, version, by):
        """Moves a review's opening back in this fleet's etcd, since a test cannot wait for a day."""

        def encoded(text):
            return base64.b64encode(text.encode()).decode()

        key = encoded("/skillway/v1/domains/{}/releases/{}".format(*skill.split(".")))

        def swapped():
            (entry,) = self.client.post(f"{self.etcd}/v3/kv/range", json={"key": key}).json()["kvs"]
            release = json.loads(base64.b64decode(entry["value"]))
            release["reviews"][version]["opened_ms"] -= int(by.total_seconds() * 1000)
            release["changed_at_ms"] += 1
            swap = {
                "compare": [{"key": key, "target": "MOD", "mod_revision": entry["mod_revision"]}],
                "success": [{"request_put": {"key": key, "value": encoded(json.dumps(release))}}],
            }
            return self.client.post(f"{self.etcd}/v3/kv/txn", json=swap).json().get("succeeded")

        until(swapped)

    def logged(self, skill):
        lines = [line for it in self.routers for line in it.call_log.read_text().split("\n")[:-1]]
        return [line for line in map(json.loads, lines) if line.get("skill") == skill]


@contextmanager
def running_fleet(folder, routers):
    with Server() as server, Processes(folder) as start, httpx.Client(trust_env=False, timeout=40) as client:
        fleet = Fleet(start, server, client)
        for _ in range(routers):
            fleet.add_router()
        yield fleet


def actions(events):
    return [(event["by"], event["action"]) for event in events]


def outcomes(replies):
    return Counter("ok" if reply["ok"] else reply["error"] for reply in replies)
