"""The tools that the conformance suite asks for by name, as an MCP server on stdio for the router to wrap."""

import json
import sys


def text(words):
    return {"type": "text", "text": words}


IMAGE = {
    "type": "image",
    "mimeType": "image/png",
    "data": "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg==",
}
AUDIO = {
    "type": "audio",
    "mimeType": "audio/wav",
    "data": "UklGRiYAAABXQVZFZm10IBAAAAABAAEAQB8AAAB9AAACABAAZGF0YQIAAAA=",
}
RESOURCE = {"type": "resource", "resource": {"uri": "test://embedded", "mimeType": "text/plain", "text": "Embedded."}}
CONTENT = {
    "test_simple_text": [text("This is a simple text response for testing.")],
    "test_image_content": [IMAGE],
    "test_audio_content": [AUDIO],
    "test_embedded_resource": [RESOURCE],
    "test_multiple_content_types": [text("Multiple content types test:"), IMAGE, RESOURCE],
    "test_error_handling": [text("This tool intentionally returns an error for testing")],
    "test_tool_with_progress": [text("Done.")],
    "test_trigger_tool_change": [],
    "test_streaming_elicitation": [text("Nothing to ask.")],
    "test_logging_tool": [text("Nothing to log.")],
    "json_schema_2020_12_tool": [text("Noted.")],
}
STRING = {"type": "string"}
SCHEMAS = {
    "json_schema_2020_12_tool": {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "$defs": {"address": {"$anchor": "addressDef", "type": "object", "properties": {"street": STRING}}},
        "properties": {
            "name": STRING,
            "address": {"$ref": "#/$defs/address"},
            "contactMethod": {"type": "string", "enum": ["phone", "email"]},
            "phone": STRING,
            "email": STRING,
        },
        "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
        "if": {"properties": {"contactMethod": {"const": "phone"}}, "required": ["contactMethod"]},
        "then": {"required": ["phone"]},
        "else": {"required": ["email"]},
        "additionalProperties": False,
    }
}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def call(params):
    name = params["name"]
    token = params.get("_meta", {}).get("progressToken")
    if name == "test_trigger_tool_change":
        grown = f"grown_{len(CONTENT)}"
        CONTENT[grown] = []
        send(method="notifications/tools/list_changed")
        return {"content": [text(grown)]}
    if name == "test_tool_with_progress" and token is not None:
        for done in (0, 50, 100):
            send(method="notifications/progress", params={"progressToken": token, "progress": done, "total": 100})
    return {"content": CONTENT[name], "isError": name == "test_error_handling"}


def tool(name):
    return {"name": name, "description": name, "inputSchema": SCHEMAS.get(name, {"type": "object", "properties": {}})}


METHODS = {
    "initialize": lambda _: {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {"listChanged": True}},
        "serverInfo": {"name": "conformance", "version": "1.0.0"},
    },
    "ping": lambda _: {},
    "tools/list": lambda _: {"tools": [tool(name) for name in CONTENT]},
    "tools/call": call,
}

if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" not in request:
            continue
        if method := METHODS.get(request["method"]):
            send(id=request["id"], result=method(request.get("params")))
        else:
            send(id=request["id"], error={"code": -32601, "message": "Method not found"})
