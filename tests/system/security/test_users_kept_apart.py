"""What a caller has left for one user is never another user's, at any door of any router.

No caller here has hidden values that depend on the user, apart from `desk`, so only the user tells calls apart.
"""

import json
import re
import uuid
from types import SimpleNamespace

import pytest

from harness.callers import callers, key_of
from harness.etcd import Etcd
from harness.mcp import MODERN, TASKS, text_of
from harness.postgres import Postgres
from harness.router import Router
from harness.waiting import until
from harness.workers import start_folder_worker
from security_issuer import issuer, keys_in_a_file, token
from security_users import HTTP, WAYS, Agent, write_shop

APPROVES = 'scopes = ["approve"]\n'
CALLERS = callers(
    admin="admin = true",
    bot="acts_for_users = true",
    desk='acts_for_users = true\ninject_from = { customer = "user" }',
    manager=APPROVES,
    portal=APPROVES + "acts_for_users = true",
)
MCP_WAYS = [way for way in WAYS if way.door == "mcp"]
# Another user, and the same caller acting for nobody.
OTHERS = ["ben", None]

each_way = pytest.mark.parametrize("way", WAYS, ids=str)


@pytest.fixture(scope="module")
def fleet(module_processes):
    etcd = Etcd(module_processes)
    postgres = Postgres(module_processes, "--fsync=off")
    folder = write_shop(module_processes)
    start_folder_worker(module_processes, folder, *etcd.flags)
    config = CALLERS + issuer(keys_in_a_file(module_processes.folder), more="users = true")
    flags = etcd.flags + postgres.flags
    first, second = [Router(module_processes, *flags, config=config, token=key_of("admin")) for _ in range(2)]
    for router in [first, second]:
        router.wait_until_callable("shop.via_who")
        until(lambda router=router: router.metric("store_up") == 1, "the store")
    return SimpleNamespace(etcd=etcd, folder=folder, first=first, second=second)


@pytest.fixture
def order():
    return {"mark": uuid.uuid4().hex}


def let_go(fleet, order):
    (fleet.folder / f"{order['mark']}.go").touch()


def id_of_pending(reply):
    assert reply.get("error") == "call_pending", reply
    return reply["meta"]["call_id"]


@each_way
@pytest.mark.parametrize(("skill", "is_sent"), [("shop.pay", True), ("shop.refund", False)], ids=["sent", "derived"])
def test_each_user_has_idempotency_keys_of_its_own(fleet, way, order, skill, is_sent):
    headers = {"idempotency-key": order["mark"]} if is_sent else {}
    users = ["ana", *OTHERS]

    def receipts(router):
        return [Agent(router, way, user).call(skill, order, headers)["result"] for user in users]

    first = receipts(fleet.first)
    assert [receipt["user"] for receipt in first] == users
    assert len({receipt["backend_key"] for receipt in first}) == len(users)
    assert receipts(fleet.second) == first


@each_way
def test_a_key_for_the_whole_skill_runs_once_and_gives_no_other_user_the_answer(fleet, way, order):
    taken = Agent(fleet.first, way, "ana").call("shop.take_seat", order)
    for other in OTHERS:
        conflict = Agent(fleet.second, way, other).call("shop.take_seat", order)
        assert conflict["error"] == "idempotency_conflict"
        assert taken["meta"]["call_id"] not in json.dumps(conflict)


