"""Bursts of far more calls than a Python worker takes at once."""

from harness.workers import start_folder_worker, start_python_worker
from isolation_support import (
    GATED_SKILLS,
    THREADS,
    Caller,
    GatedRouter,
    assert_all_succeed,
    assert_no_breaker_is_open,
    gated_folder,
)


def test_a_burst_of_2000_calls_is_served_in_full(processes):
    router = GatedRouter(processes, workers=[start_folder_worker(processes, gated_folder(processes))])
    calls = Caller(router).start_many("t.read", 2000, "call")
    router.wait_for_queue("t.read", 2000 - THREADS)
    router.open_gate()

    assert_all_succeed(calls)
    assert len(router.started()) == 2000
    assert_no_breaker_is_open(router)


def test_500_writes_to_each_of_four_skills_each_run_once(processes):
    router = GatedRouter(processes, workers=[start_python_worker(processes, GATED_SKILLS)])
    skills = ["t.first", "t.second", "t.third", "t.fourth"]
    writes = [(skill, f"{skill} {number}") for number in range(500) for skill in skills]
    caller = Caller(router)

    assert_all_succeed([caller.start(skill, {"label": label}) for skill, label in writes])
    assert sorted(router.started()) == sorted(label for _, label in writes)
    assert_no_breaker_is_open(router)
