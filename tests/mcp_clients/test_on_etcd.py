"""Calls that routers keep in etcd: a long result, a task, and a write whose client has left."""

import json
import shutil
import uuid

import pytest

from agents import FEW_KINDS, Kind
from harness.etcd import Etcd, to_base64
from harness.mcp import text_of
from harness.router import Router
from harness.waiting import until
from harness.workers import start_folder_worker
from mcp_support import HERE, call_id_in

UNANSWERED = "/skillway/v1/unanswered"


@pytest.fixture(scope="module")
def etcd(module_processes):
    return Etcd(module_processes)


@pytest.fixture(scope="module")
def routers(module_processes, etcd):
    folder = shutil.copytree(HERE / "shop_skills", module_processes.folder / "skills")
    start_folder_worker(module_processes, folder, *etcd.flags)
    both = [Router(module_processes, *etcd.flags) for _ in range(2)]
    for router in both:
        for skill in ("shop.items", "shop.export", "shop.pay"):
            router.wait_until_healthy(skill)
    return both


def unanswered_calls(etcd):
    found = etcd.request("kv/range", key=to_base64(UNANSWERED + "/"), range_end=to_base64(UNANSWERED + "0"))
    return {entry["key"] for entry in found.get("kvs", [])}


def test_a_long_result_is_read_on_another_router(routers):
    kind = Kind("python-auto", "http")
    with kind.to_router(routers[0]) as first, kind.to_router(routers[1]) as second:
        call_id = call_id_in(text_of(first.call("shop_items")))
        item = second.call("skillway_result", {"call_id": call_id, "path": "$.items[8999]"})
    assert json.loads(text_of(item)) == {"number": 8999, "name": "茶壶 8999"}


def test_a_task_is_followed_on_another_router(routers, mark):
    kind = Kind("ts2-tasks", "http")
    with kind.to_router(routers[0]) as first, kind.to_router(routers[1]) as second:
        task_id = first.start_task("shop_export", {"mark": mark.name})["taskId"]
        assert second.get_task(task_id)["status"] == "working"
        mark.release()
        result = until(lambda: second.get_task(task_id).get("result"), "the task's result")
    assert result["structuredContent"] == {"rows": 3}


@pytest.mark.parametrize("kind", FEW_KINDS, ids=str)
def test_a_cancelled_write_runs_on_and_its_repeat_gets_the_answer(kind, routers, etcd, mark):
    earlier = unanswered_calls(etcd)
    # Older clients cancel in a request of its own, which only this header ties to the call.
    with kind.to_router(routers[0], {"x-session-id": uuid.uuid4().hex}) as agent:
        agent.start("shop_pay", {"mark": mark.name})
        mark.wait_for("begun")
        agent.cancel()
        until(lambda: unanswered_calls(etcd) - earlier, "the router to see that the client has left")
        mark.release()
        again = agent.call("shop_pay", {"mark": mark.name})
    assert again["content"][0]["text"] == "paid"
    assert "this is a replay" in text_of(again)
    assert mark.starts() == 1
