import json
import re

import pytest
from playwright.sync_api import expect

from console_support import MARKUP, ConsoleRouter, assert_no_markup, fact, press, write_contract
from harness.callers import key_of
from harness.waiting import until
from harness.workers import start_lab_worker

SCOPE = 'scopes = ["refunds:approve"]'
USERS = {"agent": "", "lead": SCOPE, "deputy": SCOPE}
LIST = re.compile(r"/v1/approvals\?")
PHONE = {"width": 360, "height": 740}
DESKTOP = {"width": 1280, "height": 720}


@pytest.fixture(scope="module")
def worker(module_processes):
    steps = [
        {"id": "first", "skill": "pay.refund", "arguments": {"amount": 301}},
        {"id": "second", "skill": "pay.refund", "arguments": {"amount": 302}},
    ]
    contracts = [
        write_contract("pay.refund", approval={"when": "input.amount > 200", "scope": "refunds:approve"}),
        write_contract("pay.close", approval={}),
        write_contract("pay.twice", flow={"steps": steps}),
    ]
    return start_lab_worker(module_processes, contracts, bare=True)


@pytest.fixture
def router(processes, worker):
    router = ConsoleRouter(processes, workers=[worker], users=USERS)
    router.wait_until_healthy("pay.refund")
    return router


def approval(page, call_id):
    return page.get_by_role("article", name=call_id)


def result_of(router, call_id):
    return router.get(f"/v1/calls/{call_id}/result", token=key_of("agent"), wait_ms=30_000).json()


def waiting_numbers(router):
    return [it["number"] for it in router.get_json("/v1/approvals")["approvals"]]


def test_a_call_appears_without_a_reload_and_runs_once_approved(router, visit):
    page = visit(router.page("approvals"), key_of("lead"))
    expect(page.get_by_text("No call is waiting for your approval")).to_be_visible()
    call_id = router.ask_for_approval("pay.refund", {"amount": 900}, headers={"x-skill-intent": "It came broken"})

    shown = approval(page, call_id)
    expect(shown.get_by_role("heading")).to_have_text("pay.refund 1.0.0")
    expect(shown.locator("pre")).to_have_text('{ "amount": 900 }')
    expect(fact(shown, "Caller")).to_have_text("agent")
    expect(fact(shown, "Why it waits")).to_have_text("input.amount > 200")
    expect(fact(shown, "Stated intent")).to_have_text(re.compile("It came broken.*The caller's own words"))
    expires = router.get_json("/v1/approvals")["approvals"][0]["expires"]
    expect(fact(shown, "Expires").locator("time")).to_have_attribute("datetime", expires)

    shown.get_by_label("Note").fill("The photo shows it")
    press(shown, "Approve")
    expect(shown.get_by_role("status")).to_contain_text("You approved it")
    reply = result_of(router, call_id)
    assert reply["result"]["echo"] == {"amount": 900}
    [decision] = reply["meta"]["approvals"]
    assert (decision["by"], decision["note"]) == ("lead", "The photo shows it")

    expect(page.get_by_text("0 waiting")).to_be_visible()
    press(page, "Clear finished")
    expect(page.get_by_text("No call is waiting for your approval")).to_be_visible()


def test_enter_answers_nothing_and_a_denial_gives_the_caller_its_note(router, visit):
    call_id = router.ask_for_approval("pay.refund", {"amount": 900})
    page = visit(router.page("approvals"), key_of("lead"))
    page.get_by_label("Note").fill("Ask for a photo")
    page.keyboard.press("Enter")
    press(page, "Deny")
    expect(approval(page, call_id).get_by_role("status")).to_contain_text("You denied it")
    reply = result_of(router, call_id)
    assert (reply["error"], reply["executed"]) == ("call_denied", "no")
    assert "Ask for a photo" in reply["detail"]


