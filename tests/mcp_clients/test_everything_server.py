"""The reference server shows an official client the same through the router as directly."""

import pytest

from agents import Kind
from mcp_support import EVERYTHING, by_name, with_prefix

PROMPTS = {
    "simple-prompt": {},
    "args-prompt": {"city": "Oslo"},
    "completable-prompt": {"department": "Sales", "name": "Eve"},
}


@pytest.fixture(scope="module")
def direct():
    with Kind("ts1", "stdio").connect(EVERYTHING) as agent:
        yield agent


@pytest.fixture(scope="module", params=[Kind("ts1", "http"), Kind("ts2-auto", "stdio")], ids=str)
def routed(request, router):
    with request.param.to_router(router, domain="everything") as agent:
        yield agent


def test_the_tools_are_the_same(routed, direct):
    own_tools = {f"everything_{tool['name']}": tool for tool in direct.tools()}
    tools = by_name(routed.tools())
    assert tools.keys() == own_tools.keys()
    for name, own in own_tools.items():
        for key in ("title", "description", "annotations"):
            assert tools[name][key] == own[key], name
        for key in ("properties", "required"):
            assert tools[name]["inputSchema"].get(key) == own["inputSchema"].get(key), name
        assert ("outputSchema" in tools[name]) == ("outputSchema" in own), name


def test_the_resources_and_their_contents_are_the_same(routed, direct):
    own_resources = direct.resources()
    assert own_resources
    assert routed.resources() == with_prefix("everything", own_resources)
    for own, shown in zip(own_resources, routed.resources(), strict=True):
        assert routed.read(shown["uri"]) == with_prefix("everything", direct.read(own["uri"]))


def test_the_templates_are_the_same(routed, direct):
    assert routed.templates() == with_prefix("everything", direct.templates()) != []


def test_the_prompts_and_their_messages_are_the_same(routed, direct):
    assert routed.prompts() == [own | {"name": f"everything.{own['name']}"} for own in direct.prompts()]
    for name, arguments in PROMPTS.items():
        own_messages = direct.prompt({"name": name, "arguments": arguments})
        assert routed.prompt({"name": f"everything.{name}", "arguments": arguments}) == own_messages


def test_a_completion_that_depends_on_another_argument_is_the_same(routed, direct):
    def complete(agent, name):
        asked = {"argument": {"name": "name", "value": ""}, "context": {"arguments": {"department": "Sales"}}}
        return agent.complete({"ref": {"type": "ref/prompt", "name": name}} | asked)

    assert complete(routed, "everything.completable-prompt") == complete(direct, "completable-prompt") != []


def test_the_instructions_arrive_whole(routed, direct):
    assert routed.instructions().endswith(direct.instructions())


def test_each_link_in_a_result_can_be_read(routed):
    _, *links = routed.call("everything_get-resource-links", {"count": 2})["content"]
    assert [routed.read(link["uri"])[0]["uri"] for link in links] == [link["uri"] for link in links]
    assert len(links) == 2
