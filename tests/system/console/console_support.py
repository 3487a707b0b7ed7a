"""A router for the console to look at, and ways to find things on its pages."""

import json

from harness import contracts
from harness.callers import callers, key_of
from harness.cli import run_skillway
from harness.ports import free_address
from harness.router import Router
from harness.traffic import Traffic

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script><b>bold</b>"
CITY = {"city": "Oslo"}


def contract(skill, version="1.0.0", **keys):
    """One that the lab worker can serve."""
    arguments = {"city": {"type": "string"}, "days": {"type": "integer"}}
    usual = {
        "effect": "read",
        "description": "The weather in a city.",
        "input_schema": {"type": "object", "properties": arguments, "required": ["city"]},
    }
    return contracts.contract(skill, version, **usual | keys)


def write_contract(skill, **keys):
    """A write that takes any arguments."""
    return contract(skill, effect="write", description="Moves money.", input_schema={"type": "object"}, **keys)


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def row(within, text):
    return within.get_by_role("row").filter(has_text=text)


def press(within, label):
    within.get_by_role("button", name=label, exact=True).click()


def fact(within, name):
    """The value beside this name."""
    return within.locator(f'dt:text-is("{name}") + dd')


def assert_no_markup(page):
    assert page.locator("body :is(script, b), :is(main, dialog) img").count() == 0


def answer_dialog(page, verb, fields=()):
    dialog = page.get_by_role("dialog")
    for label, text in dict(fields).items():
        dialog.get_by_label(label).fill(text)
    press(dialog, verb)
    return dialog


class ConsoleRouter(Router):
    """`users` gives each caller's other settings, as TOML. With any, `admin` is one too, and the client is that one.

    It has a port of its own, so that an open page finds it again after a restart.
    """

    def __init__(self, processes, *flags, users=None, **options):
        if users:
            options["config"] = callers(admin="admin = true", **users)
            options["token"] = key_of("admin")
        super().__init__(processes, *flags, listen=free_address(), log_calls=True, **options)
        self.wait_until_ready()

    def page(self, route=""):
        return f"{self.url}/#/{route}"

    def traffic(self, skill):
        return Traffic(lambda: self.call(skill, CITY), pause=0.05)

    def ask_for_approval(self, skill, arguments, caller="agent", headers=None):
        """The id of a call that now waits."""
        reply = self.call(skill, arguments, token=key_of(caller), headers=headers)
        assert reply.get("state") == "awaiting_approval", reply
        return reply["meta"]["call_id"]

    def answer_approval(self, call_id, approver, *, approve, note=None):
        self.post_json(f"/v1/approvals/{call_id}", {"approve": approve, "note": note}, token=key_of(approver))

    def report_on(self, skill, temperature=21):
        """The file that `skillway test` writes. It passes for the temperature that the lab worker gives."""
        scenarios = self.processes.folder / f"{skill}.scenario.json"
        report = self.processes.folder / f"{skill}.report.json"
        scenario = {"name": "mild", "arguments": CITY, "expect": {"result": {"temperature": temperature}}}
        scenarios.write_text(json.dumps({"skill": skill, "scenarios": [scenario]}))
        token = ["--token", self.token] if self.token else []
        flags = ["--router", self.url, *token, "--report", report]
        run_skillway("test", scenarios, *flags, status=0 if temperature == 21 else 1)
        return report
