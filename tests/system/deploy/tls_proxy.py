"""Ends TLS in front of a plain server, and keeps what came of each handshake."""

import select
import socket
import ssl
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit

# More than a TLS record, so that a read leaves nothing in a buffer that select cannot see.
READ_BYTES = 65536


def relay(one, other):
    """Until either side closes."""
    peers = {one: other, other: one}
    while True:
        readable, _, _ = select.select(peers, [], [])
        for source in readable:
            data = source.recv(READ_BYTES)
            if not data:
                return
            peers[source].sendall(data)


class _Handler(BaseRequestHandler):
    def handle(self):
        try:
            client = self.server.context.wrap_socket(self.request, server_side=True)
        except OSError as error:
            self.server.failed_handshakes.append(error)
            return
        with client, socket.create_connection(self.server.upstream) as upstream, suppress(OSError):
            relay(client, upstream)


class TlsProxy(ThreadingTCPServer):
    """Serves at `url` until the end of its block. With a `client_ca`, it requires a certificate from that authority.

    `alpn` is the protocol that the server at `upstream_url` speaks, such as `h2`.
    """

    daemon_threads = True

    def __init__(self, upstream_url, alpn, identity, client_ca=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"https://127.0.0.1:{self.server_address[1]}"
        self.upstream = ("127.0.0.1", urlsplit(upstream_url).port)
        self.failed_handshakes = []
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.load_cert_chain(identity.cert, identity.key)
        self.context.set_alpn_protocols([alpn])
        if client_ca:
            self.context.verify_mode = ssl.CERT_REQUIRED
            self.context.load_verify_locations(client_ca.file)
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.05}, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
