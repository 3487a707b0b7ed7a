import json
import re

import pytest
from playwright.sync_api import expect

from console_support import CITY, ConsoleRouter, answer_dialog, card, contract, press, row
from harness.callers import key_of
from harness.etcd import Etcd
from harness.workers import start_lab_worker

PIN = "x-skill-version"
COMPATIBLE = ["weather.bad", "weather.good", "weather.guarded", "weather.moving"]
BREAKING = ["weather.breaking", "weather.private"]
STRICTER = {"type": "object", "properties": {"city": {"type": "string", "maxLength": 3}}, "required": ["city"]}


@pytest.fixture(scope="module")
def router(module_processes):
    """Each test has a skill of its own. Only the new version of `weather.bad` fails."""
    etcd = Etcd(module_processes)
    router = ConsoleRouter(module_processes, *etcd.flags, users={"north": "", "south": ""})
    start_lab_worker(
        module_processes, [contract(it) for it in COMPATIBLE + BREAKING], *etcd.flags, bare=True, name="old"
    )
    for skill in COMPATIBLE + BREAKING:
        router.wait_until_healthy(skill)
    new = [contract(it, "1.1.0") for it in COMPATIBLE[1:]]
    new += [contract(it, "2.0.0", input_schema=STRICTER) for it in BREAKING]
    start_lab_worker(module_processes, new, *etcd.flags, bare=True, name="new")
    start_lab_worker(module_processes, [contract("weather.bad", "1.1.0")], *etcd.flags, name="bad")
    for skill in COMPATIBLE + BREAKING:
        router.wait_until_healthy(skill, 2)
    router.wait_until_healthy("lab.control")
    router.call("lab.control", {"mode": "fail"})
    return router


def hold(router, skill):
    for name in ("north", "south"):
        router.call(skill, CITY, token=key_of(name))
    assert router.post_json(f"/v1/admin/rollouts/{skill}/start", {"to": "2.0.0", "percent": 10})["held"] == "2.0.0"


def test_a_failing_canary_is_rolled_back(router, visit):
    router.post_json("/v1/admin/rollouts/weather.bad/start", {"to": "1.1.0", "percent": 50})
    page = visit(router.page("releases"), key_of("admin"))
    expect(row(page, "weather.bad")).to_contain_text("1.1.0 at 50%")
    page.get_by_role("link", name="weather.bad").click()
    with router.traffic("weather.bad"):
        sides = card(page, "Canary beside stable")
        expect(row(sides, "faults")).to_contain_text(re.compile(r"0% 0 of \d+100% \d+ of"))
        expect(sides).to_contain_text("Verdict so far")

    press(page, "Roll back")
    page.keyboard.type("its backend")
    # A refresh behind the dialog must not take what is being typed.
    with page.expect_response("**/v1/releases/weather.bad"):
        pass
    page.keyboard.type(" is down\n")
    expect(page.get_by_text("rolled back", exact=True)).to_be_visible()
    expect(card(page, "History").get_by_role("listitem").first).to_contain_text(
        re.compile("rollback 1.1.0 by admin.*its backend is down")
    )
    assert router.get_json("/v1/admin/rollouts/weather.bad")["state"] == "rolled_back"
    assert {router.call("weather.bad", CITY)["meta"]["version"] for _ in range(10)} == {"1.0.0"}


def test_a_rollout_is_started_widened_and_promoted(router, visit):
    page = visit(router.page("releases/weather.good"), key_of("admin"))
    press(page, "Start a rollout")
    page.get_by_label("Plan").select_option("10")
    answer_dialog(page, "Start")
    press(page, "Change share")
    answer_dialog(page, "Change", {"Share of calls": "40"})
    expect(card(page, "Canary beside stable")).to_contain_text("40% of calls")
    press(page, "Promote")
    answer_dialog(page, "Promote")
    expect(page.get_by_text("promoted", exact=True)).to_be_visible()
    assert router.call("weather.good", CITY)["meta"]["version"] == "1.1.0"


