"""An HTTP/1.1 client that is cheap enough to share its cores with what it measures, which httpx is not."""

import asyncio
import re
import time
from dataclasses import dataclass
from typing import cast

from harness.callers import bearer, key_of

# Longer than the default deadline of a call, so that the router is the first to give up.
PATIENCE_SECONDS = 35
# Enough for any error. The rest of a body is only counted.
KEPT_BYTES = 16384
NO_REPLY = 0

_CONTENT_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)")


@dataclass(frozen=True)
class Reply:
    """Its times are from `time.monotonic`, which all processes share."""

    sent: float
    ended: float
    status: int
    # With the status NO_REPLY, it says why there was none.
    body: bytes

    @property
    def is_ok(self) -> bool:
        return self.status == 200

    @property
    def seconds(self) -> float:
        return self.ended - self.sent


def call_request(skill: str, arguments: bytes = b"{}", caller: str | None = None) -> bytes:
    headers = {"host": "127.0.0.1", "content-type": "application/json", "content-length": str(len(arguments))}
    if caller:
        headers |= bearer(key_of(caller))
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"POST /v1/skills/{skill}/call HTTP/1.1\r\n{lines}\r\n".encode() + arguments


def get_request(path: str) -> bytes:
    return f"GET {path} HTTP/1.1\r\nhost: 127.0.0.1\r\n\r\n".encode()


class _Connection(asyncio.Protocol):
    def __init__(self) -> None:
        self._answer: asyncio.Future[tuple[int, bytes]] | None = None
        self._head = b""
        self._received = b""
        self._bytes_to_come = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    async def exchange(self, request: bytes) -> tuple[int, bytes]:
        loop = asyncio.get_running_loop()
        self._answer = loop.create_future()
        self._head = b""
        self._received = b""
        self.transport.write(request)
        timer = loop.call_later(PATIENCE_SECONDS, self._give_up, b"no reply in time")
        try:
            return await self._answer
        finally:
            timer.cancel()

    def data_received(self, data: bytes) -> None:
        if self._head:
            self._received += data[: max(0, KEPT_BYTES - len(self._received))]
            self._bytes_to_come -= len(data)
        else:
            self._received += data
            head, blank_line, body = self._received.partition(b"\r\n\r\n")
            if not blank_line:
                return
            self._head = head.lower()
            length = _CONTENT_LENGTH.search(self._head)
            if not length:
                self._give_up(b"no content-length")
                return
            self._received = body[:KEPT_BYTES]
            self._bytes_to_come = int(length[1]) - len(body)

        if self._bytes_to_come == 0:
            self._finish(int(self._head.split(maxsplit=2)[1]), self._received)
            # A refusal can come before the whole request has left.
            if b"\r\nconnection: close" in self._head or self.transport.get_write_buffer_size():
                self.transport.abort()

    def connection_lost(self, error: Exception | None) -> None:
        self._finish(NO_REPLY, b"connection lost")

    def _give_up(self, reason: bytes) -> None:
        self._finish(NO_REPLY, reason)
        self.transport.abort()

    def _finish(self, status: int, body: bytes) -> None:
        if self._answer and not self._answer.done():
            self._answer.set_result((status, body))


class Client:
    """It opens a connection whenever none is idle, so a request never waits for an earlier one."""

    def __init__(self, port: int) -> None:
        self._port = port
        self._idle: list[_Connection] = []

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        for connection in self._idle:
            connection.transport.close()

    async def connect_ahead(self, connections: int) -> None:
        for _ in range(connections):
            self._idle.append(await self._connect())

    async def send(self, request: bytes) -> Reply:
        sent = time.monotonic()
        try:
            connection = self._take_idle() or await self._connect()
        except OSError:
            return Reply(sent, time.monotonic(), NO_REPLY, b"no connection")
        status, body = await connection.exchange(request)
        self._idle.append(connection)
        return Reply(sent, time.monotonic(), status, body)

    def _take_idle(self) -> _Connection | None:
        while self._idle:
            connection = self._idle.pop()
            if not connection.transport.is_closing():
                return connection
        return None

    async def _connect(self) -> _Connection:
        _, connection = await asyncio.get_running_loop().create_connection(_Connection, "127.0.0.1", self._port)
        return connection