def test_arguments_keep_their_digits_and_cannot_be_disguised(router, visit):
    numbers = '"amount": 900.10, "account": 123456789012345678901234567890, "rate": 0.10000000000000000001'
    texts = {"to": "eve\u202egro.knab", "b\u200bcc": "a\u00a0b\U000e0041\u3164", "name": "Zoë שלום", "memo": MARKUP}
    body = f"{{{numbers}, {json.dumps(texts, ensure_ascii=False)[1:]}"
    headers = {"x-skill-intent": MARKUP, "x-session-id": MARKUP}
    call_id = router.ask_for_approval("pay.refund", body.encode(), headers=headers)
    page = visit(router.page("approvals"), key_of("lead"))

    arguments = approval(page, call_id).locator("pre")
    expect(arguments).to_contain_text(numbers)
    expect(arguments.locator("mark")).to_have_text([r"\u202e", r"\u200b", r"\u00a0", r"\udb40\udc41\u3164"])
    expect(arguments).to_contain_text("Zoë שלום")
    assert json.loads(arguments.text_content()) == json.loads(body)
    expect(fact(page, "Stated intent")).to_contain_text(MARKUP)
    expect(fact(page, "Session")).to_have_text(MARKUP)
    assert_no_markup(page)


def test_right_to_left_letters_do_not_swap_a_key_and_its_value(router, visit):
    router.ask_for_approval("pay.refund", {"amount": 900, "מאת": "אל"})
    page = visit(router.page("approvals"), key_of("lead"))
    key = page.locator("pre").get_by_text("מאת").bounding_box()
    value = page.locator("pre").get_by_text("אל").bounding_box()
    assert key["x"] < value["x"]


def test_long_arguments_are_shown_whole_on_a_phone(router, visit):
    router.ask_for_approval("pay.refund", {"memo": "x" * 5000, "amount": 900})
    page = visit(router.page("approvals"), key_of("lead"), viewport=PHONE)
    arguments = page.locator("pre")
    expect(arguments).to_contain_text("x" * 5000)
    assert arguments.evaluate("it => it.scrollHeight <= it.clientHeight && it.scrollWidth <= it.clientWidth")
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


