"""A repeated write runs once, and the model is told that its answer is a replay."""

import pytest

from agents import FEW_KINDS
from harness.mcp import text_of


@pytest.mark.parametrize("kind", FEW_KINDS, ids=str)
def test_a_repeat_of_a_keyed_write_says_that_it_is_a_replay(kind, shop, mark):
    arguments = {"mark": mark.name, "amount": 5}
    with kind.to_router(shop, caller="agent") as agent:
        first = agent.call("shop_refund", arguments)
        again = agent.call("shop_refund", arguments)
    assert again["structuredContent"] == first["structuredContent"] == {"amount": 5}
    assert "replay" not in text_of(first)
    call_id = first["_meta"]["skillway/meta"]["call_id"]
    assert f"this is a replay of the answer to the earlier call {call_id}" in text_of(again)
    assert mark.starts() == 1
