"""`approval`: a call waits for a person, and then runs once or not at all."""

import base64
import hmac
from concurrent.futures import ThreadPoolExecutor

import pytest

from actions_support import (
    ADMIN,
    AGENT,
    BY_ENTRY,
    DIRECTOR,
    MANAGER,
    OTHER,
    STORES,
    Fleet,
    new_entry,
    pending_id,
    step,
)
from harness.client import DOORS
from harness.contracts import contract
from harness.servers import WebServer, failing_at_first
from harness.waiting import until

OVER_200 = {"when": "input.amount > 200", "scope": "refunds:approve"}
ALWAYS = {"scope": "refunds:approve"}
INPUT = {
    "type": "object",
    "properties": {"amount": {"type": "number"}, "card": {"type": "string", "x-sensitive": True}},
    "additionalProperties": True,
}
CONTRACTS = [
    contract("shop.refund", approval=OVER_200, input_schema=INPUT, timeout_ms=5000),
    contract("shop.refund", "1.1.0", input_schema=INPUT),
    contract("shop.keyed", approval=ALWAYS, idempotency=BY_ENTRY),
    contract("shop.hasty", approval={**ALWAYS, "expires_ms": 500}),
    contract("shop.payout", approval=ALWAYS),
    contract("shop.note"),
    contract(
        "shop.return",
        input_schema={"properties": {"iban": {"x-sensitive": True}}, "additionalProperties": True},
        flow={
            "steps": [
                step("label", "shop.note", undo="shop.note"),
                step("refund", "shop.refund", amount="$.input.amount", to="$.input.iban"),
                step("mail", "shop.note"),
            ]
        },
    ),
    contract("shop.twice", flow={"steps": [step("one", "shop.keyed"), step("two", "shop.keyed")]}),
    contract("shop.lapsing", flow={"steps": [step("label", "shop.note", undo="shop.note"), step("x", "shop.hasty")]}),
]
PATTERNS = '[skills."shop.payout"]\napproval = { when = "input.amount > 1000", scope = "finance" }\n'
SECRET = b"the key that signs"
WAITING = "awaiting_approval"


@pytest.fixture(scope="module", params=STORES)
def fleet(request, module_processes):
    return Fleet(module_processes, request.param, CONTRACTS, PATTERNS)


def ask(router, skill="shop.refund", **more):
    """The entry, and the id of the call that waits."""
    entry = new_entry()
    return entry, pending_id(router.call(skill, {"entry": entry, "amount": 900, **more}), WAITING)


def test_a_call_waits_only_if_its_condition_holds_or_cannot_be_evaluated(fleet):
    assert fleet.first.outcome("shop.refund", {"entry": new_entry(), "amount": 200}) == "ok"
    entry = new_entry()
    for door in DOORS:
        for arguments in [{"amount": 200.5}, {"amount": "900"}, {}]:
            assert fleet.first.outcome("shop.refund", {"entry": entry, **arguments}, door) == "call_pending"
    pinned = fleet.first.post_call("shop.refund", {"entry": entry, "amount": 901}, headers={"x-skill-version": "1.1.0"})
    assert (pinned.status_code, pinned.json()["executed"]) == (409, "no")
    assert fleet.runs(entry) == []


@pytest.mark.parametrize(("skill", "runs"), [("shop.refund", 1), ("shop.return", 3)])
def test_after_its_router_is_killed_four_approvals_race_and_it_runs_once(fleet, skill, runs):
    doomed = fleet.start_router()
    entry, call_id = ask(doomed, skill, amount="900")
    doomed.process.kill_and_wait()

    [listed] = fleet.second.approvals(call_id)
    assert (listed["skill"], listed["called"], listed["arguments"]["amount"]) == ("shop.refund", skill, 900)
    with ThreadPoolExecutor(4) as threads:
        routers = [fleet.first, fleet.second] * 2
        answers = list(threads.map(lambda router: router.answer(call_id, note="lost parcel"), routers))
    assert sorted(answer.status_code for answer in answers) == [200, 409, 409, 409]

    reply = fleet.first.end_of(call_id)
    assert reply["ok"] and reply["meta"]["call_id"] == call_id
    [decision] = reply["meta"]["approvals"]
    assert (decision["verdict"], decision["by"], decision["note"]) == ("approved", "manager", "lost parcel")
    assert len(fleet.runs(entry)) == runs == len(set(fleet.runs(entry)))

    def logged_ends():
        lines = fleet.first.logged_calls() + fleet.second.logged_calls()
        return [line for line in lines if line["call_id"] == call_id and line["ok"]]

    assert [line["approvals"] for line in until(logged_ends, "its line in the log")] == [[decision]]


