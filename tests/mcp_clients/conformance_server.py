"""The tools, resources and prompts that the conformance suite asks for by name, as an MCP server on stdio."""

import json
import re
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
    "test_trigger_prompt_change": [],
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
RESOURCES = {
    "test://static-text": {"mimeType": "text/plain", "text": "This is the content of the static text resource."},
    "test://static-binary": {"mimeType": "image/png", "blob": IMAGE["data"]},
}
TEMPLATE = {"uriTemplate": "test://template/{id}/data", "name": "data", "description": "The data for an id."}
# The names of each prompt's arguments, and its content.
PROMPTS = {
    "test_simple_prompt": ([], [text("This is a simple prompt for testing.")]),
    "test_prompt_with_arguments": (["arg1", "arg2"], []),
    "test_prompt_with_embedded_resource": (["resourceUri"], [RESOURCE]),
    "test_prompt_with_image": ([], [IMAGE]),
}


class Refusal(Exception):
    """Its arguments are a JSON-RPC error's code and message."""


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
    if name == "test_trigger_prompt_change":
        PROMPTS[f"grown_{len(PROMPTS)}"] = ([], [])
        send(method="notifications/prompts/list_changed")
    if name == "test_tool_with_progress" and token is not None:
        for done in (0, 50, 100):
            send(method="notifications/progress", params={"progressToken": token, "progress": done, "total": 100})
    return {"content": CONTENT[name], "isError": name == "test_error_handling"}


def tool(name):
    return {"name": name, "description": name, "inputSchema": SCHEMAS.get(name, {"type": "object", "properties": {}})}


def read_resource(params):
    uri = params["uri"]
    if filled := re.fullmatch(r"test://template/(\w+)/data", uri):
        return {"contents": [{"uri": uri, "mimeType": "application/json", "text": json.dumps({"id": filled[1]})}]}
    if uri not in RESOURCES:
        raise Refusal(-32002, "Resource not found")
    return {"contents": [{"uri": uri} | RESOURCES[uri]]}


def prompt(name):
    arguments, _ = PROMPTS[name]
    return {"name": name, "description": name, "arguments": [{"name": each, "required": True} for each in arguments]}


def get_prompt(params):
    arguments, blocks = PROMPTS[params["name"]]
    given = [text(", ".join(f"{name}='{params['arguments'][name]}'" for name in arguments))] if arguments else []
    return {"messages": [{"role": "user", "content": block} for block in blocks + given]}


METHODS = {
    "initialize": lambda _: {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {"listChanged": True}, "prompts": {"listChanged": True}, "resources": {}},
        "serverInfo": {"name": "conformance", "version": "1.0.0"},
    },
    "ping": lambda _: {},
    "tools/list": lambda _: {"tools": [tool(name) for name in CONTENT]},
    "tools/call": call,
    "resources/list": lambda _: {"resources": [{"uri": uri, "name": uri, "description": uri} for uri in RESOURCES]},
    "resources/templates/list": lambda _: {"resourceTemplates": [TEMPLATE]},
    "resources/read": read_resource,
    "prompts/list": lambda _: {"prompts": [prompt(name) for name in PROMPTS]},
    "prompts/get": get_prompt,
}


def serve(methods):
    for request in map(json.loads, sys.stdin):
        if "id" not in request:
            continue
        try:
            if request["method"] not in methods:
                raise Refusal(-32601, "Method not found")
            send(id=request["id"], result=methods[request["method"]](request.get("params")))
        except Refusal as refusal:
            code, message = refusal.args
            send(id=request["id"], error={"code": code, "message": message})


if __name__ == "__main__":
    serve(METHODS)
