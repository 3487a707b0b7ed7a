"""A router under a memory cap, and one way to call through each of its doors."""

import json
import socket
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import grpc
from google.rpc.status_pb2 import Status
from rig import EXAMPLES, SKILLWAY, get, until

from skillway._wire import message

DOORS = ["http", "grpc", "mcp"]
MIB = 1 << 20
# A router that passes it aborts. It counts private memory that is only reserved, too: a quarter of it at rest.
MEMORY_CAP = 768 * MIB
PATIENCE = 40
MCP_HEADERS = {
    "content-type": "application/json",
    "accept": "application/json, text/event-stream",
    "mcp-protocol-version": "2025-11-25",
}


def contract(name, **keys):
    return {"domain": "t", "name": name, "version": "1.0.0", "effect": "read"} | keys


def holding(schema, **keys):
    """An input schema whose one property, `value`, is `schema`."""
    return {"type": "object", "properties": {"value": schema}} | keys


def lab_worker(start, contracts, name="worker", *flags, **variables):
    file = start.folder / f"{name}.json"
    file.write_text(json.dumps([contracts]))
    return start(name, EXAMPLES / "lab_worker", *flags, LAB_CONTRACTS=str(file), **variables)


def python_worker(start):
    return start("python", "python3", "-B", "-m", "skillway", Path(__file__).with_name("operations_skills.py"))


def mcp_request(skill, arguments):
    head = b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":%s' % json.dumps(skill).encode()
    return head + b',"arguments":%s}}' % arguments


def grpc_failure(error):
    details = dict(error.trailing_metadata() or ()).get("grpc-status-details-bin")
    assert details, f"the status carries no CallError: {error}"
    failure = message("CallError").FromString(Status.FromString(details).details[0].value)
    return {"ok": False, "error": failure.error, "detail": failure.detail, "hint": failure.hint}


class Router:
    def __init__(self, start, workers, *flags, config="", descriptors=4096, **variables):
        self.config = start.folder / "router.toml"
        self.config.write_text(config)
        addresses = [worker.address() for worker in workers]
        flags = ["--listen", "127.0.0.1:0", "--config", self.config, *flags, *(f"--worker={it}" for it in addresses)]
        limits = ["prlimit", f"--data={MEMORY_CAP}", f"--nofile={descriptors}", "--core=0"]
        # Threads' stacks count against the cap, so their number must not follow the machine's cores.
        self.process = start("router", *limits, SKILLWAY, "router", *flags, TOKIO_WORKER_THREADS="2", **variables)
        self.address = self.process.address()
        self.url = f"http://{self.address}"
        self._key = variables.get("KEY")
        until(lambda: f"\nskillway_instances {len(workers)}\n" in self.metrics())

    def metrics(self):
        return get(f"{self.url}/metrics", self._key).text

    def connect(self):
        host, port = self.address.split(":")
        return socket.create_connection((host, port), timeout=PATIENCE)

    def post(self, path, body, headers=()):
        """The status and body, from a client that sends all of its request before it reads."""
        with closing(HTTPConnection(self.address, timeout=PATIENCE)) as connection:
            key = {"authorization": f"Bearer {self._key}"} if self._key else {}
            connection.request("POST", path, body, key | dict(headers))
            reply = connection.getresponse()
            return reply.status, reply.read()

    def call(self, skill, arguments=b"{}", door="http", headers=()):
        """The reply, in the form that the HTTP door gives it."""
        body = arguments if isinstance(arguments, bytes) else json.dumps(arguments).encode()
        return getattr(self, f"_{door}")(skill, body, dict(headers))

    def _http(self, skill, body, headers):
        return json.loads(self.post(f"/v1/skills/{skill}/call", body, headers)[1])

    def _mcp(self, skill, body, headers):
        reply = json.loads(self.post("/mcp", mcp_request(skill, body), MCP_HEADERS | headers)[1])
        if "result" not in reply:
            return reply
        if reply["result"]["isError"]:
            return {"ok": False} | reply["result"]["_meta"]["skillway/error"]
        return {"ok": True, "result": reply["result"].get("structuredContent", reply["result"]["content"][0]["text"])}

    def grpc(self, request, headers=()):
        options = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
        with grpc.insecure_channel(self.address, options) as channel:
            call = channel.unary_unary("/skillway.v1.SkillRouter/Call")
            return call(request, metadata=list(dict(headers).items()), timeout=PATIENCE)

    def _grpc(self, skill, body, headers):
        try:
            reply = self.grpc(message("CallRequest")(skill=skill, arguments=body).SerializeToString(), headers)
        except grpc.RpcError as error:
            return grpc_failure(error)
        return {"ok": True, "result": json.loads(message("CallResponse").FromString(reply).result)}

    def assert_serving(self, skill="t.any"):
        assert self.process.poll() is None, self.process.log.read_text()
        assert self.call(skill)["ok"]
        assert "panicked" not in self.process.log.read_text()
