"""What the release pages show and refuse when a release changes elsewhere, lacks instances or loses etcd.

Each release is moved through one router and shown by the other. Most tests run for a skill and for a deployment.
"""

import itertools
import json
import re
import signal

import pytest
from playwright.sync_api import expect

from console_support import CITY, ConsoleRouter, answer_dialog, card, contract, press, row
from harness.callers import key_of
from harness.cli import run_skillway
from harness.etcd import Etcd
from harness.waiting import until
from harness.workers import start_lab_worker

USERS = {"north": "", "south": "", "west": ""}
COMMAND_LINE = re.compile(r"--[a-z]|skillway [a-z]")
NOTE = "our launch is secret"
RELEASE_NUMBERS = itertools.count()


def versioned_contract(skill, version):
    """Each major version takes shorter cities than the one before, and so breaks it."""
    major = int(version.split(".")[0])
    city = {"type": "string", "maxLength": 100 - major}
    return contract(skill, version, input_schema={"type": "object", "properties": {"city": city}, "required": ["city"]})


class Fleet:
    def __init__(self, processes):
        self.etcd = Etcd(processes)
        self.first = ConsoleRouter(processes, *self.etcd.flags, users=USERS)
        self.second = ConsoleRouter(processes, *self.etcd.flags, users=USERS)


class Release:
    """That of one skill, by its versions or by the builds of a deployment. A build's id is its skill's version."""

    def __init__(self, fleet, processes, name, *, is_deployment):
        self.fleet = fleet
        self.processes = processes
        self.name = name
        self.skill = f"{name}.find"
        self.is_deployment = is_deployment
        self.workers = {}
        if is_deployment:
            self.route = f"releases/deployments/{name}"
            self.details_path = f"/v1/deployments/{name}"
            self.moves_path = f"/v1/admin/deployments/{name}"
            self.answers_path = f"/v1/deployments/{name}/review"
        else:
            self.route = f"releases/{self.skill}"
            self.details_path = f"/v1/releases/{self.skill}"
            self.moves_path = f"/v1/admin/rollouts/{self.skill}"
            self.answers_path = f"/v1/reviews/{self.skill}"

    def named(self, label):
        return f"build {label}" if self.is_deployment else label

    def details(self, caller="admin"):
        return self.fleet.second.get_json(self.details_path, token=key_of(caller))

    def history(self, router=None):
        def whole_details():
            details = (router or self.fleet.second).get_json(self.details_path)
            return details["is_history_whole"] and details

        return until(whole_details, "the whole history")["history"]

    def run(self, *labels):
        for label in labels:
            flags = ["--deployment", self.name, "--build", label] if self.is_deployment else []
            contracts = [versioned_contract(self.skill, label)]
            self.workers[label] = start_lab_worker(self.processes, contracts, *self.fleet.etcd.flags, *flags, bare=True)
            self._wait_for_instances()

    def stop(self, label):
        self.workers.pop(label).stop()
        self._wait_for_instances()

    def _wait_for_instances(self):
        def is_known_to(router):
            return sum(router.instances(self.skill).values()) == len(self.workers)

        until(lambda: is_known_to(self.fleet.first) and is_known_to(self.fleet.second), "the routers to agree")

    def add_consumers(self, *names):
        for name in names:
            self.fleet.first.post_json(f"/v1/admin/consumers/{name}", {"skills": [self.skill]})

    def move(self, action, **body):
        self.fleet.first.post_json(f"{self.moves_path}/{action}", body)
        self.wait_until_shared()

    def answer(self, consumer, answer, **body):
        self.fleet.first.post_json(self.answers_path, {"answer": answer, **body}, token=key_of(consumer))
        self.wait_until_shared()

    def wait_until_shared(self):
        revision = self.fleet.first.get_json(self.details_path)["revision"]
        until(lambda: self.details()["revision"] >= revision, "the second router to learn of the change")

    def wait_until_only_answered_by(self, version):
        def versions_that_answer():
            replies = [self.fleet.second.call(self.skill, CITY) for _ in range(40)]
            return {reply["meta"]["version"] if reply["ok"] else "none" for reply in replies}

        until(lambda: versions_that_answer() == {version}, f"{version} to answer every call")


@pytest.fixture(scope="module")
def fleet(module_processes):
    return Fleet(module_processes)


