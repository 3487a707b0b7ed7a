import json
import re

import pytest
from playwright.sync_api import expect

from console_support import CITY, ConsoleRouter, answer_dialog, card, contract, press, row
from harness.callers import key_of
from harness.etcd import Etcd
from harness.paths import skillway_binary
from harness.processes import run
from harness.waiting import until
from harness.workers import start_lab_worker

TEAMS = [f"team-{number}" for number in range(1, 101)]
CALLERS = {name: "" for name in ["author", "reviewer", *TEAMS]} | {"twin": 'team = "team-1"'}
SKILLS = ["weather.listed", "weather.failing", "weather.popular", "weather.drifting", "weather.rated"]


@pytest.fixture(scope="module")
def router(module_processes):
    quoted = {"type": "object", "properties": {"a": {"const": "it's $HOME true"}, "b": {"const": True}}}
    contracts = [contract(skill) for skill in SKILLS] + [
        contract("money.convert", description="Exchange rates.", input_schema=quoted | {"required": ["a", "b"]})
    ]
    etcd = Etcd(module_processes)
    router = ConsoleRouter(module_processes, *etcd.flags, users=CALLERS)
    start_lab_worker(module_processes, contracts, *etcd.flags, bare=True, name="old")
    for skill in [*SKILLS, "money.convert"]:
        router.wait_until_healthy(skill)
    start_lab_worker(module_processes, [contract("weather.drifting", "1.1.0")], *etcd.flags, bare=True, name="new")
    router.wait_until_healthy("weather.drifting", 2)
    return router


def submit(router, skill, report):
    body = {"name": "Weather", "description": "Mild.", "contract": contract(skill)}
    body["report"] = json.loads(report.read_text())
    return router.post("/v1/market/submissions", body, token=key_of("author"))


def get_listed(router, skill):
    """The test run is a call by the admin's team, which is so the first."""
    assert submit(router, skill, router.report_on(skill)).status_code == 200
    router.post_json(f"/v1/market/skills/{skill}/review", {"approve": True}, token=key_of("reviewer"))


def points(router, skill):
    authors = router.get_json("/v1/market/authors")["authors"]
    return next(it["points"] for author in authors for it in author["skills"] if it["id"] == skill)


def rate(page, stars, comment=""):
    page.get_by_role("radio", name=f"{stars} star").check()
    page.get_by_label("Comment").fill(comment)
    press(page, "Rate")
    expect(card(page, "Ratings").get_by_role("img", name=f"{stars} of 5")).to_be_visible()


def test_a_skill_is_found_by_its_job_and_its_calls_run_as_copied(router, visit):
    page = visit(router.page("market"), key_of("team-1"), permissions=["clipboard-read", "clipboard-write"])
    page.get_by_role("searchbox").fill("exchange")
    expect(page.get_by_role("list", name="Skills").get_by_role("link")).to_have_text(["money.convert"])
    page.get_by_role("link", name="money.convert").click()
    calls = card(page, "Call it")
    for language, program in [("CLI", "sh"), ("curl", "sh"), ("Python", "python3")]:
        press(calls, language)
        press(calls, "Copy")
        expect(page.get_by_text("Copied.")).to_be_visible()
        copied = page.evaluate("navigator.clipboard.readText()").replace("skillway call", f"{skillway_binary()} call")
        assert "it's $HOME true" in run(program, "-c", copied, env={"SKILLWAY_TOKEN": key_of("team-1")}).stdout
    expect(card(page, "Its record")).to_contain_text(re.compile("Teams using it1.*Failure rate0%of 3 calls"))


def test_a_second_rating_replaces_the_first(router, visit):
    router.post_json("/v1/market/skills/weather.rated/rate", {"stars": 5}, token=key_of("team-2"))
    page = visit(router.page("market/skills/weather.rated"), key_of("team-1"))
    rate(page, 2, "too mild")
    expect(card(page, "Its record")).to_contain_text("3.5 of 5from 2 ratings")
    rate(page, 4)
    expect(card(page, "Its record")).to_contain_text("4.5 of 5from 2 ratings")
    expect(card(page, "Ratings")).not_to_contain_text("too mild")
    for refused in ({"stars": 6}, {"stars": 5, "as": "team-3"}):
        assert router.post("/v1/market/skills/weather.rated/rate", refused, token=key_of("team-1")).is_client_error


