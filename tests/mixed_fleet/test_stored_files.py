"""Files that the last release wrote open whole: `skills.lock`, call logs, archives and reports."""

import json

import pytest

from fleet import CONFIG, TOKEN
from harness.files import json_lines, replace_in_file
from harness.router import Router
from harness.waiting import until
from releases import copy_skills


@pytest.fixture
def folder(tmp_path):
    return copy_skills(tmp_path)


def start_dev(processes, release, folder, *flags, **options):
    router = Router(
        processes,
        "--python",
        release.python,
        *flags,
        dev=folder,
        binary=release.binary,
        config=CONFIG,
        token=TOKEN,
        **options,
    )
    router.wait_until_healthy("shop.price")
    return router


def served_version(processes, release, folder):
    router = start_dev(processes, release, folder)
    version = router.call("shop.price", {"item": "tea"})["meta"]["version"]
    assert router.process.stop() == 0
    return version


def test_the_lock_gives_the_same_versions_to_either_release(processes, old, new, folder):
    code = folder / "shop.py"
    lock = folder / "skills.lock"
    assert served_version(processes, old, folder) == "1.0.0"
    replace_in_file(code, "count: int = 1", "count: int = 1, gift: bool = False")
    assert served_version(processes, old, folder) == "1.1.0"
    written_by_old = lock.read_text()

    new.run("lock", folder, "--check")
    replace_in_file(code, ", gift: bool = False", "")
    new.run("lock", folder)
    assert served_version(processes, new, folder) == "1.0.0"
    assert versions_in(lock.read_text()) == versions_in(written_by_old)

    replace_in_file(code, "count: int = 1", "count: float = 1")
    new.run("lock", folder)
    assert served_version(processes, new, folder) == "2.0.0"
    assert served_version(processes, old, folder) == "2.0.0"


def versions_in(lock):
    return {skill: entry["versions"] for skill, entry in json.loads(lock)["skills"].items()}


def test_every_line_of_a_call_log_is_read(processes, old, new, folder):
    router = start_dev(processes, old, folder, log_calls=True)
    replies = [
        router.call("shop.price", {"item": "tea", "count": "2"}, headers={"x-session-id": "chat-1"}),
        router.call("shop.price", {"item": "coffee"}),
        router.call("shop.price", {"item": "cocoa"}),
        router.call("shop.price", {"item": 7}),
        router.call("shop.prize"),
        router.call("shop.buy", {"order": "A1"}, headers={"idempotency-key": "A1"}),
        router.call("shop.buy", {"order": "A1"}, headers={"idempotency-key": "A1"}),
    ]
    assert router.process.stop() == 0
    log = router.call_log
    lines = json_lines(log)
    assert len(lines) == len(replies)

    clusters = new.json("failures", log, status=1)["details"]["clusters"]
    counts = {cluster["error"]: cluster["count"] for cluster in clusters}
    assert counts == {"unknown_item": 2, "invalid_parameters": 1, "skill_not_found": 1}
    scenario = folder / "mined.scenario.json"
    new.run("failures", log, "--to-scenario", 1, "--out", scenario, status=None)
    assert "unknown_item" in scenario.read_text()

    router = start_dev(processes, new, folder, "--call-log", log)
    assert router.get_json("/v1/calls")["calls"] == lines[::-1]
    router.call("shop.price", {"item": "milk"})
    until(lambda: len(json_lines(log)) > len(lines), "the new router to add to the log")
    clusters = old.json("failures", log, status=1)["details"]["clusters"]
    assert sum(cluster["count"] for cluster in clusters) == sum(counts.values()) + 1


def test_an_archive_is_checked_read_and_added_to(old, new, folder, tmp_path):
    old.run("test", folder, "--report", "test.json", cwd=tmp_path)
    old.run("contract", "archive", "--report", "test.json", cwd=tmp_path)
    index = tmp_path / "contracts/index.jsonl"
    entries = json_lines(index)
    assert "shop.price/v1.0.0.json" in [entry["file"] for entry in entries]

    new.run("contract", "archive", "--check", cwd=tmp_path)
    new.run("test", folder, "--report", "again.json", cwd=tmp_path)
    new.run("contract", "archive", "--report", "again.json", cwd=tmp_path)
    assert json_lines(index) == entries

    replace_in_file(folder / "buy.contract.yaml", "version: 1.0.0", "version: 1.0.1")
    assert new.json("contract", "diff", folder / "buy.contract.yaml", cwd=tmp_path)["changes"] == []
    new.run("contract", "archive", folder / "buy.contract.yaml", cwd=tmp_path)
    assert len(json_lines(index)) == len(entries) + 1
    old.run("contract", "archive", "--check", cwd=tmp_path)


def test_reports_pass_the_gate_and_are_archived_whole(processes, old, new, folder, tmp_path):
    chaos = ["chaos", folder, "--skill", "shop.price", "--fault", "delay", "--delay-ms", 10, "--duration", "2s"]
    old.run("test", folder, "--skill", "shop.price", "--report", "test.json", cwd=tmp_path)
    old.run(*chaos, "--report", "chaos.json", cwd=tmp_path)
    reports = ["--report", "test.json", "--report", "chaos.json"]

    old.run("contract", "archive", *reports, "--archive", "by-old", cwd=tmp_path)
    router = Router(processes)
    new.run("contract", "publish", *reports, "--archive", "by-new", "--router", router.url, cwd=tmp_path)
    assert router.instances("shop.price") == {"1.0.0": 0}

    by_old = json.loads((tmp_path / "by-old/shop.price/v1.0.0.json").read_text())
    by_new = json.loads((tmp_path / "by-new/shop.price/v1.0.0.json").read_text())
    assert [report["tool"] for report in by_new["reports"]] == ["test", "chaos"]
    assert by_new | {"archived_at": None} == by_old | {"archived_at": None}


def test_a_failed_report_still_closes_the_gate(processes, old, new, folder, tmp_path):
    replace_in_file(folder / "shop.scenario.yaml", "euros: 7", "euros: 8")
    old.run("test", folder, "--skill", "shop.price", "--report", "test.json", cwd=tmp_path, status=1)
    router = Router(processes)
    refusal = new.run("contract", "publish", "--report", "test.json", "--router", router.url, cwd=tmp_path, status=1)
    assert "did not pass" in refusal.stderr
    assert router.instances("shop.price") == {}


def test_a_report_of_eval_serves_as_a_baseline(old, new, folder, tmp_path):
    baseline = tmp_path / "eval.json"
    old.run("eval", folder, "--report", baseline)
    assert new.json("eval", folder, "--baseline", baseline)["details"]["regressions"] == []

    replace_in_file(folder / "buy.contract.yaml", "Charges for an order", "Pays the price of this item")
    replace_in_file(folder / "shop.py", "The price of an item.", "Looks a thing up.")
    report = new.json("eval", folder, "--baseline", baseline, status=1)
    assert len(report["details"]["regressions"]) == 1
