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
