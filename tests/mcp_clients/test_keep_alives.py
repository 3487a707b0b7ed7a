"""A call that is silent for longer than its client's read timeout."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import islice

from agents import READ_TIMEOUT, Kind
from harness.mcp import MODERN, mcp_request, text_of
from harness.waiting import until
from mcp_support import SHORT_PATIENCE

# They come 4 s apart, so by the second the call has outlasted the timeout.
KEEP_ALIVES = 2


def test_comments_keep_a_call_with_no_progress_token_alive(router, mark):
    """All the calls wait at once, since each takes 8 s. The last, read by hand, shows what the clients are sent."""
    arguments = {"mark": mark.name}
    kinds = [Kind("python-auto-impatient", "http"), Kind("python-legacy-impatient", "http")]
    with ExitStack() as stack:
        agents = [stack.enter_context(kind.to_router(router)) for kind in kinds]
        pool = stack.enter_context(ThreadPoolExecutor())
        calls = [pool.submit(agent.call, "lab_hold", arguments) for agent in agents]
        until(lambda: mark.starts() == len(calls), "the calls to begin", patience=SHORT_PATIENCE)

        headers, message = mcp_request(MODERN, "tools/call", {"name": "lab_hold", "arguments": arguments})
        with router.http.stream("POST", "/mcp", headers=headers, json=message, timeout=READ_TIMEOUT) as response:
            assert response.headers["content-type"] == "text/event-stream"
            lines = filter(None, response.iter_lines())
            assert list(islice(lines, KEEP_ALIVES)) == [":"] * KEEP_ALIVES
            mark.release()
            *_, last = lines
        assert last.startswith("data: ")
        assert text_of(json.loads(last.removeprefix("data: "))["result"]) == mark.name
        assert [text_of(call.result()) for call in calls] == [mark.name] * len(calls)


def test_progress_keeps_a_call_with_a_progress_token_alive(router, mark):
    """TypeScript's timeout is on the request and not on the socket, so only progress puts it off."""
    kinds = [Kind("python-auto-impatient", "http"), Kind("ts2-impatient", "http"), Kind("ts2-impatient", "stdio")]
    with ExitStack() as stack:
        agents = [stack.enter_context(kind.to_router(router)) for kind in kinds]
        for agent in agents:
            agent.start("lab_hold", {"mark": mark.name})

        def all_have_heard():
            return all(len(agent.progress()) > KEEP_ALIVES for agent in agents)

        until(all_have_heard, "keep-alives", patience=SHORT_PATIENCE)
        mark.release()
        for agent in agents:
            assert text_of(agent.finish()) == mark.name
            own, first, second, *_ = agent.progress()
            assert [each["message"] for each in (own, first, second)] == [mark.name, "still running", "still running"]
            # They rise, as the protocol demands, but claim no real progress.
            assert own["progress"] < first["progress"] < second["progress"] < own["progress"] + 0.01
