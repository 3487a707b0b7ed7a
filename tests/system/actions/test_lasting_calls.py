"""Calls that wait through a restart of a lone router, or a switch of the store."""

from actions_support import ADMIN, AGENT, CALLERS, Client, Fleet, new_entry, pending_id
from harness.contracts import contract
from harness.postgres import Postgres
from harness.waiting import until
from harness.workers import start_lab_worker

CONTRACTS = [contract("shop.refund", approval={"scope": "refunds:approve"})]


def test_an_approval_and_an_off_switch_outlive_a_router_with_a_state_file(processes):
    worker = start_lab_worker(processes, [*CONTRACTS, contract("mail.send")])

    def start():
        state = processes.folder / "state"
        router = Client(processes, "--state", state, workers=[worker], config=CALLERS, token=AGENT)
        until(lambda: router.serves("shop.refund", "mail.send"), "the skills")
        return router

    router = start()
    call_id = pending_id(router.call("shop.refund", {"entry": "kept"}), "awaiting_approval")
    router.run("disable", "mail.*", "--reason", "spam", token=ADMIN)
    router.process.kill_and_wait()

    router = start()
    assert router.outcome("mail.send") == "skill_disabled"
    assert router.answer(call_id).status_code == 200
    assert router.end_of(call_id)["result"]["echo"] == {"entry": "kept"}


def test_a_call_that_waits_in_etcd_is_approved_after_a_switch_to_postgres(processes):
    fleet = Fleet(processes, "etcd", CONTRACTS)
    arguments = {"entry": new_entry()}
    call_id = pending_id(fleet.first.call("shop.refund", arguments), "awaiting_approval")
    fleet.first.process.stop()
    fleet.second.process.stop()

    router = Client(processes, *fleet.etcd.flags, *Postgres(processes).flags, config=fleet.config, token=AGENT)
    until(lambda: router.serves("shop.refund"), "the skill")
    router.run("store", "switch", token=ADMIN)
    until(lambda: "skillway_store_up 1" in router.get("/metrics", token=ADMIN).text, "the store")

    assert pending_id(router.call("shop.refund", arguments), "awaiting_approval") == call_id
    assert len(router.approvals(call_id)) == 1
    assert router.answer(call_id).status_code == 200
    assert router.end_of(call_id)["ok"] and len(fleet.runs(arguments["entry"])) == 1
