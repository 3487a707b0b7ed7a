"""Skills that only others reach, and skills that have been renamed."""

from contextlib import closing

import pytest

from deployments_support import Deployment
from harness.callers import key_of
from harness.client import DOORS
from harness.waiting import until


def test_only_flows_and_fallbacks_reach_an_internal_skill(fleet, crm):
    secret = crm.id("secret")
    crm.start(
        "b1",
        crm.contract("secret", internal=True, description="A zebra."),
        crm.contract("flow", flow={"steps": [{"id": "only", "skill": secret}]}),
        crm.contract("failing", output_schema={"required": ["echo"]}, fallback=[{"skill": secret, "arguments": {}}]),
    )
    assert crm.call("flow")["ok"]
    assert crm.call("failing", {"panic": True})["meta"]["skill"] == secret
    for door in DOORS[:2]:
        assert fleet.first.outcome(secret, door=door) == "skill_not_found"
    assert "result" not in fleet.first.call(secret, door="mcp")
    assert crm.reached("secret", build="b1", version="v1.0.0") == {"skill_not_found"}
    assert secret not in crm.call("secrt")["detail"]
    assert crm.tools() == {"flow", "failing"} and fleet.first.search("zebra") == []
    for path in ["/v1/skills", "/v1/market/skills", "/v1/fleet"]:
        assert secret not in fleet.first.get(path, token=key_of("billing")).text
    assert fleet.first.get(f"/v1/skills/{secret}", token=key_of("billing")).status_code == 404


@pytest.mark.parametrize("builds", [["b1", "b2"], [None, None]], ids=["builds", "versions"])
def test_an_old_id_reaches_the_renamed_skill_with_a_notice(fleet, crm, builds):
    old = crm.start(builds[0], crm.contract("old"))
    crm.start(builds[1], crm.contract("new", formerly=[crm.id("old")]))
    until(lambda: "skill_not_found" not in crm.reached("old") | crm.reached("new", build=builds[1]))
    assert crm.call("old", caller="billing")["meta"]["skill"] == crm.id("old")
    with crm.unbroken_load("old"):
        if builds[1]:
            crm.move("start", "--to", "b2", "--percent", "50")
            crm.move("promote")
        old.stop()
    until(lambda: crm.tools() == {"new"})
    for name in [crm.id("old"), f"{crm.name}_old"]:
        meta = fleet.first.call(name)["meta"]
        assert meta["skill"] == crm.id("new") and f"is now {crm.id('new')}" in meta["notice"]
    assert "notice" not in crm.call("new")["meta"]
    assert crm.id("old") not in fleet.cli("status").stdout


def test_another_domain_does_not_get_the_calls_of_a_skill_that_is_only_down(fleet, crm):
    owner = crm.start("b1", crm.contract("pay"))
    with closing(Deployment(fleet)) as other:
        other.start("b1", other.contract("taker", formerly=[crm.id("pay"), crm.id("never")]))
        owner.stop()
        assert crm.reached("pay") == {"unavailable"}
        assert crm.call("never")["meta"]["skill"] == other.id("taker")


def test_an_heir_in_the_same_domain_comes_before_any_other(fleet, crm):
    crm.start("b1", crm.contract("new", formerly=[crm.id("old")]))
    with closing(Deployment(fleet, "aaa")) as other:
        other.start("b1", other.contract("taker", formerly=[crm.id("old")]))
        assert crm.call("old")["meta"]["skill"] == crm.id("new")


def test_the_old_id_follows_a_pin_and_a_session_into_their_build(crm):
    crm.start("b1", crm.contract("old"))
    renaming = crm.start("b2", crm.contract("new", formerly=[crm.id("old")]))
    assert crm.reached("old", build="b2") == {"b2"}
    crm.move("start", "--to", "b2", "--percent", "100")
    assert crm.reached("old", session="s") == {"b2"}
    renaming.kill_and_wait()
    assert crm.reached("old", session="s") == {"b1"}
    crm.move("promote", "--force")
    assert crm.reached("old", build="b1") == {"b1"}


def test_no_write_runs_again_after_a_rename_or_its_rollback(fleet, crm):
    keyed = {"effect": "write", "idempotency": {"key": "arguments"}}
    crm.start("b1", crm.contract("sent", effect="write"), crm.contract("derived", **keyed))
    crm.start(
        "b2",
        crm.contract("sent2", effect="write", formerly=[crm.id("sent")]),
        crm.contract("derived2", formerly=[crm.id("derived")], **keyed),
    )

    def replays(order, derived="derived"):
        with_key = fleet.first.call(crm.id("sent"), {"order": order}, headers={"idempotency-key": order})
        return [it["meta"].get("replayed", False) for it in [with_key, crm.call(derived, {"order": order})]]

    assert replays("before") == [False, False]
    crm.release("b2")
    assert replays("before") == replays("before", "derived2") == [True, True]
    assert replays("after", "derived2") == [False, False]
    crm.move("rollback")
    assert replays("after") == [True, True]


def test_a_rename_lifts_neither_an_off_switch_nor_an_operators_guard(fleet):
    with closing(Deployment(fleet, "guarded")) as crm:
        crm.start("b1", crm.contract("old"), crm.contract("off"))
        crm.start("b2", crm.contract("new", formerly=["guarded.old"]), crm.contract("on", formerly=["guarded.off"]))
        fleet.cli("disable", "guarded.off", "--reason", "a test")
        crm.release("b2")
        assert crm.reached("off") == crm.reached("on") == {"skill_disabled"}
        assert crm.reached("old") == crm.reached("new") == {"call_pending"}
        fleet.cli("enable", "guarded.off")
        until(lambda: crm.reached("off") == {"b2"})
