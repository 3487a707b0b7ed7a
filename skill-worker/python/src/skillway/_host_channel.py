"""Serves a worker to the host that started it, over a socket that it has inherited.

`host/src/child/channel/frame.rs` states the format.
"""

import asyncio
import os
import socket
import struct
import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, cast

from ._intake import Intake
from ._wire import message
from ._worker import PROGRESS_BACKLOG, Refused, Running, Worker, progress_report, response_of

# The kind, the id of the request, and the length of the body.
_HEAD = struct.Struct("<BQI")
_DESCRIBE = 1
_PROBE = 2
_INVOKE = 3
_INVOKE_WITH_PROGRESS = 4
_CANCEL = 5
_HELLO = 6
_ANSWER = 7
_PROGRESS = 8
_GOODBYE = 9

# An answer of this size waits for its turn, so that probes and small calls pass a queue of them.
_LARGE_BYTES = 64 << 10
_READ_BYTES = 256 << 10


def offered_socket() -> socket.socket | None:
    """The host's socket, unless there is no host, or a launcher between has not passed the socket on."""
    descriptor = os.environ.pop("SKILLWAY_CHANNEL_V1", None)
    try:
        return socket.socket(fileno=int(descriptor)) if descriptor else None
    except OSError:
        return None


class HostChannel(asyncio.BufferedProtocol):
    def __init__(self, worker: Worker, to_host: socket.socket) -> None:
        """It must be made on the event loop."""
        self._worker = worker
        self._socket = to_host
        # A forked process would keep the host from seeing that this one has ended.
        os.register_at_fork(after_in_child=to_host.close)
        self._loop = asyncio.get_running_loop()
        self._chunk = memoryview(bytearray(_READ_BYTES))
        self._input = bytearray()
        self._intake = Intake(self._loop)
        self._unanswered: dict[int, Running] = {}
        self._closed = asyncio.Event()

    async def start(self) -> None:
        await self._loop.create_unix_connection(lambda: self, sock=self._socket)

    async def stop(self, patience_s: float) -> None:
        deadline = self._loop.time() + patience_s
        if self._unanswered:
            await asyncio.wait([call.answer for call in self._unanswered.values()], timeout=patience_s)
        self._intake.clear()
        # A goodbye promises that no call without an answer has started.
        self._output.close(last=None if self._unanswered else _HEAD.pack(_GOODBYE, 0, 0))
        timer = self._loop.call_at(deadline, self._closed.set)
        await self._closed.wait()
        timer.cancel()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._output = _Output(cast(asyncio.Transport, transport), self._loop)
        self._output.send(_HELLO, 0, b"")

    def connection_lost(self, error: Exception | None) -> None:
        self._intake.clear()
        for call in self._unanswered.values():
            call.cancel()
        self._closed.set()
        self._worker.terminate()

    def pause_writing(self) -> None:
        self._output.is_backed_up = True

    def resume_writing(self) -> None:
        self._output.is_backed_up = False
        self._output.flush_soon()

    def get_buffer(self, size_hint: int) -> memoryview:
        return self._chunk

    def buffer_updated(self, size: int) -> None:
        received = self._input
        received += self._chunk[:size]
        while len(received) >= _HEAD.size:
            kind, request_id, length = _HEAD.unpack_from(received)
            end = _HEAD.size + length
            if len(received) < end:
                break
            body = bytes(memoryview(received)[_HEAD.size : end])
            del received[:end]
            self._handle(kind, request_id, body)
        self._intake.start_waiting()

    def _handle(self, kind: int, request_id: int, body: bytes) -> None:
        if kind == _INVOKE:
            self._intake.add(request_id, partial(self._invoke, request_id, body, None))
        elif kind == _INVOKE_WITH_PROGRESS:
            self._intake.add(request_id, partial(self._invoke, request_id, body, self._reporter(request_id)))
        elif kind == _CANCEL and request_id in self._unanswered:
            self._unanswered.pop(request_id).cancel()
        elif kind == _CANCEL:
            self._intake.withdraw(request_id)
        elif kind == _PROBE:
            self._answer(request_id, self._worker.probe(message("ProbeRequest").FromString(body)))
        elif kind == _DESCRIBE:
            self._answer(request_id, self._worker.describe())

    def _invoke(self, request_id: int, body: bytes, report: Callable[[float, float, str], None] | None) -> None:
        envelope = message("StreamRequest").FromString(body)
        trace = {name: value for name in ("traceparent", "tracestate") if (value := getattr(envelope, name))}
        # The host cancels the call when this time is up.
        time_left_s = envelope.timeout_ms / 1000 or None
        call = self._worker.invoke(envelope.request, trace, time_left_s, report)
        if isinstance(call, Refused):
            self._answer(request_id, call.response)
        else:
            self._unanswered[request_id] = call
            call.answer.add_done_callback(partial(self._finish, request_id))

    def _finish(self, request_id: int, ended: "asyncio.Task[Any]") -> None:
        if request_id in self._unanswered:
            self._answer(request_id, response_of(ended))
            del self._unanswered[request_id]

    def _answer(self, request_id: int, response: Any) -> None:
        self._output.send(_ANSWER, request_id, response.SerializeToString())

    def _reporter(self, request_id: int) -> Callable[[float, float, str], None]:
        backlog = threading.Semaphore(PROGRESS_BACKLOG)

        def send(interim: Any) -> None:
            backlog.release()
            if request_id in self._unanswered and not self._output.is_backed_up:
                self._output.send(_PROGRESS, request_id, interim.SerializeToString())

        def report(done: float, total: float, text: str) -> None:
            interim = progress_report(done, total, text)
            if backlog.acquire(blocking=False):
                self._loop.call_soon_threadsafe(send, interim)

        return report


class _Output:
    """Frames that are ready in the same turn of the event loop leave in one write."""

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self.is_backed_up = False
        self._transport = transport
        self._loop = loop
        self._small: list[bytes] = []
        self._large: deque[bytes] = deque()
        self._is_flush_due = False

    def send(self, kind: int, request_id: int, body: bytes) -> None:
        lane = self._small if len(body) < _LARGE_BYTES else self._large
        lane.append(_HEAD.pack(kind, request_id, len(body)) + body)
        self.flush_soon()

    def flush_soon(self) -> None:
        if not self._is_flush_due:
            self._is_flush_due = True
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        self._is_flush_due = False
        self._write(b"".join(self._small))
        self._small.clear()
        while self._large and not self.is_backed_up:
            self._write(self._large.popleft())

    def _write(self, frames: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(frames)

    def close(self, last: bytes | None) -> None:
        """Whatever waits is sent first."""
        self._write(b"".join([*self._small, *self._large, last or b""]))
        self._transport.close()
