"""What `skillway dev` says of each save, and how many versions a sitting of edits uses up."""

import json
import re

import pytest

from harness.cli import run_skillway
from harness.files import write_atomically
from harness.processes import run
from harness.router import Router


def source(parameters, name="price", body="return 1"):
    return f"from skillway import skill\n\n@skill(effect='read')\ndef {name}({parameters}) -> int:\n    {body}\n"


class Project:
    """A folder with one Python file, which is in a subfolder of its repository."""

    def __init__(self, processes):
        self.processes = processes
        self.folder = processes.folder / "repository/skills"
        self.folder.mkdir(parents=True)
        self.file = self.folder / "shop.py"
        self.file.write_text(source("item: str"))

    def start_dev(self, env=None):
        self.router = Router(self.processes, dev=self.folder, env=env)
        self.router.process.wait_for_log(r"serving default\.")

    def save(self, text):
        """The one line that `dev` prints for it."""

        def lines():
            return re.findall(r"^(?:reloaded|error:) .*(?=\n)", self.router.process.log.read_text(), re.MULTILINE)

        earlier = len(lines())
        write_atomically(self.file, text)
        (line,) = self.router.process.until(lambda: lines()[earlier:], "a line about the save")
        return line

    def versions(self):
        skills = json.loads((self.folder / "skills.lock").read_text())["skills"]
        return {name: sorted(history["versions"].values()) for name, history in skills.items()}

    def lock(self):
        run_skillway("lock", self.folder)

    def commit(self):
        repository = self.folder.parent
        run("git", "init", "--quiet", cwd=repository)
        run("git", "add", "skills/shop.py", "skills/skills.lock", cwd=repository)
        author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        run("git", *author, "commit", "--quiet", "--message", "Save", cwd=repository)


@pytest.fixture
def project(processes):
    return Project(processes)


def test_a_new_skill_stays_at_its_first_version_and_each_save_gets_one_line(project):
    project.start_dev()

    line = project.save(source("item: str, count: int", body="return count"))
    assert line == "reloaded shop.py: changed default.price 1.0.0 (arguments.count: is now required)"
    assert project.router.call("price", {"item": "tea", "count": 3})["result"] == 3

    line = project.save(source("item: str, count: int", body="return (("))
    assert line.startswith("error: shop.py: line 5: SyntaxError"), line
    assert project.router.call("price", {"item": "tea", "count": 3})["result"] == 3

    line = project.save(source("item: str, count: int", body="return 2 * count"))
    assert line == "reloaded shop.py: no contract changed"
    assert project.router.call("price", {"item": "tea", "count": 3})["result"] == 6
    assert project.versions() == {"default.price": ["1.0.0"]}

    line = project.save(source("item: str", name="cost"))
    assert line == "reloaded shop.py: added default.cost 1.0.0, removed default.price 1.0.0"
    assert project.versions() == {"default.cost": ["1.0.0"]}


def test_edits_are_one_step_from_the_committed_version_across_restarts(project):
    project.lock()
    project.commit()
    committed = (project.folder / "skills.lock").read_text()
    project.start_dev()

    assert "default.price 1.0.0 to 2.0.0" in project.save(source("item: str, count: int"))
    assert "2.0.0 to 1.1.0 (arguments.count: " in project.save(source("item: str, count: int = 1"))
    assert project.router.call("price", {"item": "tea"})["meta"]["version"] == "1.1.0"
    assert "1.1.0 to 1.0.0" in project.save(source("item: str"))
    assert (project.folder / "skills.lock").read_text() == committed

    project.save(source("item: str, count: int = 1"))
    project.router.process.stop()
    project.start_dev()
    project.save(source("item: str, count: int = 1, gift: bool = False"))
    assert project.versions() == {"default.price": ["1.0.0", "1.1.0"]}
    run_skillway("lock", project.folder, "--check")

    project.commit()
    project.save(source("item: str, count: int = 1, gift: bool = False, note: str = ''"))
    assert project.versions() == {"default.price": ["1.0.0", "1.1.0", "1.2.0"]}


def test_without_git_the_versions_that_dev_found_are_kept(project):
    project.lock()
    project.start_dev()
    project.save(source("item: str, count: int"))
    project.save(source("item: str, count: int, gift: bool"))
    assert project.versions() == {"default.price": ["1.0.0", "2.0.0"]}


def test_when_git_fails_no_version_is_given_to_other_content(project):
    project.start_dev(env={"GIT_DIR": "/nonexistent"})
    project.commit()
    project.save(source("item: str, count: int"))
    assert project.versions() == {"default.price": ["1.0.0", "2.0.0"]}


def test_a_contract_that_a_save_makes_unsound_leaves_the_old_one_serving(project):
    project.start_dev()
    for timeout_ms in [-4, "'soon'"]:
        line = project.save(source("item: str", body="return 2").replace("'read'", f"'read', timeout_ms={timeout_ms}"))
        assert line.startswith("error: shop.py: ") and "timeout_ms" in line, line
        assert project.router.call("price", {"item": "tea"})["result"] == 1
    assert project.save(source("item: str", body="return 3")) == "reloaded shop.py: no contract changed"


def test_a_server_that_is_still_starting_does_not_silence_saves(project):
    (project.folder / "mcp.json").write_text('{"mcpServers": {"slow": {"command": "sleep", "args": ["100"]}}}')
    project.start_dev()
    assert "arguments.count" in project.save(source("item: str, count: int"))
