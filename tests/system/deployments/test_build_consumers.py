"""Consumers' say in a build, and how much one caller can sway its judge."""

import json

from deployments_support import schema
from harness.callers import key_of
from harness.servers import Response, WebServer
from harness.traffic import Traffic
from harness.waiting import until


def has_consumers(crm, skill, *names):
    def listed():
        consumers = crm.fleet.first.get_json("/v1/admin/consumers", skill=crm.id(skill))["consumers"]
        return {consumer["name"] for consumer in consumers}

    until(lambda: listed() >= set(names), "its consumers")


def test_a_build_that_breaks_or_lacks_a_skill_waits_for_those_skills_consumers(fleet, crm, processes):
    hook = processes.enter_context(WebServer(lambda _: Response()))
    crm.start("b1", crm.contract("broken"), crm.contract("gone"), crm.contract("same"))
    crm.start("b2", crm.contract("broken", "2.0.0", input_schema=schema("region")), crm.contract("same"))
    fleet.cli("consumer", "add", "billing", "--skills", crm.id("gone"), "--webhook", hook.url)
    crm.call("broken", caller="support")
    crm.call("same", caller="owner")
    has_consumers(crm, "broken", "support")

    held = crm.move("start", "--to", "b2", "--percent", "100", status=1).stdout
    assert "the skill was removed" in held and "region" in held
    assert crm.report()["reviews"][0]["waiting_for"] == ["billing", "support"]
    assert crm.reached("same") == {"b1"}
    assert f"{crm.name} build b2 may break" in crm.call("same", caller="support")["meta"]["notice"]
    notice = until(lambda: hook.requests)[0].json()
    assert (notice["deployment"], notice["skill"], notice["others"]) == (crm.name, crm.id("gone"), [])

    seen = json.loads(fleet.cli("consumer", "pending", "--json", caller="support").stdout)["reviews"][0]["revision"]
    fleet.cli("consumer", "grace", "--deployment", crm.name, caller="billing")
    fleet.cli("consumer", "accept", crm.id("broken"), "--revision", str(seen), caller="support", status=1)
    fleet.cli("consumer", "accept", crm.id("broken"), caller="support")
    crm.settled(state="running")
    crm.move("promote")
    assert crm.reached("same", caller="support") == {"b2"}
    assert crm.reached("same", caller="billing") == crm.reached("gone", caller="billing") == {"b1"}
    assert crm.reached("gone", caller="support") == {"skill_not_found"}


def test_each_build_takes_the_place_of_the_one_that_was_held(crm):
    crm.start("b0", crm.contract("a"))
    crm.call("a", caller="billing")
    for build in ["b1", "b2", "b3", "b4", "b5"]:
        crm.start(build, crm.contract("a"))
        crm.move("start", "--to", build, "--percent", "10", "--ask", status=1)
        assert [review["version"] for review in crm.report()["reviews"]] == [build]


def test_one_callers_bad_arguments_and_feedback_roll_nothing_back(fleet, crm):
    for build in ["b1", "b2"]:
        crm.start(build, crm.contract("a", input_schema=schema(n={"type": "integer"})), crm.contract("idle"))
    crm.move("start", "--to", "b2", "--auto", "--steps", "50", "--min-calls", "60", "--step-time", "4s")
    sessions = [f"session-{number}" for number in range(60)]
    on_canary = {it for it in sessions if crm.call("a", session=it, caller="billing")["meta"]["build"] == "b2"}

    for session in sessions:
        is_canary = session in on_canary
        crm.call("a", {"n": "no number" if is_canary else 1}, session=session, caller="support")
        feedback = {"session": session, "task_completed": not is_canary}
        assert fleet.first.post_json("/v1/feedback", feedback, token=key_of("support"))["counted_for"]
    with Traffic(lambda: crm.call("a", caller="billing"), lambda: crm.call("a", caller="support")):
        fleet.cli("rollout", "status", "--deployment", crm.name, "--wait", "--timeout", "40s")
    assert crm.report()["stable"] == "b2"


def test_a_caller_sees_only_the_deployments_of_its_skills(fleet, crm):
    crm.start("b1", crm.contract("a"))
    assert fleet.first.get(f"/v1/deployments/{crm.name}", token=key_of("billing")).status_code == 200
    assert fleet.first.get(f"/v1/deployments/{crm.name}", token=key_of("narrow")).status_code == 404
    assert fleet.first.get_json("/v1/deployments", token=key_of("narrow"))["deployments"] == []
