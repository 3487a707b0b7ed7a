"""`auth.oauth2` on a server's entry: the client credentials grant."""

import json
import uuid
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qsl

import pytest

from harness.servers import Response, WebServer
from scripted_http import Endpoint
from wrapping_support import HELLO, SAY_HELLO, answer_with, at_url, call, result_of, text_content, trouble_of, wrap

SECRET = "the-client-secret"


class Vendor:
    """A token endpoint, and an MCP endpoint that takes only its tokens."""

    def __init__(self):
        self.endpoint = Endpoint()
        self.valid_tokens = []
        self.grants = []

    def issue(self, request):
        if request.headers.get("authorization") != "Basic " + b64encode(f"shop:{SECRET}".encode()).decode():
            return Response({"error": "invalid_client", "error_description": request.body.decode()}, 401)
        self.grants.append(dict(parse_qsl(request.body.decode())))
        self.valid_tokens.append(uuid.uuid4().hex)
        return Response({"access_token": self.valid_tokens[-1], "token_type": "Bearer", "expires_in": 3600})

    def serve(self, request):
        if request.headers.get("authorization", "").removeprefix("Bearer ") not in self.valid_tokens:
            return Response(status=401)
        return self.endpoint(request)


@pytest.fixture(scope="module")
def vendor():
    return Vendor()


@pytest.fixture(scope="module")
def router(module_processes, vendor):
    token_url = module_processes.enter_context(WebServer(vendor.issue)).url
    client = {"token_url": token_url, "client_id": "shop", "client_secret": "${SECRET}", "scopes": ["read", "write"]}

    def entry(oauth2, **keys):
        return at_url(module_processes, vendor.serve, auth={"oauth2": oauth2}, **keys)

    servers = {
        "tickets": entry(client),
        "wrong_secret": entry(client | {"client_secret": "${env:OLD_SECRET}"}),
        "incomplete": entry({"client_id": "shop"}),
        "both": entry(client, headers={"Authorization": "Bearer fixed"}),
    }
    router = wrap(module_processes, servers, env={"SECRET": SECRET, "OLD_SECRET": "the-old-secret"})
    router.wait_until_healthy("tickets.say")
    return router


def call_together(router):
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda _: router.call("tickets.say", SAY_HELLO).get("result"), range(6)))


def test_calls_share_the_token_of_the_handshake(router, vendor):
    grants = len(vendor.grants)
    assert call_together(router) == [HELLO] * 6
    assert len(vendor.grants) == grants
    assert vendor.grants[0] == {"grant_type": "client_credentials", "scope": "read write"}


def test_a_token_that_ends_early_is_replaced_once_and_no_call_fails(router, vendor):
    grants = len(vendor.grants)
    calls = len(vendor.endpoint.calls)
    vendor.valid_tokens.clear()
    assert call_together(router) == [HELLO] * 6
    assert len(vendor.grants) == grants + 1
    assert len(vendor.endpoint.calls) == calls + 6


def test_a_token_that_the_server_echoes_is_hidden(router, vendor):
    assert result_of(router, "tickets.say", SAY_HELLO) == HELLO
    error = text_content(f"bad token {vendor.valid_tokens[-1]}") | {"isError": True}
    assert call(router, "tickets.say", answer_with(json.dumps(error)))["detail"] == "bad token [hidden]"


def test_a_refused_secret_is_reported_and_not_repeated(router):
    reason = trouble_of(router, "wrong_secret.server")
    assert "invalid_client" in reason
    for secret in (SECRET, "the-old-secret"):
        assert secret not in reason + router.process.log.read_text()


@pytest.mark.parametrize(
    "server, words", [("incomplete", "takes token_url, client_id and client_secret"), ("both", "and not both")]
)
def test_status_says_what_is_wrong_with_auth(router, server, words):
    assert words in trouble_of(router, f"{server}.server")