def test_only_someone_else_with_every_scope_may_answer(fleet):
    entry, call_id = ask(fleet.first, "shop.payout", amount=5000)
    for token in [AGENT, OTHER, MANAGER, ADMIN]:
        assert fleet.second.answer(call_id, token).status_code == 403
    assert [len(fleet.second.approvals(call_id, token)) for token in [AGENT, OTHER, MANAGER, DIRECTOR]] == [0, 0, 0, 1]
    assert fleet.second.approvals(call_id, ADMIN)[0]["may_answer"] is False

    _, own = ask(fleet.first)
    assert "its own call" in fleet.second.answer(own, AGENT).json()["detail"]
    assert fleet.runs(entry) == []
    assert fleet.second.answer(call_id, DIRECTOR).status_code == 200
    assert fleet.first.end_of(call_id)["ok"]


def test_another_caller_can_neither_read_nor_withdraw_it(fleet):
    _, call_id = ask(fleet.first)
    for token in [OTHER, MANAGER]:
        assert fleet.second.result(call_id, token) == fleet.second.result("0" * 32, token)
        assert fleet.second.cancel(call_id, token).status_code == 404
    for token in [AGENT, ADMIN]:
        response = fleet.second.get(f"/v1/calls/{call_id}/result", token=token)
        assert (response.status_code, response.json()["state"]) == (202, WAITING)


def test_denial_withdrawal_and_expiry_each_run_nothing(fleet):
    denied = ask(fleet.first)
    fleet.second.answer(denied[1], approve=False, note="no receipt")
    withdrawn = ask(fleet.first)
    assert fleet.second.cancel(withdrawn[1]).json()["cancelled"]
    expired = ask(fleet.first, "shop.hasty")

    for (entry, call_id), words in [(denied, "no receipt"), (withdrawn, "withdrew"), (expired, "expired")]:
        reply = fleet.first.end_of(call_id)
        assert (reply["error"], reply["executed"], reply["retryable"]) == ("call_denied", "no", False)
        assert words in reply["detail"]
        assert fleet.second.answer(call_id).status_code == 409
        assert fleet.runs(entry) == []


def test_a_flow_undoes_its_steps_after_a_denial_or_an_expiry_that_nobody_looks_at(fleet):
    entry, call_id = ask(fleet.first, "shop.return")
    fleet.second.answer(call_id, approve=False)
    reply = fleet.first.end_of(call_id)
    assert (reply["error"], reply["failed_step"], reply["undone_steps"]) == ("call_denied", "refund", ["label"])
    assert fleet.runs(entry) == ["label", "unlabel"]

    entry, _ = ask(fleet.first, "shop.lapsing")
    fleet.wait_for_runs(entry, 2)
    assert fleet.runs(entry) == ["label", "unlabel"]


@pytest.mark.parametrize(("skill", "runs"), [("shop.refund", []), ("shop.keyed", []), ("shop.return", ["label"])])
def test_an_identical_call_joins_the_pending_one(fleet, skill, runs):
    entry, call_id = ask(fleet.first, skill)
    assert pending_id(fleet.second.call(skill, {"amount": 900.0, "entry": entry}), WAITING) == call_id
    assert fleet.runs(entry) == runs


@pytest.mark.parametrize("headers", [{}, {"idempotency-key": "racing"}])
def test_identical_calls_that_race_ask_once(fleet, headers):
    arguments = {"entry": new_entry(), "amount": 900}

    def pending_call(router):
        reply = router.call("shop.refund", arguments, headers=headers)
        return None if reply["retryable"] else pending_id(reply, WAITING)

    with ThreadPoolExecutor(8) as threads:
        ids = threads.map(lambda router: until(lambda: pending_call(router)), [fleet.first, fleet.second] * 4)
        assert len(set(ids)) == 1


