"""Guarded skills, and both clients following their pending calls, through real routers."""

import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from harness.callers import callers, key_of
from harness.ports import free_address
from harness.postgres import Postgres
from harness.router import Router
from harness.rpc import unary_call
from harness.waiting import PATIENCE, until
from harness.workers import start_python_worker
from sdk_support import BlockingAsyncClient, failure, raised
from skillway import Client
from skillway._wire import message

SKILLS = Path(__file__).with_name("guarded_skills.py")
CONFIG = callers(agent="", manager='scopes = ["approve"]', admin="admin = true")
LARGE = {"order": "large", "amount": 900}


class Fleet:
    """A router with the guarded skills, and a client for each of its callers."""

    def __init__(self, processes, client_type, *flags, under_dev=False):
        self.folder = processes.folder
        if under_dev:
            shutil.copy(SKILLS, self.folder)
            source = {"dev": self.folder}
        else:
            source = {"workers": [start_python_worker(processes, SKILLS)]}
        self.router = Router(processes, *flags, **source, config=CONFIG, listen=free_address(), token=key_of("admin"))
        self.router.wait_until_healthy("g.pay")
        self.router.process.until(lambda: self.router.metric("store_up") == 1, "the store to be up")

        def connect(caller):
            return processes.enter_context(closing(client_type(self.router.url, token=key_of(caller))))

        self.agent = connect("agent")
        self.manager = connect("manager")
        self.admin = connect("admin")

    def wait_for_entry(self, entry):
        until(lambda: entry in ledger(self.folder), f"{entry} in the ledger")


def ledger(folder):
    file = folder / "ledger.txt"
    return file.read_text().splitlines() if file.exists() else []


@pytest.fixture(params=[Client, BlockingAsyncClient], ids=["sync", "async"])
def client_type(request):
    return request.param


@pytest.fixture
def fleet(processes, client_type):
    return Fleet(processes, client_type)


def test_the_guards_reach_the_contract_even_when_empty(processes):
    fleet = Fleet(processes, Client)
    contract = fleet.router.get_json("/v1/skills/g.pay")["versions"][0]["contract"]
    assert contract["idempotency"] == {"key": ["$.input.order"], "window_ms": 600_000}
    assert contract["max_result_bytes"] == 4000
    assert "job" not in contract
    assert failure(fleet.agent, "g.always_asks").state == "awaiting_approval"


def test_a_repeat_is_replayed_and_other_errors_are_not_pending(fleet):
    small = {"order": "small", "amount": 5}
    assert fleet.agent.call("g.pay", small, wait=PATIENCE, respond_async=False).result == 5
    assert fleet.agent.call("g.pay", small).meta["replayed"]
    conflict = failure(fleet.agent, "g.pay", small | {"amount": 6}, wait=PATIENCE)
    assert (conflict.error, conflict.state) == ("idempotency_conflict", None)
    assert ledger(fleet.folder) == ["small"]


def test_an_approved_call_gives_its_result(fleet):
    pending = failure(fleet.agent, "g.pay", LARGE)
    assert (pending.error, pending.state, pending.executed) == ("call_pending", "awaiting_approval", "no")
    assert raised(fleet.agent.result, pending.call_id).state == "awaiting_approval"

    (wanted,) = until(fleet.manager.approvals)
    assert (wanted["call_id"], wanted["arguments"]) == (pending.call_id, LARGE)
    assert raised(fleet.manager.approve, pending.call_id, number=2).error == "not_allowed_now"
    assert ledger(fleet.folder) == []
    fleet.manager.approve(pending.call_id, "It was broken.", number=wanted["number"])

    reply = fleet.agent.result(pending.call_id, wait=PATIENCE)
    assert reply.result == 900
    assert [(given["by"], given["note"]) for given in reply.meta["approvals"]] == [("manager", "It was broken.")]


def test_a_waiting_call_ends_with_the_note_of_its_denial(fleet):
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(failure, fleet.agent, "g.pay", LARGE, wait=PATIENCE)
        (wanted,) = until(fleet.manager.approvals)
        fleet.manager.deny(wanted["call_id"], "No receipt.")
    denied = waiting.result()
    assert (denied.error, denied.call_id, denied.state) == ("call_denied", wanted["call_id"], None)
    assert "No receipt." in str(denied)
    assert ledger(fleet.folder) == []


def test_a_wait_that_runs_out_leaves_the_call_to_be_withdrawn(fleet):
    started = time.monotonic()
    pending = failure(fleet.agent, "g.pay", LARGE, wait=0.5)
    assert time.monotonic() - started >= 0.5
    assert pending.state == "awaiting_approval"
    assert fleet.agent.cancel(pending.call_id)["cancelled"]
    assert raised(fleet.agent.result, pending.call_id).error == "call_denied"


def test_respond_async_makes_any_call_pending(fleet):
    pending = failure(fleet.agent, "g.pay", {"order": "a", "amount": 1}, respond_async=True)
    assert (pending.error, pending.state) == ("call_pending", "running")
    assert fleet.agent.result(pending.call_id, wait=PATIENCE).result == 1
    assert fleet.agent.call("g.pay", {"order": "b", "amount": 2}, respond_async=True, wait=PATIENCE).result == 2


