"""Who may say whom a call is for, and what then learns of that user."""

import json

import pytest

from harness.callers import bearer, callers, key_of
from harness.cli import run_skillway
from harness.client import DOORS
from harness.mcp import MODERN, mcp_request
from harness.router import Router
from harness.waiting import until
from security_issuer import issuer, keys_in_a_file, token
from security_users import HTTP, NAMED_WAYS, WAYS, Agent, Way, write_shop

FOR_USERS = "acts_for_users = true\n"
ONE_CALL = "rate_limit = { per_minute = 0.01 }\n"
CALLERS = callers(
    admin="admin = true",
    plain="",
    bot=FOR_USERS + 'inject = { customer = "fixed" }\ninject_from = { customer = "user", tenant = "caller" }',
    limited=FOR_USERS + ONE_CALL,
)
BY_META = Way("mcp", "meta", MODERN)


@pytest.fixture(scope="module")
def router(module_processes):
    keys = keys_in_a_file(module_processes.folder)
    config = CALLERS
    config += issuer(keys, more='users = true\ninject_from = { customer = "user", tenant = "claims.org.id" }')
    config += issuer(keys, "agents", "https://agents.example")
    config += issuer(keys, "slow", "https://slow.example", "users = true\n" + ONE_CALL)
    router = Router(module_processes, dev=write_shop(module_processes), config=config, log_calls=True)
    router.wait_until_callable("shop.via_who", token=key_of("plain"))
    return router


def caller_and_user(reply):
    assert reply["ok"], reply
    return reply["result"]["caller"], reply["result"]["user"]


def run_as_bot(router, *words, status=0, env=None, input=None):
    variables = {"SKILLWAY_ROUTER": router.url, "SKILLWAY_TOKEN": key_of("bot")} | (env or {})
    return run_skillway(*words, status=status, env=variables, input=input)


@pytest.mark.parametrize("way", WAYS, ids=str)
def test_the_user_and_the_session_reach_a_skill_a_step_and_a_fallback(router, way):
    agent = Agent(router, way, "ana")
    seen = {"caller": agent.name, "user": "ana", "session": "s-1"}
    for skill, said in [("shop.who", None), ("shop.via_who", "ana"), ("shop.broken", "ana")]:
        assert agent.call(skill, headers={"x-session-id": "s-1"})["result"] == seen | {"said": said}


@pytest.mark.parametrize("way", WAYS, ids=str)
def test_a_user_does_not_linger_for_the_next_call(router, way):
    users = ["ana", None, "ben"]
    assert [Agent(router, way, user).call("shop.who")["result"]["user"] for user in users] == users


@pytest.mark.parametrize("way", NAMED_WAYS, ids=str)
@pytest.mark.parametrize("caller", ["plain", "admin"])
def test_a_caller_without_the_right_may_not_name_a_user(router, way, caller):
    reply = Agent(router, way, "ana", caller).call("shop.who")
    assert reply["error"] == "permission_denied"
    assert "acts_for_users" in reply["hint"]


@pytest.mark.parametrize("door", DOORS)
@pytest.mark.parametrize("claims", [{"azp": "app", "sub": "ben"}, {"iss": "https://agents.example"}])
def test_the_bearer_of_a_token_may_not_name_a_user(router, door, claims):
    credential = token(acts_for_users=True, **claims)
    reply = router.call("shop.who", door=door, token=credential, headers={"x-skill-user": "ana"})
    assert reply["error"] == "permission_denied"


def test_nobody_may_name_a_user_on_an_open_router(processes):
    router = Router(processes)
    errors = [router.call("shop.who", door=door, headers={"x-skill-user": "ana"})["error"] for door in DOORS]
    assert errors == ["permission_denied"] * 3


def test_a_name_is_any_text_of_up_to_256_bytes(router):
    for name in ["Zoë 李", "auth0|a/b@example.com", "é" * 128]:
        headers = {b"authorization": f"Bearer {key_of('bot')}".encode(), b"x-skill-user": name.encode()}
        assert router.http.post("/v1/skills/shop.who/call", headers=headers).json()["result"]["user"] == name
        assert Agent(router, BY_META, name).call("shop.who")["result"]["user"] == name


