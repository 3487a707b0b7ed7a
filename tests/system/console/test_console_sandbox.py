import json
import re
import socket
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from console_support import MARKUP, ConsoleRouter, answer_dialog, card, press
from harness.contracts import contract
from harness.router import Router

GREETER = '''
from pydantic import BaseModel
from skillway import skill

class Person(BaseModel):
    name: str
    number: int

@skill(domain="text", version="1.0.0", effect="read", qos={"p95_latency_ms": 450})
def greet(person: Person, loud: bool = False, tags: list[str] | None = None, pitch: float = 1.0) -> dict:
    """Greets someone."""
    return {"text": f"Hello, {person.name}" + "!" * loud, "number": person.number, "tags": tags}
'''
SCENARIOS = """
skill: text.greet
scenarios:
  - name: mostly polite
    pass_rate: 0.5
    cases:
      - {arguments: {person: {name: A, number: 1}}, expect: {result: {text: "Hello, A"}}}
      - {arguments: {person: {name: B, number: 1}}, expect: {result: {text: "Hello, B"}}}
      - {arguments: {person: {name: C, number: 1}}, expect: {result: {text: "Hello, C"}}}
      - {arguments: {person: {name: D, number: 1}}, expect: {result: {text: "Good day, D"}}}
"""
CURIOUS = '''
import os, socket
from pathlib import Path
from skillway import skill

@skill(effect="read")
def look(folder: str, port: int) -> dict:
    """Says which of several things it could do."""
    tries = {
        "read its own file": lambda: Path(__file__).read_text(),
        "read": lambda: Path(folder, "private.txt").read_text(),
        "write": lambda: Path(folder, "new.txt").write_text("x"),
        "write beside itself": lambda: Path(__file__).with_name("new.txt").write_text("x"),
        "connect": lambda: socket.create_connection(("127.0.0.1", port), 5),
        "see a variable": lambda: os.environ["PRIVATE_SETTING"],
    }
    done = []
    for name, attempt in tries.items():
        try:
            attempt()
            done.append(name)
        except (OSError, KeyError):
            pass
    return {"done": done}
'''
TRAVEL = '''
import time
from skillway import SkillError, skill

@skill(domain="seat", effect="write")
def hold(seconds: int = 0) -> dict:
    """Holds a seat."""
    time.sleep(seconds)
    return {}

@skill(domain="seat", effect="write")
def release() -> dict:
    """Gives the seat up."""
    return {}

@skill(domain="seat", effect="write", errors={"declined": {"hint": "Ask for another card."}})
def pay() -> dict:
    """Pays for the seat."""
    raise SkillError("declined", "the card was declined")
'''
TILL = '''
import time
from skillway import skill

@skill(domain="till", version="1.0.0", effect="write")
def share(people: int = 0, wait: float = 0) -> float:
    """Splits a bill."""
    time.sleep(wait)
    return 10 / people
'''


@pytest.fixture(scope="module")
def dev(module_processes):
    skills = module_processes.folder / "skills"
    skills.mkdir()
    router = Router(module_processes, dev=skills, env={"PRIVATE_SETTING": "x"})
    link, token = router.process.wait_for_log(r"console at (\S+#token=(\w+))").groups()
    return SimpleNamespace(router=router, link=link, token=token)


def send(router, action, token, **body):
    headers = {"x-sandbox-token": token} if token else {}
    return router.http.post(f"/v1/sandbox/{action}", json=body, headers=headers, timeout=100)


def open_sandbox(dev, visit):
    page = visit(dev.link)
    page.get_by_role("navigation").get_by_role("link", name="Sandbox").click()
    expect(card(page, "shipping.quote 1.0.0")).to_contain_text("Express costs double.")
    return page


def upload(page, files):
    chosen = [{"name": name, "mimeType": "text/plain", "buffer": text.encode()} for name, text in files.items()]
    page.get_by_label("Upload").set_input_files(chosen)


def check(report, name):
    return report.get_by_role("listitem").filter(has_text=name)


def verdict(report, tone):
    return report.locator(f".notice.{tone}")


def open_on(dev, visit, files, skill, tab):
    """The page, and its card for that skill."""
    page = open_sandbox(dev, visit)
    upload(page, files)
    bench = card(page, f"{skill} 1.0.0")
    press(bench, tab)
    return page, bench


