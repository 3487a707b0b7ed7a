"""The public MCP programs, the manual's snippets, and a router for the clients to talk to."""

import re
from contextlib import contextmanager
from pathlib import Path

from harness.callers import key_of
from harness.paths import NODE_MODULES, ROOT
from harness.router import Router

HERE = Path(__file__).resolve().parent
NODE = str(NODE_MODULES / "node/bin/node")
EVERYTHING = {"command": NODE, "args": [str(NODE_MODULES / "@modelcontextprotocol/server-everything/dist/index.js")]}
# In seconds. It is shorter than a call's deadline, so that a timeout cannot pass for a cancellation.
SHORT_PATIENCE = 20
INVALID_PARAMS = -32602


def by_name(tools):
    return {tool["name"]: tool for tool in tools}


def with_prefix(domain, value):
    """What a server gave directly, with each URI as the router shows it."""
    if isinstance(value, list):
        return [with_prefix(domain, item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: f"skillway://{domain}/{member}" if key in ("uri", "uriTemplate") else with_prefix(domain, member)
        for key, member in value.items()
    }


def call_id_in(text):
    """The id that a reply tells the model to give to `skillway_result`."""
    found = re.search(r'call skillway_result with call_id "(.+?)"', text)
    assert found, text
    return found[1]


def answer_approval(shop, call_id, *, approve, note=""):
    shop.post_json(f"/v1/approvals/{call_id}", {"approve": approve, "note": note}, token=key_of("manager"))


def snippets(language, page_name="agents.md"):
    """The manual's blocks of code in this language."""
    page = (ROOT / "docs" / page_name).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", page, re.MULTILINE | re.DOTALL)


@contextmanager
def serving(processes, folder, **options):
    """`skillway dev`, which must drain promptly at the end, whatever streams the clients have left open."""
    router = Router(processes, "--drain-ms", "1000", dev=folder, log_calls=True, **options)
    router.http.timeout = SHORT_PATIENCE
    yield router
    router.process.stop(SHORT_PATIENCE)