@pytest.mark.parametrize("name", ["", "a" * 257, "a\tb", "\xff"], ids=["empty", "long", "tab", "not-utf-8"])
def test_a_header_that_is_no_name_is_refused(router, name):
    assert Agent(router, HTTP, name).call("shop.who")["error"] == "invalid_parameters"


@pytest.mark.parametrize("name", ["", "a" * 257, "a\nb", ["ana", "ben"], {"id": "ana"}], ids=lambda it: repr(it)[:20])
def test_a_meta_value_that_is_no_name_is_refused(router, name):
    answer = Agent(router, BY_META, name).ask_mcp("tools/call", {"name": "shop_who", "arguments": {}})
    assert answer.get("error", {}).get("code") == -32602, answer


def test_a_request_cannot_name_two_users(router):
    headers = [*bearer(key_of("bot")).items(), ("x-skill-user", "ana"), ("x-skill-user", "ben")]
    assert router.http.post("/v1/skills/shop.who/call", headers=headers).json()["error"] == "invalid_parameters"

    for_ana = {"x-skill-user": "ana"}
    assert Agent(router, BY_META, "ben").call("shop.who", headers=for_ana)["error"] == "invalid_parameters"
    assert Agent(router, BY_META, "ana").call("shop.who", headers=for_ana)["result"]["user"] == "ana"


def test_the_search_mode_of_mcp_keeps_the_user(router):
    params = {"name": "call_skill", "arguments": {"skill": "shop.who"}, "_meta": {"skillway/user": "ana"}}
    result = router.post_mcp("tools/call", params, token=key_of("bot"), path="/mcp?mode=search").json()["result"]
    assert result["structuredContent"]["user"] == "ana"


@pytest.mark.parametrize(
    ("claims", "expected"),
    [
        ({"act": {"sub": "helper"}, "azp": "app", "client_id": "client"}, ("corp/helper", "ana")),
        ({"azp": "app", "client_id": "client"}, ("corp/app", "ana")),
        ({"client_id": "client"}, ("corp/client", "ana")),
        ({"client_id": "ana"}, ("corp/ana", None)),
        ({"iss": "https://agents.example", "azp": "app"}, ("agents/ana", None)),
    ],
)
def test_a_tokens_client_is_the_caller_only_if_its_issuer_has_users(router, claims, expected):
    assert caller_and_user(router.call("shop.who", token=token(sub="ana", **claims))) == expected


@pytest.mark.parametrize("claims", [{}, {"azp": ""}, {"azp": 7}, {"azp": "app", "sub": "a\nb"}])
def test_a_token_without_a_client_or_a_sound_subject_is_refused(router, claims):
    reply = router.call("shop.who", token=token(**claims))
    assert reply["error"] == "unauthenticated"
    assert "azp" in reply["detail"]


@pytest.mark.parametrize("way", WAYS, ids=str)
def test_inject_from_fills_a_hidden_argument_with_the_user(router, way):
    for skill in ["shop.orders", "shop.via_orders"]:
        for user in ["ana", "ben"]:
            assert Agent(router, way, user).call(skill)["result"] == {"customer": user}
        assert Agent(router, way, None).call(skill)["error"] == "permission_denied"
    assert Agent(router, way, "ana").call("shop.orders", {"customer": "ben"})["error"] == "invalid_parameters"


def test_inject_from_reads_the_caller_and_a_tokens_claims(router):
    assert router.call("shop.branch", token=key_of("bot"))["result"] == {"tenant": "bot"}
    assert router.call("shop.branch", token=token(azp="app", org={"id": "north"}))["result"] == {"tenant": "north"}
    for org in [None, {}, {"id": None}, {"id": 7}]:
        assert router.outcome("shop.branch", token=token(azp="app", org=org)) == "permission_denied"


def test_a_tool_that_needs_a_user_is_listed_for_a_caller_who_names_one_with_each_call(router):
    # An MCP client lists its tools once, before it knows whom each call will be for.
    tools = Agent(router, BY_META, None).ask_mcp("tools/list", {})["result"]["tools"]
    assert "shop_orders" in [tool["name"] for tool in tools]


