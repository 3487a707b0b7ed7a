"""A pending call as a task (SEP-2663), for clients that declare that extension."""

import pytest

from agents import TASK_KINDS, ProtocolError
from harness.callers import key_of
from harness.mcp import text_of
from harness.waiting import until
from mcp_support import INVALID_PARAMS, SHORT_PATIENCE, answer_approval


@pytest.fixture(scope="module", params=TASK_KINDS, ids=str)
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def agent(kind, shop):
    with kind.to_router(shop, caller="agent") as agent:
        # A client checks results only against the output schemas that it has listed.
        agent.tools()
        yield agent


def start_task(agent, tool, arguments):
    task = agent.start_task(tool, arguments)
    assert (task["resultType"], task["status"]) == ("task", "working")
    return task["taskId"]


def end_of(agent, task_id):
    def ended():
        task = agent.get_task(task_id)
        return None if task["status"] == "working" else task

    return until(ended, "the task to end", patience=SHORT_PATIENCE)


def test_a_job_is_followed_to_its_end(agent, mark):
    task_id = start_task(agent, "shop_export", {"mark": mark.name})
    assert agent.get_task(task_id)["status"] == "working"
    mark.release()
    task = end_of(agent, task_id)
    assert task["status"] == "completed"
    assert task["result"]["structuredContent"] == {"rows": 3}
    assert mark.starts() == 1


def test_an_approval_is_followed_to_its_end(agent, shop, mark):
    task_id = start_task(agent, "shop_refund", {"mark": mark.name, "amount": 900})
    waiting = agent.get_task(task_id)
    assert waiting["status"] == "working"
    assert "needs a person's approval" in waiting["statusMessage"]
    assert mark.starts() == 0

    answer_approval(shop, task_id, approve=True)
    task = end_of(agent, task_id)
    assert task["status"] == "completed"
    assert task["result"]["structuredContent"] == {"amount": 900}
    assert mark.starts() == 1


def test_a_denial_is_a_result_for_the_model(agent, shop, mark):
    task_id = start_task(agent, "shop_refund", {"mark": mark.name, "amount": 900})
    answer_approval(shop, task_id, approve=False, note="it was never returned")
    task = end_of(agent, task_id)
    assert task["status"] == "completed"
    assert task["result"]["isError"]
    assert "it was never returned" in text_of(task["result"])
    assert mark.starts() == 0


def test_a_call_that_does_not_wait_is_no_task(agent, mark):
    result = agent.start_task("shop_refund", {"mark": mark.name, "amount": 5})
    assert "taskId" not in result
    assert result["structuredContent"] == {"amount": 5}


def test_a_tasks_long_result_is_cut(agent, mark):
    task_id = start_task(agent, "shop_stocktake", {"mark": mark.name})
    mark.release()
    assert "this is only part of the result" in text_of(end_of(agent, task_id)["result"])
    item = agent.call("skillway_result", {"call_id": task_id, "path": "$.items[8999].number"})
    assert text_of(item) == "8999"


def test_cancelling_stops_a_job_that_reads(agent, mark):
    task_id = start_task(agent, "shop_export", {"mark": mark.name})
    mark.wait_for("begun")
    agent.cancel_task(task_id)
    mark.wait_for("cancelled")
    assert end_of(agent, task_id)["status"] == "cancelled"


def test_cancelling_withdraws_an_approval(agent, shop, mark):
    task_id = start_task(agent, "shop_refund", {"mark": mark.name, "amount": 900})
    agent.cancel_task(task_id)
    assert end_of(agent, task_id)["status"] == "cancelled"
    too_late = shop.post(f"/v1/approvals/{task_id}", {"approve": True}, token=key_of("manager"))
    assert too_late.status_code == 409
    assert mark.starts() == 0


def test_a_write_that_was_sent_outlives_cancelling_and_reports_its_outcome(shop, mark):
    # With one client only, since the router waits a few seconds for a call to stop.
    with TASK_KINDS[0].to_router(shop, caller="agent") as agent:
        task_id = start_task(agent, "shop_pay_suppliers", {"mark": mark.name})
        mark.wait_for("begun")
        agent.cancel_task(task_id)
        mark.release()
        task = end_of(agent, task_id)
    assert task["status"] == "completed"
    assert text_of(task["result"]) == "paid"


def test_another_caller_can_neither_get_nor_cancel_a_task(agent, kind, shop, mark):
    task_id = start_task(agent, "shop_export", {"mark": mark.name})
    with kind.to_router(shop, caller="stranger") as stranger:
        for request in (stranger.get_task, stranger.cancel_task):
            with pytest.raises(ProtocolError, match="no stored call with this id") as raised:
                request(task_id)
            assert raised.value.code == INVALID_PARAMS
    mark.release()
    assert end_of(agent, task_id)["status"] == "completed"
