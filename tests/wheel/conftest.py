"""A new user's shell. scripts/test-wheel makes the environment that these tests need."""

import os
from pathlib import Path

import pytest

from harness.ports import free_address
from harness.processes import run


class Shell:
    """Its PATH has the wheel's command, but neither Rust nor a Python with the SDK: nothing is activated."""

    def __init__(self, processes):
        self.processes = processes
        self.folder = processes.folder / "work"
        self.folder.mkdir()
        commands = processes.folder / "commands"
        commands.mkdir()
        (commands / "skillway").symlink_to(Path(os.environ["SKILLWAY_WHEEL_ENVIRONMENT"]) / "bin/skillway")
        self.router = free_address()
        self.variables = {"PATH": f"{commands}:/usr/bin:/bin"}

    def run(self, command, status=0):
        """What it prints, on both streams."""
        # To `test`, that variable would mean a running fleet.
        router = {} if command.startswith("skillway test") else {"SKILLWAY_ROUTER": f"http://{self.router}"}
        script = f"exec 2>&1; {command}"
        return run("/bin/sh", "-c", script, cwd=self.folder, env=self.variables | router, status=status).stdout

    def start(self, command):
        variables = self.variables | {"SKILLWAY_LISTEN": self.router}
        name = command.split()[1]
        process = self.processes.start(name, "/bin/sh", "-c", f"exec {command}", cwd=self.folder, env=variables)
        process.address()
        return process


@pytest.fixture
def shell(processes):
    return Shell(processes)