def test_an_upload_goes_through_a_call_scenarios_and_chaos(dev, visit):
    page = open_sandbox(dev, visit)
    upload(page, {"greeter.py": GREETER, "greeter.scenario.yaml": SCENARIOS})
    bench = card(page, "text.greet 1.0.0")
    expect(bench).to_contain_text(re.compile("person.number.*at most 450 ms"))

    press(bench, "Call")
    bench.get_by_label("name").fill(MARKUP)
    bench.get_by_label("number").fill("many")
    press(bench, "Send")
    expect(card(page, "Reply")).to_contain_text("invalid_parameters")
    bench.get_by_label("number").fill("9007199254740993")
    bench.get_by_label("loud").select_option("true")
    bench.get_by_label("tags").fill('["a"]')
    press(bench, "Send")
    expect(card(page, "Reply")).to_contain_text("healthy path")
    result = json.loads(card(page, "Reply").locator("pre").first.inner_text())
    assert result == {"text": f"Hello, {MARKUP}!", "number": 9007199254740993, "tags": ["a"]}

    press(bench, "Scenarios")
    press(bench, "Run scenarios")
    polite = check(card(page, "Test report"), "mostly polite")
    expect(polite.get_by_role("img", name="3 of 4 passed").locator("rect").last).to_have_attribute("width", "75")

    press(bench, "Chaos")
    bench.get_by_label("Seconds").fill("4")
    press(bench, "Run chaos")
    chaos = card(page, "Chaos report")
    expect(chaos.get_by_role("heading")).to_have_text(["Under delay and memory", "In the calm"])
    # The form's own 500 ms of delay is past the promise on any machine.
    expect(check(chaos, "p95_latency_ms").first).to_contain_text(re.compile("failed.*at most 450 ms is promised"))
    expect(verdict(chaos, "bad")).to_contain_text("It broke a promise")


def test_an_edit_is_run_kept_and_submitted_with_its_report(dev, visit):
    page = open_sandbox(dev, visit)
    assert "token" not in page.url
    editor = page.get_by_label("The text of shipping.py")
    starter = editor.input_value()
    editor.fill(starter + "def broken(:\n")
    page.keyboard.press("Control+Enter")
    expect(page.get_by_role("alert").first).to_contain_text("shipping.py")

    # No speed is promised, so that it passes on any machine. A default of 1.0 is 1 to a browser.
    editor.fill(re.sub(r" +qos=.*\n", "", starter).replace(") -> Quote:", "    factor: float = 1.0,\n) -> Quote:"))
    page.reload()
    bench = card(page, "shipping.quote 1.0.0")
    expect(bench).to_contain_text("factor")
    press(bench, "Scenarios")
    press(bench, "Run scenarios")
    expect(verdict(card(page, "Test report"), "good")).to_contain_text("Every check passed")

    press(bench, "Submit to the marketplace")
    page.get_by_label("Your name").fill("author")
    press(page, "Submit")
    press(page, "Approve")
    expect(answer_dialog(page, "Approve").get_by_role("alert")).to_contain_text("someone other than the author")
    answer_dialog(page, "Approve", {"Your name": "reviewer"})
    expect(page.get_by_text("by author · reviewed by reviewer")).to_be_visible()


def scenario_file(skill, **arguments):
    return json.dumps({"skill": skill, "scenarios": [{"name": f"calls {skill}", "arguments": arguments}]})


def test_an_exception_shows_its_line(dev, visit):
    page, bench = open_on(dev, visit, {"till.py": TILL}, "till.share", "Call")
    press(bench, "Send")
    expect(card(page, "Reply").locator("pre").first).to_contain_text(
        re.compile(r'File "till.py", line 9, in share\s+return 10 / people.*ZeroDivisionError', re.DOTALL)
    )


def test_an_exception_in_a_scenario_shows_its_line(dev, visit):
    files = {"till.py": TILL, "nobody.scenario.json": scenario_file("till.share", people=0)}
    page, bench = open_on(dev, visit, files, "till.share", "Scenarios")
    press(bench, "Run scenarios")
    report = card(page, "Test report")
    expect(verdict(report, "bad")).to_contain_text("Some checks failed")
    expect(report.locator("pre")).to_contain_text('File "till.py", line 9, in share')


def test_a_pass_that_left_something_unchecked_is_not_green(dev, visit):
    declaring = TILL.replace("@skill(", '@skill(errors={"closed": {"description": "The till is closed"}}, ')
    files = {"till.py": declaring, "two.scenario.json": scenario_file("till.share", people=2)}
    page, bench = open_on(dev, visit, files, "till.share", "Scenarios")
    press(bench, "Run scenarios")
    expect(verdict(card(page, "Test report"), "info")).to_contain_text("not everything was checked")


def test_a_run_that_checked_nothing_is_not_green_and_cannot_be_submitted(dev, visit):
    page, bench = open_on(dev, visit, {"till.py": TILL}, "till.share", "Scenarios")
    press(bench, "Run scenarios")
    expect(verdict(card(page, "Test report"), "warn")).to_contain_text("Nothing was checked")
    expect(bench.get_by_role("button", name="Submit to the marketplace")).to_have_count(0)


