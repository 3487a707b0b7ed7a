"""The walk-through in examples/refunds/README.md, run as it is written."""

import os
import re
import shutil

from harness.callers import key_of
from harness.paths import ROOT, skillway_binary
from harness.processes import run
from harness.router import Router
from lab_support import wait_until_all_are_well

DESK = ROOT / "examples/refunds"
KEYS = {f"{role.upper()}_KEY": key_of(role) for role in ("agent", "manager", "admin")}


def commands_with_output(readme):
    """Each command of the console blocks, with the lines that are shown under it."""
    for block in re.findall(r"```console\n(.*?)```", readme, re.DOTALL):
        for entry in re.split(r"^\$ ", block.replace("\\\n", ""), flags=re.MULTILINE)[1:]:
            command, *shown = entry.splitlines()
            yield command, shown


def pattern_of(shown_line):
    pattern = re.escape(shown_line).replace("…", ".*").replace("CALL_ID", "(?P<call_id>[0-9a-f]+)")
    return re.compile(f"^{pattern}$", re.MULTILINE)


def test_the_walk_through_does_what_it_shows(processes):
    folder = shutil.copytree(DESK, processes.folder / "refunds", ignore=shutil.ignore_patterns("ledger.txt"))
    router = Router(processes, "--config", folder / "router.toml", dev=folder, env=KEYS, token=KEYS["ADMIN_KEY"])
    wait_until_all_are_well(router, skills=5)
    programs = [str(skillway_binary().parent), os.environ["PATH"]]
    variables = KEYS | {
        "PATH": os.pathsep.join(programs),
        "SKILLWAY_ROUTER": router.url,
        "SKILLWAY_TOKEN": KEYS["AGENT_KEY"],
    }

    steps = list(commands_with_output((DESK / "README.md").read_text()))
    call_id = "CALL_ID"
    for command, shown in steps:
        script = command.replace("CALL_ID", call_id)
        ran = run("sh", "-c", script, cwd=folder, env=variables, status=None)
        printed = ran.stdout + ran.stderr
        assert shown, f"the README shows no output of {command}"
        for line in shown:
            found = pattern_of(line).search(printed)
            assert found, f"{script}\nshould print: {line}\nbut printed: {printed}"
            call_id = found.groupdict().get("call_id", call_id)

    # Other output may have more lines than are shown. In the ledger, one more would be a write done twice.
    assert (folder / "ledger.txt").read_text().splitlines() == dict(steps)["cat ledger.txt"]
