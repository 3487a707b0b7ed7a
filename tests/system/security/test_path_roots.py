"""A path argument stays under its caller's root, whatever serves the skill."""

import json
import shutil
from urllib.parse import parse_qs, urlsplit

import pytest

from harness.callers import callers, key_of
from harness.cli import run_skillway
from harness.files import write_files
from harness.paths import NODE_MODULES, ROOT
from harness.router import Router
from harness.servers import Response, WebServer
from harness.workers import start_lab_worker
from security_support import contract, hidden

FILESYSTEM_SERVER = NODE_MODULES / ".bin/mcp-server-filesystem"
TEXT = {"type": "string"}
# The Python SDK, the MCP adapter, the HTTP adapter and the Rust SDK.
READERS = ["files.read", "disk.read_text_file", "web.read", "rust.read"]
LINKS = {"up": "..", "out.txt": "../theirs/secret.txt", "lost": "../theirs/new.txt", "in.txt": "sub/note.txt"}


def confined(skill, properties, paths, **keys):
    permissions = {"paths": dict.fromkeys(paths, "allowed_root")}
    return contract(skill, **hidden("allowed_root", **properties), permissions=permissions, **keys)


@pytest.fixture(scope="module")
def top(tmp_path_factory):
    """`mine` is the root. `mine-too` shares the start of its name."""
    top = tmp_path_factory.mktemp("tree")
    write_files(top, {"mine/sub/note.txt": "hello", "theirs/secret.txt": "private", "mine-too/a.txt": "private"})
    for link, target in (LINKS | {"whole": top / "theirs"}).items():
        (top / "mine" / link).symlink_to(target)
    return top


@pytest.fixture(scope="module")
def backend():
    with WebServer(lambda _: Response("hello")) as server:
        yield server


@pytest.fixture(scope="module")
def router(module_processes, tmp_path_factory, top, backend):
    folder = tmp_path_factory.mktemp("skills")
    shutil.copy(ROOT / "examples/files/files.py", folder)
    # The server itself would allow the whole tree.
    server = {"command": str(FILESYSTEM_SERVER), "args": [str(top)]}
    (folder / "mcp.json").write_text(json.dumps({"mcpServers": {"disk": server}}))
    generated = {"version": "0.0.0"}
    for it in [
        confined("disk.read_text_file", {"path": TEXT}, ["path"], **generated),
        confined("disk.read_multiple_files", {"paths": {"type": "array", "items": TEXT}}, ["paths"], **generated),
        confined("disk.write_file", {"path": TEXT, "content": TEXT}, ["path"], **generated),
        confined("disk.move_file", {"source": TEXT, "destination": TEXT}, ["source", "destination"], **generated),
        confined("web.read", {"path": TEXT}, ["path"], endpoints=[{"url": f"{backend.url}/read"}]),
    ]:
        (folder / f"{it['name']}.contract.json").write_text(json.dumps(it))
    roots = {name: f'inject = {{ allowed_root = "{top / name}" }}' for name in ["mine", "theirs"]}
    config = callers(**roots, rootless="", blank='inject = { allowed_root = "" }')
    rust = start_lab_worker(module_processes, [confined("rust.read", {"path": TEXT}, ["path"])])
    router = Router(module_processes, dev=folder, workers=[rust], config=config, log_calls=True)
    for skill in READERS:
        router.wait_until_callable(skill, {"path": "sub/note.txt"}, token=key_of("mine"))
    return router


@pytest.mark.parametrize("skill", READERS)
def test_a_path_that_stays_inside_is_served(router, top, skill):
    for path in ["./sub/../sub/note.txt", "in.txt", f"{top}/mine/sub/note.txt"]:
        reply = router.call(skill, {"path": path}, token=key_of("mine"))
        assert reply["ok"], (path, reply)
        assert skill == "rust.read" or "hello" in json.dumps(reply["result"])


@pytest.mark.parametrize("skill", READERS)
def test_a_path_that_leaves_is_refused_before_the_skill_runs(router, top, backend, skill):
    by_dots = ["..", "../theirs/secret.txt", "sub/../../theirs/secret.txt", "none/../../mine-too/a.txt"]
    absolute = [f"{top}/theirs/secret.txt", f"{top}/mine-too/a.txt", f"{top}/mine/../theirs/secret.txt"]
    by_link = ["out.txt", "up/theirs/secret.txt", "whole/secret.txt", "none/../out.txt", "lost"]
    requests = len(backend.requests)
    for path in by_dots + absolute + by_link:
        response = router.post_call(skill, {"path": path}, token=key_of("mine"))
        assert (response.status_code, response.json().get("executed")) == (403, "no"), path
        assert str(top) not in response.text
    assert len(backend.requests) == requests


@pytest.mark.parametrize("skill", READERS)
def test_each_caller_has_its_own_root_or_none(router, skill):
    outcomes = [
        router.outcome(skill, {"path": "secret.txt"}, token=key_of(it)) for it in ["theirs", "rootless", "blank"]
    ]
    assert outcomes == ["ok", "permission_denied", "permission_denied"]
    for path in ["a\0b", "a" * 5000]:
        assert router.outcome(skill, {"path": path}, token=key_of("mine")) == "invalid_parameters"


def test_every_path_of_a_wrapped_tool_is_held_and_nothing_changes_outside(router, top):
    def outcome(tool, **arguments):
        return router.outcome(f"disk.{tool}", arguments, door="mcp", token=key_of("mine"))

    refused = [
        outcome("write_file", path="lost", content="x"),
        outcome("write_file", path="whole/secret.txt", content="x"),
        outcome("move_file", source="sub/note.txt", destination="../theirs/moved.txt"),
        outcome("read_multiple_files", paths=["in.txt", "out.txt"]),
    ]
    assert refused == ["permission_denied"] * 4
    assert {file.name: file.read_text() for file in (top / "theirs").iterdir()} == {"secret.txt": "private"}
    assert outcome("write_file", path="new.txt", content="fresh") == "ok"
    assert (top / "mine/new.txt").read_text() == "fresh"


def test_an_http_source_is_sent_the_root_beside_the_path(router, top, backend):
    router.call("web.read", {"path": "sub/note.txt"}, token=key_of("mine"))
    assert parse_qs(urlsplit(backend.requests[-1].path).query) == {
        "path": ["sub/note.txt"],
        "allowed_root": [f"{top}/mine"],
    }


def test_the_files_example_runs_as_its_docstring_says(processes, tmp_path):
    folder = shutil.copytree(ROOT / "examples/files", tmp_path / "files")
    router = Router(
        processes,
        dev=folder,
        config=(folder / "router.toml").read_text(),
        log_calls=True,
        env={"NOTES_READER_KEY": "a-long-random-key"},
    )
    router.wait_until_callable("files.list", token="a-long-random-key")
    call = ["call", "--router", router.url, "--token", "a-long-random-key", "files.read"]
    first_line = (folder / "notes/welcome.txt").read_text().split("\n")[0]
    assert first_line in run_skillway(*call, '{"path": "welcome.txt"}').stdout
    refusal = run_skillway(*call, '{"path": "../router.toml"}', status=1)
    assert "permission_denied" in refusal.stdout + refusal.stderr


def test_adding_a_hidden_root_to_a_tool_is_not_reported_as_a_mistake(router):
    assert "write_file.contract.json" not in router.process.log.read_text()