@pytest.mark.parametrize("viewport", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_a_refresh_moves_no_button_and_loses_no_note(router, visit, viewport):
    first, second, third = (router.ask_for_approval("pay.refund", {"amount": amount}) for amount in (301, 302, 303))
    page = visit(router.page("approvals"), key_of("lead"), viewport=viewport)
    approval(page, second).get_by_label("Note").fill("About to say no")
    note = approval(page, third).get_by_label("Note")
    note.press_sequentially("Half a")

    def places_of_buttons():
        buttons = page.get_by_role("button", name="Approve", exact=True)
        return buttons.evaluate_all("all => all.map((it) => [it.offsetLeft, it.offsetTop])")

    before = places_of_buttons()
    router.answer_approval(first, "deputy", approve=True)
    router.answer_approval(second, "deputy", approve=False)
    fourth = router.ask_for_approval("pay.refund", {"amount": 304})
    expect(page.get_by_role("article").last).to_contain_text(fourth)
    expect(approval(page, second).get_by_role("status")).to_contain_text("no longer waiting")
    expect(approval(page, second).get_by_role("button", name="Approve")).to_be_disabled()
    assert places_of_buttons()[:3] == before

    page.keyboard.type(" thought")
    expect(note).to_have_value("Half a thought")
    expect(approval(page, second).get_by_label("Note")).to_have_value("About to say no")

    press(page, "Clear finished")
    expect(page.get_by_role("article")).to_contain_text([third, fourth])
    expect(page.get_by_role("article")).to_have_count(2)
    expect(note).to_have_value("Half a thought")


def test_a_late_answer_is_told_so_and_does_not_land_on_the_flows_next_approval(router, visit):
    call_id = router.ask_for_approval("pay.twice", {})
    page = visit(router.page("approvals"), key_of("lead"))
    stale = approval(page, call_id).first
    expect(fact(stale, "Part of")).to_have_text("A call to pay.twice, at the step /first")

    # The page goes on being given the list as it is now, as if its next refresh had not come yet.
    old_list = router.get_json("/v1/approvals", token=key_of("lead"))
    with page.expect_response(lambda response: "x-old" in response.headers):
        page.route(LIST, lambda route: route.fulfill(json=old_list, headers={"x-old": "1"}))
    router.answer_approval(call_id, "deputy", approve=True)
    until(lambda: waiting_numbers(router) == [2], "the flow's second approval")
    press(stale, "Approve")
    expect(stale.get_by_role("status")).to_contain_text(re.compile("too late to count.*Someone else answered first"))
    assert waiting_numbers(router) == [2]

    page.unroute(LIST)
    fresh = approval(page, call_id).nth(1)
    expect(fresh).to_contain_text(re.compile("Approval 2 of this call.*302.*/second", re.DOTALL))
    press(fresh, "Approve")
    assert [it["by"] for it in result_of(router, call_id)["meta"]["approvals"]] == ["deputy", "lead"]


def test_an_admin_is_told_which_calls_it_may_not_answer_and_why(router, visit):
    scoped = router.ask_for_approval("pay.refund", {"amount": 900})
    own = router.ask_for_approval("pay.close", {}, caller="admin")
    for_an_admin = router.ask_for_approval("pay.close", {})
    page = visit(router.page("approvals"), key_of("admin"))
    expect(approval(page, scoped)).to_contain_text(re.compile("but not answer it.*needs the scope refunds:approve"))
    expect(approval(page, own)).to_contain_text(re.compile("but not answer it.*your own call"))
    expect(page.get_by_role("button", name="Approve")).to_have_count(1)
    press(approval(page, for_an_admin), "Approve")
    assert result_of(router, for_an_admin)["ok"]

    page = visit(router.page("approvals"), key_of("agent"))
    expect(page.get_by_text("No call is waiting for your approval")).to_be_visible()


def test_a_refused_answer_keeps_its_note_and_can_be_sent_again(router, visit):
    call_id = router.ask_for_approval("pay.refund", {"amount": 900})
    page = visit(router.page("approvals"), key_of("lead"))
    note = page.get_by_label("Note")
    note.evaluate("field => field.removeAttribute('maxlength')")
    note.fill("é" * 1001)
    press(page, "Approve")
    expect(approval(page, call_id).get_by_role("status")).to_contain_text("at most 1000 characters")
    expect(note).to_have_value("é" * 1001)
    note.fill("é" * 1000)
    press(page, "Approve")
    assert result_of(router, call_id)["ok"]


def test_many_calls_are_paged_oldest_first(router, visit):
    for amount in range(301, 354):
        router.ask_for_approval("pay.refund", {"amount": amount})
    oldest_first = [it["call_id"] for it in router.get_json("/v1/approvals")["approvals"]]
    page = visit(router.page("approvals"), key_of("lead"))
    expect(page.get_by_text("53 waiting")).to_be_visible()
    expect(fact(page, "Call")).to_have_text(oldest_first[:50])
    page.get_by_label("Note").first.fill("To be continued")

    page.get_by_role("link", name="Next").click()
    expect(fact(page, "Call")).to_have_text(oldest_first[50:])
    expect(page.get_by_role("link", name="Next")).to_have_count(0)
    page.get_by_role("link", name="Oldest").click()
    expect(page.get_by_label("Note").first).to_have_value("To be continued")


def test_on_an_open_router_whoever_is_on_loopback_approves(processes, worker, visit):
    router = ConsoleRouter(processes, workers=[worker])
    router.wait_until_healthy("pay.refund")
    call_id = router.call("pay.refund", {"amount": 900})["meta"]["call_id"]
    page = visit(router.page("approvals"))
    press(approval(page, call_id), "Approve")
    assert router.get_json(f"/v1/calls/{call_id}/result", wait_ms=30_000)["ok"]
