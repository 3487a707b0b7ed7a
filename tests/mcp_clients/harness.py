"""A real `skillway dev`, and the plain ways to talk to it."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx2

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
BINARY = str(Path(os.environ.get("SKILLWAY_BIN", ROOT / "target/debug/skillway")).resolve())
MODULES = ROOT / "tests/mcp_servers/node_modules"
NODE = str(MODULES / "node/bin/node")
EVERYTHING = {"command": NODE, "args": [str(MODULES / "@modelcontextprotocol/server-everything/dist/index.js")]}
LEGACY, MODERN = "2025-11-25", "2026-07-28"
PATIENCE = 20
"""In seconds. It is shorter than a call's deadline, so that a timeout cannot pass for a cancellation."""


def until(condition, what, patience=PATIENCE):
    deadline = time.monotonic() + patience
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value


def snippets(language):
    """The manual's blocks of code in this language."""
    page = (ROOT / "docs/agents.md").read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", page, re.MULTILINE | re.DOTALL)


def text_of(result):
    return "\n".join(block["text"] for block in result["content"] if block["type"] == "text")


def request(revision, method, params, id=1):
    """The headers and the message of one MCP request."""
    headers = {"accept": "application/json, text/event-stream", "content-type": "application/json"}
    headers["mcp-protocol-version"] = revision
    if revision == MODERN:
        headers |= {"mcp-method": method} | ({"mcp-name": params["name"]} if "name" in params else {})
        meta = {"io.modelcontextprotocol/protocolVersion": revision, "io.modelcontextprotocol/clientCapabilities": {}}
        params = params | {"_meta": meta | params.get("_meta", {})}
    return headers, {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def messages(response):
    """The JSON-RPC messages of a reply, as they arrive."""
    if response.headers["content-type"].startswith("text/event-stream"):
        yield from (json.loads(line[5:]) for line in response.iter_lines() if re.match(r"data: *\S", line))
    else:
        yield json.loads(response.read())


class Router:
    def __init__(self, url, folder, http):
        self.url, self.folder, self.http = url, folder, http

    def get(self, path, **query):
        return self.http.get(path, params=query)

    def search(self, words, **query):
        return [found["id"] for found in self.get("/v1/search", q=words, **query).json()["results"]]

    def serves(self, *skills):
        listed = self.get("/v1/skills").json().get("skills", [])
        return set(skills) <= {each["id"] for each in listed if any(v["instances"] for v in each["versions"])}

    def call(self, skill, arguments):
        """At the HTTP door. `arguments` is JSON text."""
        return self.http.post(f"/v1/skills/{skill}/call", content=arguments).json()

    def mcp_call(self, revision, name, arguments, path="/mcp", headers=None):
        """At the MCP door. `arguments` is JSON text, and is sent as it is."""
        own, message = request(revision, "tools/call", {"name": name, "arguments": "ARGUMENTS"})
        body = json.dumps(message).replace('"ARGUMENTS"', arguments)
        *_, reply = messages(self.http.post(path, headers=own | (headers or {}), content=body))
        assert "result" in reply, reply
        return reply["result"]

    def logged(self, call_id):
        def find():
            lines = (self.folder.parent / "calls.jsonl").read_text().split("\n")[:-1]
            return next((json.loads(line) for line in lines if call_id in line), None)

        return until(find, f"{call_id} in the call log")


@contextmanager
def dev(folder, config="", env=None):
    """Serves `folder`. The router's own files go beside it, where they cause no reload."""
    log, settings = folder.parent / "router.log", folder.parent / "router.toml"
    settings.write_text(config)
    command = [BINARY, "dev", folder, "--listen", "127.0.0.1:0", "--config", settings, "--drain-ms", "1000"]
    command += ["--call-log", folder.parent / "calls.jsonl"]
    env = os.environ | {"SKILLWAY_PYTHON": sys.executable} | (env or {})
    with log.open("w") as output, subprocess.Popen(command, env=env, stdout=output, stderr=output) as process:

        def address():
            assert process.poll() is None, log.read_text()
            return re.search(r"router listening on (http://\S+)\s", log.read_text())

        try:
            url = until(address, "the router's address")[1]
            with httpx2.Client(base_url=url, timeout=PATIENCE, trust_env=False) as http:
                yield Router(url, folder, http)
        finally:
            process.terminate()
            try:
                process.wait(PATIENCE)
            finally:
                process.kill()
                print(log.read_text())