def test_a_scenario_for_an_unknown_skill_fails_the_run(dev, visit):
    files = {
        "till.py": TILL,
        "right.scenario.json": scenario_file("till.share", people=2),
        "wrong.scenario.json": scenario_file("till.shrae", people=2),
    }
    page, bench = open_on(dev, visit, files, "till.share", "Scenarios")
    press(bench, "Run scenarios")
    report = card(page, "Test report")
    expect(verdict(report, "bad")).to_contain_text("The files have problems")
    expect(check(report, "calls till.shrae").locator(".badge")).to_have_text("failed")
    expect(bench.get_by_role("button", name="Submit to the marketplace")).to_have_count(0)


def test_chaos_that_met_too_few_calls_is_not_green(dev, visit):
    # No call can begin and end within the half second of faults.
    files = {"till.py": TILL, "slow.scenario.json": scenario_file("till.share", people=2, wait=0.6)}
    page, bench = open_on(dev, visit, files, "till.share", "Chaos")
    bench.get_by_label("Seconds").fill("1")
    press(bench, "Run chaos")
    report = card(page, "Chaos report")
    expect(verdict(report, "warn")).to_contain_text("Not enough calls to say")
    expect(check(report, "availability").first.locator(".badge")).to_have_text("too few calls")


def test_uploaded_code_is_confined_to_reading_its_own_files(dev, tmp_path):
    (tmp_path / "private.txt").write_text("private")
    with socket.create_server(("127.0.0.1", 0)) as server:
        arguments = json.dumps({"folder": str(tmp_path), "port": server.getsockname()[1]})
        answer = send(dev.router, "call", dev.token, files={"curious.py": CURIOUS}, skill="look", arguments=arguments)
    assert answer.json()["reply"]["result"] == {"done": ["read its own file"]}


@pytest.mark.parametrize("name", ["skills.toml", "mcp.json", "../outside.py", ".hidden.py"])
def test_a_file_that_could_loosen_the_confinement_is_refused(dev, name):
    answer = send(dev.router, "inspect", dev.token, files={"greeter.py": GREETER, name: ""})
    assert "cannot be uploaded" in answer.json()["detail"]


def test_the_sandbox_needs_its_token(dev, visit):
    for token in (None, "0" * len(dev.token)):
        assert send(dev.router, "inspect", token, files={"greeter.py": GREETER}).status_code == 403
    page = visit(f"{dev.router.url}/#/sandbox")
    expect(page.get_by_text("The sandbox needs its token")).to_be_visible()
    page.goto(f"{dev.router.url}/#token=stale")
    page.get_by_role("navigation").get_by_role("link", name="Sandbox").click()
    expect(page.get_by_role("alert")).to_contain_text("Open the link that skillway dev printed")


def test_a_production_router_runs_no_uploads(dev, processes, visit):
    router = ConsoleRouter(processes)
    assert send(router, "inspect", dev.token, files={"greeter.py": GREETER}).status_code == 404
    expect(visit(router.page("sandbox")).get_by_text("This router runs no uploads")).to_be_visible()


def call_flow(dev, visit, steps, **keys):
    """The reply to a flow over the travel skills."""
    flow = contract("trip.book", description="Books a trip.", flow={"steps": steps}, **keys)
    page = open_sandbox(dev, visit)
    upload(page, {"travel.py": TRAVEL, "book.contract.json": json.dumps(flow)})
    page.get_by_label("Skill", exact=True).select_option("trip.book")
    bench = card(page, "trip.book 1.0.0")
    press(bench, "Call")
    press(bench, "Send")
    return card(page, "Reply")


@pytest.mark.parametrize(
    ("guard", "advice"),
    [({"approval": {}}, "nobody can approve this call"), ({"job": {"wait_ms": 0}}, "Raise job.wait_ms")],
    ids=["approval", "job"],
)
def test_a_pending_reply_is_neither_a_result_nor_a_failure(dev, visit, guard, advice):
    reply = call_flow(dev, visit, [{"id": "hold", "skill": "seat.hold", "arguments": {"seconds": 20}}], **guard)
    expect(reply.locator(".badge")).to_have_text(["pending"])
    expect(reply).to_contain_text(advice)
    expect(reply.get_by_role("alert")).to_have_count(0)


def test_a_failed_flow_names_the_steps_that_were_undone(dev, visit):
    steps = [
        {"id": "hold", "skill": "seat.hold", "undo": {"skill": "seat.release"}},
        {"id": "pay", "skill": "seat.pay"},
    ]
    reply = call_flow(dev, visit, steps)
    expect(reply.get_by_role("alert")).to_contain_text(re.compile("declined.*undone, in this order: hold"))