def test_an_approval_counts_once_and_a_key_replays_without_one(fleet):
    for skill in ["shop.refund", "shop.keyed"]:
        entry, call_id = ask(fleet.first, skill)
        fleet.second.answer(call_id)
        assert fleet.first.end_of(call_id)["ok"]
        again = fleet.second.call(skill, {"entry": entry, "amount": 900})
        if skill == "shop.keyed":
            assert again["meta"]["replayed"]
        else:
            assert pending_id(again, WAITING) != call_id
        assert len(fleet.runs(entry)) == 1


def test_a_denial_frees_the_key(fleet):
    entry, call_id = ask(fleet.first, "shop.keyed")
    assert fleet.second.outcome("shop.keyed", {"entry": entry, "amount": 1}) == "idempotency_conflict"
    fleet.second.answer(call_id, approve=False)
    fleet.first.end_of(call_id)
    assert pending_id(fleet.second.call("shop.keyed", {"entry": entry, "amount": 1}), WAITING) != call_id


def test_a_late_answer_does_not_land_on_the_next_approval_of_a_flow(fleet):
    entry, call_id = ask(fleet.first, "shop.twice")
    assert fleet.second.answer(call_id, number=1).status_code == 200
    [second] = until(lambda: fleet.first.approvals(call_id), "the second approval")
    assert (second["number"], second["step"]) == (2, "/two")
    assert fleet.second.answer(call_id, number=1).status_code == 409
    assert (fleet.first.result(call_id)["executed"], fleet.runs(entry)) == ("yes", ["one"])
    fleet.first.answer(call_id, number=2)
    assert len(fleet.second.end_of(call_id)["meta"]["approvals"]) == 2
    assert fleet.runs(entry) == ["one", "two"]


def test_the_list_hides_sensitive_values_that_still_reach_the_skill(fleet):
    _, call_id = ask(fleet.first, card="4111 1111", reference=10**30)
    shown = fleet.second.approvals(call_id)[0]["arguments"]
    assert (shown["card"], shown["reference"]) == ("[redacted]", 10**30)
    fleet.second.answer(call_id)
    assert fleet.first.end_of(call_id)["result"]["echo"]["card"] == "4111 1111"

    _, call_id = ask(fleet.first, "shop.return", iban="NO9386011117947")
    assert fleet.second.approvals(call_id)[0]["arguments"]["to"] == "[redacted]"


def test_the_list_comes_in_pages(fleet):
    ids = [ask(fleet.first)[1] for _ in range(3)]
    listed = []
    page = {"next": ""}
    while "next" in page:
        page = fleet.second.get_json("/v1/approvals", token=MANAGER, limit=2, after=page["next"])
        listed += [approval["call_id"] for approval in page["approvals"]]
    assert (listed[-3:], len(listed)) == (ids, page["total"])


def test_arguments_that_nobody_could_read_are_refused(fleet):
    reply = fleet.first.call("shop.refund", {"amount": 900, "text": "x" * 140_000})
    assert (reply["error"], reply["executed"]) == ("too_large", "no")


def test_the_history_does_not_take_a_wait_for_trouble_or_a_denial_for_bad_arguments(fleet):
    router = fleet.first
    call_id = pending_id(router.call("shop.return", {"entry": new_entry(), "amount": 900}), "awaiting_approval")
    assert router.get_json("/v1/calls", id=call_id)["calls"][0]["state"] == "awaiting_approval"
    assert router.get_json("/v1/calls", id=call_id, troubled="true")["calls"] == []

    router.answer(call_id, approve=False)

    def last_lines():
        lines = [line for it in [fleet.first, fleet.second] for line in it.logged_calls()]
        return [line for line in lines if (line["call_id"], line["error"]) == (call_id, "call_denied")]

    assert until(last_lines)[0]["undone_steps"] == ["label"]
    mined = [it.get_json("/v1/failures", token=ADMIN, top=100) for it in [fleet.first, fleet.second]]
    assert {it["cause"] for each in mined for it in each["clusters"] if it["error"] == "call_denied"} == {"access"}


