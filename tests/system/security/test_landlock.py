"""Children under `confine` reach only what is declared. This needs Linux 6.7 or later, with Landlock on."""

import json
import os
import sys

import pytest

import security_old_kernel
from harness.files import write_files
from harness.paths import NODE_MODULES, example_binary
from harness.router import Router
from harness.servers import Response, WebServer
from harness.waiting import until
from harness.workers import start_folder_worker
from security_support import contract

CARELESS = """
import os, socket, subprocess
from pathlib import Path
from skillway import skill

ACTIONS = {
    "read": lambda it: Path(it).read_bytes(),
    "list": os.listdir,
    "write": lambda it: Path(it).write_text("changed"),
    "truncate": lambda it: os.truncate(it, 0),
    "remove": os.remove,
    "cat": lambda it: subprocess.run(["cat", it], check=True, capture_output=True),
    "connect": lambda it: socket.create_connection(("127.0.0.1", int(it))).close(),
}

@skill(domain="DOMAIN")
def attempt(action: str, target: str) -> bool:
    try:
        ACTIONS[action](target)
    except (PermissionError, subprocess.CalledProcessError):
        return False
    return True
"""


def careless(domain, settings=None):
    files = {f"{domain}/{domain}.py": CARELESS.replace("DOMAIN", domain)}
    return files | ({f"{domain}/skills.toml": settings} if settings else {})


def may(router, domain, action, target):
    return router.call(f"{domain}.attempt", {"action": action, "target": str(target)})["result"]


@pytest.fixture(scope="module")
def top(module_processes):
    top = module_processes.folder
    write_files(top, {"shared/a.txt": "a", "out/b.txt": "b", "private/c.txt": "c"})
    (top / "shared/link").symlink_to(top / "private/c.txt")
    return top


@pytest.fixture(scope="module")
def router(module_processes, top):
    disk = {
        "command": str(NODE_MODULES / ".bin/mcp-server-filesystem"),
        "args": [str(top / name) for name in ["shared", "out", "private"]],
        "confine": {"read": [str(NODE_MODULES), "../../shared"], "write": ["../../out"], "network": False},
    }
    program = f"""
        [programs.lab]
        command = ["{example_binary("lab_worker")}"]
        env = {{ LAB_CONTRACTS = "lab.json", LAB_LEDGER = "../../private/ledger" }}
        confine = {{}}
    """
    files = careless("held", '[confine]\nread = ["../../shared"]\nwrite = ["../../out"]') | careless("free")
    files |= careless("offline", "confine.network = false") | {"held/in/deep.py": CARELESS.replace("DOMAIN", "deep")}
    files |= {"program/skills.toml": program, "program/lab.json": json.dumps([[contract("lab.note")]])}
    write_files(top / "skills", files | {"disk/mcp.json": json.dumps({"mcpServers": {"disk": disk}})})
    router = Router(module_processes, dev=top / "skills", config="", log_calls=True)
    for domain in ["held", "free", "offline", "deep"]:
        router.wait_until_callable(f"{domain}.attempt", {"action": "list", "target": "."})
    return router


@pytest.mark.parametrize("domain", ["held", "deep"])
def test_a_python_file_reads_and_writes_only_where_it_may(router, top, domain):
    allowed = [("read", "shared/a.txt"), ("cat", "shared/a.txt"), ("write", "out/new"), ("remove", "out/new")]
    refused = [(action, "private/c.txt") for action in ["read", "cat", "write", "truncate", "remove"]]
    refused += [("list", "private"), ("read", "shared/link"), ("write", "shared/a.txt"), ("read", "router.toml")]
    refused += [("write", "skills/held/skills.toml"), ("write", "skills/held/in/new")]
    assert [it for it in allowed + refused if may(router, domain, it[0], top / it[1])] == allowed
    assert (top / "private/c.txt").read_text() == "c"


def test_a_confined_child_cannot_read_its_workers_environment(router):
    assert not may(router, "held", "read", f"/proc/{router.process.pid}/environ")


def test_confining_one_child_confines_no_other(router, top):
    assert may(router, "free", "read", top / "private/c.txt")
    assert os.path.getsize(top / "skills/skills.lock") > 0


def test_network_false_stops_connections_and_the_child_still_serves(router):
    with WebServer() as server:
        assert [may(router, domain, "connect", server.server_port) for domain in ["held", "offline"]] == [True, False]


def test_a_program_is_confined(router, top):
    router.wait_until_callable("lab.note")
    assert "Permission denied" in router.call("lab.note", {"entry": "x"})["detail"]
    assert not (top / "private/ledger").exists()


def test_an_mcp_server_is_confined_more_tightly_than_it_confines_itself(router, top):
    router.wait_until_callable("disk.read_text_file", {"path": f"{top}/shared/a.txt"})
    assert router.call("disk.write_file", {"path": f"{top}/out/node.txt", "content": "x"})["ok"]
    assert "EACCES" in router.call("disk.read_text_file", {"path": f"{top}/private/c.txt"})["detail"]
    assert "EACCES" in router.call("disk.write_file", {"path": f"{top}/shared/a.txt", "content": "x"})["detail"]


def test_a_confinement_that_cannot_be_honoured_starts_nothing_and_says_why(processes, tmp_path):
    files = careless("missing", 'confine.read = ["nowhere"]') | careless("unknown", 'confine.reads = ["."]')
    files |= careless("misspelt", "[confin]") | careless("sound")
    with WebServer(lambda _: Response({}, status=404)) as server:
        servers = {
            "typo": {"command": "touch", "args": ["typo-ran"], "confin": {}},
            "remote": {"url": server.url, "confine": {}},
        }
        write_files(tmp_path / "skills", files | {"mcp.json": json.dumps({"mcpServers": servers})})
        router = Router(processes, dev=tmp_path / "skills", config="", log_calls=True)
        router.wait_until_callable("sound.attempt", {"action": "list", "target": "."})
        for why in ["nowhere, which does not exist", "unknown field `reads`", "unknown field `confin`"]:
            until(lambda why=why: why in router.get("/v1/admin/status").text)
        assert [skill["id"] for skill in router.get("/v1/skills").json()["skills"]] == ["sound.attempt"]
        assert not (tmp_path / "skills/typo-ran").exists()
        router.process.wait_for_log("remote.*confine")


def test_without_landlock_a_child_starts_only_if_that_is_allowed_and_the_log_says_so(processes, tmp_path):
    write_files(tmp_path, careless("strict", "[confine]") | careless("lenient", "confine.required = false"))
    launcher = [sys.executable, security_old_kernel.__file__]
    worker = start_folder_worker(processes, tmp_path, launcher=launcher)
    worker.wait_for_log("strict.py.*it must be confined, but this kernel has no Landlock")
    worker.wait_for_log("lenient.py is NOT confined: this kernel has no Landlock")
    assert worker.wait_for_log(r"serving (.*)\n")[1] == "lenient.attempt 1.0.0"
