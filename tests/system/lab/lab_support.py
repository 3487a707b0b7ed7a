"""Folders of skills, and the reports that the tools give on them."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from textwrap import dedent

import httpx
from rig import SKILLWAY, free_port, get, run, until


def write(folder, files):
    """Text is dedented, and anything else is written as JSON."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(dedent(content) if isinstance(content, str) else json.dumps(content))
    return folder


def replace(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


class Report(dict):
    def checks(self, subject=None):
        names = (subject, f"default.{subject}")
        return [check for it in self["subjects"] if subject is None or it["id"] in names for check in it["checks"]]

    def check(self, name, subject=None, kind=None):
        (found,) = [it for it in self.checks(subject) if it["name"] == name and kind in (None, it["kind"])]
        return found

    def failed(self):
        return [(it["kind"], it["name"]) for it in self.checks() if it["outcome"] == "failed"]


def report_of(*arguments, status=0, **variables):
    report = Report(json.loads(run(SKILLWAY, *arguments, "--json", status=status, **variables).stdout))
    assert report["ok"] == (status == 0)
    return report


def assert_check(check, outcome, words=""):
    assert check["outcome"] == outcome and words in check["detail"], check


def post(url, body, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return httpx.post(url, json=body, headers=headers, trust_env=False, timeout=60).json()


def until_served(url, count):
    """Waits until the router has that many skills, all well."""

    def is_ready():
        status = get(f"{url}/v1/admin/status")
        return status.status_code == 200 and status.json()["skills"] == count and not status.json()["unwell"]

    until(is_ready)
    return url


def dev(start, folder, count, *flags):
    address = f"127.0.0.1:{free_port()}"
    start("dev", SKILLWAY, "dev", folder, "--listen", address, *flags)
    return until_served(f"http://{address}", count)


@contextmanager
def serving(answer):
    """A server on loopback. `answer` takes the request and its body, and gives a status and JSON."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            status, reply = answer(self, json.loads(body or "null"))
            self.send_response(status)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
