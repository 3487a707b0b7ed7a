"""What one router's Fleet page says of calls that went through another."""

import re
import signal

import pytest
from playwright.sync_api import expect

from console_support import CITY, card, contract, row
from harness.callers import key_of
from harness.traffic import Traffic
from harness.waiting import until
from harness.workers import start_lab_worker
from two_routers import TwoRouters


@pytest.fixture(scope="module")
def fleet(module_processes):
    return TwoRouters(module_processes)


def skill_row(page, skill):
    return card(page, "Skills").get_by_role("row").filter(has=page.get_by_role("link", name=skill, exact=True))


def test_answers_from_fallbacks_and_backup_endpoints_are_counted(fleet, visit):
    for router in (fleet.a, fleet.b):
        for _ in range(100):
            assert router.call("weather.get", CITY)["meta"]["path"] == "fallback"
    for _ in range(70):
        assert fleet.b.call("ship.rate", CITY)["ok"]

    page = visit(fleet.a.page(), key_of("admin"))
    fallbacks = "200 calls in the last 5 minutes: 200 answered by a fallback (100%)"
    expect(skill_row(page, "weather.get")).to_contain_text(fallbacks)
    expect(skill_row(page, "weather.backup")).to_contain_text("200 came as a fallback")
    expect(skill_row(page, "weather.backup")).not_to_contain_text("idle")
    expect(skill_row(page, "ship.rate")).to_contain_text("70 answered by a backup endpoint")
    expect(skill_row(page, "stock.trade")).to_contain_text("idle")

    page.get_by_role("link", name="weather.get", exact=True).click()
    expect(page.get_by_role("heading", level=1)).to_have_text("weather.get")
    expect(page.get_by_text(fallbacks)).to_be_visible()
    with fleet.b.traffic("weather.get"):
        expect(page.get_by_role("figure", name="Fallback or degraded").locator(".figure")).to_have_text("100%")

    page = visit(fleet.b.page("calls?skill=ship.rate"), key_of("admin"))
    expect(card(page, "Top failures")).to_contain_text("70 of 70 calls (100%) failed, fell back or were degraded")


def test_health_is_the_fleets_and_an_idle_routers_breaker_does_not_outlast_the_fault(fleet, visit):
    page = visit(fleet.a.page(), key_of("admin"))
    tide = skill_row(page, "tide.height")
    fleet.broken.touch()
    with Traffic(lambda: fleet.b.call("tide.height"), pause=0.05):
        expect(tide.get_by_text("down", exact=True)).to_be_visible()
        reason = rf"breaker open.* · for \d+ s, last fault \d+ s ago, seen by {fleet.b.address}"
        expect(tide).to_contain_text(re.compile(reason))
        for_sailor = fleet.a.get_json("/v1/fleet", token=key_of("sailor"))
        assert "breaker open" in str(for_sailor)
        assert fleet.b.address not in str(for_sailor)
        tide.get_by_role("link").click()
        expect(card(page, "Version 1.0.0")).to_contain_text(f"openon {fleet.b.address}")

        for _ in range(5):
            assert not fleet.a.call("tide.height")["ok"]
        expect(page.get_by_role("alert")).to_contain_text("seen by every router")

    # A's breaker stays open, since A makes no more calls. B has to be answered clearly later than A's last fault.
    fleet.broken.unlink()
    with Traffic(lambda: fleet.b.call("tide.height"), pause=0.05):
        expect(page.locator(".heading .badge")).to_have_text(["healthy"])
    expect(card(page, "Version 1.0.0")).to_contain_text("It has answered another router since")


def test_a_skill_whose_calls_fail_stays_unwell_between_them_and_says_since_when(fleet, visit):
    page = visit(fleet.a.page(), key_of("admin"))
    # One fault opens no breaker.
    assert not fleet.b.call("stock.news")["ok"]
    expect(skill_row(page, "stock.news")).to_contain_text(re.compile(r"latest calls failed or fell back · for [4-9] s"))


