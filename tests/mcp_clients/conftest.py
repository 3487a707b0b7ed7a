import json
import shutil
import sys
import uuid

import pytest

from harness.waiting import until
from mcp_support import EVERYTHING, HERE, SHORT_PATIENCE, serving


@pytest.fixture(scope="session")
def router(session_processes):
    folder = shutil.copytree(HERE / "skills", session_processes.folder / "skills")
    conformance = {"command": sys.executable, "args": [str(HERE / "conformance_server.py")]}
    (folder / "mcp.json").write_text(json.dumps({"mcpServers": {"default": conformance, "everything": EVERYTHING}}))
    with serving(session_processes, folder) as router:
        skills = ("weather.get", "lab.count", "default.test_simple_text", "everything.get-tiny-image")
        until(lambda: router.serves(*skills), "the skills", patience=60)

        def is_degraded():
            return router.call("weather.coast")["meta"].get("path") == "degraded"

        until(is_degraded, "a health check", patience=SHORT_PATIENCE)
        yield router


class Mark:
    """The files by which a test follows and ends one call of `lab.hold`."""

    def __init__(self, folder):
        self.path = folder / uuid.uuid4().hex
        self.name = str(self.path)

    def wait_for(self, event):
        file = self.path.with_suffix(f".{event}")
        until(file.exists, f"the skill to have {event}", patience=SHORT_PATIENCE)

    def starts(self):
        return len(self.path.with_suffix(".begun").read_text().splitlines())

    def release(self):
        self.path.with_suffix(".go").touch()


@pytest.fixture
def marks(tmp_path):
    both = Mark(tmp_path), Mark(tmp_path)
    yield both
    for mark in both:
        mark.release()


@pytest.fixture
def mark(marks):
    return marks[0]
