"""Deploys with no rollout: what takes a stable build's place, and on what terms."""

from contextlib import closing

import pytest

from deployments_support import Deployment, schema
from harness.waiting import until

WARM = schema(temperature={"type": "string"})
ANY_TEMPERATURE = schema(temperature={"type": ["string", "number"]})
# Nothing can prove that one pattern takes all that another does.
CODES = [schema(code={"type": "string", "pattern": pattern}) for pattern in ["^[a-z]+$", "^[a-z][a-z]*$"]]


def usual(crm):
    flow = {"steps": [{"id": "only", "skill": crm.id("write")}]}
    return [
        crm.contract("read"),
        crm.contract("write", effect="write"),
        crm.contract("flow", effect="write", flow=flow),
    ]


def test_a_rolling_replacement_and_its_undo_lose_no_call(crm):
    first = crm.start("b1", *usual(crm))
    with crm.unbroken_load("read", "write", "flow"):
        second = crm.start("b2", *usual(crm), crm.contract("new"))
        assert crm.reached("read") == {"b1"}
        first.stop()
        crm.settled(stand_in="b2")
        assert crm.reached("flow") == crm.reached("new") == {"b2"}
        assert "stands in" in crm.call("read")["meta"]["reason"]

        crm.start("b1", *usual(crm))
        second.stop()
        assert crm.reached("flow") == {"b1"}
        assert "new" not in crm.tools()


@pytest.mark.parametrize("ending", ["stop", "kill_and_wait"])
def test_the_old_build_answers_when_the_promoted_one_ends(crm, ending):
    crm.start("b1", crm.contract("read"))
    promoted = crm.start("b2", crm.contract("read", "1.1.0", input_schema=schema(extra={})))
    crm.release("b2")
    with crm.unbroken_load("read"):
        getattr(promoted, ending)()
        assert crm.reached("read") == {"b1"}


def test_a_stand_in_keeps_its_place_while_it_has_instances(crm):
    workers = [crm.start(build, crm.contract("read")) for build in ["b1", "b2"]]
    workers[0].stop()
    until(lambda: "stand_in" in crm.record(), "its record")
    crm.start("b3", crm.contract("read"))
    crm.start("b2", crm.contract("read"))
    workers[1].stop()
    assert crm.reached("read") == {"b2"}


def test_a_build_that_was_rolled_back_does_not_stand_in(fleet, crm):
    stable = crm.start("b1", crm.contract("read"))
    crm.start("b2", crm.contract("read"))
    crm.move("start", "--to", "b2", "--percent", "10")
    crm.move("rollback")
    stable.stop()
    assert crm.reached("read") == {"unavailable"}
    assert crm.id("read") in fleet.cli("status", "--check", status=1).stdout


def test_strict_allows_none(fleet):
    with closing(Deployment(fleet, "strict")) as strict:
        stable = strict.start("b1", strict.contract("read"))
        strict.start("b2", strict.contract("read"), strict.contract("new"))
        stable.stop()
        assert (strict.reached("read"), strict.reached("new")) == ({"unavailable"}, {"skill_not_found"})
        assert "--deployment strict --to b2" in strict.call("read")["detail"]


def test_an_unproven_build_serves_only_the_reads_that_fit_both(crm):
    stable = crm.start(
        "b1",
        crm.contract("stricter", input_schema=schema(a={}), fallback=[{"value": "the fallback"}]),
        crm.contract("looser", output_schema=WARM),
        crm.contract("write", effect="write", input_schema=CODES[0]),
        crm.contract("guarded", permissions={"scopes": ["secrets"]}),
    )
    crm.start(
        "b2",
        crm.contract("stricter", "2.0.0", input_schema=schema("a")),
        crm.contract("looser", "2.0.0", output_schema=ANY_TEMPERATURE),
        crm.contract("write", "1.0.1", effect="write", input_schema=CODES[1]),
        crm.contract("guarded", "1.1.0"),
    )
    stable.stop()
    assert crm.reached("stricter", {"a": 1}) == {"b2"}
    assert crm.call("stricter")["result"] == "the fallback"
    assert "does not fit" in crm.call("looser")["detail"]
    assert crm.reached("write") == crm.reached("write", version="v1") == {"unavailable"}
    assert crm.reached("guarded", caller="billing") == {"permission_denied"}


