"""A result past `max_result_bytes`, and how a model reads the rest of it."""

import json
import re

import pytest

from agents import FEW_KINDS, Kind, over_both_transports
from harness.mcp import text_of
from mcp_support import by_name, call_id_in

LIMIT = 4000
# In bytes. A larger result takes several of the registry's records.
ONE_RECORD = 256 * 1024
# For what does not depend on the client.
ANY_KIND = Kind("python-auto", "http")


@pytest.fixture(scope="module", params=FEW_KINDS, ids=str)
def agent(request, shop):
    with request.param.to_router(shop, caller="agent") as agent:
        # A client checks results only against the output schemas that it has listed.
        agent.tools()
        yield agent


def bytes_for_the_model(result):
    assert "structuredContent" not in result
    return sum(len(block["text"].encode()) for block in result["content"])


def read_on_to_the_end(agent, result):
    """Does as each note says, and joins the parts."""
    parts = []
    while True:
        assert not result["isError"]
        assert bytes_for_the_model(result) <= LIMIT
        part, *notes = result["content"]
        parts.append(part["text"])
        if not notes:
            return "".join(parts)
        note = notes[0]["text"]
        offset = int(re.search(r"and offset (\d+)", note)[1])
        result = agent.call("skillway_result", {"call_id": call_id_in(note), "offset": offset})


@pytest.mark.parametrize(
    "tool, name", [("shop_items", "茶壶 8999"), ("warehouse_items", "crate 8999")], ids=["contract", "wrapped"]
)
def test_item_8999_is_read_from_a_result_that_was_cut(agent, tool, name):
    start = agent.call(tool)
    assert not start["isError"]
    assert bytes_for_the_model(start) <= LIMIT
    assert name not in text_of(start)
    assert "{items: [10000 × {number: number, name: string}]}" in text_of(start)
    assert "such as $.items[0]" in text_of(start)

    item = agent.call("skillway_result", {"call_id": call_id_in(text_of(start)), "path": "$.items[8999]"})
    assert json.loads(text_of(item)) == {"number": 8999, "name": name}


@pytest.mark.parametrize("kind", over_both_transports("python-auto"), ids=str)
def test_the_parts_add_up_to_the_bytes_that_the_http_door_gives(shop, kind):
    with kind.to_router(shop, caller="agent") as agent:
        whole = read_on_to_the_end(agent, agent.call("shop_items")).encode()
    assert len(whole) > ONE_RECORD
    assert len(json.loads(whole)["items"]) == 10_000
    assert b'"result":' + whole in shop.post_call("shop.items").content


def test_the_parts_of_a_wrapped_tools_text_add_up_to_that_text(shop, documents):
    """This tool gives a file both as text and as structured content. A model that gets the whole reads the text."""
    text = "".join(f'Line {number} says "hello".\n' for number in range(500))
    file = documents / "lines.txt"
    file.write_text(text)
    with ANY_KIND.to_router(shop, caller="agent") as agent:
        whole = read_on_to_the_end(agent, agent.call("files_read_text_file", {"path": str(file)}))
    assert whole.splitlines() == text.splitlines()


def test_a_result_within_the_limit_comes_whole(agent, documents):
    file = documents / "short.txt"
    file.write_text("short")
    result = agent.call("files_read_text_file", {"path": str(file)})
    assert text_of(result) == "short"
    assert result["structuredContent"] == {"content": "short"}


def test_a_tool_with_a_limit_lists_no_output_schema(agent):
    tools = by_name(agent.tools())
    assert "outputSchema" in tools["shop_refund"]
    assert "outputSchema" not in tools["shop_items"]
    assert "outputSchema" not in tools["files_read_text_file"]


@pytest.mark.parametrize("door", ["http", "grpc"])
def test_other_doors_get_the_whole(shop, door):
    assert len(shop.call("shop.items", door=door)["result"]["items"]) == 10_000


def test_another_caller_cannot_read_it(agent, shop):
    reading = {"call_id": call_id_in(text_of(agent.call("shop_items"))), "path": "$.items[8999]"}
    with ANY_KIND.to_router(shop, caller="stranger") as stranger:
        refusal = stranger.call("skillway_result", reading)
    assert refusal["isError"]
    assert text_of(refusal).startswith("call_not_found")
    assert not agent.call("skillway_result", reading)["isError"]


@pytest.mark.parametrize(
    "mistake, advice",
    [
        ({"path": "$.things[3]"}, "the shape is {items: [10000"),
        ({"path": "$..name"}, "names, indices, slices"),
        ({"offset": 10**7}, "past the end, which is at"),
    ],
)
def test_a_mistaken_read_says_how_to_correct_it(shop, mistake, advice):
    with ANY_KIND.to_router(shop, caller="agent") as agent:
        call_id = call_id_in(text_of(agent.call("shop_items")))
        refusal = agent.call("skillway_result", {"call_id": call_id} | mistake)
    assert refusal["isError"]
    assert advice in text_of(refusal)


def test_a_jobs_long_result_is_cut_too(agent, mark):
    call_id = call_id_in(text_of(agent.call("shop_stocktake", {"mark": mark.name})))
    mark.release()
    start = agent.call("skillway_result", {"call_id": call_id, "wait_ms": 15_000})
    assert not start["isError"]
    assert bytes_for_the_model(start) <= LIMIT
    item = agent.call("skillway_result", {"call_id": call_id, "path": "$.items[8999].number"})
    assert text_of(item) == "8999"