def test_listing_takes_a_review_by_someone_else(router, visit):
    author = visit(router.page("market/submit"), key_of("author"))
    author.get_by_label("Name").fill("City weather")
    author.get_by_label("Description").fill("Always mild.")
    author.get_by_label("Test report").fill("{")
    expect(author.get_by_role("alert")).to_contain_text("not JSON")
    author.get_by_label("Choose the report file").set_input_files(router.report_on("weather.listed"))
    expect(author.get_by_label("Test report")).to_have_value(re.compile("subjects"))
    press(author, "Submit")
    expect(card(author, "Waiting for a review")).to_contain_text("Someone else must review it.")
    refusal = router.post("/v1/market/skills/weather.listed/review", {"approve": True}, token=key_of("author"))
    assert refusal.is_client_error

    reviewer = visit(router.page("market"), key_of("reviewer"))
    reviewer.get_by_role("listitem").filter(has_text="weather.listed").get_by_role("link").click()
    press(reviewer, "Approve")
    answer_dialog(reviewer, "Approve")
    expect(reviewer.get_by_text("listed", exact=True)).to_be_visible()
    expect(reviewer.get_by_role("heading", level=1)).to_have_text("City weather")
    assert router.post("/v1/market/skills/weather.listed/rate", {"stars": 5}, token=key_of("author")).is_client_error


def test_listing_takes_passing_tests_of_that_very_contract(router, visit):
    report = router.report_on("weather.failing", temperature=40)
    assert "does not cover" in submit(router, "weather.rated", report).json()["detail"]
    assert submit(router, "weather.failing", report).status_code == 200
    approval = router.post("/v1/market/skills/weather.failing/review", {"approve": True}, token=key_of("reviewer"))
    assert "tests do not pass" in approval.json()["detail"]

    page = visit(router.page("market/skills/weather.failing"), key_of("reviewer"))
    expect(card(page, "Waiting for a review").get_by_role("button")).to_have_text(["Turn down"])
    press(page, "Turn down")
    answer_dialog(page, "Turn down", {"Note": "mend the scenario"})
    expect(card(page, "Turned down")).to_contain_text("mend the scenario")


def test_points_come_with_the_10th_50th_and_100th_team(router, visit):
    get_listed(router, "weather.popular")
    router.call("weather.popular", CITY, token=key_of("twin"))
    earned = {}
    for teams, name in enumerate(TEAMS[:99], start=2):
        assert router.call("weather.popular", CITY, token=key_of(name))["ok"]
        if teams in (9, 10, 49, 50, 99, 100):
            until(lambda n=teams: router.get_json("/v1/market/skills/weather.popular")["teams"] == n)
            earned[teams] = points(router, "weather.popular")
    assert earned == {9: 0, 10: 10, 49: 10, 50: 60, 99: 60, 100: 160}
    page = visit(router.page("market/authors"), key_of("team-1"))
    expect(row(page, "weather.popular 100 teams").get_by_role("cell").nth(1)).to_have_text("160")


def test_a_drift_that_is_reported_and_then_fixed_earns_a_guardian_credit(router, visit):
    get_listed(router, "weather.drifting")
    reporter = visit(router.page("market/skills/weather.drifting"), key_of("team-7"))
    press(reporter, "Report a drift")
    answer_dialog(reporter, "Report", {"What broke": "it gives Fahrenheit"})
    expect(card(reporter, "Drift reports")).to_contain_text("it gives Fahrenheit")

    author = visit(router.page("market/skills/weather.drifting"), key_of("author"))
    press(author, "Confirm the fix")
    expect(answer_dialog(author, "Confirm").get_by_role("alert")).to_contain_text("still takes calls")
    router.post_json("/v1/admin/rollouts/weather.drifting/start", {"to": "1.1.0", "percent": 10})
    router.post_json("/v1/admin/rollouts/weather.drifting/promote", {})
    refusal = router.post("/v1/market/skills/weather.drifting/confirm-fix", {"report": 0}, token=key_of("team-7"))
    assert refusal.is_client_error
    assert "team-7" not in router.get("/v1/market/authors").text
    answer_dialog(author, "Confirm")
    expect(card(author, "Drift reports").get_by_text("fixed", exact=True)).to_be_visible()

    reporter.goto(router.page("market/authors"))
    expect(row(reporter, "team-7")).to_contain_text("20contract guardian × 1")


@pytest.mark.parametrize("registry", ["embedded", "etcd"])
def test_ratings_and_points_survive_a_restart(processes, visit, registry):
    worker = start_lab_worker(processes, [contract("weather.get")], bare=True)
    store = Etcd(processes).flags if registry == "etcd" else ["--state", "state"]
    router = ConsoleRouter(processes, *store, workers=[worker], users=CALLERS)
    router.wait_until_healthy("weather.get")
    get_listed(router, "weather.get")
    page = visit(router.page("market/skills/weather.get"), key_of("team-1"))
    rate(page, 4, "mild, as promised")
    for name in TEAMS[:9]:
        router.call("weather.get", CITY, token=key_of(name))

    router.process.stop()
    router.start_again()
    router.wait_until_ready()
    page.reload()
    expect(card(page, "Its record")).to_contain_text(re.compile("Teams using it10.*4.0 of 5from 1 rating"))
    expect(card(page, "Ratings")).to_contain_text("mild, as promised")
    assert points(router, "weather.get") == 10