def test_a_breaking_change_shows_its_witness_and_waits_for_answers(router, visit):
    hold(router, "weather.breaking")
    north = visit(router.page("releases"), key_of("north"))
    expect(row(north, "weather.breaking")).to_contain_text("2.0.0 needs your answer")
    north.get_by_role("link", name="weather.breaking").click()
    answers = card(north, "Consumers' answers to 2.0.0")
    witness = answers.locator("pre").first.inner_text()
    for version, status in [("v1.0.0", 200), ("v2.0.0", 400)]:
        reply = router.post_call("weather.breaking", json.loads(witness), token=key_of("north"), headers={PIN: version})
        assert reply.status_code == status

    expect(row(answers, "south").get_by_role("button")).to_have_count(0)
    press(answers, "Reject")
    answer_dialog(north, "Reject", {"Note": "our cities have long names"})
    expect(row(answers, "north")).to_contain_text("rejectedour cities have long names")
    press(answers, "Ask for grace")
    answer_dialog(north, "Ask for grace", {"Days": "3"})
    expect(row(answers, "north")).to_contain_text("asked for grace of 3 days")

    admin = visit(router.page("releases/weather.breaking"), key_of("admin"))
    press(row(admin, "south"), "Accept")
    answer_dialog(admin, "Accept")
    expect(card(admin, "Canary beside stable")).to_contain_text("10% of calls")
    expect(card(admin, "Grace periods")).to_contain_text("north stays on 1.0.0")
    press(north, "End it now")
    answer_dialog(north, "End it")
    expect(card(admin, "Grace periods")).to_have_count(0)


def test_a_consumers_note_is_kept_from_other_consumers(router):
    hold(router, "weather.private")
    router.post_json(
        "/v1/reviews/weather.private", {"answer": "reject", "note": "our launch is secret"}, token=key_of("south")
    )
    assert "our launch is secret" in router.get("/v1/releases/weather.private").text
    for path in ("/v1/releases", "/v1/releases/weather.private"):
        assert "our launch is secret" not in str(router.get_json(path, token=key_of("north")))


def test_a_caller_who_is_not_an_admin_can_change_no_release(router, visit):
    before = router.post_json("/v1/admin/rollouts/weather.guarded/start", {"to": "1.1.0", "percent": 20})
    page = visit(router.page("releases/weather.guarded"), key_of("north"))
    expect(page.get_by_text("Only an admin can change a release.")).to_be_visible()
    expect(page.get_by_role("main").get_by_role("button")).to_have_count(0)

    for action in ("start", "set", "promote", "rollback", "shadow"):
        move = router.post(
            f"/v1/admin/rollouts/weather.guarded/{action}", {"to": "1.1.0", "percent": 90}, token=key_of("north")
        )
        assert move.status_code == 403
    for_another = router.post(
        "/v1/reviews/weather.guarded", {"answer": "accept", "consumer": "south"}, token=key_of("north")
    )
    assert for_another.status_code == 403
    assert router.get_json("/v1/admin/rollouts/weather.guarded")["last_event"] == before["last_event"]


def test_a_dialog_that_events_have_overtaken_changes_nothing(router, visit):
    rollout = "/v1/admin/rollouts/weather.moving"
    router.post_json(f"{rollout}/start", {"to": "1.1.0", "percent": 20})
    page = visit(router.page("releases/weather.moving"), key_of("admin"))
    press(page, "Promote")
    router.post_json(f"{rollout}/set", {"percent": 1})
    # The page behind the dialog catches up, but what the dialog asked about is still the rollout at 20%.
    expect(card(page, "Canary beside stable")).to_contain_text("1% of calls")
    expect(answer_dialog(page, "Promote").get_by_role("alert")).to_contain_text("The last change was set 1.1.0")
    assert router.get_json(rollout)["stable"] == "1.0.0"
