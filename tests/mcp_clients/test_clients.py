"""Each official client, in each revision that it speaks, over HTTP and stdio."""

import json
import uuid

import pytest

from agents import KINDS, Kind, ProtocolError
from conformance_server import CONTENT
from harness.mcp import MODERN, text_of
from harness.waiting import until
from mcp_support import EVERYTHING, INVALID_PARAMS, SHORT_PATIENCE, by_name, with_prefix

WRAPPED = {
    "get-tiny-image": {},
    "get-structured-content": {"location": "Chicago"},
    "get-annotated-message": {"messageType": "error", "includeImage": True},
    "get-resource-links": {"count": 2},
}


@pytest.fixture(scope="module", params=KINDS, ids=str)
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def agent(kind, router):
    with kind.to_router(router) as agent:
        # A client checks results only against the output schemas that it has listed.
        agent.tools()
        yield agent


@pytest.fixture(scope="module")
def direct():
    """The public server's tools and answers, with no router between."""
    with Kind("python-legacy", "stdio").connect(EVERYTHING) as agent:
        results = {name: with_prefix("everything", agent.call(name, arguments)) for name, arguments in WRAPPED.items()}
        return by_name(agent.tools()), results


def logged_call(router, call_id):
    def find():
        return next((line for line in router.logged_calls() if line.get("call_id") == call_id), None)

    return until(find, f"{call_id} in the call log", patience=SHORT_PATIENCE)


def test_the_revision_is_the_one_asked_for(agent, kind):
    assert agent.revision() == kind.revision


def test_tools_are_listed_with_schemas_and_annotations(agent):
    tools = by_name(agent.tools())
    weather = tools["weather_get"]
    assert weather["description"] == "The weather in a city now.\n\nWhen to use: The user asks whether it will rain."
    assert weather["inputSchema"]["required"] == ["city"]
    assert weather["outputSchema"]["required"] == ["temperature", "uv_index"]
    assert tools["weather_coast"]["outputSchema"]["required"] == ["temperature"]
    hints = [tools[name]["annotations"] for name in ("weather_get", "lab_echo", "hotel_book")]
    assert [(each["readOnlyHint"], each["idempotentHint"]) for each in hints] == [
        (True, True),
        (False, True),
        (False, False),
    ]


def test_an_object_is_structured_content_and_text(agent):
    result = agent.call("weather_get", {"city": "Oslo"})
    assert not result["isError"]
    assert result["structuredContent"] == json.loads(text_of(result)) == {"temperature": 4, "uv_index": 1}
    meta = result["_meta"]["skillway/meta"]
    assert (meta["skill"], meta["version"], meta["path"]) == ("weather.get", "1.2.0", "healthy")


def test_a_string_is_plain_text(agent):
    result = agent.call("lab_count")
    assert result["content"] == [{"type": "text", "text": "counted"}]
    assert "structuredContent" not in result


def test_a_wrapped_tool_is_the_same_as_over_a_direct_connection(agent, direct):
    own_tools, own_results = direct
    tools = by_name(agent.tools())
    for name, arguments in WRAPPED.items():
        result = agent.call(f"everything_{name}", arguments)
        for key in ("content", "structuredContent"):
            assert result.get(key) == own_results[name].get(key), name
        for key in ("title", "description", "annotations"):
            assert tools[f"everything_{name}"][key] == own_tools[name][key], name


def test_every_kind_of_content_block_arrives(agent):
    for name in ("test_audio_content", "test_multiple_content_types"):
        assert agent.call(name)["content"] == CONTENT[name]


def test_bad_arguments_are_a_result_that_lists_every_problem(agent):
    result = agent.call("hotel_book", {"nights": "some", "day": "tomorrow", "brekfast": True})
    assert result["isError"]
    for words in ("invalid_parameters", "nights", "integer", "YYYY-MM-DD", "breakfast"):
        assert words in text_of(result)
    assert len(result["_meta"]["skillway/error"]["problems"]) == 3


def test_a_skills_own_error_is_a_result(agent):
    result = agent.call("weather_get", {"city": "Atlantis"})
    assert result["isError"]
    assert text_of(result) == "unknown_city: Atlantis has no station\nAsk for a city on land."
    wrapped = agent.call("test_error_handling")
    assert (wrapped["isError"], wrapped["content"]) == (True, CONTENT["test_error_handling"])


def test_an_unknown_tool_is_a_protocol_error_with_the_nearest_name(agent):
    with pytest.raises(ProtocolError, match=r"weather[._]get") as raised:
        agent.call("wether_get", {"city": "Oslo"})
    assert raised.value.code == INVALID_PARAMS


def test_a_degraded_or_fallback_answer_says_so_in_its_text(agent):
    degraded = agent.call("weather_coast")
    assert degraded["structuredContent"] == {"temperature": 9}
    assert (
        degraded["content"][-1]["text"] == "Note: this answer is degraded (uv_feed_down); there is no fresh uv_index."
    )
    fallback = agent.call("weather_summit")
    assert fallback["structuredContent"]["temperature"] == -3
    assert fallback["content"][-1]["text"].startswith("Note: this is a fallback answer")


