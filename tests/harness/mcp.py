"""MCP's messages over HTTP, without an official client between."""

import json
import re
from collections.abc import Iterator
from typing import Any

import httpx

LEGACY = "2025-11-25"
MODERN = "2026-07-28"
# The identifier of the tasks extension.
TASKS = "io.modelcontextprotocol/tasks"

Message = dict[str, Any]


def mcp_headers(revision: str | None = None) -> dict[str, str]:
    """A request that names no revision never takes the router's short way for a plain call."""
    headers = {"accept": "application/json, text/event-stream", "content-type": "application/json"}
    if revision:
        headers["mcp-protocol-version"] = revision
    return headers


def mcp_request(
    revision: str | None, method: str, params: Message, id: int | str = 1
) -> tuple[dict[str, str], Message]:
    """The headers and the message of one request."""
    headers = mcp_headers(revision)
    if revision == MODERN:
        headers["mcp-method"] = method
        if "name" in params:
            headers["mcp-name"] = params["name"]
        meta = {"io.modelcontextprotocol/protocolVersion": revision, "io.modelcontextprotocol/clientCapabilities": {}}
        params = params | {"_meta": meta | params.get("_meta", {})}
    return headers, {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def tool_call(revision: str | None, name: str, arguments: bytes) -> tuple[dict[str, str], bytes]:
    """The headers and the body of a `tools/call`. The arguments are sent as they are, however unsound."""
    placeholder = "the arguments go here"
    headers, message = mcp_request(revision, "tools/call", {"name": name, "arguments": placeholder})
    body = json.dumps(message, separators=(",", ":")).encode()
    return headers, body.replace(json.dumps(placeholder).encode(), arguments)


def messages_in(response: httpx.Response) -> Iterator[Message]:
    """The JSON-RPC messages of a reply, as they arrive."""
    if not response.headers["content-type"].startswith("text/event-stream"):
        yield json.loads(response.read())
        return
    for line in response.iter_lines():
        if re.match(r"data: *\S", line):
            yield json.loads(line.removeprefix("data:"))


def text_of(result: Message) -> str:
    return "\n".join(block["text"] for block in result["content"] if block["type"] == "text")
