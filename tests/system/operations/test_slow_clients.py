"""Clients that connect and then say little or nothing, or do not read."""

import select
import socket
from contextlib import ExitStack, suppress

import pytest

from harness.mcp import LEGACY, tool_call
from harness.waiting import until
from harness.workers import start_lab_worker, start_python_worker
from operations_support import MCP_HEADERS, MIB, PYTHON_SKILLS, CappedRouter, contract

DESCRIPTORS = 128
PLACES = DESCRIPTORS // 2
CALL = b"POST /v1/skills/t.any/call HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n\r\n"
HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])


@pytest.fixture(scope="module")
def worker(module_processes):
    return start_lab_worker(module_processes, [contract("any")])


@pytest.fixture
def clients():
    with ExitStack() as stack:
        yield stack


def is_served(router):
    with suppress(OSError, ValueError):
        return router.call("t.any")["ok"]


def is_closed(client):
    with suppress(ConnectionError):
        while select.select([client], [], [], 0)[0]:
            if not client.recv(MIB):
                return True
        return False
    return True


def test_a_connection_past_the_limit_is_told_so_and_running_calls_finish(processes, worker, clients):
    router = CappedRouter(processes, [worker], descriptors=DESCRIPTORS)
    body = b'{"sleep_ms":3000}'
    crowd = [clients.enter_context(router.connect()) for _ in range(PLACES + 10)]
    for client in crowd:
        with suppress(ConnectionError):
            client.sendall(CALL % len(body) + body)
    assert {client.recv(4096).split()[1] for client in crowd} == {b"200", b"503"}
    clients.close()
    until(lambda: is_served(router))


STALLS = {
    "silent": b"",
    "in_the_headers": b"POST /v1/skills/t.any/call HTTP/1.1\r\nhost",
    "silent_http2": HTTP2_PREFACE,
    "idle_after_a_call": CALL % 2 + b"{}",
    "in_the_body": CALL % 1000 + b"{",
}


def test_stalled_clients_that_take_every_place_are_put_out(processes, worker, clients):
    # A router for each way to stall, so that they all wait together.
    routers = {name: CappedRouter(processes, [worker], descriptors=DESCRIPTORS, name=name) for name in STALLS}
    for name, router in routers.items():
        for _ in range(PLACES + 5):
            with suppress(ConnectionError):
                clients.enter_context(router.connect()).sendall(STALLS[name])
    # Less than the most that a body or an idle connection is allowed when there is room.
    until(lambda: all(map(is_served, routers.values())), patience=25)


def test_headers_that_trickle_in_do_not_keep_a_connection(processes, worker):
    with CappedRouter(processes, [worker]).connect() as client:
        client.sendall(b"GET /healthz HTTP/1.1\r\nx-padding: ")

        def is_put_out():
            with suppress(ConnectionError):
                client.send(b"x")
            return is_closed(client)

        assert until(is_put_out)


def test_unfinished_uploads_fill_only_the_room_for_large_bodies(processes, worker, clients):
    router = CappedRouter(processes, [worker])

    def stall_an_upload():
        with suppress(ConnectionError):
            clients.enter_context(router.connect()).sendall(CALL % (4 * MIB) + b" " * (4 * MIB - 1))

    def refusal():
        with suppress(ConnectionError):
            return (reply := router.call("t.any", b" " * MIB + b"{}")).get("error") and reply

    for _ in range(31):
        stall_an_upload()
    reply = until(lambda: stall_an_upload() or refusal())
    assert (reply["error"], reply["retryable"], "128 MiB" in reply["detail"]) == ("unavailable", True, True)
    router.assert_serving()
    clients.close()
    until(lambda: not refusal())


@pytest.mark.parametrize("door", ["http", "mcp"])
def test_results_that_nobody_reads_fill_only_the_room_for_large_results(processes, worker, clients, door):
    router = CappedRouter(processes, [worker, start_python_worker(processes, PYTHON_SKILLS)])
    path = "/v1/skills/t.text/call"
    body = b'{"size":%d}' % (12 * MIB)
    if door == "mcp":
        path = "/mcp"
        _, body = tool_call(LEGACY, "t.text", body)
    headers = "".join(f"{name}: {value}\r\n" for name, value in MCP_HEADERS.items())
    request = f"POST {path} HTTP/1.1\r\nhost: localhost\r\n{headers}content-length: {len(body)}\r\n\r\n".encode() + body

    def is_refused():
        client = clients.enter_context(router.connect())
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        client.sendall(request)
        # A slow call at the MCP door begins with keep-alives.
        while (start := client.recv(2048)) and b"{" not in start:
            pass
        return b"large results already take" in start

    assert any(is_refused() for _ in range(20))
    # The worker is not to blame.
    assert all(is_refused() for _ in range(6))
    assert "\nskillway_breakers_open 0\n" in router.metrics()
    assert router.call("t.text", {"size": 3})["result"] == "xxx"
    # A write has run all the same, so its status must not be one that clients retry.
    written = router.post_call("t.write_text", {"size": 12 * MIB})
    assert (written.status_code, written.json()["executed"], written.json()["retryable"]) == (502, "yes", False)
    clients.close()
    until(lambda: router.call("t.text", {"size": 12 * MIB})["ok"])


def test_a_stalled_client_does_not_hold_up_a_drain(processes, worker, clients):
    router = CappedRouter(processes, [worker], "--drain-ms", "600000")
    for opening in (b"", b"GET /hea", HTTP2_PREFACE):
        clients.enter_context(router.connect()).sendall(opening)
    assert router.get("/readyz").status_code == 200
    assert router.process.stop() == 0
