"""A skill's process does not inherit Skillway's own secrets."""

import json
import sys

import pytest

from harness.callers import callers, key_of
from harness.files import write_files
from harness.router import Router
from harness.servers import Response, WebServer
from harness.waiting import until
from harness.workers import start_folder_worker

# Each kind of child runs this first. The file appears whole.
NOTE_THE_VARIABLES = """
import json, os
with open("KIND.draft", "w") as file:
    json.dump(dict(os.environ), file)
os.rename("KIND.draft", "KIND.variables")
"""
A_SKILL = """
from skillway import skill

@skill
def ping() -> None:
    pass
"""
KINDS = ["python", "program", "server"]

# The names do not all sound secret, and an MCP server inherits those that start with `XDG_`.
SECRETS = {
    "XDG_ROBOT": "the-key-of-the-robot",
    "HOOK_SIGNER": "whsec_c2lnbnMtdGhlLWFsZXJ0cy1vZi10aGlzLXJvdXRlcg==",
    "EMBEDDER": "the-key-for-embeddings",
    "SKILLWAY_WORKER_TOKEN": "the-token-of-the-fleet",
    "SKILLWAY_TOKEN": "the-key-of-whoever-started-it",
}
THE_SKILLS_OWN = {"VENDOR_KEY": "the-key-of-a-vendor"}


def write_children(processes):
    def notes(kind):
        return NOTE_THE_VARIABLES.replace("KIND", kind)

    then_waits = "import time; time.sleep(600)"
    program = [sys.executable, "-c", notes("program") + then_waits]
    server = {
        "command": sys.executable,
        "args": ["-c", notes("server") + then_waits],
        "env": {"GIVEN": "${VENDOR_KEY}"},
    }
    files = {
        "functions.py": notes("python") + A_SKILL,
        "skills.toml": f"[programs.program]\ncommand = {json.dumps(program)}",
        "mcp.json": {"mcpServers": {"server": server}},
    }
    return write_files(processes.folder / "skills", files)


def variables_of(folder, kind):
    file = folder / f"{kind}.variables"
    until(file.exists, f"the {kind} to start")
    return json.loads(file.read_text())


@pytest.fixture(scope="module")
def under_dev(module_processes):
    """The folder, and every secret that its router has."""
    receiver = module_processes.enter_context(WebServer(lambda _: Response(status=503)))
    secrets = SECRETS | {"HOOK": f"{receiver.url}/a-path-that-is-secret"}
    config = f"""
        {callers(agent="")}
        [[callers]]
        name = "robot"
        key_env = "XDG_ROBOT"
        [[alerts]]
        url_env = "HOOK"
        secret_env = "HOOK_SIGNER"
        [embeddings]
        url = "{receiver.url}/v1"
        model = "any"
        key_env = "EMBEDDER"
    """
    folder = write_children(module_processes)
    Router(module_processes, dev=folder, config=config, env=secrets | THE_SKILLS_OWN)
    return folder, [key_of("agent"), *secrets.values()]


@pytest.mark.parametrize("kind", KINDS)
def test_under_dev_a_child_has_none_of_the_routers_secrets(under_dev, kind):
    folder, secrets = under_dev
    assert {name for name, value in variables_of(folder, kind).items() if value in secrets} == set()


@pytest.mark.parametrize(("kind", "name"), [("python", "VENDOR_KEY"), ("program", "VENDOR_KEY"), ("server", "GIVEN")])
def test_a_child_still_has_its_own_secrets(under_dev, kind, name):
    folder, _ = under_dev
    assert variables_of(folder, kind)[name] == THE_SKILLS_OWN["VENDOR_KEY"]


def test_a_workers_child_has_neither_the_fleets_token_nor_its_passwords(processes):
    folder = write_children(processes)
    secrets = {"SKILLWAY_WORKER_TOKEN": "the-token-of-the-fleet", "SKILLWAY_STORE": "postgres://a:b@127.0.0.1/c"}
    start_folder_worker(processes, folder, env=secrets | THE_SKILLS_OWN)
    for kind in KINDS:
        assert set(variables_of(folder, kind).values()).isdisjoint(secrets.values())


def test_a_key_that_a_reload_has_named_is_withheld_from_later_children(processes):
    folder = write_files(processes.folder / "skills", {"first.py": A_SKILL})
    router = Router(processes, dev=folder, config=callers(agent=""), env={"KEY_LATE": key_of("late")})
    assert "reloaded" in router.reload(callers(agent="", late=""))
    write_files(folder, {"later.py": NOTE_THE_VARIABLES.replace("KIND", "python") + A_SKILL.replace("ping", "pong")})
    assert "KEY_LATE" not in variables_of(folder, "python")
