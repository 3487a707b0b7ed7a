"""Finding calls and their failures, on two routers."""

import itertools
import json
import re
import string
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone

import pytest
from playwright.sync_api import expect

from console_support import CITY, ConsoleRouter, card, contract, fact, press, row
from harness.callers import key_of
from harness.cli import run_skillway, skillway_json
from harness.etcd import Etcd
from harness.postgres import Postgres
from harness.router import Router
from harness.waiting import until
from harness.workers import start_lab_worker
from two_routers import TwoRouters

THREE_DAYS_AGO = datetime.now(timezone.utc) - timedelta(days=3)
OLD_FAILURES = 300
# By skill and error, the count, the cause, and how the page puts it. The largest come first.
FAILURES = {
    ("stock.get_quote", "unknown_symbol"): (150, "wrong_arguments", "the arguments were wrong"),
    ("stock.trade", "market_closed"): (6, "declined", "the skill declined"),
    ("stock.news", "execution_failed"): (4, "skill_fault", "the skill failed"),
    ("stock.forecast", "timeout"): (3, "caller_gave_up", "the caller gave up"),
    ("stock.gossip", "skill_not_found"): (3, "wrong_skill", "the wrong skill was asked"),
    ("ship.track", "unavailable"): (2, "capacity", "capacity ran out"),
    ("weather.backup", "permission_denied"): (2, "access", "access was refused"),
}


def old_failure(number):
    line = {"format": 1, "time": THREE_DAYS_AGO.isoformat(), "call_id": f"old{number}", "caller": "admin"}
    line |= {"skill": "stock.news", "ok": False, "error": "unavailable", "attempts": [], "repairs": []}
    return json.dumps(line) + "\n"


def fail_in_each_way(router, skills):
    symbols = ("".join(letters) for letters in itertools.product(string.ascii_uppercase, repeat=3))
    calls = {
        "stock.get_quote": lambda skill: router.call(skill, {"symbol": next(symbols)}),
        "stock.forecast": lambda skill: router.call(skill, headers={"x-skill-timeout-ms": "100"}),
        "ship.track": lambda skill: router.call(skill, CITY),
        "weather.backup": lambda skill: router.call(skill, CITY, token=key_of("sailor")),
    }
    for (skill, error), (count, *_) in FAILURES.items():
        for _ in range(count if skill in skills else 0):
            reply = calls.get(skill, router.call)(skill)
            assert reply["error"] == error, reply


@pytest.fixture(scope="module")
def fleet(module_processes):
    """A's log has the old failures and then `FAILURES`. Tests make their further calls through B."""
    (module_processes.folder / "a.jsonl").write_text("".join(map(old_failure, range(OLD_FAILURES))))
    fleet = TwoRouters(module_processes)
    fail_in_each_way(fleet.a, {skill for skill, _ in FAILURES} - {"ship.track"})
    with ThreadPoolExecutor() as pool:
        only_slot = pool.submit(fleet.a.call, "ship.track", CITY)
        until(lambda: fleet.vendor.requests, "a call to take the skill's only slot")
        fail_in_each_way(fleet.a, {"ship.track"})
        fleet.may_track.set()
        assert only_slot.result()["ok"]
    return fleet


def clusters(page):
    return card(page, "Top failures").locator("tbody tr")


def open_by_id(page, call_id):
    page.get_by_label("Open a call by its id").fill(call_id)
    page.keyboard.press("Enter")


def test_a_skills_own_error_is_one_cluster_and_every_failure_is_accounted_for(fleet, visit):
    page = visit(fleet.a.page("calls"), key_of("admin"))
    failures = card(page, "Top failures")
    expect(clusters(page).first).to_contain_text("unknown_symbol")
    expect(failures).to_contain_text("170 of 171 calls")
    expect(clusters(page).locator(".number")).to_have_text(["150", "6", "4", "3", "3"])
    expect(failures).to_contain_text("And 4 failures in smaller clusters")

    press(failures, "Show more")
    for (_, error), (count, _, words) in FAILURES.items():
        expect(row(failures, error)).to_contain_text(f"{words}{count}")
    expect(failures).not_to_contain_text("smaller clusters")


def test_the_command_finds_the_same_clusters_and_causes(fleet):
    command = ["failures", "--router", fleet.a.url, "--token", key_of("admin"), "--since", "1h"]
    found = skillway_json(*command, status=1)["details"]["clusters"]
    assert found[0]["error"] == "unknown_symbol"
    assert {(it["skill"], it["error"]): (it["count"], it["cause"]) for it in found} == {
        key: (count, cause) for key, (count, cause, _) in FAILURES.items()
    }
    assert "And 20 failures in smaller clusters" in run_skillway(*command, "--top", "1", status=1).stdout


def test_a_used_up_quota_is_a_matter_of_capacity(fleet):
    until(lambda: fleet.b.outcome("moon.rise") == "rate_limited", "the quota to be used up")
    (cluster,) = fleet.b.get_json("/v1/failures", skill="moon.rise")["clusters"]
    assert cluster["cause"] == "capacity"


