"""Both clients end every request by their own deadline, and say truly whether it may have run."""

import asyncio
import signal
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import pytest

from harness.certificates import LOOPBACK, Authority
from harness.processes import Processes
from harness.router import Router
from harness.servers import Request, Response, WebServer
from harness.waiting import PATIENCE, until
from harness.workers import start_python_worker
from skillway import AsyncClient, CallError, Client, _client, _requests

SKILLS = Path(__file__).with_name("guarded_skills.py")
SHORT_MS = 1000
LONG_MS = PATIENCE * 1000
ANSWER = Response({"ok": True, "result": 1, "meta": {}})

# The code, `executed` and `retryable` of an error.
Verdict = tuple[str, str, bool]
NOT_SENT = ("timeout", "no", True)
UNREACHABLE = ("unavailable", "no", True)
UNKNOWN = ("outcome_unknown", "unknown", False)


class Background:
    """Runs a method of either client in the background, so that a request which never ends fails its test."""

    def __init__(self, client: Client | AsyncClient, loop: asyncio.AbstractEventLoop) -> None:
        self._client = client
        self._loop = loop

    def start(self, name: str, *arguments: Any, **options: Any) -> Future[Any]:
        method = getattr(self._client, name)
        if isinstance(self._client, AsyncClient):
            return asyncio.run_coroutine_threadsafe(method(*arguments, **options), self._loop)
        future: Future[Any] = Future()

        def run() -> None:
            try:
                future.set_result(method(*arguments, **options))
            except Exception as error:
                future.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        return future

    def call(self, *arguments: Any, **options: Any) -> Future[Any]:
        return self.start("call", *arguments, **options)


Connect = Callable[..., Background]


@pytest.fixture(params=[Client, AsyncClient], ids=["sync", "async"])
def connect(request: pytest.FixtureRequest) -> Iterator[Connect]:
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    clients: list[Background] = []

    def new_client(url: str, **settings: Any) -> Background:
        clients.append(Background(request.param(url, **settings), loop))
        return clients[-1]

    yield new_client
    for client in clients:
        client.start("close").result(PATIENCE)
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


