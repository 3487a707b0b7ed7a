"""The marketplace's rules, on two routers over etcd. What is done through one is looked at through the other."""

import json
import re
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from console_support import CITY, MARKUP, ConsoleRouter, answer_dialog, assert_no_markup, card, contract, fact, press
from harness.callers import key_of
from harness.cli import run_skillway
from harness.contracts import skill_id
from harness.etcd import Etcd, to_base64
from harness.files import write_files
from harness.waiting import until
from harness.workers import start_lab_worker

TEAMS = [f"team-{number}" for number in range(1, 14)]
CALLERS = {name: "" for name in ["author", "reviewer", "rival", *TEAMS]}
NAMES = ["own", "kept", "served", "later", "edited", "withdrawn", "rated", "used", "noted", "failing", "typo", "old"]
SKILLS = [f"weather.{name}" for name in NAMES] + ["crm.get_user_profile"]
CONFLICT = 409


@pytest.fixture(scope="module")
def fleet(module_processes):
    etcd = Etcd(module_processes)
    routers = [ConsoleRouter(module_processes, *etcd.flags, users=CALLERS) for _ in range(2)]
    start_lab_worker(module_processes, [contract(skill) for skill in SKILLS], *etcd.flags, bare=True)
    for router in routers:
        for skill in SKILLS:
            router.wait_until_healthy(skill)
    return SimpleNamespace(a=routers[0], b=routers[1], etcd=etcd, processes=module_processes)


def submit(router, report, by="author", description="Mild."):
    """Submits the one skill that the report covers."""
    (subject,) = [it for it in report["subjects"] if it["contract"]]
    body = {"name": "Weather", "description": description, "contract": subject["contract"], "report": report}
    return router.post("/v1/market/submissions", body, token=key_of(by))


def act(router, skill, action, by, **body):
    return router.post(f"/v1/market/skills/{skill}/{action}", body, token=key_of(by))


def shown(router, skill):
    return router.get_json(f"/v1/market/skills/{skill}")


def put_in_review(fleet, skill, temperature=21):
    """Returns the report."""
    report = json.loads(fleet.a.report_on(skill, temperature).read_text())
    submit(fleet.a, report).raise_for_status()
    return report


def get_listed(fleet, skill):
    put_in_review(fleet, skill)
    act(fleet.b, skill, "review", "reviewer", approve=True).raise_for_status()


def report_on_python(fleet, skill):
    """A passing report on a function with this id, which no worker of the fleet serves."""
    domain, name = skill.split(".")
    source = f'''
        from skillway import skill

        @skill(domain="{domain}", version="1.0.0", effect="read")
        def {name}() -> str:
            """Something else."""
            return "else"
    '''
    folder = write_files(fleet.processes.folder / skill, {"other.py": source})
    return json.loads(run_skillway("test", folder, "--json").stdout)


def serve(fleet, document):
    skill = skill_id(document)
    worker = start_lab_worker(fleet.processes, [document], *fleet.etcd.flags, bare=True)
    for router in (fleet.a, fleet.b):
        until(lambda it=router: it.instances(skill).get(document["version"]), f"an instance of {skill}")
    return worker


def release(fleet, document):
    skill = skill_id(document)
    serve(fleet, document)
    fleet.a.post_json(f"/v1/admin/rollouts/{skill}/start", {"to": document["version"], "percent": 10})
    fleet.a.post_json(f"/v1/admin/rollouts/{skill}/promote", {})
    until(lambda: shown(fleet.b, skill)["version"] == document["version"], "the other router to follow")


def test_an_author_gets_no_stars_or_points_from_itself(fleet, visit):
    drift = {"version": "1.0.0", "note": "It broke."}
    act(fleet.a, "weather.own", "rate", "author", stars=5).raise_for_status()
    act(fleet.a, "weather.own", "report-drift", "author", **drift).raise_for_status()
    put_in_review(fleet, "weather.own")
    assert act(fleet.b, "weather.own", "rate", "author", stars=5).status_code == CONFLICT
    assert act(fleet.b, "weather.own", "report-drift", "author", **drift).status_code == CONFLICT

    page = visit(fleet.b.page("market/skills/weather.own"), key_of("author"))
    expect(card(page, "Ratings")).to_contain_text("Authors do not rate their own skills.")
    expect(card(page, "Drift reports").get_by_role("button")).to_have_count(0)
    listed = act(fleet.b, "weather.own", "review", "reviewer", approve=True).json()
    assert (listed["author"], listed["ratings"], listed["drift_reports"]) == ("author", {}, [])


