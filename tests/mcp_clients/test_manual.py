"""The snippets of docs/agents.md, with only the router's address changed."""

import json
import sys

from agents import Kind
from harness.mcp import text_of
from harness.paths import skillway_binary
from harness.processes import run
from mcp_support import SHORT_PATIENCE, snippets


def aimed_at(router, snippet):
    assert "http://127.0.0.1:7400" in snippet
    return snippet.replace("http://127.0.0.1:7400", router.url)


def test_the_mcp_client(router):
    code, _ = snippets("python")
    output = run(sys.executable, "-c", aimed_at(router, code), timeout=SHORT_PATIENCE).stdout
    assert output.splitlines() == [
        "['weather_coast', 'weather_get', 'weather_summit']",
        "{'temperature': 4, 'uv_index': 1}",
    ]


def test_the_loop_lets_a_model_recover_from_its_mistake(router):
    def chat(messages, tools):
        name = tools[0]["function"]["name"]
        if len(messages) == 1:
            arguments = {"citty": "Oslo"}
        elif (last := json.loads(messages[-1]["content"]))["ok"]:
            assert messages[-1]["tool_call_id"] == messages[-2]["tool_calls"][0]["id"]
            return {"role": "assistant", "content": f"{last['result']['temperature']} degrees"}
        else:
            assert "city" in last["detail"]
            arguments = {"city": "Oslo"}
        function = {"name": name, "arguments": json.dumps(arguments)}
        return {"role": "assistant", "tool_calls": [{"id": f"call{len(messages)}", "function": function}]}

    _, code = snippets("python")
    defined = {}
    exec(aimed_at(router, code), defined)
    assert defined["answer"]("Will it rain in Oslo?", chat) == "4 degrees"


def test_the_desktop_config(router):
    [config] = snippets("json")
    server = json.loads(aimed_at(router, config))["mcpServers"]["skillway"]
    assert server["command"] == "skillway"
    with Kind("ts1", "stdio").connect(server | {"command": str(skillway_binary())}) as agent:
        assert "weather_get" in text_of(agent.call("find_skills", {"query": "rain"}))


def test_the_prompt_format(router):
    assert snippets("text") == [router.get("/v1/tools", format="prompt", q="rain", limit=1).text]
