import json
import shutil
import sys
import uuid

import pytest

from harness.callers import callers, key_of
from harness.files import write_files
from harness.paths import NODE_MODULES
from harness.waiting import until
from mcp_support import EVERYTHING, HERE, NODE, SHORT_PATIENCE, serving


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


SHOP_CONFIG = callers(
    agent="",
    stranger="",
    delegate="acts_for_users = true",
    forecaster='skills = ["weather.*"]',
    manager='scopes = ["refunds:approve"]',
)
SHOP_CONFIG += """
[skills."warehouse.*"]
max_result_bytes = 4000

[skills."files.*"]
max_result_bytes = 4000
"""


@pytest.fixture(scope="session")
def documents(session_processes):
    """The folder that the shop's wrapped file server may read."""
    folder = session_processes.folder / "documents"
    folder.mkdir()
    return folder


@pytest.fixture(scope="session")
def shop(session_processes, documents):
    """A router with callers, whose skills wait, fail halfway or give too much. Its own client is `agent`."""
    folder = shutil.copytree(HERE / "shop_skills", session_processes.folder / "shop_skills")
    shutil.copy(HERE / "skills/lab.py", folder)
    file_server = NODE_MODULES / "@modelcontextprotocol/server-filesystem/dist/index.js"
    servers = {
        "warehouse": {"command": sys.executable, "args": [str(HERE / "warehouse_server.py")]},
        "files": {"command": NODE, "args": [str(file_server), str(documents)]},
    }
    write_files(folder, {"mcp.json": {"mcpServers": servers}})
    with serving(session_processes, folder, config=SHOP_CONFIG, token=key_of("agent")) as router:
        skills = ("shop.items", "lab.hold", "warehouse.items", "files.read_text_file")
        until(lambda: router.serves(*skills), "the skills", patience=60)
        yield router


class Mark:
    """The files by which a test follows and ends one call of `lab.hold`, or of a skill of the shop."""

    def __init__(self, folder):
        self.path = folder / uuid.uuid4().hex
        self.name = str(self.path)

    def wait_for(self, event):
        file = self.path.with_suffix(f".{event}")
        until(file.exists, f"the skill to have {event}", patience=SHORT_PATIENCE)

    def starts(self):
        file = self.path.with_suffix(".begun")
        return len(file.read_text().splitlines()) if file.exists() else 0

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
