import re

import pytest
from playwright.sync_api import expect

from console_support import CITY, MARKUP, ConsoleRouter, answer_dialog, assert_no_markup, contract, fact, press, row
from harness.callers import key_of
from harness.workers import start_lab_worker


@pytest.fixture(scope="module")
def worker(module_processes):
    contracts = [contract(skill) for skill in ("almanac.get", "weather.get", "weather.warn")]
    return start_lab_worker(module_processes, contracts, bare=True)


@pytest.fixture
def router(processes, worker):
    router = ConsoleRouter(processes, workers=[worker], users={"viewer": ""})
    router.wait_until_healthy("weather.warn")
    return router


def disable(router, pattern, reason, message=None):
    router.post_json("/v1/admin/disabled", {"pattern": pattern, "reason": reason, "message": message})


def test_an_admin_disables_on_the_fleet_page_and_enables_on_the_skills(router, visit):
    page = visit(router.page(), key_of("admin"))
    press(row(page, "weather.get"), "Disable")
    answer_dialog(page, "Disable", {"Reason": "Wrong units", "Message": "Back at noon"})

    first = page.locator("tbody tr").first
    expect(first).to_contain_text(re.compile("weather.get.*Disabled by admin .*: Wrong units"))
    expect(first.locator(".badge")).to_have_text(["disabled"])
    expect(page.locator(".heading .badge")).to_have_text(["1 disabled"])
    refusal = router.call("weather.get", CITY)
    assert refusal["error"] == "skill_disabled"
    assert "Back at noon" in refusal["detail"]

    first.get_by_role("link").click()
    expect(fact(page, "Reason")).to_have_text("Wrong units")
    expect(fact(page, "Callers are told")).to_have_text("Back at noon")
    expect(fact(page, "By")).to_have_text("admin")
    since = router.get_json("/v1/admin/disabled")["disabled"][0]["since"]
    expect(fact(page, "Since").locator("time")).to_have_attribute("datetime", since)

    press(page, "Enable")
    answer_dialog(page, "Enable")
    expect(page.locator(".heading .badge")).to_have_text(["healthy"])
    assert router.outcome("weather.get", CITY) == "ok"


def test_a_reason_is_needed_and_a_message_is_not(router, visit):
    page = visit(router.page("fleet/weather.get"), key_of("admin"))
    press(page, "Disable")
    dialog = answer_dialog(page, "Disable", {"Reason": " "})
    expect(dialog.get_by_role("alert")).to_contain_text("The reason must have")
    answer_dialog(page, "Disable", {"Reason": "Wrong units"})
    expect(page.get_by_text("This skill is disabled")).to_be_visible()
    assert router.get_json("/v1/admin/disabled")["disabled"][0]["message"] is None


def test_a_caller_sees_the_message_but_no_reason_and_no_button(router, visit):
    disable(router, "weather.get", "A secret leak", "Back at noon")
    page = visit(router.page(), key_of("viewer"))
    for route in ("fleet", "fleet/weather.get"):
        page.goto(router.page(route))
        expect(page.get_by_role("heading", level=1)).to_have_text(route.split("/")[-1], ignore_case=True)
        expect(page.get_by_role("main")).to_contain_text("Back at noon")
        expect(page.get_by_role("main")).not_to_contain_text("secret")
        expect(page.get_by_role("button", name=re.compile("Enable|Disable"))).to_have_count(0)


def test_enabling_says_what_a_pattern_covers_and_what_stays_disabled(router, visit):
    disable(router, "weather.*", "The feed is down")
    disable(router, "weather.get", "Wrong units")
    page = visit(router.page("fleet/weather.get"), key_of("admin"))
    press(page, "Enable")
    answer_dialog(page, "Enable")
    expect(page.get_by_text("still disables weather.get")).to_be_visible()
    expect(fact(page, "Reason")).to_have_text("The feed is down")

    press(page.get_by_role("main"), "Enable")
    expect(page.get_by_role("dialog")).to_contain_text("It covers 2 skills: weather.get, weather.warn")
    answer_dialog(page, "Enable")
    expect(page.get_by_text("weather.* is enabled")).to_be_visible()
    assert router.outcome("weather.warn", CITY) == "ok"


def test_a_skill_that_the_config_file_disables_has_no_button(router, visit):
    router.reload(router.config_file.read_text() + '[skills."weather.get"]\ndisabled = true\n')
    page = visit(router.page(), key_of("admin"))
    expect(row(page, "weather.get")).to_contain_text("Disabled in this router's config file")
    expect(row(page, "weather.get").get_by_role("button")).to_have_count(0)
    page.get_by_role("link", name="weather.get").click()
    expect(page.get_by_text("can be enabled only there")).to_be_visible()


def test_markup_in_a_reason_and_a_message_stays_text_and_fits_a_phone(router, visit):
    disable(router, "weather.get", MARKUP + "x" * 300, MARKUP)
    page = visit(router.page(), key_of("admin"), viewport={"width": 360, "height": 740})
    expect(row(page, "weather.get")).to_contain_text(MARKUP)
    assert_no_markup(page)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360

    page.get_by_role("link", name="weather.get").click()
    expect(fact(page, "Callers are told")).to_have_text(MARKUP)
    press(page, "Enable")
    expect(page.get_by_role("dialog")).to_contain_text(MARKUP)
    assert_no_markup(page)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.get_by_role("dialog").evaluate("it => it.scrollWidth <= it.clientWidth")