@pytest.fixture
def short_grace(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(_requests, "GRACE_S", 0.5)


@pytest.fixture
def one_connection(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(_client, "MAX_CONNECTIONS", 1)


@pytest.fixture
def router(processes: Processes) -> Router:
    router = Router(processes, workers=[start_python_worker(processes, SKILLS)])
    router.wait_until_healthy("g.pay")
    return router


class HeldServer(WebServer):
    """Answers no request until `release` is set."""

    def __init__(self) -> None:
        self.release = threading.Event()
        super().__init__(self._answer_when_released)

    def _answer_when_released(self, request: Request) -> Response:
        self.release.wait(PATIENCE * 2)
        return ANSWER


@pytest.fixture
def held() -> Iterator[HeldServer]:
    with HeldServer() as server:
        yield server
        server.release.set()


def serve_once(processes: Processes, talk: Callable[[socket.socket], None]) -> str:
    """Hands the first connection to `talk`, and returns the address to connect to."""
    listener = processes.enter_context(socket.create_server(("127.0.0.1", 0)))

    def serve() -> None:
        with suppress(OSError), closing(listener.accept()[0]) as connection:
            talk(connection)

    threading.Thread(target=serve, daemon=True).start()
    return f"127.0.0.1:{listener.getsockname()[1]}"


def stay_silent(connection: socket.socket) -> None:
    while connection.recv(4096):
        pass


def trickle(connection: socket.socket, start: bytes) -> None:
    """Sends the start of a reply, and then one byte after another until the client hangs up."""
    connection.recv(4096)
    connection.sendall(start)
    while True:
        connection.sendall(b"x")
        time.sleep(0.05)


def error_of(request: Future[Any]) -> CallError:
    error = request.exception(PATIENCE)
    assert isinstance(error, CallError), error
    return error


def verdict(request: Future[Any]) -> Verdict:
    error = error_of(request)
    return error.error, error.executed, error.retryable


@pytest.mark.usefixtures("short_grace")
def test_a_frozen_router_leaves_the_outcome_unknown(connect: Connect, router: Router) -> None:
    client = connect(router.url)
    impatient = connect(router.url, default_timeout_ms=SHORT_MS)
    assert client.call("g.pay", {"order": "before", "amount": 1}).result(PATIENCE).result == 1

    router.process.send_signal(signal.SIGSTOP)
    requests = [
        client.call("g.pay", {"order": "own timeout", "amount": 1}, timeout_ms=SHORT_MS),
        impatient.call("g.pay", {"order": "default timeout", "amount": 1}),
        impatient.start("skills"),
    ]
    result = client.start("result", "some-call")
    assert [verdict(request) for request in requests] == [UNKNOWN] * 3
    assert (verdict(result), error_of(result).call_id) == (UNKNOWN, "some-call")

    router.process.send_signal(signal.SIGCONT)
    assert client.call("g.pay", {"order": "after", "amount": 2}).result(PATIENCE).result == 2


def test_the_routers_own_timeout_comes_within_the_grace(
    connect: Connect, processes: Processes, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(_requests, "GRACE_S", PATIENCE)
    router = Router(processes, workers=[start_python_worker(processes, SKILLS.with_name("skills_under_test.py"))])
    router.wait_until_healthy("t.wait_async")
    error = error_of(connect(router.url).call("t.wait_async", {"mark": "told"}, timeout_ms=SHORT_MS))
    assert error.error == "timeout"
    assert error.call_id


def test_the_router_still_explains_a_bad_timeout(connect: Connect, router: Router) -> None:
    client = connect(router.url)
    for timeout_ms in (0, -1, 1.5, "soon"):
        error = error_of(client.call("g.pay", {"order": "a", "amount": 1}, timeout_ms=timeout_ms))
        assert (error.error, "X-Skill-Timeout-Ms" in error.detail) == ("invalid_parameters", True)
    assert client.call("g.pay", {"order": "a", "amount": 1}, timeout_ms=10**18).result(PATIENCE).result == 1


@pytest.mark.usefixtures("short_grace")
@pytest.mark.parametrize(
    "start",
    [b"HTTP/1.1 200 OK\r\nx-endless: ", b"HTTP/1.1 200 OK\r\ncontent-length: 1000000\r\n\r\n"],
    ids=["headers", "body"],
)
def test_a_reply_that_trickles_in_is_given_up(connect: Connect, processes: Processes, start: bytes) -> None:
    address = serve_once(processes, lambda connection: trickle(connection, start))
    assert verdict(connect(address).call("any", timeout_ms=SHORT_MS)) == UNKNOWN


@pytest.mark.usefixtures("short_grace")
def test_a_reply_that_trickles_in_over_tls_is_given_up(connect: Connect, processes: Processes) -> None:
    authority = Authority(processes.folder, "authority")
    identity = authority.issue("router", LOOPBACK)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(identity.cert, identity.key)

    def talk(connection: socket.socket) -> None:
        with context.wrap_socket(connection, server_side=True) as secured:
            trickle(secured, b"HTTP/1.1 200 OK\r\nx-endless: ")

    client = connect(serve_once(processes, talk), ca=authority.file)
    assert verdict(client.call("any", timeout_ms=3 * SHORT_MS)) == UNKNOWN


@pytest.mark.usefixtures("short_grace")
def test_a_request_that_is_read_slowly_is_given_up(connect: Connect, processes: Processes) -> None:
    def read_slowly(connection: socket.socket) -> None:
        while connection.recv(4096):
            time.sleep(0.05)

    client = connect(serve_once(processes, read_slowly))
    assert verdict(client.call("any", {"text": "x" * 10_000_000}, timeout_ms=3 * SHORT_MS)) == UNKNOWN


def test_a_handshake_that_hangs_has_sent_nothing(connect: Connect, processes: Processes) -> None:
    client = connect(f"https://{serve_once(processes, stay_silent)}")
    assert verdict(client.call("any", timeout_ms=SHORT_MS)) == UNREACHABLE


def test_a_proxy_that_opens_no_tunnel_has_sent_nothing(
    connect: Connect, processes: Processes, held: HeldServer, monkeypatch: pytest.MonkeyPatch
) -> None:
    heard: list[bytes] = []

    def listen_only(connection: socket.socket) -> None:
        heard.append(connection.recv(4096))
        stay_silent(connection)

    monkeypatch.setenv("https_proxy", f"http://{serve_once(processes, listen_only)}")
    monkeypatch.setenv("no_proxy", "")
    # The client uses no proxy for 127.0.0.1, so the server is named by a shorter spelling of that address.
    client = connect(f"https://127.1:{held.server_port}")
    assert verdict(client.call("any", timeout_ms=SHORT_MS)) == UNREACHABLE
    assert until(lambda: heard)[0].startswith(b"CONNECT ")


@pytest.mark.usefixtures("short_grace", "one_connection")
def test_a_call_that_gets_no_connection_is_never_sent(connect: Connect, held: HeldServer) -> None:
    client = connect(held.url)
    first = client.call("first")
    until(lambda: held.requests, "the first call to take the connection")
    assert verdict(client.call("second", timeout_ms=100)) == NOT_SENT

    held.release.set()
    first.result(PATIENCE)
    client.call("third").result(PATIENCE)
    assert [request.path.split("/")[3] for request in held.requests] == ["first", "third"]


@pytest.mark.usefixtures("one_connection")
def test_the_router_gets_only_the_time_that_is_left(connect: Connect, held: HeldServer) -> None:
    client = connect(held.url)
    client.call("first")
    until(lambda: held.requests, "the first call to take the connection")
    waiting = [client.call("second", timeout_ms=LONG_MS), client.start("result", "some-call", wait=20)]
    # The other two wait for as long as this call takes to run out of time.
    assert verdict(client.call("clock", timeout_ms=SHORT_MS)) == NOT_SENT

    held.release.set()
    for request in waiting:
        request.result(PATIENCE)
    by_method = {request.method: request for request in held.requests[1:]}
    assert 0 < int(by_method["POST"].headers["x-skill-timeout-ms"]) < LONG_MS
    assert int(by_method["GET"].query()["wait_ms"]) < 20_000


@pytest.mark.usefixtures("short_grace", "one_connection")
def test_a_call_that_is_given_up_frees_its_connection(connect: Connect, held: HeldServer) -> None:
    client = connect(held.url)
    assert verdict(client.call("first", timeout_ms=SHORT_MS)) == UNKNOWN
    held.release.set()
    assert client.call("second").result(PATIENCE).result == 1


@pytest.mark.usefixtures("short_grace")
def test_there_are_defaults_and_they_are_not_sent(
    connect: Connect, held: HeldServer, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(_requests, "CALL_TIMEOUT_S", 1.0)
    monkeypatch.setattr(_requests, "OTHER_TIMEOUT_S", 1.0)
    client = connect(held.url)
    requests = [client.call("any"), client.start("approvals")]
    assert [verdict(request) for request in requests] == [UNKNOWN] * 2
    until(lambda: len(held.requests) == 2, "both requests to be noted")
    assert not any("x-skill-timeout-ms" in request.headers for request in held.requests)


def test_a_header_that_cannot_be_sent_has_not_run(connect: Connect, held: HeldServer) -> None:
    request = connect(held.url, token="secret\n").call("any")
    assert verdict(request) == ("invalid_parameters", "no", False)
    assert "secret" not in str(error_of(request))


def test_a_default_timeout_must_be_above_zero(connect: Connect, held: HeldServer) -> None:
    with pytest.raises(ValueError, match="default_timeout_ms"):
        connect(held.url, default_timeout_ms=0)
