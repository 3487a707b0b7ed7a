"""Children under `confine` reach only what is declared. This needs Linux 6.7 or later, with Landlock on."""

import json
import os
import sys

import pytest
import security_old_kernel
from rig import EXAMPLES, ROOT, SKILLWAY, Processes, until
from security_support import Router, contract, logged, web_server

NODE_MODULES = ROOT / "tests/mcp_servers/node_modules"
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


def save(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def careless(domain, settings=None):
    files = {f"{domain}/{domain}.py": CARELESS.replace("DOMAIN", domain)}
    return files | ({f"{domain}/skills.toml": settings} if settings else {})


def may(router, domain, action, target):
    return router.call(f"{domain}.attempt", None, {"action": action, "target": str(target)})["result"]


@pytest.fixture(scope="module")
def top(tmp_path_factory):
    top = tmp_path_factory.mktemp("landlock")
    save(top, {"shared/a.txt": "a", "out/b.txt": "b", "private/c.txt": "c"})
    (top / "shared/link").symlink_to(top / "private/c.txt")
    return top


@pytest.fixture(scope="module")
def router(top):
    disk = {
        "command": str(NODE_MODULES / ".bin/mcp-server-filesystem"),
        "args": [str(top / name) for name in ["shared", "out", "private"]],
        "confine": {"read": [str(NODE_MODULES), "../../shared"], "write": ["../../out"], "network": False},
    }
    program = f"""
        [programs.lab]
        command = ["{EXAMPLES / "lab_worker"}"]
        env = {{ LAB_CONTRACTS = "lab.json", LAB_LEDGER = "../../private/ledger" }}
        confine = {{}}
    """
    files = careless("held", '[confine]\nread = ["../../shared"]\nwrite = ["../../out"]') | careless("free")
    files |= careless("offline", "confine.network = false") | {"held/in/deep.py": CARELESS.replace("DOMAIN", "deep")}
    files |= {"program/skills.toml": program, "program/lab.json": json.dumps([[contract("lab.note")]])}
    save(top / "skills", files | {"disk/mcp.json": json.dumps({"mcpServers": {"disk": disk}})})
    with Processes(top) as start:
        router = Router(start, "", "dev", top / "skills")
        for domain in ["held", "free", "offline", "deep"]:
            router.until_served(f"{domain}.attempt", None, {"action": "list", "target": "."})
        yield router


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
    with web_server(None) as server:
        assert [may(router, domain, "connect", server.server_port) for domain in ["held", "offline"]] == [True, False]


def test_a_program_is_confined(router, top):
    router.until_served("lab.note", None)
    assert "Permission denied" in router.call("lab.note", None, {"entry": "x"})["detail"]
    assert not (top / "private/ledger").exists()


def test_an_mcp_server_is_confined_more_tightly_than_it_confines_itself(router, top):
    router.until_served("disk.read_text_file", None, {"path": f"{top}/shared/a.txt"})
    assert router.call("disk.write_file", None, {"path": f"{top}/out/node.txt", "content": "x"})["ok"]
    assert "EACCES" in router.call("disk.read_text_file", None, {"path": f"{top}/private/c.txt"})["detail"]
    assert "EACCES" in router.call("disk.write_file", None, {"path": f"{top}/shared/a.txt", "content": "x"})["detail"]


def test_a_confinement_that_cannot_be_honoured_starts_nothing_and_says_why(start, tmp_path):
    files = careless("missing", 'confine.read = ["nowhere"]') | careless("unknown", 'confine.reads = ["."]')
    files |= careless("misspelt", "[confin]") | careless("sound")
    with web_server(lambda _: (404, {}, {})) as server:
        servers = {
            "typo": {"command": "touch", "args": ["typo-ran"], "confin": {}},
            "remote": {"url": server.url, "confine": {}},
        }
        save(tmp_path / "skills", files | {"mcp.json": json.dumps({"mcpServers": servers})})
        router = Router(start, "", "dev", tmp_path / "skills")
        router.until_served("sound.attempt", None, {"action": "list", "target": "."})
        for why in ["nowhere, which does not exist", "unknown field `reads`", "unknown field `confin`"]:
            until(lambda why=why: why in router.get("/v1/admin/status", None).text)
        assert [skill["id"] for skill in router.get("/v1/skills", None).json()["skills"]] == ["sound.attempt"]
        assert not (tmp_path / "skills/typo-ran").exists()
        logged(router.process, "remote.*confine")


def test_without_landlock_a_child_starts_only_if_that_is_allowed_and_the_log_says_so(start, tmp_path):
    save(tmp_path, careless("strict", "[confine]") | careless("lenient", "confine.required = false"))
    launcher = [sys.executable, security_old_kernel.__file__]
    worker = start("worker", *launcher, SKILLWAY, "worker", tmp_path)
    logged(worker, "strict.py.*it must be confined, but this kernel has no Landlock")
    logged(worker, "lenient.py is NOT confined: this kernel has no Landlock")
    assert logged(worker, r"serving (.*)\n")[1] == "lenient.attempt 1.0.0"
