"""What a caller may do holds by every way to a skill."""

import json

import pytest

from harness.callers import callers, key_of
from harness.client import DOORS
from harness.contracts import skill_id
from harness.router import Router
from harness.waiting import until
from harness.workers import start_lab_worker
from security_support import contract, hidden

READ = {"effect": "read"}
SCOPED = {"permissions": {"scopes": ["money"]}}


def flow(*skills, arguments=None):
    steps = [{"id": f"s{n}", "skill": skill, "arguments": arguments or {}} for n, skill in enumerate(skills)]
    return {"flow": {"steps": steps, "result": f"$.steps.s{len(skills) - 1}"}}


STEADY = [
    contract("shop.look", **READ),
    contract("shop.buy"),
    contract("shop.note", effect="idempotent"),
    contract("shop.ledger", **READ, **SCOPED),
    contract("shop.audit", **READ),
    contract("shop.mine", **READ, **hidden("tenant", item={"type": "string"})),
    contract("shop.loose", validation="schema", **READ, **hidden("tenant")),
    contract("shop.book", **hidden("tenant")),
    contract("vault.peek", **READ),
    contract("shop.via_vault", **flow("vault.peek")),
    contract("shop.via_buy", **flow("shop.look", "shop.buy")),
    contract("shop.via_ledger", **flow("shop.look", "shop.ledger")),
    contract("shop.via_via", **flow("shop.via_ledger")),
    contract("shop.via_mine", **flow("shop.mine", arguments="$.input")),
    contract("half.done", **flow("shop.buy", "half.broken")),
    contract("rated.shared", **READ, fallback=[{"value": {}}]),
    contract("rated.each", **READ),
    contract("rated.step", **READ),
    contract("rated.via_step", **flow("rated.step")),
]
# These have a worker of their own, which is told to fail.
FRAIL = [
    contract("half.broken", **READ, retry_policy={"max_attempts": 1}),
    contract("shop.or_vault", **READ, fallback=[{"skill": "vault.peek"}, {"value": {"from": "value"}}]),
    contract("shop.or_ledger", **READ, fallback=[{"skill": "shop.ledger"}, {"value": {"from": "value"}}]),
    contract("shop.or_mine", **READ, **hidden("tenant"), fallback=[{"skill": "shop.mine"}]),
    contract("shop.or_cache", **READ, **hidden("tenant"), fallback=[{"cache": {}}]),
]
SHOP = 'skills = ["shop.*"]\n'
SETTINGS = {
    "admin": 'admin = true\nscopes = ["money", "audit"]\ninject = { tenant = "hq" }',
    "plain": SHOP,
    "reader": SHOP + "read_only = true",
    "banker": SHOP + 'scopes = ["money"]',
    "north": SHOP + 'inject = { tenant = "tenant-north" }',
    "south": SHOP + 'inject = { tenant = "tenant-south" }',
    "misfit": SHOP + "inject = { tenant = 7 }",
    "one": 'skills = ["shop_look"]',
    "eager": "rate_limit = { per_minute = 0.01, burst = 3 }",
    "first": "",
    "second": "",
}
OVERRIDES = """
[skills."shop.via_vault"]
may_call = ["vault.peek"]
[skills."shop.audit"]
scopes = ["audit"]
[skills."rated.shared"]
rate_limit = { per_minute = 0.01, burst = 2 }
[skills."rated.each"]
rate_limit = { per_minute = 0.01, burst = 1, per_caller = true }
[skills."rated.step"]
rate_limit = { per_minute = 0.01, burst = 1 }
"""


def config(**changes):
    return callers(**SETTINGS | changes) + OVERRIDES


@pytest.fixture(scope="module")
def router(module_processes):
    steady = start_lab_worker(module_processes, STEADY, bare=True)
    frail = start_lab_worker(module_processes, FRAIL, name="frail")
    router = Router(module_processes, workers=[steady, frail], config=config(), log_calls=True)
    for skill in ["shop.via_via", "shop.or_cache", "lab.control"]:
        router.wait_until_callable(skill, token=key_of("admin"))
    return router


@pytest.fixture(scope="module")
def outage(router):
    """The frail skills fail, after north has had one answer that can be cached."""
    assert router.call("shop.or_cache", token=key_of("north"))["ok"]
    assert router.call("lab.control", {"mode": "fail"}, token=key_of("admin"))["ok"]


