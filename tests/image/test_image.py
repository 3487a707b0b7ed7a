"""The images that scripts/test-image has built, run with the Compose file's settings."""

import re
import textwrap
from collections import defaultdict

import pytest
from containers import BUILDAH_VARIABLES, command_for

from deploy_support import SECRETS, compose_services
from harness.client import RouterClient
from harness.ports import free_port
from harness.processes import run

ORDER = {"order_number": "A1001"}

# It does what npx and uvx do: it puts a program and a native module under the home folder, and runs them.
CACHING_SKILL = """
    import ctypes, shutil, subprocess
    from pathlib import Path

    import _sqlite3
    from skillway import skill

    @skill(domain="cache", effect="read")
    def use() -> dict:
        "Says whether code can run from the user's cache."
        cache = Path.home() / ".cache"
        cache.mkdir(exist_ok=True)
        attempts = {
            "program": lambda: subprocess.run([shutil.copy("/bin/true", cache)], check=True),
            "module": lambda: ctypes.CDLL(shutil.copy(_sqlite3.__file__, cache)),
        }
        outcomes = {}
        for name, attempt in attempts.items():
            try:
                attempt()
                outcomes[name] = "ran"
            except OSError as error:
                outcomes[name] = str(error)
        return outcomes
"""


class Fleet:
    """One etcd member and one router on loopback, with etcd as the store. A test adds the worker."""

    def __init__(self, processes):
        self.services = compose_services()
        self._processes = processes
        self._ports = defaultdict(free_port)

        etcd = self.services["etcd-1"]["environment"]
        etcd["ETCD_INITIAL_CLUSTER"] = f"etcd-1={etcd['ETCD_INITIAL_ADVERTISE_PEER_URLS']}"
        del self.services["router-1"]["environment"]["SKILLWAY_STORE"]
        self.up("etcd-1").wait_for_log("ready to serve client requests")
        router = self.up("router-1")
        self.client = RouterClient(f"http://{router.address()}", token=SECRETS["AGENT_KEY"])

    def on_loopback(self, word):
        """No two of these services use the same port, so the host's name can go."""
        return re.sub(r"[\w.-]+:(\d{4})\b", lambda match: f"127.0.0.1:{self._ports[match[1]]}", word)

    def up(self, name):
        service = self.services[name]
        arguments = [self.on_loopback(word) for word in service.get("command") or []]
        variables = {key: self.on_loopback(value) for key, value in service["environment"].items()}
        command = command_for(service | {"command": arguments, "environment": variables})
        process = self._processes.start(name, *command, env=BUILDAH_VARIABLES)
        # On SIGTERM, buildah kills the program. SIGKILL would not give it the chance.
        self._processes.callback(process.stop)
        return process

    def call_when_served(self, worker, skill, arguments):
        return worker.until(lambda: self.client.call(skill, arguments).get("result"), f"{skill} to answer")


@pytest.fixture
def fleet(processes):
    return Fleet(processes)


def run_as_a_worker(*command):
    service = compose_services()["worker-1"] | {"environment": {}}
    return run(*command_for(service, *command), env=BUILDAH_VARIABLES).stdout


def test_the_demo_runs():
    # It exits with 1 as soon as a reply is not the one that it narrated.
    assert "1. A healthy call" in run_as_a_worker("skillway", "demo")


def test_the_image_runs_as_its_own_user():
    assert run_as_a_worker("id").startswith("uid=10001(skillway) gid=10001(skillway)")


@pytest.mark.parametrize("folder", ["/skills", "/usr/share/skillway/orders"], ids=["mounted", "in the image"])
def test_a_fleet_serves_the_example_and_passes_its_health_check(fleet, folder):
    fleet.services["worker-1"]["command"][1] = folder
    worker = fleet.up("worker-1")
    assert fleet.call_when_served(worker, "order.look_up", ORDER)["status"] == "on its way"

    router = fleet.services["router-1"]
    health_check = [fleet.on_loopback(word) for word in router["healthcheck"]["test"][1:]]
    run(*command_for(router, *health_check), env=BUILDAH_VARIABLES)


def use_cache(fleet, tmp_path):
    folder = tmp_path / "skills"
    folder.mkdir()
    (folder / "cache.py").write_text(textwrap.dedent(CACHING_SKILL))
    [mount] = fleet.services["worker-1"]["volumes"]
    mount["source"] = folder
    return fleet.call_when_served(fleet.up("worker-1"), "cache.use", {})


def test_a_skill_can_run_what_it_has_cached(fleet, tmp_path):
    assert use_cache(fleet, tmp_path) == {"program": "ran", "module": "ran"}


def test_a_skill_cannot_run_its_cache_on_a_tmpfs_with_dockers_defaults(fleet, tmp_path):
    fleet.services["worker-1"]["tmpfs"] = ["/tmp"]
    outcomes = use_cache(fleet, tmp_path)
    assert "Permission denied" in outcomes["program"]
    assert "failed to map segment" in outcomes["module"]
