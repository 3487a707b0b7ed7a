import re

import pytest
from playwright.sync_api import expect

from console_support import CITY, ConsoleRouter, card, contract, press, row
from harness.callers import key_of
from harness.etcd import Etcd
from harness.ports import free_address
from harness.workers import start_lab_worker

PROMISES = {"qos": {"p95_latency_ms": 30_000, "availability": "99%"}, "capabilities": ["uv_index"]}


@pytest.fixture(scope="module")
def crowd(module_processes):
    contracts = [contract(f"crowd.skill_{number:03}") for number in range(120)]
    router = ConsoleRouter(module_processes, workers=[start_lab_worker(module_processes, contracts, bare=True)])
    router.wait_until_healthy("crowd.skill_119")
    return router


def test_a_worker_is_seen_to_fail_and_recover_without_a_reload(processes, visit):
    address = free_address()
    calm = start_lab_worker(processes, [contract("almanac.get")], bare=True, name="calm")
    frail = start_lab_worker(processes, [contract("weather.get", **PROMISES)], "--listen", address, name="frail")
    router = ConsoleRouter(processes, workers=[calm, frail])
    router.wait_until_healthy("weather.get")
    page = visit(router.page())
    weather = row(page, "weather.get")
    first = card(page, "Skills").locator("tbody tr").first
    expect(first).to_contain_text("almanac.get")
    page.get_by_role("link", name="weather.get").focus()

    router.call("lab.control", {"health": "degraded"})
    expect(first).to_contain_text("degraded: uv_feed_down")
    expect(page.get_by_role("link", name="weather.get")).to_be_focused()

    frail.kill()
    expect(weather.get_by_text("down", exact=True)).to_be_visible()

    start_lab_worker(processes, [contract("weather.get", **PROMISES)], "--listen", address, name="again")
    expect(page.get_by_text("all healthy")).to_be_visible()
    expect(first).not_to_contain_text("weather.get")


def test_traffic_on_another_router_is_charted_against_the_promise(processes, visit):
    etcd = Etcd(processes)
    start_lab_worker(processes, [contract("weather.get", **PROMISES)], *etcd.flags)
    watched = ConsoleRouter(processes, *etcd.flags, name="watched")
    busy = ConsoleRouter(processes, *etcd.flags, name="busy")
    for router in (watched, busy):
        router.wait_until_healthy("weather.get")
    page = visit(watched.page("fleet/weather.get"))
    with busy.traffic("weather.get"):
        expect(page.get_by_role("figure", name="Calls").locator(".figure")).to_have_text(re.compile(r"^[1-9].*/s"))
        latency = page.get_by_role("figure", name="p95 latency")
        expect(latency).to_contain_text("promised 30 s")
        expect(latency.locator(".line")).to_have_attribute("d", re.compile(r"^M\d"))
        busy.call("lab.control", {"mode": "fail"})
        expect(page.get_by_role("figure", name="Errors")).to_contain_text("over the promised 1%")

        page = visit(busy.page("fleet/weather.get"))
        expect(card(page, "Version 1.0.0")).to_contain_text(re.compile("open.*Last fault.* ago: execution_failed"))


def test_a_long_fleet_is_paged_and_searched_by_keyboard(crowd, visit):
    page = visit(crowd.page())
    expect(card(page, "Skills").locator("tbody tr")).to_have_count(50)
    press(page, "Next")
    expect(page.get_by_text("51–100 of 120")).to_be_visible()

    page.keyboard.press("/")
    page.keyboard.type("skill_11")
    # Each word is looked for by itself, so skill_011 is found too.
    expect(card(page, "Skills").locator("tbody tr")).to_have_count(11)
    # The first router to have measured is news that only a later refresh brings.
    expect(page.get_by_text("traffic from 1 router")).to_be_visible()
    page.keyboard.type("7")
    expect(card(page, "Skills").locator("tbody tr")).to_have_count(1)
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("crowd.skill_117")
    page.go_back()
    expect(page.get_by_role("searchbox")).to_have_value("skill_117")


def test_no_page_is_wider_than_a_phone(crowd, visit):
    call_id = crowd.call("crowd.skill_001", CITY)["meta"]["call_id"]
    page = visit(crowd.page(), viewport={"width": 360, "height": 740}, color_scheme="dark")
    titles = {
        "fleet": "Fleet",
        "fleet/crowd.skill_001": "crowd.skill_001",
        "calls": "Calls",
        f"calls/{call_id}": "A call to crowd.skill_001",
        "approvals": "Approvals",
        "releases": "Releases",
        "releases/crowd.skill_002": "crowd.skill_002",
        "market": "Marketplace",
        "market/skills/crowd.skill_003": "crowd.skill_003",
        "market/submit": "Submit a skill",
        "market/authors": "Authors",
        "sandbox": "Sandbox",
    }
    for route, title in titles.items():
        page.goto(crowd.page(route))
        expect(page.get_by_role("heading", level=1)).to_have_text(title)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, route


def test_a_wrong_address_says_what_is_wrong(crowd, visit):
    page = visit(crowd.page("fleet/crowd.skil_001"))
    expect(page.get_by_role("alert")).to_contain_text("crowd.skill_001")
    page.goto(crowd.page("fleet/%zz"))
    expect(page.get_by_text("There is no such page")).to_be_visible()


def test_pages_come_under_a_strict_policy(crowd):
    policy = crowd.get("/").headers["content-security-policy"]
    assert {"default-src 'none'", "script-src 'self'", "trusted-types 'none'"} <= set(policy.split("; "))
    assert "unsafe" not in policy


def test_a_sign_in_outlasts_a_reload_and_a_routers_restart(processes, visit):
    router = ConsoleRouter(processes, users={"viewer": ""})
    page = visit(router.page())
    page.get_by_label("Key or JWT").fill("not-a-key")
    press(page, "Sign in")
    expect(page.get_by_role("alert")).to_be_visible()
    page.get_by_label("Key or JWT").fill(key_of("viewer"))
    press(page, "Sign in")
    expect(page.get_by_text("No skills yet")).to_be_visible()
    page.reload()
    expect(page.get_by_text("No skills yet")).to_be_visible()

    router.process.kill_and_wait()
    expect(page.get_by_role("alert")).to_contain_text("The router does not answer")
    router.start_again()
    router.wait_until_ready()
    expect(page.get_by_role("alert")).to_have_count(0)

    press(page, "Sign out")
    expect(page.get_by_label("Key or JWT")).to_be_visible()
    assert page.evaluate("JSON.stringify([sessionStorage, localStorage])").count(key_of("viewer")) == 0