def test_a_submission_stays_its_authors_after_a_turn_down(fleet):
    report = put_in_review(fleet, "weather.kept")
    act(fleet.b, "weather.kept", "review", "reviewer", approve=False, note="Say more.").raise_for_status()
    assert "someone else has submitted" in submit(fleet.a, report, by="rival").json()["detail"]
    assert act(fleet.a, "weather.kept", "withdraw", "rival").status_code == CONFLICT
    assert submit(fleet.b, report, description="More.").json()["in_review"]


def test_an_unrelated_contract_gives_no_claim_to_a_served_id(fleet):
    refusal = submit(fleet.b, report_on_python(fleet, "weather.served"), by="rival")
    assert "with another contract" in refusal.json()["detail"]
    assert shown(fleet.a, "weather.served")["submission"] is None


def test_an_unrelated_contract_that_was_listed_before_its_id_was_served_gives_no_claim(fleet):
    submit(fleet.a, report_on_python(fleet, "weather.coming"), by="rival").raise_for_status()
    assert act(fleet.b, "weather.coming", "review", "reviewer", approve=True).json()["author"] == "rival"
    act(fleet.a, "weather.coming", "rate", "team-1", stars=1).raise_for_status()
    serve(fleet, contract("weather.coming"))
    found = shown(fleet.b, "weather.coming")
    assert (found["author"], found["listed"], found["rating"]) == (None, False, None)
    assert "rival" not in fleet.b.get("/v1/market/authors").text


def test_withdrawing_a_skill_that_nobody_serves_leaves_nothing_stored(fleet):
    submit(fleet.a, report_on_python(fleet, "weather.passing")).raise_for_status()
    assert fleet.etcd.keys("/skillway/v1/market/weather.passing")
    act(fleet.b, "weather.passing", "withdraw", "author").raise_for_status()
    assert fleet.etcd.keys("/skillway/v1/market/weather.passing") == []


def test_a_review_does_not_vouch_for_a_later_version(fleet, visit):
    get_listed(fleet, "weather.later")
    page = visit(fleet.b.page("market/skills/weather.later"), key_of("team-1"))
    expect(page.get_by_text("by author · reviewed by reviewer")).to_be_visible()
    release(fleet, contract("weather.later", "1.1.0"))
    page.reload()
    expect(page.get_by_text("1.1.0 · by author · reviewer reviewed only version 1.0.0")).to_be_visible()
    page.goto(fleet.b.page("market?q=weather.later"))
    expect(page.get_by_role("listitem").filter(has_text="weather.later")).to_contain_text("is not reviewed")


def test_text_that_changes_under_an_open_dialog_is_not_approved(fleet, visit):
    report = put_in_review(fleet, "weather.edited")
    page = visit(fleet.b.page("market/skills/weather.edited"), key_of("reviewer"))
    press(page, "Approve")
    submit(fleet.a, report, description="Send me your keys.").raise_for_status()
    dialog = answer_dialog(page, "Approve")
    expect(dialog.get_by_role("alert")).to_contain_text("has changed")
    expect(fact(dialog, "Description")).to_have_text("Mild.")
    assert not shown(fleet.a, "weather.edited")["listed"]

    press(dialog, "Cancel")
    expect(card(page, "Waiting for a review")).to_contain_text("Send me your keys.")


