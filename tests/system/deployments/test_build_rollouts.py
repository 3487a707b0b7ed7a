"""A build takes traffic only by a rollout, and then for all of its skills at once."""

import json
from functools import partial

from deployments_support import python_skills, readiness
from harness.traffic import Traffic
from harness.waiting import until

TEN = [f"s{number}" for number in range(10)]
SESSIONS = [f"session-{number}" for number in range(40)]
QUICK = ["--auto", "--steps", "50", "--min-calls", "20", "--step-time", "2s"]


def steps(crm, *skills):
    return {"steps": [{"id": skill, "skill": crm.id(skill)} for skill in skills], "result": "$.steps"}


def test_ten_skills_that_change_in_code_only_go_through_one_rollout(fleet, crm):
    flow = {"both.contract.json": crm.contract("both", flow=steps(crm, "s0", "s1"))}
    crm.start_folder("old", {"skills.py": python_skills(crm.name, TEN, '"old"')} | flow)
    worker = crm.start_folder("new", {"skills.py": python_skills(crm.name, [*TEN, "s10"], '"new"')} | flow)

    command = f"skillway rollout start --deployment {crm.name} --to new"
    worker.wait_for_log(command)
    assert command in fleet.cli("status", "--check").stdout
    assert crm.reached("s0") == crm.reached("s0", version="v1.0.0") == {"old"}
    assert crm.reached("s10") == {"skill_not_found"}
    assert crm.reached("s10", build="new") == {"new"}
    assert crm.call("both", build="new")["result"] == {"s0": "new", "s1": "new"}
    assert crm.reached("s0", build="nwe") == {"version_not_found"}

    with crm.unbroken_load("s0", "both"):
        crm.move("start", "--to", "new", "--percent", "50")
        sides = []
        for session in SESSIONS:
            replies = [crm.call(skill, router=fleet.routers[n % 2], session=session) for n, skill in enumerate(TEN)]
            (side,) = {reply["result"] for reply in replies} | {reply["meta"]["build"] for reply in replies}
            assert crm.call("both", session=session)["result"] == {"s0": side, "s1": side}
            assert ("s10" in crm.tools(fleet.second, {"x-session-id": session})) == (side == "new")
            sides.append(side)
        assert set(sides) == {"old", "new"}
        with_no_session = {frozenset(crm.call("both")["result"].values()) for _ in range(30)}
        assert with_no_session == {frozenset(["old"]), frozenset(["new"])}
        assert "s10" not in crm.tools()

        crm.move("promote")
        assert crm.reached("s10") == crm.reached("s3") == {"new"}
        assert "s10" in crm.tools()
        crm.move("rollback")
        assert crm.reached("s3") == {"old"}
        assert "s10" not in crm.tools() and not fleet.first.instances(crm.id("s10"))

    assert [event["action"] for event in crm.history()] == ["start", "promote", "rollback"]
    assert fleet.first.metric(rf'calls_total\{{skill="{crm.id("s0")}".*build="new",outcome="healthy"\}}') > 0
    line = next(line for line in fleet.first.logged_calls() if line["skill"] == crm.id("s0"))
    assert (line["deployment"], line["build"], line["attempts"][0]["build"]) == (crm.name, "old", "old")


def test_one_failing_skill_of_ten_rolls_the_build_back_and_a_sound_build_is_promoted(fleet, crm):
    fails_sometimes = 'str(1 / 0) if name == "s7" and next(turns) % 10 in (0, 3, 6) else "bad"'
    crm.start_folder("old", {"skills.py": python_skills(crm.name, TEN, '"old"')})
    crm.start_folder("bad", {"skills.py": python_skills(crm.name, TEN, fails_sometimes)})
    crm.start_folder("good", {"skills.py": python_skills(crm.name, TEN, '"good"')})

    def call_each(router):
        return {crm.call(skill, router=router).get("error", "ok") for skill in TEN} == {"ok"}

    wait = ["rollout", "status", "--deployment", crm.name, "--wait", "--timeout", "90s"]
    with Traffic(*[partial(call_each, router) for router in fleet.routers]) as traffic:
        crm.move("start", "--to", "bad", *QUICK)
        assert f"in {crm.id('s7')}" in fleet.cli(*wait, status=1).stdout
        crm.move("start", "--to", "good", *QUICK)
        assert "promoted from build old" in fleet.cli(*wait).stdout
    assert all(all(outcomes) for outcomes in traffic.outcomes)
    assert crm.report()["rolled_back"] == ["bad"]


