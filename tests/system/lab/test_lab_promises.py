"""`skillway test`: the contract's own promises, on a folder and on a running fleet."""

import json

import pytest

from harness.cli import run_skillway
from harness.files import write_files
from harness.router import Router
from lab_support import assert_check, report_of, serve_folder

SKILLS = """
    import itertools, time
    from typing import Any
    from skillway import SkillError, skill

    tags, stamps, turns = [], itertools.count(), itertools.count()

    @skill(effect="read")
    def list_tags() -> list[str]:
        return tags

    @skill(effect="idempotent")
    def append_tag(tag: str) -> bool:
        tags.append(tag)
        return True

    @skill(effect="idempotent")
    def set_tag(tag: str) -> bool:
        if tag not in tags:
            tags.append(tag)
        return True

    @skill(effect="idempotent")
    def stamp() -> int:
        return next(stamps)

    @skill(effect="idempotent", errors={"locked": {"hint": "Wait."}}, qos={"p95_latency_ms": 5},
           semantics=[{"promise": "It is polite."}, {"promise": "It is brief.", "scenario": "brevity"}])
    def untested() -> int:
        raise AssertionError("only a read is called with made-up arguments")

    @skill(effect="read", output_schema={"type": "integer"})
    def off_schema() -> Any:
        return "five"

    @skill(effect="read")
    def undeclared() -> int:
        raise SkillError("surprise", "no")

    @skill(effect="read", permissions={"scopes": ["vault:open"]})
    def guarded() -> int:
        return 1

    # Each figure is out of any machine's reach.
    @skill(effect="read", qos={"p95_latency_ms": 10, "max_memory_mb": 1, "max_cpu": 0.001})
    def heavy() -> int:
        time.sleep(0.05)
        return sum(range(500_000))

    @skill(effect="read", qos={"min_throughput_rps": 50})
    def sluggish() -> int:
        time.sleep(0.6)
        return 1

    @skill(effect="read", retry_policy={"max_attempts": 1}, qos={"availability": "99%", "max_error_rate": "1%"})
    def flaky() -> int:
        return 1 // (next(turns) % 2)

    # The pauses between retries would leave too few calls to judge by.
    @skill(effect="read", retry_policy={"max_attempts": 1}, fallback=[{"value": 1}],
           qos={"availability": "99%", "max_error_rate": "1%"})
    def propped_up() -> int:
        raise RuntimeError("down")

    @skill(effect="read", qos={"p95_latency_ms": 20_000, "availability": "99%", "max_error_rate": "1%",
                               "min_throughput_rps": 0.01, "max_memory_mb": 50_000, "max_cpu": 1000})
    def sound() -> int:
        return 1
"""
SCENARIOS = """
    scenarios:
      - {name: appends, skill: append_tag, arguments: {tag: a}, observe: {skill: list_tags}}
      - {name: sets, skill: set_tag, arguments: {tag: b}, observe: {skill: list_tags}}
      - {name: stamps, skill: stamp}
"""
QOS = ["p95_latency_ms", "availability", "max_error_rate", "min_throughput_rps", "max_memory_mb", "max_cpu"]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    files = {"skills.py": SKILLS, "all.scenario.yaml": SCENARIOS}
    files["broken.py"] = "import skillway, absent_module\n@skillway.skill()\ndef lost() -> int: ...\n"
    return report_of("test", write_files(tmp_path_factory.mktemp("promises"), files), "--load", "2s", status=1)


