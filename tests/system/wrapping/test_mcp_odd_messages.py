"""Answers that bend the protocol. Each is taken for what it plainly means, or fails its own call alone."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.mcp import LEGACY
from scripted_http import Endpoint, as_event
from wrapping_support import (
    HELLO,
    MAX_RESULT_BYTES,
    SAY_HELLO,
    answer_with,
    at_url,
    call,
    on_stdio,
    result_of,
    text_content,
    wrap,
)

TRANSPORTS = ["stdio", "json", "events"]
RESULT = json.dumps(HELLO)
ENVELOPES = {
    "a null error": f'{{"jsonrpc": "2.0", "id": $ID, "result": {RESULT}, "error": null}}',
    "the id as text": f'{{"jsonrpc": "2.0", "id": "$ID", "result": {RESULT}}}',
    "no jsonrpc": f'{{"id": $ID, "result": {RESULT}}}',
    "an unknown member": f'{{"jsonrpc": "2.0", "id": $ID, "took_ms": 3, "result": {RESULT}}}',
    "a batch": f'[{{"jsonrpc": "2.0", "id": $ID, "result": {RESULT}}}]',
    "a byte order mark": f'\ufeff{{"jsonrpc": "2.0", "id": $ID, "result": {RESULT}}}',
}
# What the server writes, and the skill's result.
RESULTS = {
    "half an emoji": (json.dumps(text_content("a snippet \ud83d")), text_content("a snippet \ufffd")),
    "half an emoji beside a whole": (r'{"structuredContent": {"a": "\ude00\ud83d\ude00"}}', {"a": "\ufffd😀"}),
    "half an emoji in a key": (r'{"structuredContent": {"\ud83d": 1}}', {"\ufffd": 1}),
    "NaN": ('{"structuredContent": {"a": [NaN, -Infinity], "b": "NaN"}}', {"a": ["NaN", "-Infinity"], "b": "NaN"}),
    "a repeated key": ('{"structuredContent": {"a": 1, "a": 2}}', {"a": 2}),
    "null content": ('{"content": null}', {"content": []}),
    "no content": ("{}", {"content": []}),
    "a null result": ("null", {"content": []}),
    "null members": (json.dumps(HELLO | {"isError": None, "structuredContent": None}), HELLO),
    "nulls in a block": ('{"content": [{"type": "text", "text": "hello", "annotations": null}]}', HELLO),
    "bare text": ('{"content": "hello"}', HELLO),
    "a block with no list": ('{"content": {"type": "text", "text": "hello"}}', HELLO),
}
NOISE = {
    "a log line": "INFO request $ID has an error: none\n",
    "a JSON log line": '{"level": "info", "id": $ID, "message": "working"}\n',
    "a JSON log line with an error": '{"level": "warn", "id": $ID, "error": "cache miss"}\n',
    "an echo of the request": 'got {"jsonrpc": "2.0", "id": $ID, "method": "tools/call"}\n',
    "blank lines": "\r\n\n",
    "words with no line break": "Working... ",
    "an answer to nobody": '{"jsonrpc": "2.0", "id": 7, "result": {}}\n',
    "a request with the same id": '{"jsonrpc": "2.0", "id": $ID, "method": "roots/list"}\n',
    "an unreadable notification": '{"jsonrpc": "2.0", "method": "notifications/message", "params": {"a": }\n',
}
UNREADABLE = {
    "cut off": {"text": '{"jsonrpc": "2.0", "id": $ID, "result": {"content": [{"type": "te'},
    "the id last": {"text": '{"result": {"content": undefined}, "jsonrpc": "2.0", "id": $ID}'},
    "no result": {"text": '{"jsonrpc": "2.0", "id": $ID}'},
    "too long": answer_with(json.dumps(text_content("$PADDING"))) | {"padding": MAX_RESULT_BYTES + (1 << 20)},
}


@pytest.fixture(scope="module")
def router(module_processes):
    servers = {
        "stdio": on_stdio(),
        "json": at_url(module_processes, Endpoint()),
        "events": at_url(module_processes, Endpoint(as_event)),
        "chatty": on_stdio("--banner", "Server ready {on stdio}"),
        "null_errors": on_stdio("--extra-members", '{"error": null}'),
        "shared": on_stdio(),
    }
    return wrap(module_processes, servers)


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("case", ENVELOPES)
def test_an_answer_in_an_odd_envelope_is_taken(router, transport, case):
    assert result_of(router, f"{transport}.say", {"text": ENVELOPES[case]}) == HELLO


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("case", RESULTS)
def test_an_odd_result_is_taken_for_what_it_means(router, transport, case):
    written, meant = RESULTS[case]
    assert result_of(router, f"{transport}.say", answer_with(written)) == meant


@pytest.mark.parametrize("case", NOISE)
def test_other_output_before_the_answer_is_passed_over(router, case):
    assert result_of(router, "stdio.say", {"text": NOISE[case] + SAY_HELLO["text"]}) == HELLO


@pytest.mark.parametrize("server", ["chatty", "null_errors"])
def test_a_server_that_is_odd_in_every_message_is_served(router, server):
    assert result_of(router, f"{server}.say", SAY_HELLO) == HELLO


def test_half_an_emoji_in_an_error_leaves_it_the_tools_own(router):
    reply = call(router, "stdio.say", answer_with(json.dumps(text_content("no \ud83d") | {"isError": True})))
    assert (reply["error"], reply["detail"]) == ("tool_error", "no \ufffd")


def test_an_unknown_block_reaches_an_mcp_client_as_text_beside_the_others(router):
    blocks = [*HELLO["content"], {"type": "video", "frames": 3}]
    router.wait_until_healthy("stdio.say")
    known, unknown = router.call_tool(LEGACY, "stdio_say", answer_with(json.dumps({"content": blocks})))["content"]
    assert [known, json.loads(unknown["text"])] == blocks


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("case", UNREADABLE)
def test_an_unreadable_answer_fails_its_call_with_that_reason(router, transport, case):
    before = result_of(router, f"{transport}.inspect")
    reply = call(router, f"{transport}.say", UNREADABLE[case])
    if case == "too long":
        assert (reply["error"], reply["executed"], reply["retryable"]) == ("too_large", "yes", False)
        assert "Ask for less" not in reply["hint"]
    else:
        assert reply["error"] == "outcome_unknown"
        assert "its answer cannot be read" in reply["detail"]
    assert result_of(router, f"{transport}.say", SAY_HELLO) == HELLO
    assert result_of(router, f"{transport}.inspect")["pid"] == before["pid"]


def test_an_unreadable_answer_leaves_a_call_beside_it_running(router):
    announcement = '{"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}\n'
    pid = result_of(router, "shared.inspect")["pid"]
    with ThreadPoolExecutor() as pool:
        running = pool.submit(result_of, router, "shared.outlast_a_list")
        router.process.wait_for_log("holding a call")
        assert not call(router, "shared.say", UNREADABLE["cut off"])["ok"]
        assert result_of(router, "shared.say", {"text": announcement + SAY_HELLO["text"]}) == HELLO
        assert running.result()["pid"] == pid