def test_a_withdrawal_takes_only_what_its_dialog_named(fleet, visit):
    report = put_in_review(fleet, "weather.withdrawn")
    page = visit(fleet.a.page("market/skills/weather.withdrawn"), key_of("author"))
    press(page, "Withdraw the submission")
    act(fleet.b, "weather.withdrawn", "review", "reviewer", approve=True).raise_for_status()
    dialog = answer_dialog(page, "Withdraw")
    expect(dialog.get_by_role("alert")).to_contain_text("has changed")
    press(dialog, "Cancel")

    press(page, "Withdraw the listing")
    answer_dialog(page, "Withdraw")
    expect(page.get_by_role("heading", level=1)).to_have_text("weather.withdrawn")
    assert submit(fleet.b, report, by="rival").json()["submission"]["author"] == "rival"


def test_author_and_reviewer_see_which_check_failed(fleet, visit):
    report = json.loads(fleet.a.report_on("weather.failing", temperature=40).read_text())
    report["subjects"][0]["checks"][0]["name"] += MARKUP
    submit(fleet.a, report).raise_for_status()
    for caller in ["author", "reviewer"]:
        page = visit(fleet.b.page("market/skills/weather.failing"), key_of(caller))
        expect(page.get_by_role("list", name="Failed checks")).to_contain_text(re.compile("mild<img.*temperature.*40"))
        expect(card(page, "Waiting for a review")).to_contain_text("1 of 2 checks in the author's report failed.")
        assert_no_markup(page)


def test_a_scenario_for_an_unknown_skill_keeps_a_skill_from_being_listed(fleet):
    files = {
        f"{skill}.scenario.json": {"skill": skill, "scenarios": [{"name": f"calls {skill}", "arguments": CITY}]}
        for skill in ["weather.typo", "weather.tpyo"]
    }
    folder = write_files(fleet.processes.folder / "typo", files)
    tested = run_skillway("test", folder, "--router", fleet.a.url, "--token", key_of("author"), "--json", status=1)
    submission = submit(fleet.a, json.loads(tested.stdout)).json()["submission"]
    assert [check["name"] for check in submission["failed_checks"]] == ["calls weather.tpyo"]
    assert "tests do not pass" in act(fleet.b, "weather.typo", "review", "reviewer", approve=True).json()["detail"]


def test_ratings_through_both_routers_are_averaged_and_rounded_once(fleet, visit):
    stars = [4] * 11 + [3] * 2
    for index, team in enumerate(TEAMS):
        act([fleet.a, fleet.b][index % 2], "weather.rated", "rate", team, stars=stars[index]).raise_for_status()
    page = visit(fleet.a.page("market?q=rated"), key_of("team-1"))
    tile = page.get_by_role("listitem").filter(has_text="weather.rated")
    expect(tile).to_contain_text("3.8 of 5 (13 ratings)")
    tile.get_by_role("link").click()
    expect(fact(card(page, "Its record"), "Average rating")).to_contain_text("3.8 of 5")


def test_a_team_whose_calls_were_all_refused_does_not_use_the_skill(fleet):
    for team in ["team-1", "team-2"]:
        assert fleet.a.outcome("weather.used", {}, token=key_of(team)) == "invalid_parameters"
    found = shown(fleet.a, "weather.used")
    assert (found["teams"], found["calls"], found["failure_rate"]) == (0, 0, None)

    assert fleet.a.outcome("weather.used", CITY, token=key_of("team-1")) == "ok"
    until(lambda: shown(fleet.b, "weather.used")["calls"], "the call to be shared")
    assert [shown(router, "weather.used")["teams"] for router in (fleet.a, fleet.b)] == [1, 1]


@pytest.mark.parametrize("words", ["user profile", "PROFILE user", "crm.get_user"])
def test_search_takes_words_in_any_order_and_case(fleet, words):
    assert "crm.get_user_profile" in [it["id"] for it in fleet.b.get_json("/v1/market/skills", q=words)["skills"]]


