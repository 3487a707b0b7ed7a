"""`permissions.paths`, and the example that uses it."""

import json
import os
import random
import shutil
from pathlib import Path, PurePath

import pytest

from harness.paths import ROOT
from harness.processes import run
from harness.router import Router
from harness.waiting import until
from harness.workers import PYTHON_WORKER, invoke, start_python_worker
from sdk_support import failure
from skillway import Client
from skillway._paths import Root

SKILLS = Path(__file__).with_name("confined_skills.py")


@pytest.fixture
def root(tmp_path):
    root = tmp_path / "private"
    (root / "sub").mkdir(parents=True)
    (root / "a.txt").write_text("inside")
    (tmp_path / "private-too").mkdir()
    for outside in ("secret.txt", "private-too/secret.txt"):
        (tmp_path / outside).write_text("outside")
    links = {
        "near": "sub/../a.txt",
        "whole": root / "a.txt",
        "sub/up": "..",
        "out": "../secret.txt",
        "far": tmp_path,
        "dangling": tmp_path / "new.txt",
        "loop": "loop",
        "masked": "loop/../out",
    }
    for link, target in links.items():
        (root / link).symlink_to(target)
    (tmp_path / "alias").symlink_to(root)
    return root


@pytest.fixture
def call(processes, root):
    address = start_python_worker(processes, SKILLS).address()
    return lambda skill, **arguments: invoke(address, skill, {"root": str(root)} | arguments)


def test_a_path_inside_arrives_unchanged_and_can_be_opened(call, root):
    for path in ("a.txt", "./sub/../a.txt", "near", "whole", "sub/up/a.txt", f"{root}/a.txt"):
        assert json.loads(call("t.read", path=path).result) == [path, "inside"]
    for spelling in ("alias", str(root.with_name("alias"))):
        for path in ("a.txt", f"{root}/a.txt", f"{root.parent}/alias/a.txt"):
            assert json.loads(call("t.read", path=path, root=spelling).result)[1] == "inside"


def test_a_path_that_leaves_is_refused_before_the_function_runs(call, root):
    dots = ["..", "../secret.txt", "sub/../../secret.txt", "../private/a.txt", "absent/../../secret.txt"]
    absolute = [f"{root.parent}/secret.txt", f"{root}-too/secret.txt", f"{root}/../secret.txt", str(root.parent)]
    links = ["out", "far/secret.txt", "dangling", "sub/up/..", "absent/../out", "loop/../out", "masked"]
    answers = [call("t.read", path=path) for path in dots + absolute + links]
    answers += [call("t.bad_default"), call("t.names", paths=["a.txt", "out"])]
    answers += [call("t.names", paths=["a.txt"], root=missing) for missing in (None, "", 7)]
    for answer in answers:
        assert (answer.error.code, answer.error.not_started, answer.error.fault) == ("permission_denied", True, False)
        assert "private" not in str(answer)
    for path in ("a\0", "a/" * 3000, 7, [["a.txt"]]):
        assert call("t.bad_default", path=path).error.code == "invalid_parameters"
    assert not (root.parent / "ran").exists()


def test_lists_and_absent_paths(call):
    assert json.loads(call("t.names", paths=["near", "new.txt"]).result) == ["a.txt", "new.txt"]
    assert json.loads(call("t.names").result) == []


def test_an_unplanned_error_does_not_show_the_root(call):
    assert call("t.read", path="absent").error.detail.endswith("'[root]/absent'")


def test_what_is_allowed_is_what_the_system_would_open(root):
    names = ["..", ".", "sub", "up", "a.txt", "near", "whole", "out", "far", "private", "loop", "masked", "absent"]
    chance = random.Random(1)
    for _ in range(5000):
        path = PurePath(*chance.choices(names, k=chance.randint(1, 5)))
        if place := Root(str(root)).resolve(path):
            assert Path(os.path.realpath(place)) == place and place.is_relative_to(root), path
            assert not os.path.exists(root / path) or place.samefile(root / path), path


@pytest.mark.parametrize(("paths", "said"), [({"pth": "root"}, "names pth"), ({"path": "path"}, "under injected")])
def test_a_declaration_that_would_protect_nothing_is_refused(tmp_path, paths, said):
    keys = {"injected": ["root"], "permissions": {"paths": paths}}
    (tmp_path / "s.py").write_text(f"from skillway import skill\n@skill(**{keys})\ndef f(path: str): ...\n")
    assert said in run(*PYTHON_WORKER, tmp_path / "s.py", status=1).stderr


def test_the_files_example(processes, tmp_path):
    folder = shutil.copytree(ROOT / "examples/files", tmp_path / "files")
    (folder / "notes/link").symlink_to("../files.py")
    (folder / "notes/picture").write_bytes(b"\xff\xfe")
    key = "a-key-for-the-notes-reader"
    router = Router(processes, "--config", folder / "router.toml", dev=folder, env={"NOTES_READER_KEY": key})
    with Client(router.address, token=key) as client:
        until(lambda: len(client.skills()) == 2)
        assert client.call("files.list").result == ["link", "picture", "welcome.txt"]
        assert client.call("files.read", {"path": "welcome.txt"}).result.startswith("Welcome")
        for path in ("../files.py", str(folder / "files.py"), "link"):
            error = failure(client, "files.read", {"path": path})
            assert (error.error, error.executed) == ("permission_denied", "no")
        for path, code in {"absent": "not_found", ".": "not_found", "picture": "not_text"}.items():
            assert failure(client, "files.read", {"path": path}).error == code
        own_root = {"path": "files.py", "allowed_root": str(folder)}
        assert failure(client, "files.read", own_root).error == "invalid_parameters"
    assert failure(Client(router.address), "files.list").error == "unauthenticated"