def test_a_worker_is_counted_for_its_skills_callers_only_and_leaves_a_trace_when_lost(fleet, processes, visit):
    worker = start_lab_worker(processes, [contract("moon.phase")], *fleet.etcd.flags, bare=True)
    fleet.a.wait_until_healthy("moon.phase")
    fleet.a.call("moon.phase", CITY)
    sailors = visit(fleet.a.page(), key_of("sailor"))
    expect(sailors.locator(".heading")).to_contain_text("1 skill · 1 instance")
    expect(card(sailors, "Routers")).to_have_count(0)

    page = visit(fleet.a.page(), key_of("admin"))
    expect(page.locator(".heading")).to_contain_text("2 instances")
    # The sample that has counted the call has also seen the worker.
    expect(skill_row(page, "moon.phase")).to_contain_text("1 call in the last 5 minutes")
    address = worker.address()
    worker.kill_and_wait()
    expect(row(card(page, "Workers that left"), address)).to_contain_text("moon.phase")
    expect(page.locator(".heading")).to_contain_text("1 worker left in the last hour")
    assert fleet.a.get_json("/v1/fleet", token=key_of("sailor"))["departures"] == []


def test_routers_are_listed_and_a_frozen_one_is_not_called_live(fleet, visit):
    on_a = visit(fleet.a.page(), key_of("admin"))
    routers = card(on_a, "Routers")
    expect(routers.get_by_text("reporting", exact=True)).to_have_count(2)
    expect(row(routers, fleet.a.address)).to_contain_text("this one")
    expect(routers.get_by_role("link", name=fleet.b.address)).to_have_attribute("href", f"{fleet.b.url}/")

    on_b = visit(fleet.b.page(), key_of("admin"))
    expect(card(on_b, "Skills")).to_be_visible()
    fleet.b.process.send_signal(signal.SIGSTOP)
    try:
        # Once the request has timed out, the button says "Retrying".
        expect(on_b.get_by_role("button", name="Waiting")).to_be_visible()
        expect(on_b.get_by_text("The router has not answered yet. This page is as it was at")).to_be_visible()
    finally:
        fleet.b.process.send_signal(signal.SIGCONT)
    expect(on_b.get_by_role("button", name="Live")).to_be_visible()


def test_nothing_is_called_all_healthy_or_idle_while_a_router_is_silent(fleet, visit):
    answer = fleet.a.get_json("/v1/fleet", q="stock.trade")
    silent = answer | {"routers": 1, "silent_routers": 1, "down": 0, "degraded": 0, "warning": 0}
    page = visit(fleet.a.page("calls"), key_of("admin"))
    page.route("**/v1/fleet*", lambda route: route.fulfill(json=silent))
    page.get_by_role("link", name="Fleet", exact=True).click()
    expect(page.locator(".heading .badge")).to_have_text(["1 of 2 routers not reporting"])
    expect(skill_row(page, "stock.trade")).not_to_contain_text("idle")


def test_with_etcd_frozen_one_router_does_not_speak_for_the_fleet(fleet, visit):
    page = visit(fleet.a.page("fleet?q=stock.trade"), key_of("admin"))
    expect(skill_row(page, "stock.trade")).to_contain_text("idle")
    fleet.etcd.process.send_signal(signal.SIGSTOP)
    try:
        assert not fleet.a.get_json("/v1/fleet")["knows_all_routers"]
        expect(page.get_by_text("this router's view only")).to_be_visible()
        expect(skill_row(page, "stock.trade")).not_to_contain_text("idle")
    finally:
        fleet.etcd.process.send_signal(signal.SIGCONT)


def test_status_knows_of_another_routers_failing_calls_with_no_console_open(processes):
    fleet = TwoRouters(processes)
    with Traffic(lambda: fleet.b.call("stock.news"), pause=0.05):
        (unwell,) = until(
            lambda: [it for it in fleet.a.get_json("/v1/admin/status")["unwell"] if it["state"] == "down"], "news"
        )
    assert (unwell["id"], unwell["problems"][0]["routers"]) == ("stock.news", [fleet.b.address])