@pytest.fixture(params=["skill", "deployment"])
def release(request, fleet, processes):
    name = f"shop{next(RELEASE_NUMBERS):02}"
    return Release(fleet, processes, name, is_deployment=request.param == "deployment")


@pytest.fixture
def show(fleet, release, visit):
    """Opens the release's page on the second router."""
    return lambda caller="admin": visit(fleet.second.page(release.route), key_of(caller))


def refusal_of(page, verb, fields=()):
    """Confirms the open dialog, which must be refused in words that suit the console."""
    alert = answer_dialog(page, verb, fields).get_by_role("alert")
    expect(alert).to_be_visible()
    expect(alert).not_to_contain_text(COMMAND_LINE)
    return alert


def side(page, role):
    return page.locator(".sides > div").filter(has=page.get_by_text(role, exact=True))


def test_each_button_of_a_stale_tab_is_refused_with_what_changed(fleet, release, show, visit):
    release.run("1.0.0", "2.0.0")
    release.add_consumers("north", "south")
    current = visit(fleet.first.page(release.route), key_of("admin"))
    stale = show()
    expect(card(stale, "Serving")).to_be_visible()
    # Pauses it, so that only a refusal can bring it up to date.
    press(stale, "Live")

    def change(within, label, verb, fields=()):
        press(within, label)
        expect(answer_dialog(current, verb, fields)).to_be_hidden()
        release.wait_until_shared()
        expect(card(current, "History").get_by_role("listitem")).to_have_count(len(release.history()))

    def assert_refused(within, label, verb, what_changed, fields=()):
        before = release.history()
        press(within, label)
        refusal = refusal_of(stale, verb, fields)
        expect(refusal).to_contain_text(f"The last change was {what_changed}")
        expect(refusal).to_contain_text("Nothing was changed.")
        assert release.history(fleet.first) == before
        press(stale, "Cancel")
        expect(card(stale, "History").get_by_role("listitem")).to_have_count(len(before))

    change(current, "Start a rollout", "Start")
    assert_refused(stale, "Start a rollout", "Start", "hold 2.0.0")
    change(row(current, "south"), "Reject", "Reject")
    assert_refused(stale, "Release anyway", "Release", "reject 2.0.0 (south)", {"Reason": "nobody objects"})
    change(row(current, "north"), "Ask for grace", "Ask for grace")
    assert_refused(row(stale, "south"), "Accept", "Accept", "grace 2.0.0 (north")
    change(current, "Release anyway", "Release", {"Reason": "south has moved on"})
    assert_refused(stale, "Roll back", "Roll back", "start 2.0.0 (5%")
    for share, label, verb in [
        (20, "Change share", "Change"),
        (30, "Promote", "Promote"),
        (40, "End it now", "End it"),
    ]:
        change(current, "Change share", "Change", {"Share of calls": str(share)})
        assert_refused(stale, label, verb, f"set 2.0.0 ({share}%), by admin")


def test_a_grace_period_and_two_reviews_are_kept_apart(release, show):
    release.run("1.0.0", "2.0.0", "3.0.0")
    release.add_consumers("north", "south")
    release.move("start", to="2.0.0", percent=10)
    release.answer("north", "grace", grace_ms=86_400_000)
    # The review of 2.0.0 stays on the page, since south never answered it.
    release.move("start", to="2.0.0", percent=10, override="south is away")
    release.move("promote")
    release.move("start", to="3.0.0", percent=10)
    release.answer("north", "reject")
    release.answer("south", "accept")

    page = show("north")
    older = card(page, f"Consumers' answers to {release.named('2.0.0')}")
    newer = card(page, f"Consumers' answers to {release.named('3.0.0')}")
    for review, own_limit, other_limit in [(older, "98", "97"), (newer, "97", "98")]:
        expect(review.locator("ul.items p")).to_contain_text(own_limit)
        expect(review.locator("ul.items p")).not_to_contain_text(other_limit)

    press(newer, "Ask for grace")
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text(f"north's answer to {release.named('3.0.0')}")
    expect(dialog).to_contain_text(f"north stays on {release.named('1.0.0')}")
    expect(dialog).to_contain_text("the rollout begins at once")
    press(dialog, "Cancel")

    press(page, "End it now")
    answer_dialog(page, "End it")
    expect(card(page, "Grace periods")).to_have_count(0)
    expect(row(newer, "north")).to_contain_text("rejected")
    details = release.details()
    assert (details["held"], details["canary"]) == ("3.0.0", None)