@pytest.mark.parametrize(
    ("skill", "promise", "outcome", "words"),
    [
        ("append_tag", "idempotent", "failed", "state has 3 items, not 2"),
        ("stamp", "idempotent", "failed", "result is 2, not 1"),
        ("set_tag", "idempotent", "passed", "answer and state"),
        ("off_schema", "output_schema", "failed", "integer"),
        ("undeclared", "errors.surprise", "failed", "does not declare"),
        ("heavy", "p95_latency_ms", "failed", "at most 10"),
        ("heavy", "max_memory_mb", "failed", "at most 1"),
        ("heavy", "max_cpu", "failed", "at most 0.001"),
        ("sluggish", "min_throughput_rps", "failed", "at least 50"),
        ("flaky", "availability", "failed", "at least 99"),
        ("flaky", "max_error_rate", "failed", "at most 1"),
        ("propped_up", "availability", "passed", "100"),
        ("propped_up", "max_error_rate", "failed", "100"),
        *[("sound", key, "unchecked", "not enough calls to say") for key in QOS],
        ("untested", "idempotent", "unchecked", "no scenario"),
        ("untested", "errors.locked", "unchecked", "no scenario"),
        ("untested", "p95_latency_ms", "unchecked", "no scenario"),
        ("untested", "It is polite.", "unchecked", "names no scenario"),
        ("untested", "It is brief.", "unchecked", "brevity"),
        ("setup", "default.guarded", "failed", "scopes"),
        ("setup", "loads", "failed", "absent_module"),
    ],
)
def test_a_promise_is_kept_broken_or_unchecked(report, skill, promise, outcome, words):
    assert_check(report.check(promise, skill), outcome, words)


def test_enough_calls_show_that_promises_hold(tmp_path):
    # A skill that promises so little throughput is sent one call a second.
    report = report_of("test", write_files(tmp_path, {"skills.py": SKILLS}), "--skill", "sound", "--load", "11s")
    for key in QOS:
        assert_check(report.check(key, "sound"), "passed", "is promised")


LEDGER = """
    from skillway import skill

    def note(word):
        with open("ledger.txt", "a") as ledger:
            print(word, file=ledger)
        return word

    @skill(version="1.0.0", effect="read", qos={"availability": "99%", "max_memory_mb": 1})
    def look() -> str:
        return "seen"

    @skill(version="1.0.0", effect="write", qos={"availability": "99%"})
    def pay() -> str:
        return note("pay")

    @skill(version="1.0.0", effect="idempotent")
    def mark() -> str:
        return note("mark")
"""
FLOW = {"name": "checkout", "version": "1.0.0", "flow": {"steps": [{"id": "a", "skill": "pay"}], "result": "$.steps.a"}}


@pytest.fixture
def ledger(tmp_path):
    scenarios = [{"name": f"{name} works", "skill": name} for name in ["look", "pay", "mark", "checkout"]]
    files = {"ledger.py": LEDGER, "checkout.contract.json": FLOW, "all.scenario.json": {"scenarios": scenarios}}
    return write_files(tmp_path / "ledger", files)


def test_a_running_fleet_gets_no_write_without_the_flag(processes, ledger):
    router = serve_folder(processes, ledger, skills=4)
    command = ["test", ledger, "--router", router.url, "--load", "200ms"]
    careful = report_of(*command)
    assert not (ledger / "ledger.txt").exists()
    assert_check(careful.check("look works"), "passed")
    assert_check(careful.check("max_memory_mb"), "unchecked")
    for name in ["pay works", "mark works", "checkout works", "idempotent"]:
        assert_check(careful.check(name), "unchecked", "--allow-writes")
    assert "--allow-writes" in run_skillway(*command, "--skill", "pay", status=2).stderr

    assert_check(report_of(*command, "--allow-writes").check("checkout works"), "passed")
    assert set((ledger / "ledger.txt").read_text().split()) == {"pay", "mark"}


def test_the_archive_and_the_gate_read_the_report(processes, ledger, tmp_path):
    router = Router(processes).url
    kept = tmp_path / "kept.json"
    missed = tmp_path / "missed.json"
    archive = tmp_path / "archive"
    report_of("test", ledger, "--skill", "look", "--load", "200ms", "--report", missed, status=1)
    refused = run_skillway("contract", "publish", "--report", missed, "--router", router, cwd=tmp_path, status=1)
    assert "look" in refused.stdout + refused.stderr

    report = report_of("test", ledger, "--skill", "pay", "--load", "200ms", "--report", kept)
    run_skillway("contract", "publish", "--report", kept, "--router", router, cwd=tmp_path)
    run_skillway("contract", "archive", "--report", kept, "--archive", archive, "--router", router, cwd=tmp_path)
    archived = "".join(file.read_text() for file in archive.rglob("*.json"))
    assert "pay works" in archived and json.dumps(report["subjects"][0]["baseline"]["p95_ms"]) in archived
