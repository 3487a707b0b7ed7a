"""`job` and `Prefer: respond-async`: a call outlives its caller and its router."""

import json

import grpc
import pytest

from actions_support import AGENT, ASYNC, BY_ENTRY, OTHER, STORES, Fleet, new_entry, pending_id, step
from harness.callers import bearer
from harness.contracts import contract
from harness.rpc import grpc_failure, unary_call
from harness.waiting import until
from skillway._wire import message

JOB = {"wait_ms": 200}
CONTRACTS = [
    contract("data.export", job=JOB),
    contract("data.report", job=JOB, effect="read"),
    contract("data.keyed", job=JOB, idempotency=BY_ENTRY),
    contract("data.patient", job={"wait_ms": 30_000}),
    contract("data.note"),
    contract(
        "data.move",
        job=JOB,
        flow={"steps": [step("copy", "data.note", sleep_ms=3000, undo="data.note"), step("drop", "data.note")]},
    ),
]


@pytest.fixture(scope="module", params=STORES)
def fleet(request, module_processes):
    return Fleet(module_processes, request.param, CONTRACTS)


def start(fleet, router, skill, sleep_ms):
    """The entry and the call's id, once the work is under way."""
    entry = new_entry()
    call_id = pending_id(router.call(skill, {"entry": entry, "sleep_ms": sleep_ms}), "running")
    fleet.wait_for_runs(entry)
    return entry, call_id


def over_grpc(router, method, **fields):
    request = message(f"{method}Request")(**fields).SerializeToString()
    return unary_call(router.address, f"/skillway.v1.SkillRouter/{method}", request, headers=bearer(AGENT))


def test_a_job_that_ends_in_time_is_answered_as_usual(fleet):
    reply = fleet.first.call("data.patient", {"entry": new_entry()})
    assert reply["ok"] and fleet.second.result(reply["meta"]["call_id"]) == reply


def test_another_router_gives_the_results_of_a_killed_routers_jobs(fleet):
    doomed = fleet.start_router()
    started = {skill: start(fleet, doomed, skill, 9000) for skill in ["data.export", "data.report", "data.keyed"]}
    started["data.move"] = start(fleet, doomed, "data.move", 0)
    doomed.process.kill_and_wait()

    for skill, (entry, call_id) in started.items():
        reply = fleet.second.end_of(call_id)
        assert reply["ok"] and reply["meta"]["call_id"] == call_id, reply
        assert fleet.runs(entry) == (["copy", "drop"] if skill == "data.move" else [entry])
    entry, _ = started["data.keyed"]
    assert fleet.first.call("data.keyed", {"entry": entry, "sleep_ms": 9000})["meta"]["replayed"]


def test_any_call_can_be_asynchronous(fleet):
    response = fleet.first.post_call("data.note", {"entry": new_entry(), "sleep_ms": 1000}, headers=ASYNC)
    call_id = pending_id(response.json(), "running")
    assert (response.status_code, response.headers["location"]) == (202, f"/v1/calls/{call_id}/result")
    assert len(call_id) == 32
    assert fleet.second.result(call_id, OTHER)["error"] == "call_not_found"
    assert fleet.second.result(call_id, wait_ms=30_000)["ok"]
    assert fleet.first.post_call("data.note", b"[]", headers=ASYNC).status_code == 400


def test_a_repeat_with_the_key_is_pending_as_the_same_call(fleet):
    entry, call_id = start(fleet, fleet.first, "data.keyed", 20_000)
    assert pending_id(fleet.second.call("data.keyed", {"entry": entry, "sleep_ms": 20_000}), "running") == call_id

    keyed = {"idempotency-key": new_entry()}
    first = fleet.first.call("data.export", {"sleep_ms": 20_000}, headers=keyed)
    repeat = fleet.second.call("data.export", {"sleep_ms": 20_000}, headers=keyed)
    assert pending_id(repeat, "running") == pending_id(first, "running")


def test_cancelling_on_another_router_stops_a_read_at_its_worker(fleet):
    cancelled_before = fleet.first.call("lab.control")["result"]["cancelled"]
    _, call_id = start(fleet, fleet.first, "data.report", 600_000)
    assert fleet.second.cancel(call_id).status_code == 200
    reply = fleet.second.end_of(call_id)
    assert (reply["error"], reply["detail"]) == ("call_denied", "agent cancelled the call")
    until(lambda: fleet.first.call("lab.control")["result"]["cancelled"] > cancelled_before, "the skill to stop")


def test_a_cancelled_write_that_was_sent_reports_its_real_outcome(fleet):
    _, call_id = start(fleet, fleet.first, "data.export", 2000)
    assert fleet.second.cancel(call_id).json()["cancelled"] is False
    assert fleet.second.end_of(call_id)["ok"]


def test_a_cancelled_flow_starts_no_further_step_and_undoes_the_rest(fleet):
    entry, call_id = start(fleet, fleet.first, "data.move", 0)
    fleet.first.cancel(call_id)
    reply = fleet.second.end_of(call_id)
    assert (reply["error"], reply["executed"], reply["undone_steps"]) == ("call_denied", "yes", ["copy"])
    assert fleet.runs(entry) == ["copy", "uncopy"]


def test_grpc_follows_and_cancels_a_job(fleet):
    _, call_id = start(fleet, fleet.first, "data.report", 600_000)
    with pytest.raises(grpc.RpcError) as pending:
        over_grpc(fleet.second, "GetResult", call_id=call_id)
    assert pending.value.code() == grpc.StatusCode.FAILED_PRECONDITION
    assert grpc_failure(pending.value)["error"] == "call_pending"
    cancelled = message("CancelResponse").FromString(over_grpc(fleet.first, "Cancel", call_id=call_id))
    assert cancelled.error.error == "call_denied"

    entry, call_id = start(fleet, fleet.first, "data.export", 1000)
    answer = message("CallResponse").FromString(over_grpc(fleet.second, "GetResult", call_id=call_id, wait_ms=30_000))
    assert (json.loads(answer.result)["echo"]["entry"], answer.meta.call_id) == (entry, call_id)


def test_a_result_of_several_pieces_comes_back_whole(fleet):
    arguments = {"sleep_ms": 500, "text": 'é€"' * 15_000}
    grown = contract(
        "data.grown", job={"wait_ms": 0}, flow={"steps": [step("a", "data.note")], "result": ["$.input.text"] * 12}
    )
    fleet.start_worker([grown])
    until(lambda: fleet.first.serves("data.grown"))
    call_id = pending_id(fleet.first.call("data.grown", {"entry": new_entry(), **arguments}), "running")
    assert fleet.second.end_of(call_id)["result"] == [arguments["text"]] * 12


def test_the_command_waits(fleet):
    called = fleet.first.run("call", "data.export", '{"sleep_ms": 1000}', "--wait")
    assert json.loads(called.stdout)["echo"] == {"sleep_ms": 1000}


def test_no_job_starts_while_the_store_is_away_and_one_that_runs_is_kept(processes):
    fleet = Fleet(processes, "postgres", CONTRACTS)
    entry, call_id = start(fleet, fleet.first, "data.move", 0)
    fleet.postgres.crash()
    refused = {"entry": new_entry()}
    reply = fleet.second.call("data.export", refused)
    assert (reply["error"], reply["executed"]) == ("unavailable", "no")
    assert fleet.second.result(call_id)["executed"] == "unknown"

    fleet.postgres.start()
    until(lambda: fleet.second.result(call_id, wait_ms=1000)["ok"], "the job's result")
    assert (fleet.runs(entry), fleet.runs(refused["entry"])) == (["copy", "drop"], [])
