"""What an official client would hide or never send."""

import json
import re

import pytest

from harness.callers import bearer, key_of
from harness.cli import run_skillway
from harness.mcp import LEGACY, MODERN, TASKS, mcp_request, messages_in, text_of
from harness.ports import free_address
from mcp_support import SHORT_PATIENCE

in_both_revisions = pytest.mark.parametrize("revision", [LEGACY, MODERN])
SESSION_A = {"x-session-id": "a"}
SESSION_B = {"x-session-id": "b"}


def hold(revision, mark, **meta):
    return mcp_request(
        revision, "tools/call", {"name": "lab_hold", "arguments": {"mark": mark.name}, "_meta": meta}, id=7
    )


def piped(url, *lines):
    """What `skillway mcp` answers to these lines."""
    lines = "".join(f"{line if isinstance(line, str) else json.dumps(line)}\n" for line in lines)
    done = run_skillway("mcp", "--router", url, input=lines, timeout=SHORT_PATIENCE)
    return [json.loads(line) for line in done.stdout.splitlines()]


@in_both_revisions
def test_two_clients_with_the_same_id_and_token_see_only_their_own(router, marks, revision):
    def begin(mark):
        headers, message = hold(revision, mark, progressToken="same")
        return router.http.stream("POST", "/mcp", headers=headers, json=message)

    with begin(marks[0]) as first, begin(marks[1]) as second:
        for mark, response in reversed(list(zip(marks, (first, second), strict=True))):
            mark.release()
            report, reply = messages_in(response)
            assert (report["params"]["progressToken"], report["params"]["message"]) == ("same", mark.name)
            assert (reply["id"], text_of(reply["result"])) == (7, mark.name)


@pytest.mark.parametrize("own, other", [({}, {}), (SESSION_A, {}), ({}, SESSION_B), (SESSION_A, SESSION_B)])
def test_one_client_cannot_cancel_the_call_of_another_by_its_id(router, mark, own, other):
    headers, message = hold(LEGACY, mark, progressToken=1)
    with router.http.stream("POST", "/mcp", headers=headers | own, json=message) as response:
        mark.wait_for("begun")
        cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": message["id"]}}
        assert router.http.post("/mcp", headers=headers | other, json=cancel).status_code == 202
        mark.release()
        *_, reply = messages_in(response)
    assert text_of(reply["result"]) == mark.name


def test_a_call_that_names_its_user_in_meta_can_be_cancelled(shop, mark):
    headers, message = hold(LEGACY, mark, progressToken=1, **{"skillway/user": "ada"})
    headers |= SESSION_A | bearer(key_of("delegate"))
    with shop.http.stream("POST", "/mcp", headers=headers, json=message):
        mark.wait_for("begun")
        cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": message["id"]}}
        assert shop.http.post("/mcp", headers=headers, json=cancel).status_code == 202
        mark.wait_for("cancelled")


@in_both_revisions
@pytest.mark.parametrize("meta", [{}, {"progressToken": 1}], ids=["waiting", "streaming"])
def test_a_disconnect_cancels_the_skill(router, mark, revision, meta):
    headers, message = hold(revision, mark, **meta)
    body = json.dumps(message)
    head = "".join(
        f"{k}: {v}\r\n" for k, v in (headers | {"host": router.address, "content-length": len(body)}).items()
    )
    with router.connect() as connection:
        connection.sendall(f"POST /mcp HTTP/1.1\r\n{head}\r\n{body}".encode())
        mark.wait_for("begun")
    mark.wait_for("cancelled")
    mark.release()
    assert router.call("lab.hold", {"mark": mark.name})["meta"]["path"] == "healthy"
    assert mark.starts() == 2


@in_both_revisions
@pytest.mark.parametrize("tool, steps", [("lab_count", [1, 2, 3]), ("test_tool_with_progress", [0, 50, 100])])
def test_all_progress_comes_before_the_answer(router, revision, tool, steps):
    headers, message = mcp_request(revision, "tools/call", {"name": tool, "_meta": {"progressToken": 5}})
    for _ in range(20):
        *reports, reply = messages_in(router.http.post("/mcp", headers=headers, json=message))
        assert [report["params"]["progress"] for report in reports] == steps
        assert not reply["result"]["isError"]


@pytest.mark.parametrize("id", [2**53 + 1, 2**64 - 1, -(2**63) - 1, 10**30 + 7])
@pytest.mark.parametrize("way", ["http", "stdio", "search", "search-as-text", "as-text"])
def test_a_long_id_keeps_its_digits(router, way, id):
    arguments = {"id": str(id) if way == "as-text" else id}
    if way == "stdio":
        [reply] = piped(router.url, mcp_request(MODERN, "tools/call", {"name": "lab_echo", "arguments": arguments})[1])
        result = reply["result"]
    elif way.startswith("search"):
        outer = {"skill": "lab_echo", "arguments": arguments if way == "search" else json.dumps(arguments)}
        result = router.call_tool(MODERN, "call_skill", outer, path="/mcp?mode=search")
    else:
        result = router.call_tool(LEGACY, "lab_echo", arguments)
    assert json.loads(text_of(result)) == {"id": id, "digits": str(id)}
    assert result["structuredContent"] == {"id": id, "digits": str(id)}


