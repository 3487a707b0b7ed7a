"""Routers and workers for the console to look at, and ways to find things on its pages."""

import hashlib
import json
import threading
from contextlib import contextmanager

import httpx
from rig import EXAMPLES, SKILLWAY, free_port, get, run, until

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script><b>bold</b>"
CITY = {"city": "Oslo"}


def key_of(name):
    return f"the-key-of-{name}-0123456789"


def contract(skill, version="1.0.0", **more):
    """One that `lab_worker` can serve."""
    domain, name = skill.split(".")
    arguments = {"city": {"type": "string"}, "days": {"type": "integer"}}
    return {
        "domain": domain,
        "name": name,
        "version": version,
        "effect": "read",
        "description": "The weather in a city.",
        "input_schema": {"type": "object", "properties": arguments, "required": ["city"]},
    } | more


def start_worker(start, name, contracts, *flags, **variables):
    path = start.folder / f"{name}.json"
    path.write_text(json.dumps([contracts]))
    return start(name, EXAMPLES / "lab_worker", *flags, LAB_CONTRACTS=str(path), **variables)


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def row(within, text):
    return within.get_by_role("row").filter(has_text=text)


def press(within, label):
    within.get_by_role("button", name=label, exact=True).click()


def answer_dialog(page, verb, fields=()):
    dialog = page.get_by_role("dialog")
    for label, text in dict(fields).items():
        dialog.get_by_label(label).fill(text)
    press(dialog, verb)
    return dialog


class Router:
    """`callers` gives each caller's other settings, as TOML. With any, `admin` is one too."""

    def __init__(self, start, *flags, callers=None, name="router"):
        self.start, self.name, self.admin = start, name, "admin" if callers else None
        address, config = f"127.0.0.1:{free_port()}", start.folder / f"{name}.toml"
        everyone = {"admin": "admin = true"} | callers if callers else {}
        config.write_text("".join(self.entry(*caller) for caller in everyone.items()))
        self.url, self.http = f"http://{address}", httpx.Client(trust_env=False, timeout=45)
        self.flags = ["--listen", address, "--config", config, "--call-log", f"{name}.jsonl", *flags]
        self.begin()

    @staticmethod
    def entry(name, settings):
        digest = hashlib.sha256(key_of(name).encode()).hexdigest()
        return f'[[callers]]\nname = "{name}"\nkey_sha256 = "{digest}"\n{settings}\n'

    def begin(self):
        self.process = self.start(self.name, SKILLWAY, "router", *self.flags)
        self.process.address()
        until(lambda: get(f"{self.url}/readyz").status_code == 200)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def ask(self, path, body=None, who=None, **headers):
        """A GET, or with a body a POST. It is the admin's unless `who` says otherwise."""
        caller = who or self.admin
        headers |= {"authorization": f"Bearer {key_of(caller)}"} if caller else {}
        return self.http.request("GET" if body is None else "POST", self.url + path, json=body, headers=headers)

    def must(self, path, body=None, who=None):
        response = self.ask(path, body, who)
        assert response.status_code == 200, response.text
        return response.json()

    def call(self, skill, arguments=CITY, who=None, **headers):
        return self.ask(f"/v1/skills/{skill}/call", arguments, who, **headers).json()

    def wait_for(self, skill, instances=1):
        def serving():
            versions = self.ask(f"/v1/skills/{skill}").json().get("versions", [])
            return sum(it["status"] == "healthy" for version in versions for it in version["instances"])

        until(lambda: serving() >= instances)

    def page(self, route=""):
        return f"{self.url}/#/{route}"

    @contextmanager
    def traffic(self, skill):
        over = threading.Event()

        def keep_calling():
            while not over.wait(0.05):
                self.call(skill)

        thread = threading.Thread(target=keep_calling)
        thread.start()
        try:
            yield
        finally:
            over.set()
            thread.join()

    def report_on(self, skill, temperature=21):
        """The file that `skillway test` writes. It passes for the temperature that `lab_worker` gives."""
        scenarios, report = (self.start.folder / f"{skill}.{end}.json" for end in ("scenario", "report"))
        scenario = {"name": "mild", "arguments": CITY, "expect": {"result": {"temperature": temperature}}}
        scenarios.write_text(json.dumps({"skill": skill, "scenarios": [scenario]}))
        token = ["--token", key_of(self.admin)] if self.admin else []
        flags = ["--router", self.url, *token, "--report", report]
        run(SKILLWAY, "test", scenarios, *flags, status=0 if temperature == 21 else 1)
        return report