def test_a_build_with_an_import_error_is_not_ready_and_is_not_started(fleet, crm):
    sound = {"a.py": python_skills(crm.name, ["a"], '"a"'), "b.py": python_skills(crm.name, ["b"], '"b"')}
    old = crm.start_folder("old", sound)
    broken = crm.start_folder("broken", sound | {"b.py": "import not_installed\n" + sound["b.py"]})

    until(lambda: readiness(old).status_code == 200, "the sound worker")
    until(lambda: "not_installed" in readiness(broken).text, "the reason")
    assert readiness(broken).status_code == 503 and "b.py" in readiness(broken).text
    refusal = crm.move("start", "--to", "broken", "--percent", "10", status=1).stderr
    assert crm.id("b") in refusal and "not_installed" in refusal


def test_a_move_on_an_old_revision_is_refused_with_what_has_changed(fleet, crm):
    crm.start("b1", crm.contract("a"))
    crm.start("b2", crm.contract("a"))
    seen = str(crm.report()["revision"])
    crm.move("start", "--to", "b2", "--percent", "10", "--revision", seen)
    stale = fleet.second.post(f"/v1/admin/deployments/{crm.name}/promote", {"revision": int(seen)})
    assert stale.status_code == 409 and "start b2 (10%), by owner" in stale.json()["detail"]
    crm.move("promote", "--revision", str(crm.report()["revision"]))


def test_a_skills_own_release_has_a_revision_too(fleet, crm):
    crm.start(None, crm.contract("a"), crm.contract("a", "1.1.0"))
    until(lambda: fleet.first.instances(crm.id("a")) == {"1.0.0": 1, "1.1.0": 1})
    start = ["rollout", "start", crm.id("a"), "--to", "1.1.0", "--percent", "10", "--revision", "0"]
    revision = json.loads(fleet.cli(*start, "--json").stdout)["revision"]
    fleet.cli("rollout", "override", crm.id("a"), "null", "--revision", "0", status=1)
    fleet.cli("rollout", "promote", crm.id("a"), "--revision", "0", status=1)
    fleet.cli("rollout", "promote", crm.id("a"), "--revision", str(revision))


def test_slips_in_a_move_say_what_to_do(fleet, crm):
    crm.start("b1", crm.contract("a"))
    assert "its builds are b1" in crm.move("start", "--to", "b9", "--percent", "10", status=1).stderr
    assert f"the deployment {crm.name}" in fleet.cli("rollout", "promote", crm.id("a"), status=1).stderr
    assert "no deployment" in fleet.cli("rollout", "status", "--deployment", "nothing", status=1).stderr


def test_a_new_version_of_a_flow_says_that_it_waits(fleet, crm):
    crm.start(None, crm.contract("a"), crm.contract("flow", flow=steps(crm, "a")))
    until(lambda: crm.call("flow")["ok"])
    command = f"skillway rollout start {crm.id('flow')} --to 1.1.0"
    crm.start(None, crm.contract("flow", "1.1.0", flow=steps(crm, "a"))).wait_for_log(command)
    until(lambda: command in fleet.cli("status").stdout)


def test_a_skill_that_stable_lacks_leaves_the_catalog_and_comes_back(fleet, crm):
    crm.start("b1", crm.contract("a"), crm.contract("b"))
    crm.start("b2", crm.contract("a"))
    crm.start("b3", crm.contract("a"), crm.contract("b"))
    crm.release("b2")
    assert (crm.tools(), crm.reached("b")) == ({"a"}, {"skill_not_found"})
    crm.release("b3")
    assert (crm.tools(), crm.reached("b")) == ({"a", "b"}, {"b3"})


def test_a_deployment_is_written_back_after_etcd_is_emptied(fleet, crm):
    crm.start("b1", crm.contract("a"), crm.contract("b"))
    stable = crm.start("b2", crm.contract("a"))
    crm.release("b2")
    stable.stop()
    fleet.etcd.restart_empty()
    until(lambda: fleet.etcd.keys(f"/skillway/v1/domains/.deployments/{crm.name}"), "the release")
    newcomer = fleet.start_router()

    def known():
        report = newcomer.get(f"/v1/admin/deployments/{crm.name}").json()
        return report.get("stable"), {build["build"] for build in report.get("builds", [])}

    until(lambda: known() == ("b2", {"b1", "b2"}), "the stable build, which has no worker to publish it")
