"""`forwardContext`, by which a wrapped tool learns who is calling."""

import pytest

from harness.callers import callers, key_of
from harness.client import DOORS
from wrapping_support import on_stdio, result_of, wrap

CONTEXT = {"x-skill-user": "ada", "x-session-id": "chat-1"}


@pytest.fixture(scope="module")
def router(module_processes):
    servers = {"told": on_stdio(forwardContext=True), "untold": on_stdio()}
    return wrap(module_processes, servers, config=callers(agent="acts_for_users = true"), token=key_of("agent"))


def context_in(seen):
    return {key: value for key, value in seen["params"].get("_meta", {}).items() if key.startswith("skillway/")}


@pytest.mark.parametrize("door", DOORS)
def test_the_tool_gets_the_caller_user_and_session(router, door):
    seen = result_of(router, "told.inspect", door=door, headers=CONTEXT)
    assert context_in(seen) == {"skillway/caller": "agent", "skillway/user": "ada", "skillway/session": "chat-1"}


def test_what_a_call_lacks_is_left_out(router):
    assert context_in(result_of(router, "told.inspect")) == {"skillway/caller": "agent"}


def test_two_users_with_one_idempotency_key_reach_the_tool_with_two(router):
    def key_for(user):
        seen = result_of(router, "told.inspect", headers={"x-skill-user": user, "idempotency-key": "order-1"})
        return context_in(seen)["skillway/idempotency-key"]

    assert key_for("ada") != key_for("bob")


def test_an_mcp_client_names_the_user_in_meta_and_nothing_else_of_it_passes(router):
    router.wait_until_healthy("told.inspect")
    params = {"name": "told_inspect", "_meta": {"skillway/user": "ada", "vendor/note": "private"}}
    seen = router.post_mcp("tools/call", params).json()["result"]["structuredContent"]
    assert seen["params"]["_meta"] == {"skillway/caller": "agent", "skillway/user": "ada"}


def test_by_default_a_server_learns_nothing(router):
    seen = result_of(router, "untold.inspect", headers=CONTEXT | {"idempotency-key": "order-2"})
    assert context_in(seen) == {}
