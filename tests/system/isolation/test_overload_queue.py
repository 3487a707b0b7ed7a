"""Calls that find every instance full wait in the router, or are refused before they run."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.callers import callers, key_of
from harness.contracts import contract
from harness.files import write_files
from harness.waiting import until
from harness.workers import start_folder_worker, start_python_worker
from isolation_support import (
    GATED_SKILLS,
    LONGER_THAN_ANY_TEST_MS,
    MIB,
    THREADS,
    Caller,
    GatedRouter,
    assert_all_succeed,
    assert_no_breaker_is_open,
    gated_folder,
    replies_to,
)

FAULTS_THAT_OPEN_A_BREAKER = 5


@pytest.fixture(scope="module")
def worker(module_processes):
    return start_python_worker(module_processes, GATED_SKILLS)


@pytest.fixture
def router(processes, worker):
    return GatedRouter(processes, workers=[worker])


def assert_never_runs(router, label, holders):
    """A later call has been through the queue by the time that this looks."""
    later = Caller(router).start("t.write", {"label": "later"})
    router.open_gate()
    assert_all_succeed([*holders, later])
    assert label not in router.started()


def calls_started_before(router, modest, backlog):
    """How many of the calls that were already waiting, one for each caller in `backlog`, start before `modest`'s."""
    calls = router.fill("t.read")
    calls += [caller.start("t.read", {"label": "greedy"}) for caller in backlog]
    router.wait_for_queue("t.read", len(backlog))
    calls.append(modest.start("t.read", {"label": "modest"}))
    router.wait_for_queue("t.read", len(backlog) + 1)

    # One at a time, or the order would be that in which the worker's threads wake.
    def lets_modest_call_start():
        waiting = router.skill_metric("queue_length", "t.read")
        router.wait_until_started(THREADS + len(backlog) + 1 - waiting)
        if "modest" in router.started():
            return True
        assert router.call("t.let_one_through")["ok"]

    until(lets_modest_call_start, "the modest caller's call to start")
    earlier = router.started().index("modest") - THREADS
    router.open_gate()
    assert_all_succeed(calls)
    return earlier


def test_calls_wait_for_a_full_skill_and_another_in_the_same_file_does_not(router):
    holders = router.fill("t.read")
    waits_before = router.skill_metric("queue_wait_seconds_count", "t.read")
    waiting = Caller(router).start_many("t.read", 20, "waiting")
    router.wait_for_queue("t.read", 20)

    assert router.outcome("t.first", {"label": "trivial"}) == "ok"
    assert router.started()[THREADS:] == ["trivial"]
    assert router.skill_metric("concurrency_limit", "t.read") == THREADS

    router.open_gate()
    assert_all_succeed(holders + waiting)
    assert router.skill_metric("queue_length", "t.read") == 0
    waits = router.skill_metric("queue_wait_seconds_count", "t.read")
    assert waits >= waits_before + 20
    assert router.metric(r'queue_wait_seconds_bucket{skill="t.read",le="\+Inf"}') == waits
    assert router.skill_metric("queue_wait_seconds_sum", "t.read") > 0
    assert router.metric("overload_refusals_total{.*}") == 0


def test_the_limit_grows_to_512_for_a_skill_that_declares_more(router):
    calls = Caller(router).start_many("t.read_async", 520, "call")
    router.wait_until_started(512)
    router.wait_for_queue("t.read_async", 8)
    assert router.skill_metric("concurrency_limit", "t.read_async") == 512
    router.open_gate()
    assert_all_succeed(calls)


def test_a_modest_caller_goes_before_most_of_a_greedy_ones_earlier_calls_in_however_many_sessions(processes, worker):
    config = callers(admin="admin = true", greedy="", modest="")
    router = GatedRouter(processes, workers=[worker], config=config, token=key_of("admin"))
    backlog = [
        Caller(router, token=key_of("greedy"), headers={"x-session-id": f"session-{number}"}) for number in range(60)
    ]
    assert calls_started_before(router, Caller(router, token=key_of("modest")), backlog) < len(backlog) / 2


def test_sessions_take_turns_on_an_open_router(router):
    greedy = Caller(router, headers={"x-session-id": "greedy"})
    modest = Caller(router, headers={"x-session-id": "modest"})
    assert calls_started_before(router, modest, [greedy] * 60) < 30


def test_a_call_that_cannot_start_in_time_is_refused_and_opens_no_breaker(router):
    holders = router.fill("t.write")

    def hurried_call(_):
        return router.call("t.write", {"label": "hurried"}, headers={"x-skill-timeout-ms": "4000"})

    count = FAULTS_THAT_OPEN_A_BREAKER + 1
    with ThreadPoolExecutor(count) as threads:
        for reply in threads.map(hurried_call, range(count)):
            assert (reply["error"], reply["executed"], reply["retryable"]) == ("unavailable", "no", True), reply
            assert "t.write is overloaded" in reply["detail"]
            assert reply["retry_after_ms"] > 0
    assert router.refusals("t.write", "deadline") == count
    assert_no_breaker_is_open(router)
    assert_never_runs(router, "hurried", holders)


