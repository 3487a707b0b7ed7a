"""Submitting to the marketplace, with no more than `skillway create` and `skillway test --report` give."""

import json
import re

import pytest
from playwright.sync_api import expect

from console_support import ConsoleRouter, answer_dialog, card, fact, press
from harness.cli import run_skillway
from harness.files import replace_in_file
from harness.servers import Response, WebServer


@pytest.fixture(scope="module")
def router(module_processes):
    return ConsoleRouter(module_processes)


@pytest.fixture(scope="module")
def report(module_processes):
    """It covers a Python skill, an HTTP skill, and a write that has no scenario."""
    folder = module_processes.folder / "skills"
    for name, language in [("get_user_profile", "python"), ("look", "http"), ("untried", "python")]:
        flags = ["--name", name, "--domain", "crm", "--input", "user_id: str", "--lang", language]
        run_skillway("create", *flags, "--out", folder)
    (folder / "untried.scenario.yaml").unlink()
    # A browser would write each of these numbers otherwise, which would change the contract's digest.
    defaults = "weight: float = 1.0, tiny: float = 1e-06, serial: int = 9007199254740993"
    replace_in_file(folder / "get_user_profile.py", "user_id: str", f"user_id: str, {defaults}")
    file = module_processes.folder / "report.json"
    with WebServer(lambda _: Response({"name": "Ada"})) as backend:
        run_skillway("test", folder, "--report", file, env={"LOOK_URL": backend.url})
    return file


def open_form(router, visit, report):
    page = visit(router.page("market/submit"))
    page.get_by_label("Your name").fill("author")
    page.get_by_label("Choose the report file").set_input_files(report)
    return page


def picker(page):
    return page.get_by_role("combobox", name="Skill")


@pytest.mark.parametrize("skill", ["crm.get_user_profile", "crm.look"])
def test_a_created_skill_is_picked_from_its_report_and_listed(router, visit, report, skill):
    page = open_form(router, visit, report)
    expect(picker(page).get_by_role("option")).to_have_count(4)
    expect(picker(page)).to_have_value("")
    picker(page).select_option(label=f"{skill} 1.0.0")
    expect(page.get_by_label("Name", exact=True)).to_have_value(skill)
    press(page, "Submit")
    press(page, "Approve")
    answer_dialog(page, "Approve", {"Your name": "reviewer"})
    expect(page.get_by_text("reviewed by reviewer")).to_be_visible()
    (tested,) = [it for it in json.loads(report.read_text())["subjects"] if it["id"] == skill]
    assert router.get_json(f"/v1/market/skills/{skill}")["listing"]["digest"] == tested["digest"]


def test_a_skill_that_nothing_checked_cannot_be_listed_on_the_others_passes(router, visit, report):
    page = open_form(router, visit, report)
    picker(page).select_option(label="crm.untried 1.0.0")
    expect(page.get_by_text("The report checked nothing of this skill")).to_be_visible()
    press(page, "Submit")
    waiting = card(page, "Waiting for a review")
    expect(fact(waiting, "Tests")).to_contain_text("checked nothing")
    expect(waiting.get_by_role("button", name="Approve")).to_have_count(0)
    assert router.post("/v1/market/skills/crm.untried/review", {"approve": True, "as": "reviewer"}).is_client_error

    press(waiting, "Withdraw the submission")
    answer_dialog(page, "Withdraw")
    expect(page.get_by_role("heading", level=1)).to_have_text("Marketplace")
    assert router.get("/v1/market/skills/crm.untried").status_code == 404


def test_a_draft_outlives_a_reload(router, visit, report):
    page = open_form(router, visit, report)
    picker(page).select_option(label="crm.look 1.0.0")
    page.get_by_label("Description").fill("Half a thought")
    page.reload()
    expect(page.get_by_label("Description")).to_have_value("Half a thought")
    expect(page.get_by_label("Test report")).to_have_value(re.compile("9007199254740993"))
    expect(picker(page).locator("option:checked")).to_have_text("crm.look 1.0.0")


def test_a_file_that_is_no_report_is_met_with_advice(router, visit, report):
    page = visit(router.page("market/submit"))
    for text, problem in [
        ((report.parent / "skills/get_user_profile.py").read_text(), "not JSON"),
        ((report.parent / "skills/look.contract.json").read_text(), "not a report of skillway test"),
        ("null", "not a report of skillway test"),
        ('{"tool": "test", "subjects": [null, {"id": "setup"}]}', "covers no skill"),
    ]:
        page.get_by_label("Test report").fill(text)
        expect(page.get_by_role("alert")).to_contain_text(re.compile(f"{problem}.*skillway test"))
