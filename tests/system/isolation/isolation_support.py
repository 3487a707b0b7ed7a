"""Many calls at once, a gate that holds them, and processes under a memory cap."""

import json
import shutil
from collections import Counter
from pathlib import Path

import grpc

from harness.callers import bearer
from harness.router import Router
from harness.rpc import grpc_failure, open_channel
from harness.waiting import until
from skillway._wire import message

MIB = 1 << 20
GATED_SKILLS = Path(__file__).with_name("isolation_skills.py")
# How many calls a plain Python function takes at once.
THREADS = 64
LONGER_THAN_ANY_TEST_MS = 600_000


def gated_folder(processes):
    folder = processes.folder / "skills"
    folder.mkdir()
    shutil.copy(GATED_SKILLS, folder)
    return folder


def under_memory_cap(mib):
    """Options for a router or a folder worker, which aborts if it passes the cap."""
    return {
        "launcher": ["prlimit", f"--data={mib * MIB}", "--core=0"],
        # Threads' stacks count against the cap, so their number must not follow the machine's cores.
        "env": {"TOKIO_WORKER_THREADS": "2"},
    }


def problems_of(router, skill):
    unwell = router.get_json("/v1/admin/status")["unwell"]
    return [problem for listed in unwell if listed["id"] == skill for problem in listed["problems"]]


def assert_no_breaker_is_open(router):
    assert "\nskillway_breakers_open 0\n" in router.metrics()


class Caller:
    """Starts calls without waiting for them. They share one gRPC connection, so thousands cost little.

    A call that nothing refers to any more is cancelled.
    """

    def __init__(self, router, *, token=None, headers=None):
        channel = router.processes.enter_context(open_channel(router.address))
        self._call = channel.unary_unary("/skillway.v1.SkillRouter/Call")
        self._metadata = list((bearer(token or router.token) | (headers or {})).items())

    def start(self, skill, arguments):
        encoded = arguments if isinstance(arguments, bytes) else json.dumps(arguments).encode()
        request = message("CallRequest")(skill=skill, arguments=encoded)
        return self._call.future(request.SerializeToString(), metadata=self._metadata)

    def start_many(self, skill, count, label):
        return [self.start(skill, {"label": f"{label} {number}"}) for number in range(count)]


def replies_to(calls):
    """Waits for what `Caller` has started, with the usual patience for each."""
    for call in calls:
        until(call.done, f"one of {len(calls)} calls to end")
    return [_reply_to(call) for call in calls]


def _reply_to(call):
    try:
        return {"ok": True, "result": json.loads(message("CallResponse").FromString(call.result()).result)}
    except grpc.RpcError as error:
        return grpc_failure(error)


def assert_all_succeed(calls):
    failures = Counter((reply["error"], reply["detail"]) for reply in replies_to(calls) if not reply["ok"])
    assert not failures, failures


class GatedRouter(Router):
    """A router in front of `GATED_SKILLS`, with their gate shut."""

    def __init__(self, processes, *flags, **options):
        super().__init__(processes, *flags, **options)
        self.wait_until_callable("t.renew_gate")

    def started(self):
        return self.call("t.started")["result"]

    def wait_until_started(self, count):
        until(lambda: len(self.started()) >= count, f"{count} calls to start")

    def open_gate(self):
        assert self.call("t.open_gate")["ok"]

    def fill(self, skill, token=None):
        """Takes every thread of the skill, and gives the calls that hold them."""
        calls = Caller(self, token=token).start_many(skill, THREADS, "holder")
        self.wait_until_started(THREADS)
        return calls

    def skill_metric(self, name, skill):
        return self.metric(rf'{name}{{skill="{skill}"}}')

    def refusals(self, skill, cause):
        return self.metric(rf'overload_refusals_total{{skill="{skill}",cause="{cause}"}}')

    def wait_for_queue(self, skill, length):
        until(lambda: self.skill_metric("queue_length", skill) == length, f"{length} calls to wait for {skill}")
