"""The commands of docs/deployments.md, with only a port and the pace of the rollout changed."""

import itertools
import re

import pytest

from harness.callers import callers, key_of
from harness.etcd import Etcd
from harness.paths import ROOT, skillway_binary
from harness.ports import free_address
from harness.processes import run
from harness.router import Router
from harness.traffic import unbroken_traffic
from harness.waiting import until

MANUAL = (ROOT / "docs/deployments.md").read_text()
# A block that is added to the page fails here until a test runs it.
LOCK, CHECK_LOCK, START, AWAIT_READY, TRY, ROLL_OUT, ROLL_OUT_BY_HAND, ACCEPT, GO_BACK = re.findall(
    r"^```sh\n(.*?)^```", MANUAL, re.MULTILINE | re.DOTALL
)
QUICKLY = {"SKILLWAY_MIN_CALLS": "5", "SKILLWAY_STEP_TIME": "100ms"}

SKILLS = '''
from skillway import skill


@skill(domain="crm", effect="read")
def find(name: str) -> {result_type}:
    """Finds a customer."""
    return {result}
'''


class Team:
    """A folder, a fleet that runs its first commit, and a shell in which to follow the manual."""

    def __init__(self, processes):
        self.processes = processes
        etcd = Etcd(processes)
        self.router = Router(processes, *etcd.flags, config=callers(admin="admin = true", bot=""), token=key_of("bot"))
        self.variables = {
            "SKILLWAY_ETCD": etcd.url,
            "SKILLWAY_ROUTER": self.router.url,
            "SKILLWAY_TOKEN": key_of("admin"),
        }
        self.sessions = itertools.count()
        (processes.folder / "skills").mkdir()
        self.commit("first", "str", '"found by the first"')
        self.follow(LOCK)
        self.start_worker()
        self.router.wait_until_callable("crm.find", {"name": "Ana"})

    def commit(self, commit, result_type, result):
        self.variables["COMMIT"] = commit
        self.health_address = free_address()
        (self.processes.folder / "skills/crm.py").write_text(SKILLS.format(result_type=result_type, result=result))

    def script(self, block):
        block = block.replace("127.0.0.1:7501", self.health_address)
        return re.sub(r"^skillway ", f"'{skillway_binary()}' ", block, flags=re.MULTILINE)

    def follow(self, block, status=0, **variables):
        """What the block's commands print. The first one that fails ends it."""
        env = self.variables | variables
        ran = run("sh", "-ec", self.script(block), cwd=self.processes.folder, env=env, status=status)
        return ran.stdout + ran.stderr

    def start_worker(self):
        self.processes.start("worker", "sh", "-c", "exec " + self.script(START), env=self.variables)
        self.follow(AWAIT_READY)

    def find(self):
        return self.router.call("crm.find", {"name": "Ana"}, headers={"x-session-id": str(next(self.sessions))})

    def traffic(self):
        return unbroken_traffic(lambda: self.find().get("error", "ok"))

    def release(self):
        return self.router.get_json("/v1/admin/deployments/crm", token=key_of("admin"))


@pytest.fixture
def team(processes):
    return Team(processes)


def test_a_change_of_code_is_tried_promoted_and_undone(team):
    team.commit("second", "str", '"found by the second"')
    team.follow(CHECK_LOCK)
    with team.traffic():
        team.start_worker()
        until(lambda: len(team.release()["builds"]) == 2, "the router to hear of the build")
        tried = team.follow(TRY)
        assert "crm build second is published, but takes no traffic" in tried
        assert "found by the second" in tried
        assert team.find()["meta"]["build"] == "first"

        team.follow(ROLL_OUT, **QUICKLY)
        assert team.find()["meta"]["build"] == "second"
        assert "wrong totals" in team.follow(GO_BACK)
        assert team.find()["meta"]["build"] == "first"

        team.follow(ROLL_OUT_BY_HAND)
        assert team.find()["meta"]["build"] == "second"


def test_a_failing_build_fails_the_pipeline(team):
    team.commit("faulty", "str", "str(1 / 0)")
    team.start_worker()
    with team.traffic():
        assert "rolled back from build faulty" in team.follow(ROLL_OUT, status=1, SKILLWAY_STEPS="50")


def test_a_breaking_build_waits_for_its_consumer(team):
    team.commit("breaking", "list[str]", "[name]")
    assert "out of date" in team.follow(CHECK_LOCK, status=1)
    team.follow(LOCK)
    team.start_worker()
    assert "held" in team.follow(ROLL_OUT_BY_HAND, status=1)

    assert "crm.find" in team.follow(ACCEPT, SKILLWAY_TOKEN=key_of("bot"))
    until(lambda: team.release()["canary"] == "breaking", "the rollout to begin")