def test_progress_arrives_while_the_skill_runs(agent, mark):
    agent.start("lab_hold", {"mark": mark.name})
    reports = until(agent.progress, "progress", patience=SHORT_PATIENCE)
    assert reports == [{"progress": 1, "total": 2, "message": mark.name}]
    mark.release()
    assert text_of(agent.finish()) == mark.name


def test_cancelling_stops_the_skill(kind, router, mark):
    # Older clients cancel in a request of its own, which only this header ties to the call.
    headers = None if kind.revision == MODERN else {"x-session-id": uuid.uuid4().hex}
    with kind.to_router(router, headers) as agent:
        agent.start("lab_hold", {"mark": mark.name})
        until(agent.progress, "progress", patience=SHORT_PATIENCE)
        agent.cancel()
        mark.wait_for("cancelled")
        assert text_of(agent.call("lab_count")) == "counted"
    assert mark.starts() == 1


def test_options_come_in_meta(agent, router, mark):
    def error(name, arguments, meta):
        return agent.call(name, arguments, meta)["_meta"]["skillway/error"]["error"]

    assert not agent.call("weather_get", {"city": "Oslo"}, {"skillway/version": "v1.2"})["isError"]
    assert error("weather_get", {"city": "Oslo"}, {"skillway/version": "v2"}) == "version_not_found"
    assert error("weather_coast", {}, {"skillway/require": ["uv_index"]}) == "unavailable"
    assert error("lab_hold", {"mark": mark.name}, {"skillway/timeout-ms": 50}) == "timeout"

    trace = uuid.uuid4().hex
    meta = {"skillway/idempotency-key": trace, "skillway/session": "s1", "skillway/intent": "我是谁? 100%"}
    meta["traceparent"] = f"00-{trace}-00f067aa0ba902b7-01"
    first, again = (agent.call("lab_whoami", {}, meta) for _ in range(2))
    assert trace in first["structuredContent"]["traceparent"]
    assert (again["structuredContent"], again["_meta"]["skillway/meta"]["replayed"]) == (
        first["structuredContent"],
        True,
    )
    record = logged_call(router, first["_meta"]["skillway/meta"]["call_id"])
    assert (record["door"], record["session"], record["intent"]) == ("mcp", "s1", "我是谁? 100%")

    with pytest.raises(ProtocolError, match="skillway/idempotency-key") as raised:
        agent.call("lab_whoami", {}, {"skillway/idempotence-key": trace})
    assert raised.value.code == INVALID_PARAMS


# Without a session id, that client never opens the stream on which it would hear.
@pytest.mark.parametrize("listener", [kind for kind in KINDS if kind != Kind("python-legacy", "http")], ids=str)
def test_a_change_of_the_list_is_announced(listener, router):
    with listener.to_router(router) as agent:
        if listener.revision == MODERN:
            agent.listen("tools")
        grown = []

        # Older clients open their stream in the background, and may miss the first change.
        def grow_and_hear():
            grown.append(text_of(agent.call("test_trigger_tool_change")))
            until(lambda: router.serves(f"default.{grown[-1]}"), "the new tool", patience=SHORT_PATIENCE)
            return agent.changes("tools")

        until(grow_and_hear, "an announcement", patience=SHORT_PATIENCE)
        assert grown[-1] in by_name(agent.tools())


def test_filters_narrow_the_list(kind, router):
    with kind.to_router(router, domain="weather", q="conditions on the mountain", limit=1) as agent:
        assert list(by_name(agent.tools())) == ["weather_summit"]
    with kind.to_router(router, domain="hotel") as agent:
        assert list(by_name(agent.tools())) == ["hotel_book"]


def test_search_mode_finds_describes_and_calls(kind, router, mark):
    with kind.to_router(router, mode="search") as agent:
        assert list(by_name(agent.tools())) == ["find_skills", "describe_skill", "call_skill"]

        found = text_of(agent.call("find_skills", {"query": "will it rain?", "limit": "1"}))
        assert found.splitlines()[1].startswith("weather_get: The weather in a city now.")
        assert found.splitlines()[2:] == [" city* text"]
        assert "hotel_book" in text_of(agent.call("find_skills", {"query": "我想订酒店"}))
        assert "No skill fits" in text_of(agent.call("find_skills", {"query": "xylophone"}))

        described = json.loads(text_of(agent.call("describe_skill", {"skill": "weather_get"})))
        assert described["inputSchema"]["required"] == ["city"]

        for arguments in ({"city": "Oslo"}, '{"city": "Oslo"}'):
            result = agent.call("call_skill", {"skill": "weather_get", "arguments": arguments})
            assert result["structuredContent"] == {"temperature": 4, "uv_index": 1}

        agent.start("call_skill", {"skill": "lab_hold", "arguments": {"mark": mark.name}})
        until(agent.progress, "progress", patience=SHORT_PATIENCE)
        mark.release()
        assert text_of(agent.finish()) == mark.name

        # Here the name is an argument, which the model must be able to correct.
        for tool in ("describe_skill", "call_skill"):
            missing = agent.call(tool, {"skill": "wether_get"})
            assert missing["isError"]
            assert "weather" in text_of(missing)
        flattened = agent.call("call_skill", {"skill": "weather_get", "city": "Oslo"})
        assert flattened["isError"]
        assert "city" in text_of(flattened)
