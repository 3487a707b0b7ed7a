"""Talking to a router: calls at each of its doors, and questions about what it knows."""

import json
import re
import socket
from collections.abc import Mapping
from typing import Any, Literal

import grpc
import httpx

from skillway._wire import message

from .callers import bearer
from .certificates import Authority, Identity
from .mcp import Message, mcp_request, messages_in, text_of, tool_call
from .rpc import grpc_failure, unary_call
from .waiting import PATIENCE, until
from .web import http_client

Door = Literal["http", "grpc", "mcp"]
DOORS: list[Door] = ["http", "grpc", "mcp"]

Headers = Mapping[str, str]
# What the HTTP door answers to a call: `ok`, and either `result` or `error` and `detail`.
Reply = dict[str, Any]


def _json_bytes(value: object) -> bytes:
    """Bytes stay as they are, so that a test can send what is not sound JSON. None is an empty object."""
    if isinstance(value, bytes):
        return value
    return json.dumps({} if value is None else value).encode()


class RouterClient:
    """Each method presents the `token` that it is given, or else the client's own, if it has one.

    With `ca` it speaks TLS, and presents any `identity`. Without `keep_alive`, each request has a new connection.
    """

    def __init__(
        self,
        url: str,
        *,
        token: str | None = None,
        ca: Authority | None = None,
        identity: Identity | None = None,
        keep_alive: bool = True,
        mcp_revision: str | None = None,
    ) -> None:
        self.url = url
        self.address = url.partition("://")[2]
        self.token = token
        self.mcp_revision = mcp_revision
        self.http = http_client(url, tls=ca.context(identity) if ca else None, keep_alive=keep_alive)
        self._grpc_credentials = ca.grpc_credentials(identity) if ca else None

    def _headers(self, token: str | None, headers: Headers | None) -> dict[str, str]:
        return {**bearer(token or self.token), **(headers or {})}

    # Requests of any kind.

    def get(self, path: str, *, token: str | None = None, **query: str | int) -> httpx.Response:
        return self.http.get(path, params=query or None, headers=self._headers(token, None))

    def post(
        self, path: str, body: object = None, *, token: str | None = None, headers: Headers | None = None
    ) -> httpx.Response:
        """Bytes are sent as they are, and anything else as JSON."""
        all_headers = self._headers(token, headers)
        if not isinstance(body, bytes):
            all_headers.setdefault("content-type", "application/json")
        # Given text, httpx would send only ASCII.
        encoded = {name.encode(): value.encode("latin-1") for name, value in all_headers.items()}
        return self.http.post(path, content=_json_bytes(body), headers=encoded)

    def get_json(self, path: str, *, token: str | None = None, **query: str | int) -> Any:
        """The body of a response that must be a 200."""
        response = self.get(path, token=token, **query)
        assert response.status_code == 200, response.text
        return response.json()

    def post_json(self, path: str, body: object = None, *, token: str | None = None) -> Any:
        """The body of a response that must be a 200."""
        response = self.post(path, body, token=token)
        assert response.status_code == 200, response.text
        return response.json()

    def post_mcp(
        self, method: str, params: Message | None = None, *, token: str | None = None, path: str = "/mcp"
    ) -> httpx.Response:
        headers, request = mcp_request(self.mcp_revision, method, params or {})
        return self.post(path, request, token=token, headers=headers)

    def send_grpc(self, request: bytes, *, token: str | None = None, headers: Headers | None = None) -> bytes:
        """Sends these bytes as a `CallRequest`."""
        return unary_call(
            self.address,
            "/skillway.v1.SkillRouter/Call",
            request,
            headers=self._headers(token, headers),
            credentials=self._grpc_credentials,
        )

    def connect(self) -> socket.socket:
        host, port = self.address.split(":")
        return socket.create_connection((host, int(port)), timeout=PATIENCE)

    # Calls. Arguments that are bytes are sent as they are.

    def call(
        self,
        skill: str,
        arguments: object = None,
        door: Door = "http",
        *,
        token: str | None = None,
        headers: Headers | None = None,
    ) -> Reply:
        """Whatever the door, the reply has the form that the HTTP door gives it. Only that door's has `meta`."""
        if door == "grpc":
            return self._call_over_grpc(skill, arguments, self._headers(token, headers))
        if door == "mcp":
            return self._call_over_mcp(skill, arguments, self._headers(token, headers))
        return dict(self.post_call(skill, arguments, token=token, headers=headers).json())

    def outcome(self, skill: str, arguments: object = None, door: Door = "http", *, token: str | None = None) -> str:
        """`ok`, or the name of the error."""
        return str(self.call(skill, arguments, door, token=token).get("error", "ok"))

    def post_call(
        self, skill: str, arguments: object = None, *, token: str | None = None, headers: Headers | None = None
    ) -> httpx.Response:
        """The HTTP door's whole response."""
        return self.post(f"/v1/skills/{skill}/call", arguments, token=token, headers=headers)

    def call_tool(
        self, revision: str, name: str, arguments: object, *, path: str = "/mcp", headers: Headers | None = None
    ) -> Message:
        """The MCP door's whole result, which there must be."""
        reply = self._answer_to_tool_call(revision, name, arguments, path, headers or {})
        assert "result" in reply, reply
        return dict(reply["result"])

    def _answer_to_tool_call(
        self, revision: str | None, name: str, arguments: object, path: str, headers: Headers
    ) -> Message:
        own_headers, body = tool_call(revision, name, _json_bytes(arguments))
        *_, answer = messages_in(self.post(path, body, headers={**own_headers, **headers}))
        return answer

    def _call_over_mcp(self, skill: str, arguments: object, headers: Headers) -> Reply:
        answer = self._answer_to_tool_call(self.mcp_revision, skill, arguments, "/mcp", headers)
        # It was refused before it came to be a call.
        if "result" not in answer:
            return answer
        result = answer["result"]
        if result["isError"]:
            return {"ok": False, **result["_meta"]["skillway/error"]}
        return {"ok": True, "result": result.get("structuredContent", text_of(result))}

    def _call_over_grpc(self, skill: str, arguments: object, headers: Headers) -> Reply:
        request = message("CallRequest")(skill=skill, arguments=_json_bytes(arguments))
        try:
            response = self.send_grpc(request.SerializeToString(), headers=headers)
        except grpc.RpcError as error:
            return grpc_failure(error)
        return {"ok": True, "result": json.loads(message("CallResponse").FromString(response).result)}

    # What the router knows.

    def instances(self, skill: str) -> dict[str, int]:
        """How many each version has."""
        for listed in self.get("/v1/skills").json().get("skills", []):
            if listed["id"] == skill:
                return {version["version"]: version["instances"] for version in listed["versions"]}
        return {}

    def serves(self, *skills: str) -> bool:
        return all(any(self.instances(skill).values()) for skill in skills)

    def search(self, words: str, **filters: str | int) -> list[str]:
        """The ids that are found."""
        results = self.get_json("/v1/search", token=self.token, q=words, **filters)["results"]
        return [found["id"] for found in results]

    def metrics(self) -> str:
        return self.get("/metrics").text

    def metric(self, pattern: str) -> float:
        """The sum of the series whose names match, after `skillway_`."""
        values = re.findall(rf"^skillway_{pattern} ([\d.]+)$", self.metrics(), re.MULTILINE)
        return sum(float(value) for value in values)

    def wait_until_ready(self) -> None:
        until(lambda: self.get("/readyz").status_code == 200, "the router to be ready")

    def wait_until_healthy(self, skill: str, instances: int = 1) -> None:
        """Makes no call, for a test that counts them."""

        def healthy_instances() -> int:
            versions = self.get(f"/v1/skills/{skill}").json().get("versions", [])
            return sum(instance["status"] == "healthy" for version in versions for instance in version["instances"])

        until(lambda: healthy_instances() >= instances, f"{instances} healthy instances of {skill}")

    def wait_until_callable(
        self, skill: str, arguments: object = None, *, token: str | None = None, headers: Headers | None = None
    ) -> None:
        until(lambda: self.call(skill, arguments, token=token, headers=headers)["ok"], f"a call of {skill} to succeed")