def test_a_call_with_a_fallback_takes_it_rather_than_wait_long(router):
    holders = Caller(router)
    running = []

    # A holder that is slow to get its place falls back too, and is sent again.
    def is_full():
        running[:] = [call for call in running if not call.done()]
        running.extend(holders.start_many("t.read_with_fallback", THREADS - len(running), "holder"))
        return len(router.started()) == THREADS

    until(is_full, "every thread to be taken")
    reply = router.call("t.read_with_fallback", {"label": "late"})
    assert (reply.get("result"), reply["meta"]["path"]) == ("the fallback", "fallback"), reply
    assert "late" not in router.started()
    assert_no_breaker_is_open(router)


def test_a_job_that_is_cancelled_while_it_waits_never_runs(router):
    holders = router.fill("t.write")
    job = router.call("t.write", {"label": "cancelled"}, headers={"prefer": "respond-async"})
    path = f"/v1/calls/{job['meta']['call_id']}"
    router.wait_for_queue("t.write", 1)

    assert router.http.delete(path).status_code == 200
    router.wait_for_queue("t.write", 0)
    reply = router.get(f"{path}/result", wait_ms=30_000).json()
    assert (reply["error"], reply["executed"]) == ("call_denied", "no"), reply
    assert_never_runs(router, "cancelled", holders)


@pytest.mark.parametrize("door", ["http", "grpc"])
def test_a_write_whose_caller_leaves_while_it_waits_never_runs(router, door):
    holders = router.fill("t.write")
    body = b'{"label": "abandoned"}'
    if door == "grpc":
        leave = Caller(router).start("t.write", body).cancel
    else:
        connection = router.connect()
        head = b"POST /v1/skills/t.write/call HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n\r\n" % len(body)
        connection.sendall(head + body)
        leave = connection.close
    router.wait_for_queue("t.write", 1)

    leave()
    router.wait_for_queue("t.write", 0)
    assert_never_runs(router, "abandoned", holders)


def use_up_share(router, caller, skill):
    """Gives the large calls that wait, and the reply to the first that was refused."""
    padded = b'{"label": "large"' + b" " * (3 * MIB) + b"}"
    calls = []

    def is_refused():
        calls.append(caller.start(skill, padded))
        until(lambda: calls[-1].done() or router.skill_metric("queue_length", skill) == len(calls), pause=0.01)
        return calls[-1].done()

    assert any(is_refused() for _ in range(32))
    [reply] = replies_to([calls.pop()])
    return calls, reply


def test_one_callers_backlog_is_bounded_and_leaves_room_for_another(router):
    holders = router.fill("t.read")
    calls, reply = use_up_share(router, Caller(router, headers={"x-session-id": "greedy"}), "t.read")
    assert reply["error"] == "unavailable" and "t.read is overloaded" in reply["detail"], reply
    assert router.refusals("t.read", "queue_full") == 1

    calls.append(Caller(router, headers={"x-session-id": "modest"}).start("t.read", {"label": "small"}))
    router.wait_for_queue("t.read", len(calls))
    assert not any(call.done() for call in holders + calls)


def test_an_undo_waits_in_a_queue_that_refuses_its_callers_other_calls(processes):
    undo = {"skill": "t.write", "arguments": {"label": "undo"}}
    steps = [
        {"id": "done", "skill": "t.first", "arguments": {"label": "done"}, "undo": undo},
        {"id": "failing", "skill": "t.second", "arguments": {"label": "$.input.label"}},
    ]
    flow = contract("t.flow", timeout_ms=LONGER_THAN_ANY_TEST_MS, flow={"steps": steps})
    folder = write_files(gated_folder(processes), {"flow.contract.json": flow})
    router = GatedRouter(processes, workers=[start_folder_worker(processes, folder)])
    router.wait_until_healthy("t.flow")
    holders = router.fill("t.write")
    caller = Caller(router)
    backlog, _ = use_up_share(router, caller, "t.write")
    [ordinary] = replies_to([caller.start("t.write", {"label": "same"})])
    assert ordinary["error"] == "unavailable", ordinary

    # The second step takes no number.
    failing_flow = caller.start("t.flow", {"label": 1})
    until(lambda: failing_flow.done() or router.skill_metric("queue_length", "t.write") > len(backlog), "the undo")
    router.open_gate()
    [reply] = replies_to([failing_flow])
    assert "earlier steps were undone" in reply["hint"], reply
    assert router.started().count("undo") == 1
    assert router.refusals("t.write", "queue_full") == 2
    assert_all_succeed(holders + backlog)


@pytest.mark.parametrize(
    ("setting", "cause"), [("max_concurrency", "max_concurrency"), ("max_concurrency_per_instance", "instances_busy")]
)
def test_a_limit_that_is_set_refuses_without_a_wait(processes, worker, setting, cause):
    router = GatedRouter(processes, workers=[worker], config=f'[skills."t.write"]\n{setting} = 2')
    holders = Caller(router).start_many("t.write", 2, "holder")
    router.wait_until_started(2)

    reply = router.call("t.write", {"label": "third"})
    assert (reply["error"], reply["executed"]) == ("unavailable", "no"), reply
    assert router.refusals("t.write", cause) == 1
    assert router.skill_metric("queue_wait_seconds_count", "t.write") == 0
    router.open_gate()
    assert_all_succeed(holders)
    assert "third" not in router.started()
