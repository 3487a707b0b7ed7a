"""Starting a router."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .callers import key_variables
from .certificates import Authority
from .client import RouterClient
from .files import json_lines, write_atomically
from .paths import skillway_binary
from .processes import Process, Processes, Variables, Word

_RELOAD_VERDICT = re.compile(r"(?:reloaded |keeping the old configuration: ).*\n")


class Router(RouterClient):
    """`skillway router`, or `skillway dev` on the folder `dev`, and a client of it. It listens once this returns.

    `config` is the text of its config file. The keys of those that `callers.callers` put there are set for it.
    `launcher` is a command that runs it, such as `prlimit`. The last four settings are the client's.
    """

    def __init__(
        self,
        processes: Processes,
        *flags: Word,
        dev: Path | None = None,
        workers: Sequence[Process] = (),
        config: str | None = None,
        log_calls: bool = False,
        listen: str = "127.0.0.1:0",
        env: Variables | None = None,
        launcher: Sequence[Word] = (),
        binary: Path | None = None,
        name: str = "router",
        token: str | None = None,
        ca: Authority | None = None,
        keep_alive: bool = True,
        mcp_revision: str | None = None,
    ) -> None:
        self.processes = processes
        self._name = processes.unused_name(name)
        self.config_file = processes.folder / f"{self._name}.toml"
        self.call_log = processes.folder / f"{self._name}.jsonl"
        self._env = {**key_variables(config or ""), **(env or {})}

        subcommand: list[Word] = ["dev", dev] if dev else ["router"]
        self._command = [*launcher, binary or skillway_binary(), *subcommand, "--listen", listen, *flags]
        for worker in workers:
            self._command += ["--worker", worker.address()]
        if config is not None:
            self.config_file.write_text(config)
            self._command += ["--config", self.config_file]
        if log_calls:
            self._command += ["--call-log", self.call_log]

        super().__init__(self._start(), token=token, ca=ca, keep_alive=keep_alive, mcp_revision=mcp_revision)
        processes.callback(self.http.close)

    def _start(self) -> str:
        self.process = self.processes.start(self._name, *self._command, env=self._env)
        scheme, port = self.process.wait_for_log(r"router listening on (\w+)://[\d.]+:(\d+)\s").groups()
        return f"{scheme}://127.0.0.1:{port}"

    def start_again(self) -> None:
        """After its process has ended."""
        url = self._start()
        assert url == self.url, "only a router that was given its port comes back on it"

    def reload(self, config: str) -> str:
        """Replaces the config file, and returns the line in which the router says what it made of it."""

        def verdicts() -> list[str]:
            return _RELOAD_VERDICT.findall(self.process.log.read_text())

        earlier = len(verdicts())
        write_atomically(self.config_file, config)
        return self.process.until(lambda: verdicts()[earlier:], "the config file to be read")[0]

    def logged_calls(self) -> list[Any]:
        return json_lines(self.call_log)
