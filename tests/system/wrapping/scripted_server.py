"""An MCP server that bends the protocol as it is told to. Run as a program, it serves on stdio.

Its flags decide how it starts and lists its tools. How it answers a call is up to the caller of `say`.
"""

import argparse
import json
import os
import sys
import time
from pathlib import Path

METHOD_NOT_FOUND = -32601
INTERNAL_ERROR = -32603

OPTIONS = argparse.ArgumentParser()
OPTIONS.add_argument("--tools", type=Path, help="a JSON file of definitions, listed in place of its own")
OPTIONS.add_argument("--pages", choices=["endless", "same-cursor", "empty-cursor", "two"])
OPTIONS.add_argument("--lists", type=int, help="how many times it lists its tools before it refuses to")
OPTIONS.add_argument("--start-seconds", type=float, default=0)
OPTIONS.add_argument("--banner", help="printed before every message")
OPTIONS.add_argument("--extra-members", type=json.loads, default={}, help="added to every answer")
OPTIONS.add_argument("--refuse-handshake", metavar="WHY")
OPTIONS.add_argument("--exit-at-discovery", action="store_true")
OPTIONS.add_argument("words", nargs="*", help="only for `inspect` to show")


def tool(name, **members):
    """The definition of a tool that takes any arguments."""
    return {"name": name, "description": f"The tool {name}.", "inputSchema": {"type": "object"}} | members


OWN_TOOLS = [
    # Answers with its `text`, in which $ID is the request's id and $PADDING is `padding` letters.
    tool("say"),
    # Tells how the server was started, and what came with the call. So does any tool from `--tools`.
    tool("inspect"),
    # Answers only once the server has next been asked for its tools.
    tool("outlast_a_list"),
]


class ScriptedServer:
    def __init__(self, *flags):
        self.options = OPTIONS.parse_args(flags)
        self.lists = 0
        self.held_calls = []

    def answer(self, request):
        """The lines that it writes after this message."""
        if "id" not in request or "method" not in request:
            return []
        if request["method"] == "initialize":
            return [self.initialize(request)]
        if request["method"] == "tools/list":
            released = [self.inspect(call) for call in self.held_calls]
            self.held_calls.clear()
            return [self.list_tools(request), *released]
        if request["method"] == "tools/call":
            return self.call_tool(request)
        if request["method"] == "server/discover" and self.options.exit_at_discovery:
            sys.exit("a request came before initialize")
        return [self.error(request, METHOD_NOT_FOUND, "Method not found")]

    def result(self, request, result):
        return json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result} | self.options.extra_members)

    def error(self, request, code, message):
        return json.dumps({"jsonrpc": "2.0", "id": request["id"], "error": {"code": code, "message": message}})

    def initialize(self, request):
        if self.options.refuse_handshake:
            return self.error(request, INTERNAL_ERROR, self.options.refuse_handshake)
        about = {"name": "scripted", "version": "1.0.0"}
        result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}
        return self.result(request, result)

    def list_tools(self, request):
        self.lists += 1
        if self.options.lists is not None and self.lists > self.options.lists:
            return self.error(request, INTERNAL_ERROR, "the catalog is locked")
        tools = json.loads(self.options.tools.read_text()) if self.options.tools else OWN_TOOLS
        cursor = request.get("params", {}).get("cursor")
        match self.options.pages:
            case "endless":
                page = {"tools": tools, "nextCursor": str(int(cursor or 0) + 1)}
            case "same-cursor":
                page = {"tools": tools, "nextCursor": "more"}
            case "empty-cursor":
                page = {"tools": tools, "nextCursor": ""}
            case "two":
                page = {"tools": tools[1:]} if cursor else {"tools": tools[:1], "nextCursor": "rest"}
            case _:
                page = {"tools": tools}
        return self.result(request, page)

    def call_tool(self, request):
        name = request["params"]["name"]
        arguments = request["params"].get("arguments", {})
        if name == "say":
            text = arguments["text"].replace("$ID", json.dumps(request["id"]))
            return [text.replace("$PADDING", "x" * arguments.get("padding", 0))]
        if name == "outlast_a_list":
            self.held_calls.append(request)
            print("holding a call", file=sys.stderr, flush=True)
            return []
        return [self.inspect(request)]

    def inspect(self, request):
        seen = {
            "pid": os.getpid(),
            "cwd": os.getcwd(),
            "words": self.options.words,
            # Only what a test has set, since over HTTP this is the tests' own process.
            "env": {name: value for name, value in os.environ.items() if name.startswith("TEST_")},
            "params": request["params"],
        }
        return self.result(request, {"content": [], "structuredContent": seen})


def main():
    server = ScriptedServer(*sys.argv[1:])
    time.sleep(server.options.start_seconds)
    for request in map(json.loads, sys.stdin):
        for line in server.answer(request):
            if server.options.banner:
                print(server.options.banner)
            print(line, flush=True)


if __name__ == "__main__":
    main()
