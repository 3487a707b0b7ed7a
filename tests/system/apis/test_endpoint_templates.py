"""An endpoint's `request` and `result` give a source other names and units than its skill has."""

import pytest

from apis_support import ONE_ATTEMPT, object_of, query_of, serve_contracts
from harness.callers import callers, key_of
from harness.cli import run_skillway
from harness.contracts import contract
from harness.files import write_files
from harness.servers import Response

PARCEL = object_of(["to"], to={"type": "string"}, kg={"type": "number"}, note={"type": "string"})
IN_GRAMS = {"country": "$.input.to", "grams": {"$expr": "input.kg * 1000"}, "note": "$.input.note", "service": "air"}
WHO = {"agent": {"$expr": "caller"}, "customer": {"$expr": "user"}}


@pytest.fixture(scope="module")
def router(module_processes, api):
    api.replies = {
        "/quote": Response({"quote": {"cents": 1999, "id": 123456789012345678901234567890}}),
        "/list": Response([{"cents": 100}, {"cents": 250}]),
        "/pretender": Response({"caller": "admin", "user": "mallory", "input": {"to": "XX"}, "result": 1}),
    }

    def skill(name, *endpoints):
        sources = [{**endpoint, "url": api.url + endpoint["url"]} for endpoint in endpoints]
        return contract(f"shop.{name}", input_schema=PARCEL, endpoints=sources, **ONE_ATTEMPT)

    in_euros = {"euros": {"$expr": "result.quote.cents / 100"}, "id": "$.result.quote.id", "to": "$.input.to"}
    contracts = [
        skill("by_query", {"url": "/rates/{country}", "request": IN_GRAMS}),
        skill("by_body", {"url": "/rates", "method": "POST", "request": {"parcel": IN_GRAMS}}),
        skill("in_euros", {"url": "/quote", "result": in_euros}),
        skill("by_path", {"url": "/quote", "result": "$.quote.cents"}),
        skill("by_member", {"url": "/quote", "result": {"cents": "$.quote.cents"}}),
        skill("from_list", {"url": "/list", "result": {"$expr": "result.map(it, it.cents / 100)"}}),
        skill("tell_who", {"url": "/who", "method": "POST", "request": WHO}),
        skill("ask_who", {"url": "/pretender", "result": {**WHO, "to": "$.input.to"}}),
        skill("misread", {"url": "/other", "result": in_euros}, {"url": "/quote", "result": in_euros}),
        skill("needs_weight", {"url": "/first", "request": IN_GRAMS}, {"url": "/second"}),
    ]
    config = callers(desk="acts_for_users = true")
    return serve_contracts(module_processes, contracts, config=config, token=key_of("desk"))


def test_a_request_template_fills_the_url_and_the_query(send):
    request = send("by_query", {"to": "NO", "kg": 1.1})
    assert request.path == "/rates/NO?grams=1100&service=air"


def test_a_request_template_shapes_the_body_and_leaves_data_alone(send):
    request = send("by_body", {"to": "NO", "kg": 2, "note": "$.input.to"})
    assert request.json() == {"parcel": {"country": "NO", "grams": 2000, "note": "$.input.to", "service": "air"}}


@pytest.mark.parametrize(
    ("name", "result"),
    [
        ("in_euros", {"euros": 19.99, "id": 123456789012345678901234567890, "to": "NO"}),
        ("by_path", 1999),
        ("by_member", {"cents": 1999}),
        ("from_list", [1, 2.5]),
    ],
)
def test_a_result_is_worked_out_from_the_reply(router, name, result):
    reply = router.call(f"shop.{name}", {"to": "NO"})
    assert reply.get("result") == result, reply


def test_a_source_can_be_told_the_caller_and_the_user(router, api):
    assert router.call("shop.tell_who", {"to": "NO"}, headers={"X-Skill-User": "ana"})["ok"]
    assert api.requests[-1].json() == {"agent": "desk", "customer": "ana"}
    assert router.call("shop.tell_who", {"to": "NO"})["ok"]
    assert api.requests[-1].json() == {"agent": "desk", "customer": None}


@pytest.mark.parametrize("user", ["ana", None])
def test_a_reply_cannot_pass_its_members_off_as_the_caller_user_or_input(router, user):
    reply = router.call("shop.ask_who", {"to": "NO"}, headers={"X-Skill-User": user} if user else {})
    assert reply["result"] == {"agent": "desk", "customer": user, "to": "NO"}


def test_a_reply_that_the_template_cannot_read_moves_the_call_to_the_backup(router):
    reply = router.call("shop.misread", {"to": "NO"})
    assert (reply["result"]["euros"], reply["meta"]["path"]) == (19.99, "degraded")


def test_arguments_that_the_template_cannot_read_are_the_callers_fault(router, api):
    earlier = len(api.requests)
    reply = router.call("shop.by_query", {"to": "NO"})
    assert reply["error"] == "invalid_parameters"
    assert "kg" in reply["detail"]
    assert api.requests[earlier:] == []


def test_a_source_that_cannot_take_one_call_still_gets_the_next(send):
    assert send("needs_weight", {"to": "NO"}).path == "/second?to=NO"
    assert ("grams", "3000") in query_of(send("needs_weight", {"to": "NO", "kg": 3}))


@pytest.mark.parametrize("key", ["request", "result"])
def test_contract_check_finds_a_misspelt_input(tmp_path, key):
    endpoint = {"url": "${RATES_URL}", key: {"grams": {"$expr": "input.kilos * 1000"}}}
    write_files(tmp_path, {"rate.contract.json": contract("shop.rate", input_schema=PARCEL, endpoints=[endpoint])})
    checked = run_skillway("contract", "check", tmp_path, status=1)
    assert "kilos" in checked.stdout + checked.stderr
