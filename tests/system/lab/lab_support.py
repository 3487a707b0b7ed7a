"""The reports that the lab's tools give, and routers for them to be pointed at."""

from harness.cli import skillway_json
from harness.router import Router

VERDICTS = {0: "passed", 1: "failed", 2: "inconclusive"}


class Report(dict):
    def checks(self, subject=None):
        names = (subject, f"default.{subject}")
        return [check for it in self["subjects"] if subject is None or it["id"] in names for check in it["checks"]]

    def check(self, name, subject=None, kind=None):
        (found,) = [it for it in self.checks(subject) if it["name"] == name and kind in (None, it["kind"])]
        return found

    def failed(self):
        return [(it["kind"], it["name"]) for it in self.checks() if it["outcome"] == "failed"]


def report_of(*arguments, status=0, env=None):
    report = Report(skillway_json(*arguments, status=status, env=env))
    assert report["ok"] == (status == 0)
    assert report["verdict"] == VERDICTS[status]
    return report


def assert_check(check, outcome, words=""):
    assert check["outcome"] == outcome and words in check["detail"], check


def wait_until_all_are_well(router, skills):
    def all_are_well():
        status = router.get_json("/v1/admin/status")
        return status["skills"] == skills and not status["unwell"]

    router.process.until(all_are_well, f"{skills} skills, all well")


def serve_folder(processes, folder, *flags, skills):
    """`skillway dev`, once it has that many skills."""
    router = Router(processes, *flags, dev=folder)
    wait_until_all_are_well(router, skills)
    return router
