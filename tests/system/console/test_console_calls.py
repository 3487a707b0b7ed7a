import re

import pytest
from playwright.sync_api import expect

from console_support import CITY, MARKUP, ConsoleRouter, card, contract, row
from harness.callers import key_of
from harness.workers import start_lab_worker


@pytest.fixture(scope="module")
def router(module_processes):
    marked = {
        "description": MARKUP,
        "when_to_use": MARKUP,
        "examples": [MARKUP],
        "errors": {"odd": {"hint": MARKUP}},
        "input_schema": {"type": "object", "properties": {"city": {"description": MARKUP}, MARKUP: {"enum": [MARKUP]}}},
    }
    sound = [contract("weather.backup"), contract("odd.text", **marked), contract("order.find", input_schema={})]
    frail = [contract("weather.get", fallback=[{"skill": "weather.backup"}])]
    workers = [
        start_lab_worker(module_processes, sound, bare=True, name="sound"),
        start_lab_worker(module_processes, frail, name="frail"),
    ]
    router = ConsoleRouter(module_processes, workers=workers, users={"north": "", "south": ""})
    for skill in ("odd.text", "weather.get", "lab.control"):
        router.wait_until_healthy(skill)
    router.call("lab.control", {"mode": "fail"})
    return router


def test_a_calls_story_gives_its_repairs_attempts_path_and_reason(router, visit):
    reply = router.call("weather.get", {"city": "Oslo", "days": "9007199254740993"})
    page = visit(router.page("calls"), key_of("admin"))
    row(card(page, "Newest calls"), "weather.get").get_by_role("link").click()

    expect(page.get_by_text(reply["meta"]["call_id"], exact=True)).to_be_visible()
    expect(page.get_by_text("so the fallback chain did")).to_be_visible()
    expect(page.get_by_text(f"Why: {reply['meta']['reason']}")).to_be_visible()
    attempts = card(page, "Attempts").locator("tbody tr")
    expect(attempts.first).to_contain_text("the backend is down")
    expect(attempts.last).to_contain_text("weather.backup")
    expect(card(page, "Arguments")).to_contain_text("/days")
    expect(card(page, "Arguments")).to_contain_text('"days": 9007199254740993')


def test_failures_that_are_alike_are_one_cluster(router, visit):
    for _ in range(7):
        router.call("order.find", {"order": "missing"})
    router.call("order.find", {"order": "A1"})
    page = visit(router.page("calls?skill=order.find"), key_of("admin"))
    newest = card(page, "Newest calls").locator("tbody tr")
    cluster = row(card(page, "Top failures"), "order_not_found")
    expect(newest).to_have_count(8)
    expect(cluster.get_by_role("cell", name="7", exact=True)).to_be_visible()
    page.get_by_label("Only troubled calls").check()
    expect(newest).to_have_count(7)
    cluster.get_by_role("link").click()
    expect(page.get_by_role("alert")).to_contain_text("there is no such order")


def test_a_caller_sees_no_other_callers_calls(router, visit):
    theirs = router.call("weather.backup", {"town": "secret"}, token=key_of("south"))["meta"]["call_id"]
    router.call("weather.backup", CITY, token=key_of("north"))
    page = visit(router.page("calls"), key_of("north"))
    expect(card(page, "Newest calls").locator("tbody tr")).to_have_text([re.compile("north")])
    expect(card(page, "Top failures")).to_contain_text("No call has failed")
    page.get_by_label("Open a call by its id").fill(theirs)
    page.keyboard.press("Enter")
    expect(page.get_by_text("There is no such call")).to_be_visible()

    assert router.get_json(f"/v1/calls?id={theirs}", token=key_of("north")) == {"calls": []}
    assert router.get_json("/v1/failures", token=key_of("north"))["clusters"] == []
    for who in ("south", "admin"):
        assert "secret" in router.get_json(f"/v1/calls?id={theirs}", token=key_of(who))["calls"][0]["raw_arguments"]


def test_invisible_characters_in_a_calls_arguments_are_spelled_out(router, visit):
    call_id = router.call("odd.text", '{"city": "Os\u202eol"}'.encode())["meta"]["call_id"]
    page = visit(router.page(f"calls/{call_id}"), key_of("admin"))
    expect(card(page, "Arguments").locator("mark")).to_have_text([r"\u202e"])


def test_markup_in_descriptions_arguments_and_results_stays_text(router, visit):
    call_id = router.call("odd.text", {"city": MARKUP}, headers={"x-skill-intent": MARKUP})["meta"]["call_id"]
    router.call("odd.text", {"<b>bold</b>": 1})
    router.post_json("/v1/market/skills/odd.text/rate", {"stars": 3, "note": MARKUP})
    router.post_json("/v1/market/skills/odd.text/report-drift", {"version": "1.0.0", "note": MARKUP})
    page = visit(router.page(), key_of("admin"))
    places = {
        "fleet/odd.text": [],
        "market": [],
        "market/skills/odd.text": ["Contract", "Ratings", "Drift reports"],
        f"calls/{call_id}": ["Arguments", "Result", "About it"],
        "calls?skill=odd.text": ["Newest calls"],
    }
    for route, titles in places.items():
        page.goto(router.page(route))
        for place in [card(page, title) for title in titles] or [page.get_by_role("main")]:
            expect(place).to_contain_text("<b>bold</b>")
        assert page.locator("main :is(img, script, b)").count() == 0, route
