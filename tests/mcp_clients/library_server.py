"""An MCP server on stdio with resources, prompts and instructions. Every copy of it uses the same names.

Its argument is the name of its branch. The branch `vast` is past each of the router's size limits, `careless` has
annotations that clients refuse, and `archive` has no tools.
"""

import sys

from conformance_server import Refusal, send, serve, text

BRANCH = sys.argv[1]
IS_VAST = BRANCH == "vast"
HOURS = "file:///hours.txt"
TOOLS = ["links", "structured_links", "acquire"]
LINKS = [
    {"type": "resource_link", "uri": HOURS, "name": "hours"},
    {"type": "resource_link", "uri": "https://library.example/map", "name": "map"},
]

# The first ones are unsound, and must cost no other.
resources = [{"name": "It has no URI."}, {"uri": HOURS, "name": "hours", "description": None}]
prompts = [
    ["a list", None, None, None, None, None],
    {"name": 7},
    {"name": "loan.remind", "arguments": [{"name": "book", "required": True}]},
]
if IS_VAST:
    resources += [{"uri": f"book://{number}", "name": "book", "description": "x" * 2000} for number in range(600)]
if BRANCH == "careless":
    resources += [
        {"uri": "book://1", "name": "no_zone", "annotations": {"lastModified": "2026-01-02T03:04:05"}},
        {"uri": "book://2", "name": "urgent", "annotations": {"priority": 5}},
    ]


def initialize(_):
    tools = {} if BRANCH == "archive" else {"tools": {}}
    return {
        "protocolVersion": "2025-11-25",
        "capabilities": tools | {"resources": {"listChanged": True}, "prompts": {"listChanged": True}},
        "serverInfo": {"name": "library", "version": "1.0.0"},
        "instructions": f"Whisper in the {BRANCH} branch." + " Hush." * (10_000 if IS_VAST else 0),
    }


def list_tools(_):
    if BRANCH == "archive":
        raise Refusal(-32603, "there are no tools here")
    return {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in TOOLS]}


def call(params):
    if params["name"] == "links":
        return {"content": LINKS}
    if params["name"] == "structured_links":
        return {"content": LINKS, "structuredContent": {"found": 2}}
    name = f"new_{len(resources)}"
    resources.append({"uri": f"book://{name}", "name": name})
    prompts.append({"name": name})
    send(method="notifications/resources/list_changed")
    send(method="notifications/prompts/list_changed")
    return {"content": [text(name)]}


def list_resources(params):
    if params.get("cursor"):
        return {"resources": resources[1:]}
    return {"resources": resources[:1], "nextCursor": "rest"}


def list_templates(params):
    user = params.get("_meta", {}).get("skillway/user", "anyone")
    return {"resourceTemplates": [{"uriTemplate": "book://{id}", "name": "book", "description": f"For {user}."}]}


def read(params):
    uri = params["uri"]
    if uri == "book://endless":
        return {"contents": [{"uri": uri, "text": "x" * (17 << 20)}]}
    if uri != HOURS and not uri.startswith("book://"):
        raise Refusal(-32002, "no such resource")
    return {"contents": [{"uri": uri, "text": f"{uri} of {BRANCH}"}]}


def get_prompt(params):
    if params["name"] != "loan.remind":
        raise Refusal(-32602, "no such prompt")
    blocks = [text(f"Return {params['arguments']['book']} to {BRANCH}."), LINKS[0]]
    return {"messages": [{"role": "user", "content": block} for block in blocks]}


def complete(params):
    reference = params["ref"].get("name") or params["ref"]["uri"]
    return {"completion": {"values": [BRANCH, reference, params["argument"]["value"]]}}


if __name__ == "__main__":
    serve(
        {
            "initialize": initialize,
            "tools/list": list_tools,
            "tools/call": call,
            "resources/list": list_resources,
            "resources/templates/list": list_templates,
            "resources/read": read,
            "prompts/list": lambda _: {"prompts": prompts},
            "prompts/get": get_prompt,
            "completion/complete": complete,
        }
    )
