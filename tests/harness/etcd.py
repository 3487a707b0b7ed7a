"""Starting etcd, and reading or changing what it holds."""

import base64
import shutil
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
        self._data = processes.folder / name
        command: list[Word] = ["etcd", "--data-dir", self._data, *etcd_flags]
        command += ["--listen-client-urls", self.url, "--advertise-client-urls", self.url]
        command += ["--listen-peer-urls", f"http://{free_address()}"]
        tls = None
        if ca:
            identity = ca.issue(name, LOOPBACK)
            command += ["--cert-file", identity.cert, "--key-file", identity.key]
            self.flags += ["--etcd-ca", ca.file]
            tls = ca.context(identity)

        def start() -> None:
            self.process = processes.start(name, *command)
            self.process.until(lambda: try_get(f"{self.url}/health", tls=tls).is_success, "etcd to be healthy")

        self._start = start
        start()
        self.http = processes.enter_context(http_client(self.url, tls=tls))

    def restart_empty(self) -> None:
        self.process.kill_and_wait()
        shutil.rmtree(self._data)
        self._start()

    def request(self, path: str, **body: object) -> Any:
        """One of the JSON API, such as `kv/range`, which must succeed."""
        return self.http.post(f"/v3/{path}", json=body).raise_for_status().json()

    def keys(self, prefix: str) -> list[str]:
        found = self.request("kv/range", key=to_base64(prefix), range_end=to_base64(prefix + "~"), keys_only=True)
        return [from_base64(entry["key"]) for entry in found.get("kvs", [])]

    def value(self, key: str) -> str:
        (entry,) = self.request("kv/range", key=to_base64(key))["kvs"]
        return from_base64(entry["value"])
