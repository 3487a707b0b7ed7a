"""Starting etcd, and reading or changing what it holds."""

import base64
from typing import Any

from .certificates import LOOPBACK, Authority
from .ports import free_address
from .processes import Processes, Word
from .web import http_client, try_get


def to_base64(text: str) -> str:
    """Keys and values take this form in etcd's JSON API."""
    return base64.b64encode(text.encode()).decode()


def from_base64(encoded: str) -> str:
    return base64.b64decode(encoded).decode()


class Etcd:
    """A healthy etcd of one member, which serves TLS if it is given a `ca`. `flags` lead a router or worker to it."""

    def __init__(self, processes: Processes, *etcd_flags: Word, ca: Authority | None = None) -> None:
        name = processes.unused_name("etcd")
        self.url = f"{'https' if ca else 'http'}://{free_address()}"
        self.flags: list[Word] = ["--etcd", self.url]
        command: list[Word] = ["etcd", "--data-dir", processes.folder / name, *etcd_flags]
        command += ["--listen-client-urls", self.url, "--advertise-client-urls", self.url]
        command += ["--listen-peer-urls", f"http://{free_address()}"]
        tls = None
        if ca:
            identity = ca.issue(name, LOOPBACK)
            command += ["--cert-file", identity.cert, "--key-file", identity.key]
            self.flags += ["--etcd-ca", ca.file]
            tls = ca.context(identity)

        self.process = processes.start(name, *command)
        self.process.until(lambda: try_get(f"{self.url}/health", tls=tls).is_success, "etcd to be healthy")
        self.http = processes.enter_context(http_client(self.url, tls=tls))

    def request(self, path: str, **body: object) -> Any:
        """One of the JSON API, such as `kv/range`, which must succeed."""
        return self.http.post(f"/v3/{path}", json=body).raise_for_status().json()