def hang_up_on_a_write(fleet, way, order):
    """As Ana, on the first router."""

    def notices():
        return set(fleet.etcd.keys("/skillway/v1/unanswered/"))

    earlier = notices()
    body = json.dumps(order)
    headers = Agent(fleet.first, way, "ana").http_headers() | {"host": "localhost", "content-length": len(body)}
    lines = ["POST /v1/skills/shop.pay_slowly/call HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
    with fleet.first.connect() as connection:
        connection.sendall("\r\n".join([*lines, "", body]).encode())
        until((fleet.folder / f"{order['mark']}.begun").exists, "the write to begin")
    until(lambda: notices() - earlier, "the router to notice")


@each_way
def test_an_answer_that_nobody_got_waits_for_its_own_user(fleet, way, order):
    hang_up_on_a_write(fleet, way, order)
    let_go(fleet, order)
    for router in [fleet.first, fleet.second]:
        for other in OTHERS:
            reply = Agent(router, way, other).call("shop.pay_slowly", order)
            assert (reply["result"]["user"], reply["meta"].get("replayed")) == (other, None)
    repeat = Agent(fleet.first, way, "ana").call("shop.pay_slowly", order)
    assert (repeat["result"]["user"], repeat["meta"]["replayed"]) == ("ana", True)


@pytest.fixture(scope="module")
def balances_before_an_outage(fleet):
    """Ana's, by way. From then on the skill fails."""
    balances = {way: Agent(fleet.first, way, "ana").call("shop.balance", {"mark": str(way)})["result"] for way in WAYS}
    for way in WAYS:
        (fleet.folder / f"{way}.down").touch()
    return balances


@each_way
def test_a_cached_answer_stands_in_only_for_its_own_user(fleet, way, balances_before_an_outage):
    account = {"mark": str(way)}
    for other in OTHERS:
        assert Agent(fleet.first, way, other).call("shop.balance", account)["ok"] is False
    assert Agent(fleet.first, way, "ana").call("shop.balance", account)["result"] == balances_before_an_outage[way]


@each_way
def test_a_resume_token_is_good_only_for_its_own_user(fleet, way, order):
    resume = {"x-skill-resume": Agent(fleet.first, way, "ana").call("shop.checkout", order)["resume_token"]}
    let_go(fleet, order)

    def errors_of_others():
        return [Agent(fleet.second, way, other).call("shop.checkout", order, resume).get("error") for other in OTHERS]

    assert errors_of_others() == ["invalid_parameters"] * 2
    assert Agent(fleet.second, way, "ana").call("shop.checkout", order, resume)["result"]["user"] == "ana"
    # By now the token is the key of a stored answer.
    assert errors_of_others() == ["invalid_parameters"] * 2


@pytest.mark.parametrize("way", MCP_WAYS, ids=str)
def test_the_result_tool_resumes_a_flow_only_for_its_own_user(fleet, way, order):
    resume = {"resume_token": Agent(fleet.first, way, "ana").call("shop.checkout", order)["resume_token"]}
    let_go(fleet, order)
    for other in OTHERS:
        assert "not one of yours" in Agent(fleet.second, way, other).call("skillway_result", resume)["detail"]
    assert Agent(fleet.second, way, "ana").call("skillway_result", resume)["result"]["user"] == "ana"


@each_way
def test_a_pending_call_and_its_result_are_only_its_own_users(fleet, way, order):
    call_id = id_of_pending(Agent(fleet.first, way, "ana").call("shop.close_account", order))
    ana = Agent(fleet.second, way, "ana")
    others = [Agent(fleet.second, way, other) for other in OTHERS]
    for other in others:
        assert (other.result(call_id)["error"], other.cancel(call_id)["error"]) == ("call_not_found",) * 2
        assert id_of_pending(other.call("shop.close_account", order)) != call_id
    assert id_of_pending(ana.call("shop.close_account", order)) == call_id

    fleet.second.post_json(f"/v1/approvals/{call_id}", {"approve": True}, token=key_of("manager"))
    assert until(lambda: ana.result(call_id, wait_ms=2000).get("result"), "the result")["user"] == "ana"
    assert [other.result(call_id)["error"] for other in others] == ["call_not_found"] * 2


@each_way
def test_a_user_can_withdraw_its_own_call(fleet, way, order):
    call_id = id_of_pending(Agent(fleet.first, way, "ana").call("shop.close_account", order))
    Agent(fleet.second, way, "ana").cancel(call_id)
    assert Agent(fleet.first, way, "ana").result(call_id, wait_ms=30_000)["error"] == "call_denied"


@pytest.mark.parametrize("way", [way for way in MCP_WAYS if way.revision == MODERN], ids=str)
def test_a_task_is_only_its_own_users(fleet, way, order):
    takes_tasks = {"_meta": {"io.modelcontextprotocol/clientCapabilities": {"extensions": {TASKS: {}}}}}
    call = {"name": "shop_close_account", "arguments": order}
    task_id = Agent(fleet.first, way, "ana").ask_mcp("tools/call", call | takes_tasks)["result"]["taskId"]

    def ask(user, method):
        return Agent(fleet.second, way, user).ask_mcp(method, {"taskId": task_id} | takes_tasks, {"mcp-name": task_id})

    for other in OTHERS:
        for method in ["tasks/get", "tasks/cancel"]:
            assert ask(other, method)["error"]["data"]["error"] == "call_not_found"
    assert ask("ana", "tasks/get")["result"]["status"] == "working"
    assert "result" in ask("ana", "tasks/cancel")
    until(lambda: ask("ana", "tasks/get")["result"]["status"] == "cancelled", "the task to end")


@pytest.mark.parametrize("way", MCP_WAYS, ids=str)
def test_the_rest_of_a_long_result_is_only_its_own_users(fleet, way):
    start = Agent(fleet.first, way, "ana").ask_mcp("tools/call", {"name": "shop_statement", "arguments": {}})
    part = {"call_id": re.search(r'call_id "(\w+)"', text_of(start["result"]))[1], "path": "$.user"}
    for other in OTHERS:
        assert Agent(fleet.second, way, other).call("skillway_result", part)["error"] == "call_not_found"
    rest = Agent(fleet.second, way, "ana").ask_mcp("tools/call", {"name": "skillway_result", "arguments": part})
    assert '"ana"' in text_of(rest["result"])


@each_way
def test_the_history_shows_each_user_only_its_own_calls(fleet, way):
    session = uuid.uuid4().hex
    calls = {
        user: Agent(fleet.first, way, user).call("shop.who", headers={"x-session-id": session})["meta"]["call_id"]
        for user in ["ana", *OTHERS]
    }

    def found_by(agent, **filters):
        return [call["call_id"] for call in agent.get("/v1/calls", session=session, **filters)["calls"]]

    admin = Agent(fleet.second, HTTP, None, "admin")
    until(lambda: len(found_by(admin)) == len(calls), "the calls to reach the history")
    assert found_by(admin, user="ana") == [calls["ana"]]
    for user, call_id in calls.items():
        assert found_by(Agent(fleet.second, way, user)) == [call_id]
    assert found_by(Agent(fleet.second, way, "ben"), user="ana") == []
    # A caller that could name Ana in a header may as well do so in the filter.
    expected = [] if way.named_by == "token" else [calls["ana"]]
    assert found_by(Agent(fleet.second, way, None), user="ana") == expected


def test_a_call_that_runs_later_keeps_its_user_session_and_hidden_values(fleet):
    call_id = id_of_pending(Agent(fleet.first, HTTP, "ana", "desk").call("shop.erase", {}, {"x-session-id": "s-1"}))
    (wanted,) = until(lambda: fleet.second.get_json("/v1/approvals", id=call_id)["approvals"], "the approval")
    assert (wanted["caller"], wanted["user"]) == ("desk", "ana")
    fleet.second.post_json(f"/v1/approvals/{call_id}", {"approve": True}, token=key_of("manager"))
    reply = Agent(fleet.second, HTTP, "ana", "desk").result(call_id, wait_ms=30_000)
    assert reply["result"] == {"customer": "ana", "user": "ana", "session": "s-1"}


def test_a_user_cannot_approve_its_own_call_through_another_caller(fleet, order):
    call_id = id_of_pending(Agent(fleet.first, HTTP, "ana").call("shop.close_account", order))

    def approve(credential, headers=None):
        return fleet.second.post(f"/v1/approvals/{call_id}", {"approve": True}, token=credential, headers=headers)

    assert approve(key_of("portal"), {"x-skill-user": "ana"}).status_code == 403
    assert approve(token(azp="console", sub="ana", scope="approve")).status_code == 403
    assert approve(key_of("portal"), {"x-skill-user": "ben"}).status_code == 200
    reply = Agent(fleet.first, HTTP, "ana").result(call_id, wait_ms=30_000)
    assert [approval["by"] for approval in reply["meta"]["approvals"]] == ["ben through portal"]


def test_a_waiting_call_does_not_run_once_its_caller_may_no_longer_act_for_users(processes, order):
    router = Router(processes, dev=write_shop(processes), config=CALLERS, token=key_of("admin"))
    router.wait_until_callable("shop.who")
    call_id = id_of_pending(Agent(router, HTTP, "ana").call("shop.close_account", order))
    assert "reloaded" in router.reload(callers(admin="admin = true", bot="", manager=APPROVES))
    router.post_json(f"/v1/approvals/{call_id}", {"approve": True}, token=key_of("manager"))
    reply = router.get(f"/v1/calls/{call_id}/result", wait_ms=30_000).json()
    assert (reply["error"], reply["executed"]) == ("permission_denied", "no")