def test_so_does_an_unproven_version(fleet, crm):
    def version(number, input_schema, output_schema):
        return [
            crm.contract("read", number, input_schema=input_schema),
            crm.contract("write", number, effect="write", input_schema=input_schema),
            crm.contract("shaped", number, output_schema=output_schema),
        ]

    wider = schema(code={"type": "string", "pattern": "^[a-z]+(?:(?<=zebra)Q)?$"})
    echoes = [schema(echo=codes) for codes in [CODES[0], wider]]
    stable = crm.start(None, *version("1.0.0", CODES[0], echoes[0]))
    until(lambda: crm.reached("shaped") == {"none"})
    crm.start(None, *version("1.0.1", CODES[1], echoes[1]))
    until(lambda: crm.reached("shaped", version="v1.0.1") == {"none"})
    stable.stop()
    assert crm.call("read")["meta"]["version"] == "1.0.1"
    assert crm.reached("write") == crm.reached("write", version="v1") == {"unavailable"}
    until(lambda: crm.reached("shaped", {"code": "a"}) == {"none"})
    assert crm.reached("shaped", {"code": "zebraQ"}) == {"unavailable"}


def test_workers_move_into_a_deployment_without_a_lost_call(fleet, crm):
    plain = crm.start(None, *usual(crm))
    until(lambda: crm.reached("flow") == {"none"})
    with crm.unbroken_load("read", "write", "flow"):
        crm.start("b1", *usual(crm))
        assert (crm.reached("read"), crm.reached("read", build="b1")) == ({"none"}, {"b1"})
        assert "had it first" in fleet.cli("status").stdout
        plain.stop()
        until(lambda: crm.reached("flow") == {"b1"})

    crm.start("b2", crm.contract("read"), crm.contract("write", effect="write"))
    crm.release("b2")
    assert crm.reached("flow") == {"skill_not_found"}


def replace_without_rollout(crm, old, build, *contracts):
    worker = crm.start(build, *contracts)
    old.stop()
    until(lambda: f'"stand_in":"{build}"' in crm.record(), "its record")
    crm.settled(stand_in=build)
    return worker


def test_the_next_rollout_starts_from_the_build_that_stands_in(fleet, crm):
    first = crm.start("b1", crm.contract("a"))
    replace_without_rollout(crm, first, "b2", crm.contract("a"), crm.contract("added"))
    fleet.cli("consumer", "add", "support", "--skills", crm.id("added"))
    crm.start("b3", crm.contract("a"), crm.contract("added", "2.0.0", input_schema=schema("region")))

    crm.move("start", "--to", "b3", "--percent", "100", status=1)
    assert [event["action"] for event in crm.history()] == ["adopt", "notify", "hold"]
    fleet.cli("consumer", "grace", "--deployment", crm.name, caller="support")
    crm.settled(state="running")
    crm.move("promote")
    assert crm.reached("a", caller="support") == crm.reached("added", caller="support") == {"b2"}
    crm.move("rollback")
    assert crm.reached("a") == {"b2"}


def test_a_stand_in_that_broke_a_consumer_is_not_made_stable_on_the_way(fleet, crm):
    first = crm.start("b1", crm.contract("a"))
    fleet.cli("consumer", "add", "support", "--skills", crm.id("a"))
    broken = crm.contract("a", "2.0.0", input_schema=schema("region"))
    replace_without_rollout(crm, first, "b2", broken)
    crm.start("b3", broken)
    crm.move("start", "--to", "b3", "--percent", "100", status=1)
    crm.settled(stable="b1", held="b3")


def test_a_later_stand_in_is_held_to_the_skills_that_an_earlier_one_brought(crm):
    first = crm.start("b1", crm.contract("a"))
    guarded = crm.contract("pay", effect="write", approval={})
    second = replace_without_rollout(crm, first, "b2", crm.contract("a"), guarded, crm.contract("new"))
    unguarded = crm.contract("pay", "2.0.0", effect="write")
    replace_without_rollout(crm, second, "b3", crm.contract("a"), unguarded, crm.contract("new"))
    assert crm.reached("new") == {"b3"}
    assert crm.reached("pay", caller="billing") == {"call_pending"}


def test_status_says_how_to_let_go_of_a_skill_that_the_stand_in_lacks(fleet, crm):
    first = crm.start("b1", crm.contract("a"), crm.contract("gone"))
    replace_without_rollout(crm, first, "b2", crm.contract("a"))
    assert f"--deployment {crm.name} --to b2" in fleet.cli("status").stdout
