"""`rollout start --auto`, judged by two routers on one etcd."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.callers import key_of
from harness.servers import Response
from harness.waiting import until
from releases_support import TEXT, Fleet, actions, contract, outcomes, schema, shipped

# One long step, so that only a rollback can end the trial.
HALF = ["--steps", "50", "--step-time", "1h"]


@pytest.fixture(scope="module")
def fleet(module_processes):
    return Fleet(module_processes, routers=2)


def begin(fleet, skill, *flags, answer=shipped, old=(), new=()):
    fleet.serve(contract(skill, "1.0.0", **dict(old)))
    fleet.serve(contract(skill, "1.1.0", **dict(old) | dict(new)), answer)
    fleet.cli("rollout", "start", skill, "--to", "1.1.0", "--auto", *flags)
    fleet.settled(skill, state="running")


def calls_until(fleet, skill, condition, call=None, at_once=2):
    """Calls through every router in turn, and returns the replies."""
    replies = []
    call = call or (lambda router: fleet.call(skill, router=router))

    def step():
        replies.extend(pool.map(call, fleet.routers * max(10, at_once)))
        return condition(fleet.rollout(skill))

    with ThreadPoolExecutor(at_once) as pool:
        until(step, patience=90)
    return replies


def has_ended(report):
    return report["state"] != "running"


def rollback_reason(fleet, skill):
    fleet.settled(skill, state="rolled_back", stable="1.0.0", rolled_back=["1.1.0"])
    events = fleet.history(skill)
    assert actions(events) == [("owner", "start"), ("router", "rollback")]
    return events[-1]["detail"]


def failing_30_percent():
    turns = itertools.cycle([True, False, False, True, False, False, True, False, False, False])
    return lambda request: Response({}, status=500) if next(turns) else shipped(request)


def measure(report, name):
    return next(it for it in report["verdict"]["measures"] if it["name"] == name)


def test_a_canary_that_fails_30_percent_is_rolled_back_on_default_settings_and_no_caller_notices(fleet):
    skill = "order.faulty"
    begin(fleet, skill, answer=failing_30_percent())
    replies = calls_until(fleet, skill, has_ended)
    assert outcomes(replies).keys() == {"ok"}
    assert "faults: " in rollback_reason(fleet, skill)
    assert "why: " in fleet.cli("rollout", "status", skill).stdout
    assert fleet.versions_reached(skill, "billing", version="v1") == {"1.0.0"}


def test_an_equal_canary_passes_each_step_once_and_is_promoted(fleet):
    skill = "order.equal"
    begin(fleet, skill, "--steps", "25,50", "--min-calls", "20", "--step-time", "500ms")
    assert outcomes(calls_until(fleet, skill, has_ended)).keys() == {"ok"}
    fleet.settled(skill, state="promoted", stable="1.1.0")
    events = fleet.history(skill)
    assert actions(events) == [("owner", "start"), ("router", "set"), ("router", "promote")]
    assert "no worse than stable" in events[-1]["detail"]

    fleet.cli("rollout", "rollback", skill)
    fleet.settled(skill, state="rolled_back", stable="1.0.0")


def test_too_few_samples_hold_it_and_pinned_calls_are_no_samples(fleet):
    skill = "order.quiet"
    begin(fleet, skill, "--steps", "50", "--min-calls", "11", "--step-time", "0s")
    for router in fleet.routers * 6:
        fleet.call(skill, version="v1.1.0", router=router)
        fleet.call(skill, version="v1.0.0", router=router)
    for router in fleet.routers * 5:
        fleet.call(skill, router=router)

    def counted(router):
        faults = measure(fleet.rollout(skill, router), "faults")
        return faults["stable"]["of"] + faults["canary"]["of"]

    # A router shares its counts as it judges, so both have judged by now.
    until(lambda: [counted(router) for router in fleet.routers] == [10, 10])
    report = fleet.report("rollout", "status", skill)
    assert (report["state"], report["verdict"]["decision"]) == ("running", "hold")
    assert "too few samples" in report["verdict"]["why"]
    assert fleet.report("rollout", "set", skill, "--percent", "60")["auto"] is None


def slow(request):
    time.sleep(1)
    return shipped(request)


@pytest.mark.parametrize(
    ("name", "canary"),
    [
        ("invalid_results", {"answer": lambda _: Response({"status": 7}), "old": {"output_schema": schema("status")}}),
        ("bad_arguments", {"new": {"input_schema": schema(order=TEXT | {"minLength": 3})}}),
    ],
)
def test_what_stable_hid_from_callers_still_rolls_a_canary_back(fleet, name, canary):
    skill = f"order.{name}"
    begin(fleet, skill, *HALF, **canary)
    assert outcomes(calls_until(fleet, skill, has_ended)).keys() == {"ok"}
    # Invalid results open the canary's breaker, so its faults may be the first to convince.
    named = {"invalid_results": ["invalid results", "faults"], "bad_arguments": ["bad arguments"]}[name]
    assert any(measure in rollback_reason(fleet, skill) for measure in named)


def test_a_slow_canary_is_rolled_back(fleet):
    skill = "order.slow"
    begin(fleet, skill, *HALF, answer=slow)
    calls_until(fleet, skill, has_ended, at_once=20)
    assert "slow calls" in rollback_reason(fleet, skill)


@pytest.mark.parametrize(
    ("subject", "field", "name"),
    [("call_id", "right_skill", "wrong skill"), ("session", "task_completed", "task failed")],
)
def test_feedback_rolls_back_a_canary_whose_calls_all_succeed(fleet, subject, field, name):
    skill = f"order.{field}"
    sessions = itertools.count()
    begin(fleet, skill, *HALF, new={"description": "Does things."})

    def call(router):
        session = f"session-{next(sessions)}"
        reply = fleet.call(skill, session=session, router=router)
        about = reply["meta"]["call_id"] if subject == "call_id" else session
        other = next(it for it in fleet.routers if it is not router)
        feedback = {subject: about, "skill": skill, field: reply["meta"]["version"] == "1.0.0"}
        assert other.post("/v1/feedback", feedback, token=key_of("billing")).status_code == 200
        return reply

    assert outcomes(calls_until(fleet, skill, has_ended, call)).keys() == {"ok"}
    assert name in rollback_reason(fleet, skill)


def test_feedback_that_is_sent_again_counts_once(fleet):
    skill = "order.repeated"
    begin(fleet, skill, *HALF)
    feedback = {"call_id": fleet.call(skill)["meta"]["call_id"], "task_completed": False}
    for _ in range(3):
        assert fleet.routers[0].post("/v1/feedback", feedback, token=key_of("billing")).json()["counted_for"]
    failed = measure(fleet.rollout(skill), "task_failed")
    assert failed["stable"]["bad"] + failed["canary"]["bad"] == 1
    for unsound in ({"task_completed": True}, {"session": "s"}, {"session": "s", "right_skill": "yes"}):
        assert fleet.routers[0].post("/v1/feedback", unsound, token=key_of("billing")).status_code == 400


def test_a_plan_that_could_not_judge_is_refused(fleet):
    skill = "order.planned"
    fleet.serve(contract(skill, "1.0.0"))
    for plan in ({"steps": [50, 25]}, {"steps": [100]}, {"steps": []}, {"min_calls": 0}, {"min_call": 5}):
        reply = fleet.routers[0].post(f"/v1/admin/rollouts/{skill}/start", {"to": "1.1.0", "auto": plan})
        assert reply.status_code == 400, plan


def test_the_rollout_and_its_counts_outlive_the_router_that_began_it(fleet):
    skill = "order.orphaned"
    begin(fleet, skill, "--steps", "25,50", "--min-calls", "20", "--step-time", "0s")
    doomed, survivor = fleet.routers
    for _ in range(10):
        fleet.call(skill, router=doomed)

    def counted():
        faults = measure(fleet.rollout(skill, survivor), "faults")
        return faults["stable"]["of"] + faults["canary"]["of"]

    until(lambda: counted() == 10)
    fleet.routers.remove(doomed)
    doomed.process.kill_and_wait()
    fleet.add_router()
    assert counted() == 10
    assert outcomes(calls_until(fleet, skill, has_ended)).keys() == {"ok"}
    fleet.settled(skill, state="promoted", stable="1.1.0")
    assert actions(fleet.history(skill)) == [("owner", "start"), ("router", "set"), ("router", "promote")]