def test_old_failures_show_only_in_a_longer_period_and_with_their_date(fleet, visit):
    page = visit(fleet.a.page("calls?q=news"), key_of("admin"), locale="en-US", timezone_id="UTC")
    expect(card(page, "Top failures")).to_contain_text(re.compile("4 of 4 calls .* in the last hour"))
    expect(card(page, "Newest calls").locator("tbody tr")).to_have_count(4)

    page.get_by_label("Period").select_option("The last 7 days")
    expect(card(page, "Top failures")).to_contain_text(re.compile("304 of 304 calls .* in the last 7 days"))
    date = f"{THREE_DAYS_AGO:%b} {THREE_DAYS_AGO.day}, {THREE_DAYS_AGO.year}"
    expect(clusters(page).first).to_contain_text(date)
    expect(card(page, "Newest calls").locator("tbody tr").last).to_contain_text(date)


def test_a_log_too_long_to_read_is_not_said_to_cover_the_period(processes, visit):
    padding = {"raw_arguments": json.dumps({"text": "x" * 16_000})}
    line = json.dumps(json.loads(old_failure(0)) | padding) + "\n"
    (processes.folder / "long.jsonl").write_text(line * 2200)
    page = visit(ConsoleRouter(processes, name="long").page("calls?since=7d"))
    expect(card(page, "Top failures")).to_contain_text("There are too many to read all of the period")
    expect(card(page, "Top failures")).not_to_contain_text("in the last 7 days")


def test_the_filter_takes_parts_any_case_and_aliases_or_says_that_there_is_no_such_skill(fleet, visit):
    page = visit(fleet.a.page("calls?skill=ship.track"), key_of("admin"))
    expect(clusters(page)).to_have_text([re.compile("ship.track")])
    found_by = {"quot": "stock.get_quote", "Stock.TRADE": "stock.trade", "stock__get_quote": "stock.get_quote"}
    for typed, skill in found_by.items():
        page.get_by_role("searchbox").fill(typed)
        expect(clusters(page)).to_have_text([re.compile(skill)])
        expect(card(page, "Newest calls").locator("tbody tr").first).to_contain_text(skill)

    page.get_by_role("searchbox").fill("tide")
    expect(page.get_by_text("No call matches in the last hour")).to_be_visible()
    page.get_by_role("searchbox").fill("zebra")
    expect(page.get_by_text("There is no such skill")).to_be_visible()
    expect(card(page, "Top failures")).to_have_count(0)


def test_going_back_from_a_story_keeps_the_filters(fleet, visit):
    page = visit(fleet.a.page("calls"), key_of("admin"))
    page.get_by_label("Period").select_option("The last 24 hours")
    page.get_by_label("Only troubled calls").check()
    page.get_by_role("searchbox").fill("trade")
    expect(clusters(page)).to_have_count(1)
    clusters(page).get_by_role("link").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("A call to stock.trade")
    page.reload()
    page.get_by_role("link", name="← Calls").click()
    expect(page.get_by_role("searchbox")).to_have_value("trade")
    expect(page.get_by_label("Period")).to_have_value("24h")
    expect(page.get_by_label("Only troubled calls")).to_be_checked()


def test_a_hint_for_a_model_is_not_shown(fleet, visit):
    refusal = fleet.a.get("/v1/skills/stock.trad").json()
    assert refusal["hint"]
    page = visit(fleet.a.page("fleet/stock.trad"), key_of("admin"))
    expect(page.get_by_role("alert")).to_contain_text("stock.trade")
    expect(page.get_by_role("main")).not_to_contain_text(refusal["hint"])


def test_without_a_store_the_router_that_took_a_call_is_named_and_linked(fleet, processes, visit):
    call_id = fleet.b.call("weather.backup", CITY)["meta"]["call_id"]
    without_log = Router(processes, *fleet.etcd.flags)
    without_log.wait_until_ready()
    for page in (visit(fleet.a.page("calls"), key_of("admin")), visit(f"{without_log.url}/#/calls")):
        open_by_id(page, call_id)
        expect(page.get_by_text("This call went through another router")).to_be_visible()
        link = page.get_by_role("link", name=fleet.b.address)
        expect(link).to_have_attribute("href", fleet.b.page(f"calls/{call_id}"))
    story = visit(link.get_attribute("href"), key_of("admin"))
    expect(story.get_by_role("heading", level=1)).to_have_text("A call to weather.backup")

    without_log.wait_until_healthy("weather.backup")
    unlogged = without_log.call("weather.backup", CITY)["meta"]["call_id"]
    story.goto(fleet.b.page(f"calls/{unlogged}"))
    expect(story.get_by_text(f"That router, {without_log.address}, keeps no call log")).to_be_visible()


def test_with_a_store_any_router_tells_a_calls_story(processes, visit):
    etcd = Etcd(processes)
    start_lab_worker(processes, [contract("weather.backup")], *etcd.flags, bare=True)
    flags = [*etcd.flags, *Postgres(processes).flags]
    asked = ConsoleRouter(processes, *flags, name="asked")
    called = ConsoleRouter(processes, *flags, name="called")
    called.wait_until_healthy("weather.backup")
    page = visit(asked.page("calls"))
    open_by_id(page, called.call("weather.backup", CITY)["meta"]["call_id"])
    expect(fact(page, "Skill")).to_have_text("weather.backup")
    expect(card(page, "Arguments")).to_contain_text("Oslo")

    page.goto(asked.page("calls?q=BACK"))
    expect(card(page, "Newest calls").locator("tbody tr")).to_have_text([re.compile("weather.backup")])
