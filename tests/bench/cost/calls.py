"""The same call in each protocol."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import grpc

from harness.mcp import MODERN, mcp_request
from harness.rpc import unary_call
from harness.web import http_client
from skillway._wire import message

from .failure import Failure

SKILL = "bench.echo"


def arguments_of(size: int) -> bytes:
    """JSON of exactly `size` bytes, unless the fields alone take more."""
    empty = b'{"city":"Oslo","date":"2026-12-25","days":3,"units":"metric","note":"%s"}'
    return empty % (b"n" * (size - len(empty % b"")))


@dataclass(frozen=True)
class Call:
    path: str
    headers: dict[str, str]
    body: bytes
    arguments: bytes
    result_in: Callable[[bytes], Any]
    is_http1: bool = False

    def sample(self, port: int) -> int:
        """Makes the call once, checks that the arguments come back, and gives the size of the reply's body."""
        reply = b""
        try:
            if "te" in self.headers:
                reply = framed(unary_call(f"127.0.0.1:{port}", self.path, self.body[5:]))
            else:
                with http_client(f"http://127.0.0.1:{port}") as client:
                    reply = client.post(self.path, content=self.body, headers=self.headers).content
            if self.result_in(reply) == json.loads(self.arguments):
                return len(reply)
        except (grpc.RpcError, KeyError, ValueError) as error:
            raise Failure(f"a sample call failed with {error!r}: {reply[:500]!r}") from error
        raise Failure(f"a sample call did not return its arguments: {reply[:500]!r}")


def framed(payload: bytes) -> bytes:
    return b"\0" + len(payload).to_bytes(4, "big") + payload


def over_grpc(service: str, method: str, arguments: bytes, **fields: str) -> Call:
    request = message(f"{method}Request")(skill=SKILL, arguments=arguments, **fields)
    return Call(
        f"/skillway.v1.{service}/{method}",
        {"content-type": "application/grpc", "te": "trailers"},
        framed(request.SerializeToString()),
        arguments,
        lambda reply: json.loads(message(f"{method}Response").FromString(reply[5:]).result),
    )


def worker_invoke(arguments: bytes) -> Call:
    return over_grpc("SkillWorker", "Invoke", arguments, version="1.0.0")


def router_call(arguments: bytes) -> Call:
    return over_grpc("SkillRouter", "Call", arguments)


def http(arguments: bytes, is_http1: bool = False) -> Call:
    path = f"/v1/skills/{SKILL}/call"
    headers = {"content-type": "application/json"}
    return Call(path, headers, arguments, arguments, lambda reply: json.loads(reply)["result"], is_http1)


def mcp(arguments: bytes, is_http1: bool = False) -> Call:
    """The stateless revision, in which one request can be sent again and again."""
    meta = {"io.modelcontextprotocol/clientInfo": {"name": "h2load", "version": "1"}}
    params = {"name": SKILL, "arguments": json.loads(arguments), "_meta": meta}
    headers, request = mcp_request(MODERN, "tools/call", params)
    body = json.dumps(request, separators=(",", ":"))
    return Call(
        "/mcp",
        headers,
        body.encode(),
        arguments,
        lambda reply: json.loads(reply)["result"]["structuredContent"],
        is_http1,
    )
