"""How the pages for calls and contracts show guarded skills."""

import re

import pytest
from playwright.sync_api import expect

from console_support import MARKUP, ConsoleRouter, assert_no_markup, card, fact, write_contract
from harness import contracts
from harness.callers import key_of
from harness.waiting import until
from harness.workers import start_lab_worker

ORDER = {"type": "object", "properties": {"order": {"type": "string"}, "amount": {"type": "number"}}}


@pytest.fixture(scope="module")
def worker(module_processes):
    refund = contracts.contract(
        "pay.refund",
        input_schema=ORDER,
        idempotency={"key": ["$.input.order"], "window_ms": 7_200_000, "per": "skill"},
        approval={"when": "input.amount > 200", "scope": "refunds:approve", "expires_ms": 1_800_000},
        job={"wait_ms": 5000},
        max_result_bytes=20_000,
    )
    steps = [
        {"id": "hold", "skill": "pay.hold", "when": "input.amount > 0", "undo": {"skill": "pay.release"}},
        {"id": "close", "skill": "pay.close"},
    ]
    served = [
        refund,
        write_contract("pay.close", approval={}),
        write_contract("pay.hurry", approval={"expires_ms": 200}),
        write_contract("pay.hold", idempotency={"key": "arguments"}),
        write_contract("pay.release"),
        write_contract("pay.send", idempotency={"required": True}),
        contracts.contract("pay.settle", input_schema=ORDER, flow={"steps": steps}),
    ]
    return start_lab_worker(module_processes, served, bare=True)


@pytest.fixture
def router(processes, worker):
    router = ConsoleRouter(processes, workers=[worker], users={"agent": ""})
    router.wait_until_healthy("pay.close")
    return router


def newest_calls(page):
    return card(page, "Newest calls").locator("tbody tr")


def test_a_pending_call_is_no_failure_and_its_page_follows_it_to_its_end(router, visit):
    call_id = router.ask_for_approval("pay.close", {"memo": MARKUP})
    page = visit(router.page("calls"), key_of("agent"))
    expect(newest_calls(page).locator(".badge.info")).to_have_text(["pending"])
    expect(card(page, "Top failures")).to_contain_text("No call has ended")
    newest_calls(page).get_by_role("link").click()
    expect(page.get_by_text("This call is pending")).to_be_visible()
    expect(page.get_by_role("alert")).to_have_count(0)
    expect(fact(page, "Ended")).to_have_count(0)

    router.answer_approval(call_id, "admin", approve=True, note=MARKUP)
    expect(card(page, "Approvals")).to_contain_text(re.compile(r"approved pay.close by admin, \d.*:\d\d"))
    expect(card(page, "Approvals")).to_contain_text(MARKUP)
    expect(page.locator(".heading .badge")).to_have_text("ok")
    assert_no_markup(page)


def test_an_approved_call_is_listed_once_and_is_not_troubled(router, visit):
    call_id = router.ask_for_approval("pay.close", {})
    router.answer_approval(call_id, "admin", approve=True)
    until(lambda: len(router.get_json("/v1/calls")["calls"]) == 2, "the line for the call's end")
    page = visit(router.page("calls"), key_of("admin"))
    expect(newest_calls(page)).to_have_text([re.compile("ok.*approved by admin")])
    page.get_by_label("Only troubled calls").check()
    expect(page.get_by_text("No call matches")).to_be_visible()


def test_a_denied_flow_says_who_denied_it_and_that_some_of_it_ran(router, visit):
    call_id = router.ask_for_approval("pay.settle", {"amount": 5})
    router.answer_approval(call_id, "admin", approve=False, note=MARKUP)
    page = visit(router.page(f"calls/{call_id}"), key_of("agent"))
    expect(page.locator(".heading .badge")).to_have_text("denied")
    expect(card(page, "Approvals")).to_contain_text("denied pay.close by admin")
    expect(card(page, "Approvals")).to_contain_text(MARKUP)
    expect(page.get_by_text("Some of it had run by then")).to_be_visible()
    expect(card(page, "Attempts")).to_contain_text("pay.release")
    assert_no_markup(page)


def test_an_approval_that_nobody_answered_is_shown_as_expired(router, visit):
    call_id = router.ask_for_approval("pay.hurry", {})
    page = visit(router.page(f"calls/{call_id}"), key_of("agent"))
    expect(card(page, "Approvals")).to_contain_text("expired pay.hurry with no answer")
    expect(page.get_by_text("The skill did not run")).to_be_visible()


def test_a_contract_puts_its_guards_in_words(router, visit):
    wording = {
        "pay.refund": {
            "Idempotency": r"the same \$.input.order run once.*for 2 hours.*whoever sends them",
            "Approval": "if input.amount > 200.*the scope refunds:approve.*30 minutes",
            "Runs as a job": "After 5 s the caller is told that it is pending",
            "Long results": "more than 20,000 bytes",
            "Deadline": "^1 hour$",
        },
        "pay.close": {"Approval": "Every call waits.*An admin.*1 day", "Deadline": "^30 s$"},
        "pay.hold": {"Idempotency": "the same arguments run once.*for 1 day.*Each caller has keys of its own"},
        "pay.send": {"Idempotency": "^A call must have an Idempotency-Key header.$"},
        "pay.settle": {"Steps": "hold: pay.hold.*only if input.amount > 0.*undone by pay.release.*close: pay.close$"},
    }
    page = visit(router.page(), key_of("agent"))
    for skill, facts in wording.items():
        page.goto(router.page(f"market/skills/{skill}"))
        for name, words in facts.items():
            expect(fact(card(page, "Contract"), name)).to_have_text(re.compile(words))