@pytest.mark.parametrize("door", DOORS)
@pytest.mark.parametrize(
    ("name", "allowed", "denied"),
    [
        ("plain", ["shop.look", "shop_buy"], ["vault.peek", "vault_peek", "shop.ledger", "shop_audit", "shop.mine"]),
        ("one", ["shop.look", "shop_look"], ["shop.buy"]),
        ("reader", ["shop_look", "shop.via_vault"], ["shop.buy", "shop_buy", "shop.note", "shop.via_buy"]),
        ("plain", ["shop.via_vault", "shop_via_buy"], ["shop.via_ledger", "shop.via_via", "shop.via_mine"]),
        ("banker", ["shop_ledger", "shop.via_ledger", "shop.via_via"], ["shop.audit"]),
        ("misfit", ["shop.look"], ["shop.mine"]),
    ],
)
def test_patterns_scopes_and_read_only_hold_by_id_alias_and_flow(router, door, name, allowed, denied):
    outcomes = {skill: router.outcome(skill, door=door, token=key_of(name)) for skill in allowed + denied}
    assert outcomes == dict.fromkeys(allowed, "ok") | dict.fromkeys(denied, "permission_denied")


def test_a_flow_is_refused_before_its_first_step(router):
    for name, skill in [("reader", "shop.via_buy"), ("plain", "shop.via_ledger")]:
        reply = router.call(skill, token=key_of(name))
        assert (reply["error"], reply["executed"]) == ("permission_denied", "no")
        assert not reply.get("completed_steps")


def test_the_search_mode_of_mcp_is_no_way_round(router):
    for tool in ["call_skill", "describe_skill"]:
        params = {"name": tool, "arguments": {"skill": "vault.peek"}}
        result = router.post_mcp("tools/call", params, token=key_of("plain"), path="/mcp?mode=search").json()["result"]
        assert result["isError"] and "widget" not in json.dumps(result)


def test_a_fallback_that_the_caller_may_not_use_is_skipped(router, outage):
    def source(skill, name):
        reply = router.call(skill, token=key_of(name))
        return reply["result"].get("from", reply["meta"]["skill"])

    assert [source("shop.or_vault", name) for name in ["plain", "admin"]] == ["value", "vault.peek"]
    assert [source("shop.or_ledger", name) for name in ["plain", "banker"]] == ["value", "shop.ledger"]


def test_a_cached_answer_goes_only_to_the_caller_that_got_it(router, outage):
    assert router.call("shop.or_cache", token=key_of("north"))["result"]["echo"] == {"tenant": "tenant-north"}
    assert router.call("shop.or_cache", token=key_of("south"))["ok"] is False
    router.reload(config(north=SHOP + 'inject = { tenant = "moved" }'))
    assert router.call("shop.or_cache", token=key_of("north"))["ok"] is False
    router.reload(config())


def test_a_replay_goes_only_to_its_caller_and_only_while_that_may_still_call(router):
    def book(name):
        return router.call("shop.book", token=key_of(name), headers={"idempotency-key": "same"})

    assert book("north")["ok"] and book("north")["meta"]["replayed"]
    assert book("south")["result"]["echo"] == {"tenant": "tenant-south"}
    router.reload(config(north=SETTINGS["north"] + "\nread_only = true", south=SHOP + 'inject = { tenant = "moved" }'))
    assert [book("north")["error"], book("south")["error"]] == ["permission_denied", "idempotency_conflict"]
    router.reload(config())


def test_only_the_caller_whose_flow_failed_can_resume_it(router, outage):
    token = router.call("half.done", token=key_of("first"))["resume_token"]
    resume = {"x-skill-resume": token}
    assert router.call("half.done", token=key_of("second"), headers=resume)["error"] == "invalid_parameters"
    assert router.call("half.done", token=key_of("first"), headers=resume)["failed_step"] == "s1"


def test_a_hidden_argument_comes_from_the_identity_in_calls_flows_and_fallbacks(router, outage):
    for skill in ["shop.mine", "shop.via_mine", "shop.or_mine"]:
        for name in ["north", "south"]:
            assert router.call(skill, token=key_of(name))["result"]["echo"] == {"tenant": f"tenant-{name}"}


@pytest.mark.parametrize("door", DOORS)
@pytest.mark.parametrize("skill", ["shop.mine", "shop.loose", "shop.via_mine"])
def test_a_caller_cannot_send_a_hidden_argument(router, door, skill):
    for value in ["tenant-south", None]:
        assert router.outcome(skill, {"tenant": value}, door=door, token=key_of("north")) == "invalid_parameters"


