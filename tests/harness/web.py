"""HTTP clients."""

import ssl
from contextlib import closing
from http.client import HTTPConnection

import httpx

from .waiting import PATIENCE

NO_ANSWER = 599


class _ConnectionPerRequest(httpx.BaseTransport):
    """Sends all of a request before it reads, as simple clients do. A socket's errors are raised as they are.

    httpx's own transport would hide that a server closed the connection while it was still being sent the body.
    """

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        timeout = request.extensions["timeout"]["read"]
        headers = {name.decode(): value for name, value in request.headers.raw}
        with closing(HTTPConnection(request.url.host, request.url.port, timeout=timeout)) as connection:
            connection.request(request.method, request.url.raw_path.decode(), request.read(), headers)
            response = connection.getresponse()
            return httpx.Response(response.status, headers=response.getheaders(), content=response.read())


def http_client(base_url: str = "", *, tls: ssl.SSLContext | None = None, keep_alive: bool = True) -> httpx.Client:
    return httpx.Client(
        base_url=base_url,
        # A context that trusts nobody, since loading the system's authorities is slow and none of them is needed.
        verify=tls or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
        transport=None if keep_alive else _ConnectionPerRequest(),
        timeout=PATIENCE,
        trust_env=False,
    )


def try_get(url: str, *, tls: ssl.SSLContext | None = None, **query: str) -> httpx.Response:
    """The response, or one with the status `NO_ANSWER` if nothing listens yet."""
    with http_client(tls=tls) as client:
        try:
            return client.get(url, params=query or None)
        except httpx.TransportError:
            return httpx.Response(NO_ANSWER)
