import json
import shutil
import sys
import uuid

import pytest
from harness import EVERYTHING, HERE, dev, until


@pytest.fixture(scope="session")
def router(tmp_path_factory):
    folder = shutil.copytree(HERE / "skills", tmp_path_factory.mktemp("router") / "skills")
    conformance = {"command": sys.executable, "args": [str(HERE / "conformance_server.py")]}
    (folder / "mcp.json").write_text(json.dumps({"mcpServers": {"default": conformance, "everything": EVERYTHING}}))
    with dev(folder) as router:
        skills = ("weather.get", "lab.count", "default.test_simple_text", "everything.get-tiny-image")
        until(lambda: router.serves(*skills), "the skills", patience=60)
        until(lambda: router.call("weather.coast", "{}")["meta"].get("path") == "degraded", "a health check")
        yield router


class Mark:
    """The files by which a test follows and ends one call of `lab.hold`."""

    def __init__(self, folder):
        self.path = folder / uuid.uuid4().hex
        self.name = str(self.path)

    def wait_for(self, event):
        file = self.path.with_suffix(f".{event}")
        until(file.exists, f"the skill to have {event}")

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
