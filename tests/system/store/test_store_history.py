"""The fleet's history: `GET /v1/calls`, `skillway calls` and `skillway failures`."""

import pytest

from harness.callers import callers, key_of
from harness.cli import run_skillway, skillway_json
from harness.contracts import contract
from harness.postgres import Postgres
from harness.router import Router
from harness.waiting import until
from harness.workers import start_lab_worker

CALLERS = callers(admin="admin = true", ana='skills = ["*"]', ben='skills = ["*"]')
CARD = {"type": "object", "properties": {"card": {"type": "string", "x-sensitive": True}}}
CONTRACTS = [
    contract("shop.look", effect="read", errors={"order_not_found": {"description": "No such order."}}),
    contract("shop.pay", input_schema={**CARD, "additionalProperties": True}),
]


@pytest.fixture(scope="module")
def worker(module_processes):
    return start_lab_worker(module_processes, CONTRACTS)


@pytest.fixture(scope="module")
def postgres(module_processes):
    return Postgres(module_processes, "--fsync=off")


def start_router(processes, worker, *flags, config=""):
    router = Router(processes, *flags, workers=[worker], config=CALLERS + config, token=key_of("admin"))
    router.wait_until_healthy("shop.look")
    router.wait_until_healthy("shop.pay")
    return router


@pytest.fixture(scope="module")
def routers(module_processes, worker, postgres):
    return [start_router(module_processes, worker, *postgres.flags) for _ in range(2)]


def call_in(session, router, skill="shop.look", arguments=None, caller="ana"):
    """The call's id."""
    reply = router.call(skill, arguments, token=key_of(caller), headers={"x-session-id": session})
    return reply["meta"]["call_id"]


def ids_found(router, caller="admin", **filters):
    return [call["call_id"] for call in router.get_json("/v1/calls", token=key_of(caller), **filters)["calls"]]


def wait_for_history(router, call_id):
    until(lambda: ids_found(router, id=call_id), "the call to reach the history")


def command_options(router):
    return {"env": {"SKILLWAY_ROUTER": router.url, "SKILLWAY_TOKEN": key_of("admin")}}


def test_any_router_finds_a_sessions_calls_by_each_filter(routers):
    session = 'it\'s 100% "mine"; --'
    looked = call_in(session, routers[0])
    failed = call_in(session, routers[1], arguments={"order": "missing"})
    paid = call_in(session, routers[0], "shop.pay")
    call_in("another", routers[0])
    wait_for_history(routers[1], paid)

    assert ids_found(routers[1], session=session) == [paid, failed, looked]
    assert ids_found(routers[1], id=looked) == [looked]
    assert ids_found(routers[1], session=session, skill="shop.pay") == [paid]
    assert ids_found(routers[1], session=session, troubled="true") == [failed]
    assert ids_found(routers[1], session=session, user="nobody") == []
    time_of_failure = routers[1].get_json("/v1/calls", id=failed)["calls"][0]["time"]
    assert ids_found(routers[1], session=session, since=time_of_failure) == [paid, failed]
    assert ids_found(routers[1], session=session, since="1h") == [paid, failed, looked]


def test_a_session_is_found_however_long_its_id(routers):
    call_id = call_in("s" * 250, routers[0])
    assert ids_found(routers[0], session="s" * 250) == [call_id]


@pytest.mark.parametrize("query", [{"since": "yesterday"}, {"after": "nonsense"}, {"limit": "many"}])
def test_a_filter_that_cannot_be_read_is_named(routers, query):
    response = routers[0].get("/v1/calls", **query)
    assert response.status_code == 400
    assert next(iter(query)) in response.json()["detail"]


@pytest.mark.parametrize("place", ["store", "call log"])
def test_pages_follow_each_other_without_a_gap(processes, worker, routers, place):
    router = routers[0] if place == "store" else start_router(processes, worker, "--call-log", "calls.jsonl")
    sent = [call_in("paged", router) for _ in range(7)]

    found = []
    page = {"next": ""}
    while "next" in page:
        page = router.get_json("/v1/calls", session="paged", limit=3, after=page["next"])
        found += [call["call_id"] for call in page["calls"]]
    assert found == sent[::-1]
    assert page.get("whole_fleet", False) == (place == "store")


def test_a_caller_that_is_no_admin_finds_only_its_own_calls(routers):
    of_ana = call_in("shared", routers[0], caller="ana")
    of_ben = call_in("shared", routers[0], caller="ben")

    assert ids_found(routers[0], "ana", session="shared") == [of_ana]
    assert ids_found(routers[0], "ana", id=of_ben) == []
    assert ids_found(routers[0], "admin", session="shared") == [of_ben, of_ana]


def test_the_database_holds_no_sensitive_value(routers, postgres):
    arguments = {"card": "4111-1111-1111-1111", "api_key": "hunter2", "city": "Oslo"}
    call_id = call_in("secrets", routers[0], "shop.pay", arguments)
    wait_for_history(routers[0], call_id)

    row = postgres.sql(f"SELECT * FROM skillway_history WHERE call_id = '{call_id}'")
    assert "Oslo" in row and "4111" not in row and "hunter2" not in row


def test_the_commands_tell_of_a_call_that_another_router_took(routers):
    failed = call_in("told", routers[0], arguments={"order": "missing"})
    wait_for_history(routers[1], failed)
    options = command_options(routers[1])

    assert failed in run_skillway("calls", "--session", "told", "--troubled", **options).stdout
    story = run_skillway("calls", failed, **options).stdout
    assert all(part in story for part in ["shop.look 1.0.0: order_not_found", "ana", "missing", "INSTANCE"]), story
    assert "no such call" in run_skillway("calls", "0" * 32, status=1, **options).stderr
    assert "order_not_found" in str(skillway_json("failures", status=None, **options))


def test_troubled_calls_are_kept_whatever_share_of_the_others_is(processes, worker, postgres):
    router = start_router(processes, worker, *postgres.flags, config="[history]\nuntroubled_share = 0")
    call_in("sampled", router)
    failed = call_in("sampled", router, arguments={"order": "missing"})
    assert ids_found(router, session="sampled") == [failed]


def test_history_that_the_store_cannot_take_is_counted_and_holds_up_no_call(processes, worker):
    postgres = Postgres(processes, "--fsync=off")
    router = start_router(processes, worker, *postgres.flags)
    wait_for_history(router, call_in("before", router))
    postgres.lock("skillway_history")

    def drops_history():
        assert router.call("shop.look", {"text": "x " * 8000})["ok"]
        return router.metric("history_dropped_total")

    until(drops_history, "history to be dropped", pause=0)
    router.process.wait_for_log("history is dropped")
    assert router.call("shop.pay", headers={"idempotency-key": "k"})["ok"]