@pytest.mark.parametrize(
    ("expression", "says"), [("input.id", "only user, caller and claims"), ("user +", "inject_from")]
)
def test_an_unsound_inject_from_stops_the_router_from_starting(tmp_path, expression, says):
    file = tmp_path / "router.toml"
    file.write_text(callers(bot=f'inject_from = {{ customer = "{expression}" }}'))
    ran = run_skillway("router", "--listen", "127.0.0.1:0", "--config", file, status=2, env={"KEY_BOT": key_of("bot")})
    assert says in ran.stderr


def test_conditions_and_results_can_read_the_user(router):
    greetings = [Agent(router, HTTP, user).call("shop.greet")["result"]["text"] for user in ["ana", None]]
    assert greetings == ["Hello, ana", "Hello"]
    replies = [Agent(router, HTTP, user).call("shop.close_account", {"mark": "m"}) for user in ["owner", "ana", None]]
    assert [reply.get("state") for reply in replies] == [None, "awaiting_approval", "awaiting_approval"]


def test_only_callers_are_consumers(router):
    for user in ["ana", "ben"]:
        assert Agent(router, HTTP, user).call("shop.pay", {"mark": "m"})["ok"]
        assert router.call("shop.pay", {"mark": "m"}, token=token(azp="app", sub=user))["ok"]

    def consumers():
        listed = router.get_json("/v1/admin/consumers", token=key_of("admin"), skill="shop.pay")["consumers"]
        return sorted(consumer["name"] for consumer in listed)

    until(lambda: len(consumers()) >= 2, "the consumers")
    assert consumers() == ["bot", "corp/app"]


def test_naming_users_does_not_multiply_a_callers_rate(router):
    replies = [Agent(router, HTTP, user, "limited").call("shop.who") for user in ["ana", "ben"]]
    assert [reply.get("error") for reply in replies] == [None, "rate_limited"]


def test_one_user_of_an_issuer_cannot_use_up_anothers_rate(router):
    tokens = [token(iss="https://slow.example", azp="app", sub=user) for user in ["ana", "ana", "ben"]]
    assert [router.outcome("shop.who", token=it) for it in tokens] == ["ok", "rate_limited", "ok"]


def test_the_call_log_names_the_user_and_shows_the_call_to_no_other(router):
    call_id = Agent(router, HTTP, "ana").call("shop.who")["meta"]["call_id"]
    (line,) = until(lambda: Agent(router, HTTP, "ana").get("/v1/calls", id=call_id)["calls"], "the call in the log")
    assert (line["caller"], line["user"]) == ("bot", "ana")
    for other in ["ben", None]:
        assert Agent(router, HTTP, other).get("/v1/calls", id=call_id)["calls"] == []


def test_the_command_line_calls_for_a_user(router):
    by_flag = run_as_bot(router, "call", "shop.who", "--user", "Zoë")
    by_variable = run_as_bot(router, "call", "shop.who", env={"SKILLWAY_ACT_FOR": "ben"})
    assert [json.loads(ran.stdout)["user"] for ran in [by_flag, by_variable]] == ["Zoë", "ben"]


@pytest.mark.parametrize("name", ["", "ana ", " ana"])
def test_the_command_line_does_not_turn_a_name_into_another(router, name):
    # HTTP drops the spaces around a header's value.
    ran = run_as_bot(router, "call", "shop.who", "--user", name, status=None)
    assert (ran.returncode != 0, ran.stdout) == (True, "")


def test_the_command_line_follows_and_cancels_a_call_for_its_user(router):
    call_id = Agent(router, HTTP, "ana").call("shop.close_account", {"mark": "by command"})["meta"]["call_id"]
    for command in ["result", "cancel"]:
        assert "no stored call" in run_as_bot(router, command, call_id, "--user", "ben", status=1).stderr
    assert "call_pending" in run_as_bot(router, "result", call_id, "--user", "ana", status=None).stderr
    assert json.loads(run_as_bot(router, "cancel", call_id, "--user", "ana", "--json").stdout)["cancelled"]


def test_the_stdio_bridge_acts_for_a_user(router):
    _, request = mcp_request(MODERN, "tools/call", {"name": "shop_who", "arguments": {}})
    ran = run_as_bot(router, "mcp", "--user", "ana", input=json.dumps(request) + "\n")
    assert json.loads(ran.stdout)["result"]["structuredContent"]["user"] == "ana"
