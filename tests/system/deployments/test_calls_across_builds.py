"""What a pin, a selector, the cache or a wait may and may not carry from one build to another."""

from contextlib import closing

from deployments_support import Deployment, schema
from harness.callers import key_of
from harness.waiting import until


def test_an_older_build_lets_in_nobody_whom_stable_would_refuse(crm):
    takes_tenant = schema(tenant={"type": "string"})
    crm.start("b1", crm.contract("data", input_schema=takes_tenant), crm.contract("scoped"))
    crm.start(
        "b2",
        crm.contract("data", "2.0.0", input_schema=takes_tenant, injected=["tenant"]),
        crm.contract("scoped", "2.0.0", permissions={"scopes": ["secrets"]}),
    )
    crm.release("b2")
    for way in [{"build": "b1"}, {"version": "v1"}]:
        assert crm.reached("data", {"tenant": "z"}, caller="tenant", **way) == {"permission_denied"}
        assert crm.reached("scoped", caller="billing", **way) == {"permission_denied"}


def test_a_selector_prefers_the_previous_build_to_one_that_was_never_released(crm):
    crm.start("b1", crm.contract("a"))
    crm.start("b2", crm.contract("a", "2.0.0"))
    crm.release("b2")
    crm.start("b3", crm.contract("a"))
    assert crm.reached("a", version="v1") == crm.reached("a", version="v1.0.0") == {"b1"}


def test_a_smoke_test_makes_nobody_a_consumer(fleet, crm):
    crm.start("b1", crm.contract("a"))
    crm.call("a", caller="support", build="b1")
    crm.call("a", caller="billing")

    def consumers():
        return fleet.cli("consumer", "list", crm.id("a")).stdout

    until(lambda: "billing" in consumers())
    assert "support" not in consumers()


def test_the_cache_gives_nothing_from_an_unreleased_or_rolled_back_build(crm):
    cached = crm.contract("a", fallback=[{"cache": {}}])
    workers = [crm.start(build, cached) for build in ["b1", "b2"]]
    crm.call("a", {"from": "stable"})
    crm.call("a", {"from": "a pin"}, build="b2")
    crm.release("b2")
    crm.call("a", {"from": "a mistake"})
    crm.move("rollback")
    for worker in workers:
        worker.stop()
    assert [crm.call("a", {"from": it})["ok"] for it in ["stable", "a pin", "a mistake"]] == [True, False, False]


def test_a_flow_that_waits_for_approval_goes_on_in_its_build(crm):
    flow = {"steps": [{"id": step, "skill": crm.id(step)} for step in ["one", "two"]]}
    for build in ["b1", "b2"]:
        steps = [crm.contract("one", effect="write"), crm.contract("two", effect="write", approval={})]
        crm.start(build, *steps, crm.contract("flow", effect="write", flow=flow))
    pending = crm.call("flow", caller="billing")
    crm.release("b2")
    assert crm.approve(pending)["meta"]["build"] == "b1"


def test_an_approval_is_asked_for_again_once_its_version_has_been_replaced(crm):
    old = crm.start("b1", crm.contract("pay", effect="write", approval={}))
    crm.start("b2", crm.contract("pay", "1.0.1", effect="write", approval={}, description="Pays."))
    pending = crm.call("pay", caller="billing")
    crm.release("b2")
    old.stop()
    assert crm.approve(pending)["state"] == "awaiting_approval"
    assert crm.approve(pending)["meta"]["build"] == "b2"


def test_a_verdict_names_no_skill_that_its_reader_may_not_see(fleet):
    with closing(Deployment(fleet, "partly")) as crm:
        crm.start("b1", crm.contract("seen"), crm.contract("unseen"))
        crm.start("b2", crm.contract("seen"), crm.contract("unseen", "1.1.0", output_schema=schema("never_given")))
        crm.move("start", "--to", "b2", "--percent", "50")

        def seen_by(caller):
            return fleet.first.get("/v1/deployments/partly", token=key_of(caller)).text

        until(lambda: crm.reached("unseen") and "in partly.unseen" in seen_by("owner"))
        assert "partly.unseen" not in seen_by("narrow") and "another skill" in seen_by("narrow")
