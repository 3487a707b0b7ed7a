"""A load balancer for MCP over HTTP. As a real one does, it streams replies and passes a hang-up on."""

import itertools
import json
import select
import threading
from collections import defaultdict
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Balancer(ThreadingHTTPServer):
    """Serves at `url` until the end of its block.

    Each MCP method goes round the routers by itself. With one turn for all requests, a client that sends an even
    number of them for each attempt would send every attempt to the same router.
    """

    def __init__(self, routers):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.url = f"http://127.0.0.1:{self.server_port}"
        # The method and the router of each request that has been passed on.
        self.sent = []
        self.turns = defaultdict(lambda: itertools.cycle(routers))
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.05}, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def routers_of(self, method):
        return [router for sent_method, router in self.sent if sent_method == method]


class _Relay(BaseHTTPRequestHandler):
    """Takes one request on each connection, so the reply needs no parsing."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        method = json.loads(body).get("method") if body else None
        router = next(self.server.turns[method])

        del self.headers["connection"]
        self.headers["connection"] = "close"
        lines = [self.requestline, *(f"{name}: {value}" for name, value in self.headers.items())]
        with router.connect() as upstream:
            upstream.sendall("\r\n".join(lines).encode() + b"\r\n\r\n" + body)
            self.server.sent.append((method, router))
            with suppress(ConnectionError):
                self._relay_until_either_closes(upstream)

    do_GET = do_POST

    def _relay_until_either_closes(self, upstream):
        while True:
            readable, _, _ = select.select([self.connection, upstream], [], [])
            # The client has sent its whole request, so all that can come from it is the end.
            if self.connection in readable:
                return
            chunk = upstream.recv(65536)
            if not chunk:
                return
            self.connection.sendall(chunk)
