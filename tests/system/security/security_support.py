"""A router with callers, the three doors into it, and small servers for it to talk to."""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
import httpx
from rig import EXAMPLES, SKILLWAY, until

from skillway._wire import message

DOORS = ["http", "grpc", "mcp"]
MCP_HEADERS = {"accept": "application/json, text/event-stream", "content-type": "application/json"}
GRPC_ERRORS = {"UNAUTHENTICATED": "unauthenticated", "PERMISSION_DENIED": "permission_denied"} | {
    "INVALID_ARGUMENT": "invalid_parameters",
    "RESOURCE_EXHAUSTED": "rate_limited",
}


def key(name):
    return f"the-secret-key-of-{name}"


def bearer(token):
    return {"authorization": f"Bearer {token}"} if token else {}


def callers(**settings):
    """The TOML for callers whose keys are `key(name)`. Each value is that caller's further lines."""
    return "".join(
        f'[[callers]]\nname = "{name}"\nkey_env = "KEY_{name.upper()}"\n{lines}\n' for name, lines in settings.items()
    )


def contract(skill, **keys):
    domain, name = skill.split(".")
    return {"domain": domain, "name": name, "version": "1.0.0", "description": f"A widget for {name}."} | keys


def hidden(name, **properties):
    """The contract keys for a hidden argument, beside other ones."""
    return {
        "injected": [name],
        "input_schema": {"type": "object", "properties": {name: {"type": "string"}} | properties},
    }


def replace(path, text):
    draft = path.with_suffix(".draft")
    draft.write_text(text)
    draft.replace(path)


def logged(process, pattern):
    def found():
        assert process.poll() is None, process.log.read_text()
        return re.search(pattern, process.log.read_text())

    return until(found)


def lab_worker(start, contracts, *flags, name="worker", **variables):
    file = start.folder / f"{name}.json"
    file.write_text(json.dumps([contracts]))
    return start(name, EXAMPLES / "lab_worker", *flags, LAB_CONTRACTS=str(file), **variables)


class Router:
    """`skillway router` or `skillway dev`, on a free port, with a key for each caller in `config`."""

    def __init__(self, start, config, *command, name="router", listen="127.0.0.1:0", verify=False, **variables):
        self.config, self.call_log = start.folder / f"{name}.toml", start.folder / f"{name}.jsonl"
        self.config.write_text(config)
        variables |= {f"KEY_{caller}": key(caller.lower()) for caller in re.findall(r'"KEY_(\w+)"', config)}
        flags = ["--listen", listen, "--config", self.config, "--call-log", self.call_log]
        self.process = start(name, SKILLWAY, *(command or ["router"]), *flags, **variables)
        scheme, self.port = logged(self.process, r"router listening on (\w+)://[\d.]+:(\d+)\s").groups()
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"{scheme}://{self.address}"
        self.http = httpx.Client(base_url=self.url, verify=verify, trust_env=False, timeout=45)

    def get(self, path, token, **params):
        return self.http.get(path, headers=bearer(token), params=params)

    def post(self, skill, token, arguments=None, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        return self.http.post(f"/v1/skills/{skill}/call", json=arguments or {}, headers=bearer(token) | headers)

    def call(self, skill, token, arguments=None, **headers):
        return self.post(skill, token, arguments, **headers).json()

    def until_served(self, skill, token, arguments=None):
        return until(lambda: self.call(skill, token, arguments)["ok"])

    def mcp(self, token, method, params=None, path="/mcp"):
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params or {}}
        return self.http.post(path, json=body, headers=MCP_HEADERS | bearer(token))

    def channel(self):
        return grpc.insecure_channel(self.address, [("grpc.enable_http_proxy", 0)])

    def outcome(self, door, skill, token, arguments=None):
        """`ok`, or the name of the error."""
        if door == "http":
            return self.call(skill, token, arguments).get("error", "ok")
        if door == "grpc":
            with self.channel() as channel:
                return grpc_outcome(channel, skill, token, arguments)
        response = self.mcp(token, "tools/call", {"name": skill, "arguments": arguments or {}})
        if response.status_code != 200:
            return response.json()["error"]
        result = response.json()["result"]
        return result["_meta"]["skillway/error"]["error"] if result["isError"] else "ok"

    def reload(self, config):
        """Replaces the file, and returns the line in which the router says what it made of it."""
        verdicts = re.compile(r"(?:reloaded |keeping the old configuration: ).*\n")
        before = len(verdicts.findall(self.process.log.read_text()))
        replace(self.config, config)
        return until(lambda: verdicts.findall(self.process.log.read_text())[before:])[0]


def grpc_outcome(channel, skill, token, arguments=None):
    request = message("CallRequest")(skill=skill, arguments=json.dumps(arguments or {}).encode())
    try:
        method = channel.unary_unary("/skillway.v1.SkillRouter/Call")
        method(request.SerializeToString(), metadata=list(bearer(token).items()), timeout=45)
    except grpc.RpcError as error:
        return GRPC_ERRORS.get(error.code().name, error.code().name)
    return "ok"


@contextmanager
def web_server(answer):
    """Serves `answer(path)`, which is a status, a JSON body and headers. `seen` has each path and its headers."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("content-length", 0)))
            server.seen.append((self.path, {name.lower(): value for name, value in self.headers.items()}))
            status, body, headers = answer(self.path)
            content = json.dumps(body).encode()
            self.send_response(status)
            for name, value in ({"content-type": "application/json", "content-length": len(content)} | headers).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(content)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def traffic(*calls):
    """Repeats each function on a thread of its own. Each must keep returning `ok`, before, during and after."""
    stop, outcomes = threading.Event(), [[] for _ in calls]

    def repeat(call, seen):
        while not stop.wait(0.005):
            try:
                seen.append(call())
            except Exception as error:
                seen.append(repr(error))

    def some_more():
        counts = [len(seen) for seen in outcomes]
        until(lambda: all(len(seen) >= count + 5 for seen, count in zip(outcomes, counts, strict=True)))

    threads = [threading.Thread(target=repeat, args=pair) for pair in zip(calls, outcomes, strict=True)]
    for thread in threads:
        thread.start()
    try:
        some_more()
        yield
        some_more()
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    assert [set(seen) for seen in outcomes] == [{"ok"}] * len(calls)