def test_a_model_is_never_told_of_a_hidden_argument(router):
    views = [
        router.get("/v1/tools", token=key_of("north"), format=it)
        for it in ["openai", "anthropic", "gemini", "mcp", "prompt"]
    ]
    for view in [*views, router.post_mcp("tools/list", token=key_of("north"))]:
        assert "shop_mine" in view.text and "tenant" not in view.text
    assert "tenant" not in router.post_call("shop.mine", {"tenan": "x"}, token=key_of("north")).text


@pytest.mark.parametrize("name", ["reader", "plain", "one"])
def test_lists_and_search_show_what_may_be_called_and_nothing_else(router, name):
    token = key_of(name)
    skills = {skill_id(it) for it in STEADY + FRAIL}
    outside = {skill for skill in skills if not skill.startswith("shop.")}
    callable_ = {skill for skill in skills - outside if router.outcome(skill, token=token) != "permission_denied"}
    assert "shop.look" in callable_

    def ids(path, field, **params):
        return {it["id"] for it in router.get(path, token=token, **params).json()[field]}

    def aliases(tools):
        return {tool["name"].replace("_", ".", 1) for tool in tools if tool["name"] != "skillway_result"}

    assert ids("/v1/skills", "skills") == callable_
    assert ids("/v1/fleet", "skills") == callable_
    assert ids("/v1/market/skills", "skills") == callable_
    assert ids("/v1/market/skills", "skills", q="widget") == callable_
    assert ids("/v1/search", "results", q="widget", limit=50) == callable_
    assert aliases(router.get("/v1/tools", token=token, format="mcp").json()["tools"]) == callable_
    assert aliases(router.post_mcp("tools/list", token=token).json()["result"]["tools"]) == callable_
    params = {"name": "find_skills", "arguments": {"query": "widget", "limit": 50}}
    found = router.post_mcp("tools/call", params, token=token, path="/mcp?mode=search").text
    assert "shop_look" in found and not any(skill.replace(".", "_") in found for skill in outside)
    assert {skill for skill in skills if router.get(f"/v1/skills/{skill}", token=token).status_code == 200} == callable_


@pytest.mark.parametrize(
    ("typo", "meant"),
    [("vault.peak", "vault.peek"), ("shop.ledgr", "shop.ledger"), ("shop.via_ledgr", "shop.via_ledger")],
)
def test_a_near_miss_suggests_only_what_may_be_called(router, typo, meant):
    assert meant in router.post_call(typo, token=key_of("admin")).text
    assert meant not in router.post_call(typo, token=key_of("plain")).text


def test_a_caller_reads_only_its_own_calls_in_the_log(router):
    theirs = router.call("shop.look", token=key_of("south"))["meta"]["call_id"]
    router.call("shop.look", token=key_of("north"))
    until(lambda: router.get("/v1/calls", token=key_of("admin"), id=theirs).json()["calls"])
    assert router.get("/v1/calls", token=key_of("north"), id=theirs).json()["calls"] == []
    assert {call["caller"] for call in router.get("/v1/calls", token=key_of("north")).json()["calls"]} == {"north"}


def test_a_callers_rate_is_one_for_all_doors_and_survives_a_reload(router):
    for expected in ["ok", "rate_limited"]:
        assert [router.outcome("shop.look", door=door, token=key_of("eager")) for door in DOORS] == [expected] * 3
    router.reload(config() + "# saved again")
    response = router.post_call("shop.buy", token=key_of("eager"))
    reply = response.json()
    assert (response.status_code, reply["executed"], reply["retryable"]) == (429, "no", True)
    assert int(response.headers["retry-after"]) * 1000 >= reply["retry_after_ms"] > 0
    assert router.outcome("shop.look", token=key_of("first")) == "ok"


def test_a_skills_rate_is_shared_unless_it_is_per_caller(router):
    def outcomes(*calls):
        return [router.outcome(skill, token=key_of(name)) for skill, name in calls]

    # Whoever may not call a skill cannot use up its rate either.
    assert outcomes(*[("rated.shared", "plain")] * 3) == ["permission_denied"] * 3
    expected = ["ok", "ok", "rate_limited"]
    assert outcomes(("rated.shared", "first"), ("rated_shared", "second"), ("rated.shared", "admin")) == expected
    assert outcomes(("rated.each", "first"), ("rated.each", "second"), ("rated_each", "first")) == expected


def test_a_flows_step_counts_against_its_skills_rate(router):
    assert router.outcome("rated.via_step", token=key_of("first")) == "ok"
    outcomes = [router.outcome(skill, token=key_of("first")) for skill in ["rated.step", "rated.via_step"]]
    assert outcomes == ["rate_limited"] * 2