@in_both_revisions
@pytest.mark.parametrize(
    "arguments, repairs",
    [
        ('{"nights": 2, "note": "007"}', 0),
        (r'{"nights": 2, "note": "{\"a\": 1}"}', 0),
        ('{"nights": "2", "breakfast": "true", "room": " Double "}', 3),
        ('{"nights": 2, "day": "2026年12月25日", "note": null}', 2),
        (r'{"nights": 2, "guests": "[\"Ada\"]"}', 1),
        (r'"{\"nights\": 2}"', 1),
    ],
)
def test_repairs_are_those_of_the_http_door(router, revision, arguments, repairs):
    expected = router.call("hotel.book", arguments.encode())
    result = router.call_tool(revision, "hotel_book", arguments.encode())
    assert result["structuredContent"] == expected["result"]
    assert result["_meta"]["skillway/meta"]["repairs"] == expected["meta"]["repairs"]
    assert len(expected["meta"]["repairs"]) == repairs


@in_both_revisions
@pytest.mark.parametrize(
    "arguments",
    [
        '{"nights": true}',
        '{"nights": null}',
        '{"nights": 1, "nights": 2}',
        '{"nights": 1, "day": "03/04/2026"}',
        '{"nights": 1, "brekfast": true}',
        r'{"nights": 1, "guests": "[\"Ada\""}',
        "[1]",
    ],
)
def test_refusals_are_those_of_the_http_door(router, revision, arguments):
    expected = router.call("hotel.book", arguments.encode())
    result = router.call_tool(revision, "hotel_book", arguments.encode())
    assert (result["isError"], expected["error"]) == (True, "invalid_parameters")
    for key in ("error", "detail", "hint", "problems"):
        assert result["_meta"]["skillway/error"][key] == expected[key]
    assert expected["hint"] in text_of(result)


def test_options_come_as_headers_too(router):
    result = router.call_tool(MODERN, "weather_get", {"city": "Oslo"}, headers={"x-skill-version": "v2"})
    assert text_of(result).startswith("version_not_found")


def test_no_session_id_is_issued(router):
    hello = {"protocolVersion": LEGACY, "capabilities": {}, "clientInfo": {"name": "tests", "version": "1"}}
    headers, message = mcp_request(LEGACY, "initialize", hello)
    response = router.http.post("/mcp", headers=headers, json=message)
    assert response.json()["result"]["capabilities"] == {
        "tools": {"listChanged": True},
        "resources": {"listChanged": True},
        "prompts": {"listChanged": True},
        "completions": {},
        "extensions": {TASKS: {}},
    }
    assert "mcp-session-id" not in response.headers


@pytest.mark.parametrize("query", ["mode=serch", "limit=many"])
def test_a_bad_filter_is_refused(router, query):
    headers, message = mcp_request(MODERN, "tools/list", {})
    response = router.http.post(f"/mcp?{query}", headers=headers, json=message)
    assert response.status_code == 400
    assert query.partition("=")[0] in response.text


def test_stdio_goes_on_after_a_line_that_is_not_json(router):
    refusal, reply = piped(router.url, "{oops", "", mcp_request(MODERN, "tools/call", {"name": "lab_count"})[1])
    assert refusal["error"]["code"] == -32700
    assert text_of(reply["result"]) == "counted"


def test_stdio_says_when_the_router_is_away():
    address = free_address()
    [reply] = piped(f"http://{address}", mcp_request(MODERN, "tools/list", {}, id="a")[1])
    assert reply["id"] == "a"
    assert address in reply["error"]["message"]


@in_both_revisions
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("weather_get", {"city": '北京 "x"\n'}),
        ("weather_get", {"town": 1}),
        ("weather_coast", {}),
        ("lab_echo", {"id": 2**70}),
        ("test_simple_text", {}),
        ("everything_get-tiny-image", {}),
        ("no_such_tool", {}),
    ],
)
def test_a_plain_call_is_answered_as_any_other_is(router, revision, name, arguments):
    def answer(**meta):
        headers, message = mcp_request(
            revision, "tools/call", {"name": name, "arguments": arguments, "_meta": meta}, "a"
        )
        response = router.http.post("/mcp", headers=headers, json=message)
        return response.status_code, json.loads(re.sub(r'"call_id":"[^"]*"', '"call_id":""', response.text))

    # A key that the router does not know takes the request off the short way.
    assert answer() == answer(**{"example.com/other": 1})


def test_the_door_is_also_at_its_path_with_a_last_slash(router):
    plain, with_slash = (router.post_mcp("tools/list", path=f"{path}?domain=hotel") for path in ("/mcp", "/mcp/"))
    assert with_slash.status_code == 200
    assert with_slash.json() == plain.json()
