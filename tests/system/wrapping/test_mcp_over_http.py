"""What servers at a URL, and the proxies before them, do to HTTP."""

import gzip
import json
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.servers import Response, WebServer
from scripted_http import EVENTS, JSON, Endpoint, EndpointWithSessions, SseServer, as_event, as_json
from wrapping_support import (
    HELLO,
    MAX_RESULT_BYTES,
    SAY_HELLO,
    answer_with,
    at_url,
    call,
    result_of,
    text_content,
    trouble_of,
    wrap,
)


def compressed(frame, encoding="gzip", compress=gzip.compress):
    def compressed_frame(line):
        plain = frame(line)
        return Response(compress(plain.body), headers=plain.headers | {"content-encoding": encoding})

    return compressed_frame


def events(template):
    return lambda line: Response(template.replace("$MESSAGE", line).encode(), headers=EVENTS)


def over_several_lines(line):
    pieces = json.dumps(json.loads(line), indent=1).splitlines()
    return Response("".join(f"data: {piece}\n" for piece in pieces).encode() + b"\n", headers=EVENTS)


def redirecting(status):
    """As Starlette does for a path that lacks its last slash."""
    endpoint = Endpoint()
    redirect = Response(status=status, headers={"location": "/mcp/"})
    return lambda request: endpoint(request) if request.path == "/mcp/" else redirect


class FailsAfterRunning(EndpointWithSessions):
    """It runs each tool, and then answers as if the session were lost."""

    def __init__(self, quotes_id):
        super().__init__(404)
        self.quotes_id = quotes_id

    def __call__(self, request):
        response = super().__call__(request)
        if not request.body or request.json().get("method") != "tools/call":
            return response
        error = {"code": -32000, "message": "card charged, but the checkout session could not be closed"}
        return Response({"jsonrpc": "2.0", "id": request.json()["id"] if self.quotes_id else None, "error": error}, 400)


TOLERATED = {
    "gzip": Endpoint(compressed(as_json)),
    "gzip_events": Endpoint(compressed(as_event)),
    "deflate": Endpoint(compressed(as_json, "deflate", zlib.compress)),
    "plain_text": Endpoint(lambda line: Response(line.encode(), headers={"content-type": "text/plain"})),
    "untyped": Endpoint(lambda line: Response(line.encode())),
    "noisy_events": Endpoint(
        events(": hi\n\nevent: ping\ndata: 1\n\nid: 1\ndata:\n\ndata: oops\n\ndata: $MESSAGE\n\n")
    ),
    "crlf_events": Endpoint(events("event: message\r\ndata:$MESSAGE\r\n\r\n")),
    "cr_events": Endpoint(events("event: message\rdata: $MESSAGE\r\r")),
    "unfinished_event": Endpoint(events("data: $MESSAGE")),
    "event_of_several_lines": Endpoint(over_several_lines),
    "accepts_with_200": Endpoint(accepted=Response(b"null", headers=JSON)),
    "accepts_with_204": Endpoint(accepted=Response(status=204)),
    "redirect_307": redirecting(307),
    "redirect_308": redirecting(308),
}
WITH_SESSIONS = {f"lost_{status}": EndpointWithSessions(status) for status in (400, 401, 404)}
FAILING = {"own_error": FailsAfterRunning(quotes_id=True), "error_page": FailsAfterRunning(quotes_id=False)}
LOST_IN_AN_ERROR = EndpointWithSessions(200)


@pytest.fixture(scope="module")
def sse_servers(module_processes):
    return {name: module_processes.enter_context(SseServer()) for name in ("declared_sse", "undeclared_sse")}


@pytest.fixture(scope="module")
def other_origin(module_processes):
    return module_processes.enter_context(WebServer(Endpoint()))


@pytest.fixture(scope="module")
def router(module_processes, sse_servers, other_origin):
    answers = TOLERATED | WITH_SESSIONS | FAILING
    servers = {name: at_url(module_processes, answer) for name, answer in answers.items()}
    moved = Response(status=307, headers={"location": other_origin.url})
    servers |= {
        "declared_sse": {"type": "sse", "url": sse_servers["declared_sse"].url},
        "undeclared_sse": {"url": sse_servers["undeclared_sse"].url},
        "lost_200": at_url(module_processes, LOST_IN_AN_ERROR),
        "no_longer_sse": at_url(module_processes, Endpoint(), type="sse"),
        "moved": at_url(module_processes, lambda _: moved, headers={"x-api-key": "a-secret-key"}),
    }
    return wrap(module_processes, servers)


@pytest.mark.parametrize("server", [*TOLERATED, "declared_sse", "undeclared_sse", "no_longer_sse"])
def test_the_server_is_served(router, server):
    assert result_of(router, f"{server}.say", SAY_HELLO) == HELLO


@pytest.mark.parametrize("server", ["gzip", "gzip_events"])
def test_the_size_limit_holds_after_decoding(router, server):
    arguments = answer_with(json.dumps(text_content("$PADDING"))) | {"padding": MAX_RESULT_BYTES + (1 << 20)}
    assert "over the limit of 16777216 bytes" in call(router, f"{server}.say", arguments)["detail"]
    assert result_of(router, f"{server}.say", SAY_HELLO) == HELLO


@pytest.mark.parametrize("server", WITH_SESSIONS)
def test_calls_that_meet_a_lost_session_run_once_each_in_one_new_session(router, server):
    endpoint = WITH_SESSIONS[server]
    router.wait_until_healthy(f"{server}.say")
    endpoint.sessions.clear()
    with ThreadPoolExecutor() as pool:
        replies = list(pool.map(lambda _: router.call(f"{server}.say", SAY_HELLO), range(5)))
    assert [reply.get("result") for reply in replies] == [HELLO] * 5
    assert len(endpoint.calls) == 5
    assert len(endpoint.sessions) == 1


def test_a_session_whose_loss_is_told_in_an_error_is_replaced(router):
    router.wait_until_healthy("lost_200.say")
    LOST_IN_AN_ERROR.sessions.clear()
    router.wait_until_callable("lost_200.say", SAY_HELLO)
    assert len(LOST_IN_AN_ERROR.sessions) == 1


@pytest.mark.parametrize("server", FAILING)
def test_a_tool_whose_failure_looks_like_a_lost_session_runs_once(router, server):
    reply = call(router, f"{server}.say", SAY_HELLO)
    assert (reply["error"], reply["executed"]) == ("outcome_unknown", "unknown")
    assert len(FAILING[server].calls) == 1
    assert len(FAILING[server].sessions) == 1


def test_an_sse_stream_that_ends_is_opened_again(router, sse_servers):
    server = sse_servers["undeclared_sse"]
    router.wait_until_healthy("undeclared_sse.say")
    server.end_streams()
    router.process.until(lambda: server.outboxes, "a new stream")
    router.wait_until_callable("undeclared_sse.say", SAY_HELLO)
    assert len(server.outboxes) == 1


def test_a_redirect_to_another_origin_is_not_followed(router, other_origin):
    assert "307" in trouble_of(router, "moved.server")
    assert other_origin.requests == []
