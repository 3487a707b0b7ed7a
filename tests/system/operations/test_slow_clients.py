"""Clients that connect and then say little or nothing, or do not read."""

import select
import socket
from contextlib import ExitStack, suppress

import pytest
from operations_support import MIB, Router, contract, lab_worker, python_worker
from rig import Processes, get, until

DESCRIPTORS = 128
PLACES = DESCRIPTORS // 2
CALL = b"POST /v1/skills/t.any/call HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n\r\n"
HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    with Processes(tmp_path_factory.mktemp("slow")) as start:
        yield lab_worker(start, [contract("any")])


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


def test_a_connection_past_the_limit_is_told_so_and_running_calls_finish(start, worker, clients):
    router = Router(start, [worker], descriptors=DESCRIPTORS)
    body = b'{"sleep_ms":3000}'
    crowd = [clients.enter_context(router.connect()) for _ in range(PLACES + 10)]
    for client in crowd:
        with suppress(ConnectionError):
            client.sendall(CALL % len(body) + body)
    lines = [client.recv(4096).split(b"\r\n")[0] for client in crowd]
    assert set(lines) == {b"HTTP/1.1 200 OK", b"HTTP/1.1 503 Too Many Connections"}
    clients.close()
    until(lambda: is_served(router))


@pytest.mark.parametrize(
    "opening",
    [b"", b"POST /v1/skills/t.any/call HTTP/1.1\r\nhost", HTTP2_PREFACE, CALL % 2 + b"{}", CALL % 1000 + b"{"],
    ids=["silent", "in_the_headers", "silent_http2", "idle_after_a_call", "in_the_body"],
)
def test_stalled_clients_that_take_every_place_are_put_out(start, worker, clients, opening):
    router = Router(start, [worker], descriptors=DESCRIPTORS)
    for _ in range(PLACES + 5):
        with suppress(ConnectionError):
            clients.enter_context(router.connect()).sendall(opening)
    # Less than the 30 s for a body and the 120 s of idleness that are allowed when there is room.
    until(lambda: is_served(router), patience=25)


def test_headers_that_trickle_in_do_not_keep_a_connection(start, worker):
    with Router(start, [worker]).connect() as client:
        client.sendall(b"GET /healthz HTTP/1.1\r\nx-padding: ")

        def is_put_out():
            with suppress(ConnectionError):
                client.send(b"x")
            return is_closed(client)

        assert until(is_put_out)


def test_unfinished_uploads_fill_only_the_room_for_large_bodies(start, worker, clients):
    router = Router(start, [worker])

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


def test_clients_that_do_not_read_their_results_cannot_use_up_the_memory(start, clients):
    router = Router(start, [lab_worker(start, [contract("any")]), python_worker(start)])
    body = b'{"size":%d}' % (15 * MIB)
    for _ in range(40):
        client = clients.enter_context(router.connect())
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        client.sendall(CALL.replace(b"t.any", b"t.text") % len(body) + body)
        # A router may also make the call wait for room.
        select.select([client], [], [], 1)
    router.assert_serving()


def test_a_stalled_client_does_not_hold_up_a_drain(start, worker, clients):
    router = Router(start, [worker], "--drain-ms", "600000")
    for opening in (b"", b"GET /hea", HTTP2_PREFACE):
        clients.enter_context(router.connect()).sendall(opening)
    assert get(f"{router.url}/readyz").status_code == 200
    router.process.terminate()
    assert router.process.wait(45) == 0
