"""An HTTP server for Skillway to talk to: a skill's backend, a webhook's target, an issuer or a model."""

import json
import ssl
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from .certificates import Identity


@dataclass
class Request:
    path: str
    # The names are in lower case.
    headers: dict[str, str]
    body: bytes
    # What it was answered with, once it has been.
    status: int | None = None
    method: str = "GET"

    def json(self) -> Any:
        return json.loads(self.body)

    def query(self) -> dict[str, str]:
        return dict(parse_qsl(urlsplit(self.path).query))


@dataclass(frozen=True)
class Response:
    """A body of bytes is sent as it is, and any other as JSON."""

    body: object = b""
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)


class _Handler(BaseHTTPRequestHandler):
    server: "WebServer"
    protocol_version = "HTTP/1.1"
    # The head and the body are written apart, and the second would wait for the first's acknowledgement.
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self.rfile.read(int(headers.get("content-length", 0)))
        request = Request(self.path, headers, body, method=self.command)
        if self.server.keeps_requests:
            self.server.requests.append(request)
        response = self.server.answer(request)
        request.status = response.status
        self._send(response)

    do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

    def _send(self, response: Response) -> None:
        self.send_response(response.status)
        if isinstance(response.body, bytes):
            body = response.body
        else:
            body = json.dumps(response.body).encode()
            self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        for name, value in response.headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


class WebServer(ThreadingHTTPServer):
    """Serves `answer` at `url` until the end of its block, and keeps what it is sent in `requests`.

    With an `identity`, it serves https.
    """

    request_queue_size = 128

    def __init__(
        self,
        answer: Callable[[Request], Response] = lambda _: Response(),
        *,
        keeps_requests: bool = True,
        identity: Identity | None = None,
    ) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer = answer
        self.keeps_requests = keeps_requests
        self.requests: list[Request] = []
        self.address = f"127.0.0.1:{self.server_port}"
        self.url = f"{'https' if identity else 'http'}://{self.address}"
        if identity:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(identity.cert, identity.key)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.05}, daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


def failing_at_first(failures: int, status: int) -> Callable[[Request], Response]:
    """An answer that has this status so many times, and is an empty 200 from then on."""
    statuses = iter([status] * failures)
    return lambda _: Response(status=next(statuses, 200))
