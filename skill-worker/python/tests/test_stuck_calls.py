"""Calls that never end show in a skill's health, and many of them do not hold up its worker's exit."""

import pytest

from harness.waiting import PATIENCE, until
from skillway._wire import message
from worker_connection import WorkerConnection

HALF = "stuck: at least half of its 64 threads are in calls that never ended"
ALL = "stuck: all 64 threads are in calls that never ended"


@pytest.fixture
def worker(processes):
    return WorkerConnection(processes)


def hang(worker, skill, count, timeout=None):
    return [worker.start(skill, {"name": skill}, timeout=timeout) for _ in range(count)]


def count_begun(worker, skill):
    return int(worker.call("count_begun", {"name": skill}).result)


def wait_until_stuck(worker, skill, count):
    until(lambda: worker.process.log.read_text().count(f"default.{skill} is stuck") == count)


def fill_with_expired_calls(worker, skill):
    """It takes several rounds if calls expire before they begin."""

    def is_full():
        for call in hang(worker, skill, 64, timeout=0.2):
            call.exception()
        return count_begun(worker, skill) == 64

    until(is_full)


def let_the_grace_pass(worker):
    hang(worker, "witness", 1)
    wait_until_stuck(worker, "witness", 1)


def state(worker, skill):
    health = worker.health(skill)
    statuses = message("Health").DESCRIPTOR.fields_by_name["status"].enum_type.values_by_number
    return statuses[health.status].name.removeprefix("STATUS_").lower(), health.reason


def test_health_follows_the_share_of_stuck_threads_and_heals(worker):
    stuck = 0
    for count, expected in [
        (31, ("healthy", "")),
        (32, ("degraded", HALF)),
        (63, ("degraded", HALF)),
        (64, ("unavailable", ALL)),
    ]:
        hang(worker, "brief", count - stuck)
        stuck = count
        wait_until_stuck(worker, "brief", count)
        assert state(worker, "brief") == expected
    assert worker.call("brief", {"name": "late"}).refused.reason == ALL
    assert state(worker, "total") == ("healthy", "")

    worker.call("release")
    until(lambda: state(worker, "brief") == ("healthy", ""))
    assert worker.call("brief", {"name": "late"}).result == b"null"


def test_calls_past_their_deadline_and_the_contracts_timeout_are_stuck(worker):
    fill_with_expired_calls(worker, "brief")
    until(lambda: state(worker, "brief") == ("unavailable", ALL))


@pytest.mark.parametrize("skill", ["patient", "job"])
def test_impatient_callers_make_no_call_stuck(worker, skill):
    fill_with_expired_calls(worker, skill)
    let_the_grace_pass(worker)
    assert state(worker, skill) == ("healthy", "")


def test_a_call_within_its_own_deadline_is_not_stuck(worker):
    hang(worker, "brief", 64, timeout=600)
    until(lambda: count_begun(worker, "brief") == 64)
    let_the_grace_pass(worker)
    assert state(worker, "brief") == ("healthy", "")


def test_stuck_calls_bring_back_no_lost_capability(worker):
    until(lambda: state(worker, "checked") == ("degraded", "feed_down"))
    hang(worker, "checked", 32)
    until(lambda: state(worker, "checked") == ("degraded", HALF))
    assert worker.health("checked").capabilities == ["cache"]


def test_async_writes_that_hang_are_stuck_too(worker):
    hang(worker, "async_write", 1024)
    reason = "stuck: all 1024 tasks are in calls that never ended"
    until(lambda: state(worker, "async_write") == ("unavailable", reason))


def test_a_drain_waits_for_a_single_stuck_call(worker):
    overdue = worker.start("overdue", {}, timeout=None)
    wait_until_stuck(worker, "overdue", 1)
    worker.process.terminate()
    until(lambda: state(worker, "overdue") == ("unavailable", "draining"))
    (worker.folder / "go").touch()
    assert overdue.result().result == b'"late"'
    assert worker.process.wait(PATIENCE) == 0


@pytest.mark.parametrize(("skill", "half"), [("brief", 32), ("async_write", 512), ("blocks_exit", 32)])
def test_a_drain_finishes_a_live_call_and_leaves_stuck_ones_that_take_half_of_the_limit(worker, skill, half):
    stuck = hang(worker, skill, half)
    wait_until_stuck(worker, skill, half)
    for call in stuck:
        call.cancel()
    live = worker.start("slow_to_decode", {"text": "x" * 100_000})
    until((worker.folder / "waiting").exists)
    worker.process.terminate()
    until(lambda: state(worker, skill) == ("unavailable", "draining"))
    (worker.folder / "go").touch()
    assert live.result().result == b"100000"
    assert worker.process.wait(PATIENCE) == 0


def test_a_drain_ends_when_its_calls_become_stuck_in_half_of_the_threads(worker):
    def half_have_begun():
        hang(worker, "brief", 32, timeout=1)
        return count_begun(worker, "brief") >= 32

    until(half_have_begun)
    assert worker.process.stop() == 0
