"""How a client without the tasks extension follows a pending call and continues a flow, and who is shown the tool."""

import re

import pytest

from agents import FEW_KINDS, Kind
from harness.mcp import text_of
from harness.waiting import until
from mcp_support import SHORT_PATIENCE, answer_approval, by_name, call_id_in

SEARCH_TOOLS = ["find_skills", "describe_skill", "call_skill"]


@pytest.fixture(scope="module", params=FEW_KINDS, ids=str)
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def agent(kind, shop):
    with kind.to_router(shop, caller="agent") as agent:
        # A client checks results only against the output schemas that it has listed.
        agent.tools()
        yield agent


def is_pending(result):
    return text_of(result).startswith("call_pending")


def id_of_pending(result):
    assert is_pending(result), result
    assert "Do not call it again" in text_of(result)
    return call_id_in(text_of(result))


def end_of(agent, call_id):
    def ended():
        result = agent.call("skillway_result", {"call_id": call_id})
        return None if is_pending(result) else result

    return until(ended, "the call to end", patience=SHORT_PATIENCE)


def resume_token_in(result):
    assert "call skillway_result with this resume_token" in text_of(result)
    return re.search(r"^resume_token: (\S+)$", text_of(result), re.MULTILINE)[1]


def test_a_job_is_followed_to_its_end(agent, mark):
    first = agent.call("shop_export", {"mark": mark.name})
    call_id = id_of_pending(first)
    later = agent.call("skillway_result", {"call_id": call_id, "wait_ms": 0})
    assert (first["isError"], later["isError"], id_of_pending(later)) == (True, False, call_id)
    mark.release()
    assert end_of(agent, call_id)["structuredContent"] == {"rows": 3}
    assert mark.starts() == 1


def test_an_approval_is_followed_to_its_end(agent, shop, mark):
    pending = agent.call("shop_refund", {"mark": mark.name, "amount": 900})
    call_id = id_of_pending(pending)
    assert "needs a person's approval" in text_of(pending)
    assert id_of_pending(agent.call("skillway_result", {"call_id": call_id, "wait_ms": 0})) == call_id
    assert mark.starts() == 0

    answer_approval(shop, call_id, approve=True, note="the teapot was broken")
    result = end_of(agent, call_id)
    assert result["structuredContent"] == {"amount": 900}
    assert "manager approved shop.refund (the teapot was broken)" in text_of(result)
    assert mark.starts() == 1


def test_a_denial_reaches_the_model_with_its_note(agent, shop, mark):
    call_id = id_of_pending(agent.call("shop_refund", {"mark": mark.name, "amount": 900}))
    answer_approval(shop, call_id, approve=False, note="it was never returned")
    denial = end_of(agent, call_id)
    assert denial["isError"]
    for words in ("call_denied", "it was never returned", "Nothing ran."):
        assert words in text_of(denial)
    assert mark.starts() == 0


def test_a_model_can_cancel_a_job(agent, mark):
    call_id = id_of_pending(agent.call("shop_export", {"mark": mark.name}))
    mark.wait_for("begun")
    agent.call("skillway_result", {"call_id": call_id, "cancel": True})
    mark.wait_for("cancelled")
    assert text_of(end_of(agent, call_id)).startswith("call_denied: agent cancelled the call")


def test_a_model_is_told_that_it_has_cancelled_too_late(agent, mark):
    call_id = id_of_pending(agent.call("shop_export", {"mark": mark.name}))
    mark.release()
    end_of(agent, call_id)
    assert "it was not cancelled" in text_of(agent.call("skillway_result", {"call_id": call_id, "cancel": True}))


def test_a_job_is_followed_in_search_mode(kind, shop, mark):
    with kind.to_router(shop, caller="agent", mode="search") as agent:
        call_id = id_of_pending(agent.call("call_skill", {"skill": "shop_export", "arguments": {"mark": mark.name}}))
        mark.release()
        assert end_of(agent, call_id)["structuredContent"] == {"rows": 3}


def test_a_failed_flow_goes_on_from_its_resume_token(agent, mark):
    failure = agent.call("shop_checkout", {"mark": mark.name})
    assert failure["isError"]
    assert "Completed steps: [charge]" in text_of(failure)

    mark.release()
    result = agent.call("skillway_result", {"resume_token": resume_token_in(failure)})
    assert result["structuredContent"] == {"payment": "charged", "parcel": "shipped"}
    assert mark.starts() == 1


def test_another_caller_can_use_neither_a_call_id_nor_a_resume_token(shop, marks):
    job, flow = marks
    kind = Kind("python-auto", "http")
    with kind.to_router(shop, caller="agent") as agent, kind.to_router(shop, caller="stranger") as stranger:
        call_id = id_of_pending(agent.call("shop_export", {"mark": job.name}))
        for arguments in ({"call_id": call_id}, {"call_id": call_id, "cancel": True}):
            assert text_of(stranger.call("skillway_result", arguments)).startswith("call_not_found")
        job.release()
        assert not end_of(agent, call_id)["isError"]

        token = resume_token_in(agent.call("shop_checkout", {"mark": flow.name}))
        flow.release()
        assert "not one of yours" in text_of(stranger.call("skillway_result", {"resume_token": token}))


def test_the_tool_is_listed_only_to_callers_who_may_need_it(kind, shop):
    def listed(caller, **filters):
        with kind.to_router(shop, caller=caller, **filters) as agent:
            return list(by_name(agent.tools()))

    assert "skillway_result" in listed("agent")
    assert listed("agent", mode="search") == [*SEARCH_TOOLS, "skillway_result"]
    assert listed("agent", domain="hotel") == ["hotel_book"]
    assert listed("forecaster") == ["weather_coast", "weather_get", "weather_summit"]
    assert listed("forecaster", mode="search") == SEARCH_TOOLS