def test_the_commands(fleet):
    asked = fleet.first.run("call", "shop.refund", '{"amount": 901, "why": "commands"}', status=1)
    call_id = asked.stderr.split()[-2]
    listed = fleet.second.run("approvals", "list", token=MANAGER).stdout
    assert call_id in listed and '"why":"commands"' in listed
    assert "approved" in fleet.second.run("approvals", "approve", call_id, "--note", "fine", token=MANAGER).stdout
    assert "approved by manager (fine)" in fleet.first.run("result", call_id, "--wait").stderr
    fleet.second.run("approvals", "deny", call_id, token=MANAGER, status=1)

    _, call_id = ask(fleet.first)
    assert "agent withdrew" in fleet.second.run("cancel", call_id).stdout


def test_rights_are_checked_again_before_it_runs(processes):
    fleet = Fleet(processes, "etcd", CONTRACTS)
    entry, call_id = ask(fleet.first)
    for router in (fleet.first, fleet.second):
        router.reload(fleet.config.replace('"KEY_AGENT"', '"KEY_AGENT"\nread_only = true'))
    fleet.second.answer(call_id)
    assert fleet.first.end_of(call_id, ADMIN)["error"] == "permission_denied"
    assert fleet.first.get(f"/v1/calls/{call_id}/result").status_code == 403
    assert fleet.runs(entry) == []


def test_a_fallback_needs_its_own_approval(processes):
    fleet = Fleet(processes, "etcd", CONTRACTS)
    primary = fleet.start_worker([contract("bank.refund", fallback=[{"skill": "shop.refund"}])])
    until(lambda: fleet.first.serves("bank.refund") and fleet.second.serves("bank.refund"))
    primary.stop()
    entry, call_id = ask(fleet.first, "bank.refund")
    assert fleet.runs(entry) == []
    fleet.second.answer(call_id)
    assert fleet.first.end_of(call_id)["meta"]["path"] == "fallback"
    assert len(fleet.runs(entry)) == 1


@pytest.mark.parametrize("store", STORES)
def test_a_signed_webhook_announces_it_even_if_its_router_dies(processes, store):
    with WebServer(failing_at_first(1, 503)) as hook:
        config = f'[[alerts]]\nurl = "{hook.url}"\nsecret_env = "HOOK_SECRET"\ntypes = ["approval.wanted"]\n'
        fleet = Fleet(processes, store, CONTRACTS, config, env={"HOOK_SECRET": SECRET.decode()})
        _, call_id = ask(fleet.first, card="4111 1111")
        fleet.first.process.kill_and_wait()
        until(lambda: any(request.status == 200 for request in hook.requests), "a delivery")

    assert len({request.headers["webhook-id"] for request in hook.requests}) == 1
    request = hook.requests[-1]
    message = request.json()
    assert (message["type"], message["call_id"], message["caller"]) == ("approval.wanted", call_id, "agent")
    assert message["arguments"]["card"] == "[redacted]"
    signed = f"{request.headers['webhook-id']}.{request.headers['webhook-timestamp']}.".encode() + request.body
    tag = base64.b64encode(hmac.digest(SECRET, signed, "sha256")).decode()
    assert request.headers["webhook-signature"] == f"v1,{tag}"


def test_a_caller_with_too_many_waiting_calls_is_refused_and_others_are_not(processes):
    router = Fleet(processes, "etcd", [contract("shop.payout", approval=ALWAYS)]).first

    def ask(number):
        return router.outcome("shop.payout", {"entry": str(number)})

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(ask, range(1000))) == {"call_pending"}
    until(lambda: router.get("/metrics", token=ADMIN).text.count("calls_awaiting_approval 1000"), "the count")
    assert ask(1000) == "rate_limited"
    assert ask(7) == "call_pending"
    assert router.outcome("shop.payout", token=OTHER) == "call_pending"
