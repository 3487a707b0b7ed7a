"""A router says so while its files take no writes, and carries on by itself once they do."""

import json
import resource
from contextlib import contextmanager

import pytest

from harness.contracts import contract
from harness.ports import free_address
from harness.router import Router
from harness.waiting import until
from harness.workers import start_lab_worker

# A write past the limit on a file's size then fails, as on a full disk, and does not end the process.
IGNORING_SIGXFSZ = ["sh", "-c", 'trap "" XFSZ; exec "$@"', "sh"]


@pytest.fixture
def worker(processes):
    return start_lab_worker(processes, [contract("t.pay", effect="write")])


@contextmanager
def no_room_past(size, router):
    before = resource.prlimit(router.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(router.process.pid, resource.RLIMIT_FSIZE, (size, before[1]))
    yield
    resource.prlimit(router.process.pid, resource.RLIMIT_FSIZE, before)


def pay(router, key):
    return router.call("t.pay", {"order": key}, headers={"idempotency-key": key})


def runs(router):
    return router.call("lab.control")["result"]["runs"]


def signs_of_trouble(router):
    status = router.get("/v1/admin/status").json()
    return {
        "readyz": router.get("/readyz").status_code == 503,
        "ok": not status["ok"],
        "disk_error": bool(status["registry"].get("disk_error")),
        "metric": router.metric("registry_full") == 1,
    }


def test_a_state_file_that_takes_no_writes_is_reported_and_recovers_with_its_keys(processes, worker):
    router = Router(processes, "--state", "state", workers=[worker], listen=free_address(), launcher=IGNORING_SIGXFSZ)
    router.wait_until_healthy("t.pay")
    router.wait_until_healthy("lab.control")
    assert pay(router, "before")["ok"]
    assert not any(signs_of_trouble(router).values())

    # The file's header stays within reach, and none of its pages.
    with no_room_past(4096, router):
        refused = pay(router, "during")
        assert (refused["error"], refused["executed"]) == ("unavailable", "no"), refused
        assert all((signs := signs_of_trouble(router)).values()), signs
        assert router.get("/healthz").status_code == 200
        assert router.outcome("t.pay") == "ok"

    until(lambda: not any(signs_of_trouble(router).values()), "the trouble to clear")
    until(lambda: pay(router, "during")["ok"], "a call with a key to succeed")
    assert pay(router, "before")["meta"]["replayed"]
    assert runs(router) == 3

    assert router.process.stop() == 0
    router.start_again()
    router.wait_until_healthy("t.pay")
    for key in ("before", "during"):
        assert pay(router, key)["meta"]["replayed"]


def line_with(text, file):
    """The first that is whole."""
    return until(lambda: [line for line in file.read_text().split("\n")[:-1] if text in line], f"{text} in the log")[0]


def test_a_line_that_was_torn_before_the_start_swallows_no_record(processes, worker, tmp_path):
    file = tmp_path / "calls.jsonl"
    file.write_text('{"skill":"t.pay","argum')
    router = Router(processes, "--call-log", file, workers=[worker])
    router.wait_until_healthy("t.pay")

    assert router.outcome("t.pay", {"order": "the next"}) == "ok"
    assert json.loads(line_with("the next", file))["arguments"] == {"order": "the next"}


def test_a_line_that_a_failed_write_has_torn_swallows_no_record(processes, worker):
    router = Router(processes, workers=[worker], log_calls=True, launcher=IGNORING_SIGXFSZ)
    router.wait_until_healthy("t.pay")

    with no_room_past(4096, router):
        assert router.outcome("t.pay", {"note": "n" * 8000}) == "ok"
        until(lambda: router.metric("call_log_dropped_total") == 1, "the record to be dropped")
    assert router.call_log.stat().st_size == 4096

    assert router.outcome("t.pay", {"order": "the next"}) == "ok"
    assert json.loads(line_with("the next", router.call_log))["arguments"] == {"order": "the next"}
