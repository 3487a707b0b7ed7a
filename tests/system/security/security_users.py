"""A folder of skills that say whom they ran for, and an agent that acts for a user in each way that there is."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import grpc
from google.protobuf.json_format import MessageToDict
from google.rpc.status_pb2 import Status

from harness.callers import bearer, key_of
from harness.contracts import contract
from harness.files import write_files
from harness.mcp import LEGACY, MODERN, mcp_request, messages_in
from harness.rpc import unary_call
from security_issuer import token
from skillway._wire import message

SKILLS = Path(__file__).with_name("security_user_skills.py")
SAYS_THE_USER = {"said": {"$expr": "user"}}
FLOWS = [
    contract("shop.via_who", flow={"steps": [{"id": "who", "skill": "shop.who", "arguments": SAYS_THE_USER}]}),
    contract("shop.via_orders", flow={"steps": [{"id": "orders", "skill": "shop.orders"}]}),
    contract(
        "shop.greet",
        flow={
            "steps": [{"id": "who", "skill": "shop.who", "when": "user != null"}],
            "result": {"text": {"$expr": "has(steps.who) ? 'Hello, ' + user : 'Hello'"}},
        },
    ),
    contract(
        "shop.checkout",
        input_schema={"type": "object", "properties": {"mark": {"type": "string"}}},
        flow={
            "steps": [
                {"id": "pay", "skill": "shop.pay", "arguments": "$.input"},
                {"id": "ship", "skill": "shop.ship", "arguments": "$.input"},
            ],
            "result": "$.steps.pay",
        },
    ),
]


def write_shop(processes):
    """The folder, which is also where the skills look for their files."""
    folder = write_files(processes.folder / "shop", {f"{flow['name']}.contract.json": flow for flow in FLOWS})
    shutil.copy(SKILLS, folder)
    return folder


@dataclass(frozen=True)
class Way:
    """A door, and what names the user there: the `header`, MCP's `meta`, or the subject of a `token`."""

    door: str
    named_by: str
    revision: str | None = None

    def __str__(self):
        return "-".join(filter(None, [self.door, self.named_by, self.revision]))


HTTP = Way("http", "header")
NAMED_WAYS = [
    HTTP,
    Way("grpc", "header"),
    Way("mcp", "header", LEGACY),
    Way("mcp", "meta", LEGACY),
    Way("mcp", "meta", MODERN),
]
TOKEN_WAYS = [Way("http", "token"), Way("grpc", "token"), Way("mcp", "token", MODERN)]
WAYS = NAMED_WAYS + TOKEN_WAYS


class Agent:
    """One caller, acting for `user`, or with None for nobody. Its replies have the form of the HTTP door's."""

    def __init__(self, router, way, user, caller="bot"):
        self.router = router
        self.way = way
        self.user = user
        if way.named_by == "token":
            self.name = f"corp/{caller}"
            self.credential = token(azp=caller, sub=user or caller)
        else:
            self.name = caller
            self.credential = key_of(caller)

    def http_headers(self):
        """For a request that has no `_meta`."""
        is_named = self.user is not None and self.way.named_by != "token"
        return bearer(self.credential) | ({"x-skill-user": self.user} if is_named else {})

    def call(self, skill, arguments=None, headers=None):
        if self.way.door == "grpc":
            return self._answer_over_grpc("Call", headers, skill=skill, arguments=json.dumps(arguments or {}).encode())
        if self.way.door == "mcp":
            return self._call_tool(skill, arguments or {}, headers)
        return self.router.call(skill, arguments, headers=self.http_headers() | (headers or {}))

    def result(self, call_id, wait_ms=0):
        if self.way.door == "grpc":
            return self._answer_over_grpc("GetResult", None, call_id=call_id, wait_ms=wait_ms)
        if self.way.door == "mcp":
            return self._call_tool("skillway_result", {"call_id": call_id, "wait_ms": wait_ms})
        return self.get(f"/v1/calls/{call_id}/result", wait_ms=wait_ms)

    def cancel(self, call_id):
        """Its reply differs from door to door, apart from the `error` of a refusal."""
        if self.way.door == "grpc":
            return self._ask_over_grpc("Cancel", "CancelResponse", None, call_id=call_id)
        if self.way.door == "mcp":
            return self._call_tool("skillway_result", {"call_id": call_id, "cancel": True})
        return self.router.http.delete(f"/v1/calls/{call_id}", headers=self.http_headers()).json()

    def get(self, path, **query):
        return self.router.http.get(path, params=query, headers=self.http_headers()).json()

    def ask_mcp(self, method, params, headers=None):
        """The whole JSON-RPC answer."""
        credentials = self.http_headers()
        if self.way.named_by == "meta" and self.user is not None:
            params = params | {"_meta": params.get("_meta", {}) | {"skillway/user": self.user}}
            credentials = bearer(self.credential)
        own_headers, request = mcp_request(self.way.revision, method, params)
        *_, answer = messages_in(self.router.post("/mcp", request, headers=own_headers | credentials | (headers or {})))
        return answer

    def _call_tool(self, name, arguments, headers=None):
        answer = self.ask_mcp("tools/call", {"name": name, "arguments": arguments}, headers)
        if "jsonrpc" not in answer:
            return answer
        if "error" in answer:
            assert "data" in answer["error"], answer
            return {"ok": False, **answer["error"]["data"]}
        result = answer["result"]
        if result["isError"]:
            return {"ok": False, **result["_meta"]["skillway/error"]}
        return {"ok": True, "result": result.get("structuredContent"), "meta": result["_meta"]["skillway/meta"]}

    def _answer_over_grpc(self, method, headers, **fields):
        return self._ask_over_grpc(method, "CallResponse", headers, **fields)

    def _ask_over_grpc(self, method, response_type, headers, **fields):
        request = message(f"{method}Request")(**fields).SerializeToString()
        path = f"/skillway.v1.SkillRouter/{method}"
        try:
            encoded = unary_call(self.router.address, path, request, headers=self.http_headers() | (headers or {}))
        except grpc.RpcError as error:
            status = Status.FromString(dict(error.trailing_metadata())["grpc-status-details-bin"])
            failure = message("CallError").FromString(status.details[0].value)
            return {"ok": False, **MessageToDict(failure, preserving_proto_field_name=True)}
        response = message(response_type).FromString(encoded)
        reply = {"ok": True, **MessageToDict(response, preserving_proto_field_name=True)}
        if "result" in reply:
            reply["result"] = json.loads(response.result)
        return reply