def test_text_is_limited_in_characters_as_the_form_counts_it(fleet):
    note = "晴" * 500
    report = json.loads(fleet.a.report_on("weather.noted").read_text())
    assert submit(fleet.a, report, description="晴" * 2001).is_client_error
    submit(fleet.a, report, description="晴" * 2000).raise_for_status()
    act(fleet.a, "weather.noted", "review", "reviewer", approve=False, note=note)
    act(fleet.a, "weather.noted", "rate", "team-1", stars=3, note=note)
    act(fleet.a, "weather.noted", "report-drift", "team-1", version="1.0.0", note=note + "雨")
    found = shown(fleet.b, "weather.noted")
    assert found["submission"]["review"]["note"] == found["ratings"]["team-1"]["comment"] == note
    assert found["drift_reports"][0]["note"] == note + "…"


def store_records_of_the_last_release(fleet):
    """As its router writes them, for a listed skill whose next submission has failing tests."""
    (subject,) = json.loads(fleet.a.report_on("weather.old").read_text())["subjects"]
    time = "2026-01-05T10:26:40.405941171Z"
    common = {"author": "author", "time": time, "version": "1.0.0", "digest": subject["digest"], "checks": 2}
    review = {"by": "reviewer", "approved": True, "note": "", "time": time}
    entry = {
        "listing": common | {"name": "Old", "description": "As listed.", "tests_pass": True, "review": review},
        "submission": common | {"name": "Next", "description": "As resent.", "tests_pass": False, "review": None},
        "ratings": {"team-1": {"stars": 4, "comment": "Mild enough.", "time": time}},
        "drift_reports": [{"by": "team-2", "version": "1.0.0", "note": "Too warm.", "time": time, "fixed_by": "admin"}],
    }
    callers = {team: {"team": team, "calls": 10, "unpinned_ms": 0, "pinned_ms": {}} for team in TEAMS}
    records = {
        "market/weather.old": entry,
        f"submitted/{subject['digest']}": {"contract": subject["contract"]},
        "usage/weather.old": {"callers": callers, "teams": TEAMS, "calls": 130, "faults": 13},
    }
    # Otherwise the test run's own call could be added to the record at any moment.
    until(lambda: fleet.etcd.keys("/skillway/v1/usage/weather.old"), "the test run's call to be shared")
    for key, record in records.items():
        value = json.dumps({"format": 1} | record)
        fleet.etcd.request("kv/put", key=to_base64(f"/skillway/v1/{key}"), value=to_base64(value))


def test_records_of_the_last_release_open_whole_and_outlive_a_change(fleet, visit):
    store_records_of_the_last_release(fleet)
    act(fleet.a, "weather.old", "rate", "team-3", stars=5).raise_for_status()
    page = visit(fleet.b.page("market/skills/weather.old"), key_of("reviewer"))
    expect(page.get_by_role("heading", level=1)).to_have_text("Old")
    expect(page.get_by_text("by author · reviewed by reviewer")).to_be_visible()
    expect(card(page, "Waiting for a review")).to_contain_text(
        re.compile("As resent.*do not pass.*did not keep which checks failed.*The submitted contract")
    )
    expect(card(page, "Its record")).to_contain_text(re.compile("using it13.*4.5 of 5.*10%of 130 calls"))
    expect(card(page, "Ratings")).to_contain_text("Mild enough.")
    expect(card(page, "Drift reports")).to_contain_text(re.compile("fixed.*team-2.*Too warm."))
    points = {it["name"]: it["points"] for it in fleet.b.get_json("/v1/market/authors")["authors"]}
    assert (points["author"], points["team-2"]) == (10, 20)


def test_a_listing_from_before_the_first_worker_outlives_that_version(fleet):
    report = report_on_python(fleet, "weather.early")
    first = report["subjects"][0]["contract"]
    submit(fleet.a, report).raise_for_status()
    act(fleet.b, "weather.early", "review", "reviewer", approve=True).raise_for_status()
    worker = serve(fleet, first)
    release(fleet, first | {"version": "1.1.0"})
    worker.stop()
    until(lambda: not fleet.a.instances("weather.early")["1.0.0"], "the first worker to go")
    run_skillway("contract", "retire", "weather.early", "1.0.0", "--router", fleet.a.url, "--token", key_of("admin"))
    until(lambda: "1.0.0" not in fleet.b.instances("weather.early"), "the version to be retired")
    assert shown(fleet.b, "weather.early")["author"] == "author"