@pytest.mark.parametrize("release", ["skill"], indirect=True)
def test_each_of_two_open_reviews_has_its_own_changes_and_answers(release, show):
    release.run("1.0.0", "2.0.0", "3.0.0")
    release.add_consumers("north")
    release.move("start", to="3.0.0", percent=10)
    release.move("start", to="2.0.0", percent=10)
    page = show("north")
    held = card(page, "Consumers' answers to 2.0.0")
    other = card(page, "Consumers' answers to 3.0.0")
    expect(held).to_contain_text(re.compile("Changes from 1.0.0 to 2.0.0.*98"))
    expect(other).to_contain_text(re.compile("Changes from 1.0.0 to 3.0.0.*97"))

    press(other, "Reject")
    answer_dialog(page, "Reject")
    expect(row(other, "north")).to_contain_text("rejected")
    expect(row(held, "north")).to_contain_text("no answer yet")

    release.answer("north", "accept", version="2.0.0")
    release.move("promote")
    expect(other).to_contain_text("a change from 1.0.0, which is no longer stable")


def test_the_command_ends_a_grace_period_and_answers_no_review(fleet, release):
    release.run("1.0.0", "2.0.0", "3.0.0")
    release.add_consumers("north")
    release.move("start", to="2.0.0", percent=10)
    release.answer("north", "grace", grace_ms=86_400_000)
    release.move("promote")
    release.move("start", to="3.0.0", percent=10)

    subject = ["--deployment", release.name] if release.is_deployment else [release.skill]
    command = ["consumer", "end-grace", *subject, "--router", fleet.second.url, "--token", key_of("north")]
    run_skillway(*command)
    assert "north has no grace period" in run_skillway(*command, status=1).stderr
    details = release.details()
    assert (details["graces"], details["held"]) == ([], "3.0.0")
    assert details["reviews"][0]["waiting_for"] == ["north"]


def test_a_note_does_not_ride_on_the_notice_to_a_new_consumer(fleet, release, show):
    release.run("1.0.0", "2.0.0")
    release.add_consumers("north", "south")
    release.move("start", to="2.0.0", percent=10)
    seen = release.details()["revision"]
    # The answer brings the newcomer to light, so both events are stored together.
    release.add_consumers("west")
    release.answer("north", "reject", note=NOTE)

    notice = next(event for event in release.history() if event["action"] == "notify")
    assert (notice["by"], notice["detail"]) == ("router", "west")
    assert NOTE in str(release.details("north"))
    for other in ("south", "west"):
        for path in (release.details_path, "/v1/releases", "/v1/deployments", "/v1/reviews"):
            assert NOTE not in str(fleet.second.get_json(path, token=key_of(other)))
        refused = fleet.second.post(release.answers_path, {"answer": "accept", "revision": seen}, token=key_of(other))
        assert "reject 2.0.0 (north)" in refused.json()["detail"]

    page = show("west")
    expect(card(page, "History")).to_contain_text("reject 2.0.0 by north")
    expect(page.get_by_role("main")).not_to_contain_text(NOTE)


def test_a_flow_takes_its_share_with_no_instance(fleet, visit, tmp_path):
    for version in ("1.0.0", "1.1.0"):
        flow = contract("trip.plan", version, flow={"steps": [{"id": "find", "skill": "trip.find"}]})
        (tmp_path / "plan.contract.json").write_text(json.dumps(flow))
        run_skillway("contract", "publish", tmp_path, "--router", fleet.first.url, "--token", key_of("admin"))
    until(lambda: len(fleet.first.instances("trip.plan")) == 2, "both versions")
    fleet.first.post_json("/v1/admin/rollouts/trip.plan/start", {"to": "1.1.0", "percent": 30})
    page = visit(fleet.first.page("releases/trip.plan"), key_of("admin"))
    expect(side(page, "Stable")).to_contain_text("70% of calls · a flow")
    expect(side(page, "Canary")).to_contain_text("30% of calls · a flow")
    expect(card(page, "Canary beside stable")).not_to_contain_text("instance")


