"""A worker under many calls, large arguments and large results."""

import grpc
import pytest

from harness.waiting import until
from worker_connection import WorkerConnection

LIMIT = 16 << 20


@pytest.fixture
def worker(processes):
    return WorkerConnection(processes)


def test_probes_say_how_many_calls_a_skill_takes(worker):
    limits = {health.skill: health.max_concurrency for health in worker.probe()}
    assert (limits["default.total"], limits["default.async_total"]) == (64, 1024)
    assert worker.health("total").max_concurrency == 64


def test_thousands_of_calls_that_wait_for_the_event_loop_are_all_served(worker):
    worker.start("block_loop")
    until((worker.folder / "waiting").exists)
    calls = [worker.start(f"ping_{number % 4}") for number in range(4000)]
    # grpcio refuses this without the event loop, which shows that it has read the calls before it.
    last = worker.start("ping_0", metadata=[("padding", "x" * 32_000)])
    assert last.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    (worker.folder / "go").touch()
    assert {call.result().result for call in calls} == {b'"pong"'}


def test_a_result_over_the_limit_has_an_error_class_of_its_own(worker):
    assert len(worker.call("text", {"size": LIMIT - len('""')}).result) == LIMIT
    for skill, size in [("text", LIMIT - 1), ("attachment", LIMIT * 3 // 4)]:
        error = worker.call(skill, {"size": size}).error
        assert (error.code, error.error_class) == ("execution_failed", "result_too_large")
        assert error.detail == "the result is over the limit of 16777216 bytes"
        assert error.fault and not error.not_started


def test_other_calls_are_served_while_large_arguments_are_decoded(worker):
    large = worker.start("slow_to_decode", {"text": "x" * 100_000})
    until((worker.folder / "waiting").exists)
    assert worker.call("total", {"numbers": [1, 2]}).result == b"3"
    assert worker.call("total", {"numbers": [1] * 30_000}).result == b"30000"
    (worker.folder / "go").touch()
    assert large.result().result == b"100000"


@pytest.mark.parametrize("skill", ["total", "async_total"])
def test_large_arguments_that_are_refused_hold_up_no_others(worker, skill):
    calls = [worker.start(skill, {"numbers": [item] * 30_000}) for item in ("one", 1, "one", 1)]
    replies = [call.result() for call in calls]
    assert [reply.result for reply in replies[1::2]] == [b"30000"] * 2
    assert {(reply.error.code, reply.error.not_started) for reply in replies[::2]} == {("invalid_parameters", True)}
