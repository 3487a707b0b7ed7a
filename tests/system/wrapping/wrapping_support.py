"""Wrapping the scripted server, and asking the router what it made of it."""

import json
import sys
from pathlib import Path

from harness.files import write_files
from harness.router import Router
from harness.servers import WebServer

SERVER = str(Path(__file__).with_name("scripted_server.py"))
MAX_RESULT_BYTES = 16 << 20


def on_stdio(*flags, **keys):
    """An entry of `mcp.json`."""
    return {"command": sys.executable, "args": [SERVER, *map(str, flags)]} | keys


def at_url(processes, answer, **keys):
    """An entry for a new `WebServer`, which ends with `processes`."""
    return {"url": processes.enter_context(WebServer(answer)).url + "/mcp"} | keys


def wrap(processes, servers, **options):
    folder = write_files(processes.folder / "skills", {"mcp.json": {"mcpServers": servers}})
    return Router(processes, dev=folder, **options)


def call(router, skill, arguments=None, **options):
    """The reply to one call, once the skill is there."""
    router.wait_until_healthy(skill)
    return router.call(skill, arguments, **options)


def result_of(router, skill, arguments=None, **options):
    reply = call(router, skill, arguments, **options)
    assert reply["ok"], reply
    return reply["result"]


def answer_with(result):
    """Arguments for `say`. The result is the text of JSON, or of something like it."""
    return {"text": f'{{"jsonrpc": "2.0", "id": $ID, "result": {result}}}'}


def text_content(text):
    return {"content": [{"type": "text", "text": text}]}


HELLO = text_content("hello")
SAY_HELLO = answer_with(json.dumps(HELLO))


def tools_of(router, domain):
    ids = [skill["id"] for skill in router.get_json("/v1/skills")["skills"]]
    return {id.removeprefix(f"{domain}.") for id in ids if id.startswith(f"{domain}.")}


def trouble_of(router, name):
    """What `status` says is wrong with `name`, once that is more than that it is starting."""

    def reasons():
        unwell = [entry for entry in router.get_json("/v1/admin/status")["unwell"] if entry["id"] == name]
        said = [problem["reason"] for entry in unwell for problem in entry["problems"]]
        return "\n".join(reason for reason in said if "starting" not in reason)

    return router.process.until(reasons, f"status to say what is wrong with {name}")