def test_shares_follow_the_instances(fleet, release, show):
    release.run("1.0.0", "1.1.0", "1.2.0")
    release.move("start", to="1.1.0", percent=30)
    release.stop("1.1.0")
    page = show()
    expect(side(page, "Stable")).to_contain_text("100% of calls")
    expect(side(page, "Canary").locator(".figure, .aside")).to_contain_text(["1.1.0", "0% of calls · 0 instances"])
    expect(page.get_by_text("The canary is set to 30%, but takes no calls")).to_be_visible()
    release.wait_until_only_answered_by("1.0.0")
    press(page, "Promote")
    expect(refusal_of(page, "Promote")).to_contain_text("has no instance")
    press(page, "Cancel")

    release.stop("1.0.0")
    page.reload()
    expect(side(page, "Stable").locator(".figure, .aside")).to_contain_text(["1.0.0", "0% of calls"])
    expect(side(page, "Stand-in").locator(".figure, .aside")).to_contain_text(["1.2.0", "100% of calls · 1 instance"])
    release.wait_until_only_answered_by("1.2.0")

    release.run("1.1.0")
    release.stop("1.2.0")
    page.reload()
    expect(side(page, "Canary and stand-in").locator(".figure, .aside")).to_contain_text(["1.1.0", "100% of calls"])
    release.wait_until_only_answered_by("1.1.0")

    release.stop("1.1.0")
    page.reload()
    expect(page.get_by_role("alert")).to_contain_text("100% of calls fail or fall back")
    release.wait_until_only_answered_by("none")
    page.goto(fleet.second.page(f"releases?q={release.name}"))
    expect(row(page, release.name)).to_contain_text("no instance for 100% of calls1.1.0 at 0%, set to 30%")


def test_start_suggests_nothing_that_was_rolled_back_or_replaced(release, show):
    release.run("1.0.0", "1.1.0", "1.2.0")
    release.move("start", to="1.2.0", percent=10)
    release.move("rollback")
    page = show()
    choice = page.get_by_role("dialog").get_by_role("combobox").first
    press(page, "Start a rollout")
    expect(choice).to_have_value("1.1.0")

    release.move("start", to="1.1.0", percent=10)
    release.move("promote")
    page.reload()
    press(page, "Start a rollout")
    expect(choice.get_by_role("option")).to_have_text(
        ["Choose one", "1.2.0 (1 instance, rolled back)", "1.0.0 (1 instance, previous)"]
    )
    answer_dialog(page, "Start")
    expect(page.locator("dialog select:invalid")).to_be_focused()

    choice.select_option("1.2.0")
    answer_dialog(page, "Start")
    expect(side(page, "Canary")).to_contain_text("1.2.0")


@pytest.mark.parametrize("release", ["skill"], indirect=True)
def test_start_does_not_suggest_a_draft(fleet, release, show):
    release.run("1.0.0", "1.1.0")
    draft = {"contract": versioned_contract(release.skill, "1.2.0"), "draft": True}
    fleet.first.post_json("/v1/admin/contracts", draft)
    release.run("1.2.0")
    page = show()
    press(page, "Start a rollout")
    choice = page.get_by_role("dialog").get_by_role("combobox").first
    expect(choice.get_by_role("option")).to_have_text(["1.2.0 (1 instance, draft)", "1.1.0 (1 instance)"])
    expect(choice).to_have_value("1.1.0")


def test_the_pages_stay_up_while_etcd_is_away(processes, visit):
    fleet = Fleet(processes)
    skill = Release(fleet, processes, "maps", is_deployment=False)
    deployment = Release(fleet, processes, "mail", is_deployment=True)
    for release in (skill, deployment):
        release.run("1.0.0", "1.1.0")
        release.move("start", to="1.1.0", percent=30)

    fleet.etcd.process.send_signal(signal.SIGSTOP)
    pages = [visit(fleet.second.page(release.route), key_of("admin")) for release in (skill, deployment)]
    for page in pages:
        expect(page.get_by_text("The registry is slow or out of reach", exact=True)).to_be_visible()
        expect(side(page, "Canary")).to_contain_text("30% of calls")
        expect(card(page, "History")).to_contain_text(re.compile("start 1.1.0.*The full history cannot be read"))

    fleet.etcd.process.send_signal(signal.SIGCONT)
    for page in pages:
        expect(page.get_by_text("Verdict so far")).to_be_visible()
        expect(page.get_by_text("The registry is slow or out of reach", exact=True)).to_have_count(0)

    fleet.etcd.process.kill_and_wait()
    press(page, "Promote")
    expect(refusal_of(page, "Promote")).to_contain_text("Check the history before you try again.")