def test_a_final_error_ends_the_wait_at_once(fleet):
    started = time.monotonic()
    broken = failure(fleet.agent, "g.broken", wait=PATIENCE)
    assert (broken.error, broken.executed) == ("execution_failed", "no")
    unknown = raised(fleet.agent.result, "no such/call", wait=PATIENCE)
    assert (unknown.error, unknown.call_id) == ("call_not_found", "no such/call")
    assert time.monotonic() - started < PATIENCE


def test_an_admin_switches_skills_off_and_on(fleet):
    assert raised(fleet.agent.disable, "g.p*", "mischief").error == "permission_denied"
    assert fleet.admin.disable("g.p*", "double charges", "Pay tomorrow.")["skills"] == ["g.pay"]
    refused = failure(fleet.agent, "g.pay", {"order": "a", "amount": 1})
    assert refused.error == "skill_disabled"
    assert "Pay tomorrow." in str(refused)
    assert fleet.admin.enable("g.p*")["still_disabled"] == []
    assert fleet.agent.call("g.pay", {"order": "a", "amount": 1}).result == 1


def test_waiting_sits_out_a_restart_of_the_router(processes, client_type):
    fleet = Fleet(processes, client_type, *Postgres(processes).flags)
    call_id = failure(fleet.agent, "g.slow_write", {"mark": "once"}).call_id
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(fleet.agent.result, call_id, wait=PATIENCE)
        fleet.wait_for_entry("once")
        fleet.router.process.kill_and_wait()
        (fleet.folder / "once.go").touch()
        fleet.router.start_again()
    assert waiting.result().result == "written"
    assert ledger(fleet.folder) == ["once"]


def test_waiting_sits_out_an_outage_of_the_store(processes):
    postgres = Postgres(processes)
    fleet = Fleet(processes, Client, *postgres.flags)
    call_id = failure(fleet.agent, "g.pay", LARGE).call_id
    postgres.crash()
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(fleet.agent.result, call_id, wait=PATIENCE)
        gave_up = raised(fleet.agent.result, call_id, wait=1)
        postgres.start()
        until(lambda: fleet.router.get("/v1/approvals").json().get("approvals"), "the store to be back")
        fleet.manager.approve(call_id)
    assert (gave_up.error, gave_up.call_id, gave_up.executed) == ("unavailable", call_id, "unknown")
    assert waiting.result().result == 900


def test_giving_up_on_a_dead_router_names_the_call_and_invites_no_repeat(fleet):
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(failure, fleet.agent, "g.pay", LARGE, wait=3)
        (wanted,) = until(fleet.manager.approvals)
        # On SIGTERM the router still sends the pending answer, if it has not yet.
        fleet.router.process.stop()
    error = waiting.result()
    assert (error.error, error.call_id) == ("unavailable", wanted["call_id"])
    assert (error.executed, error.retryable) == ("unknown", False)
    assert wanted["call_id"] in str(error)


@pytest.mark.parametrize("under_dev", [False, True], ids=["worker", "dev"])
def test_cancelling_a_job_stops_a_read_and_not_a_write(processes, under_dev):
    fleet = Fleet(processes, Client, under_dev=under_dev)
    for name in ("read_async", "read_sync"):
        call_id = failure(fleet.agent, f"g.{name}", {"mark": name}).call_id
        fleet.wait_for_entry(name)
        assert fleet.agent.cancel(call_id)["cancelled"]
        fleet.wait_for_entry(f"{name} stopped")
        assert raised(fleet.agent.result, call_id).error == "call_denied"

    call_id = failure(fleet.agent, "g.slow_write", {"mark": "write"}).call_id
    fleet.wait_for_entry("write")
    assert not fleet.agent.cancel(call_id)["cancelled"]
    (fleet.folder / "write.go").touch()
    assert fleet.agent.result(call_id, wait=PATIENCE).result == "written"


def test_a_cancelled_attempt_answers_whoever_still_waits(processes):
    address = start_python_worker(processes, SKILLS).address()

    def recall(attempt_id, cancel):
        request = message("RecallRequest")(attempt_id=attempt_id, cancel=cancel)
        response = unary_call(address, "/skillway.v1.SkillWorkerRecall/Recall", request.SerializeToString())
        return message("RecallResponse").FromString(response)

    arguments = json.dumps({"mark": "a"}).encode()
    request = message("InvokeRequest")(skill="g.read_async", arguments=arguments, attempt_id="first")
    with ThreadPoolExecutor() as threads:
        invoked = threads.submit(unary_call, address, "/skillway.v1.SkillWorker/Invoke", request.SerializeToString())
        until(lambda: ledger(processes.folder), "the function to start")
        assert not recall("another", cancel=True).HasField("answer")
        assert ledger(processes.folder) == ["a"]
        assert not recall("first", cancel=True).HasField("answer")
    answer = message("InvokeResponse").FromString(invoked.result())
    assert "cancelled" in answer.error.detail
    assert recall("first", cancel=False).answer == answer
    assert ledger(processes.folder) == ["a", "a stopped"]
