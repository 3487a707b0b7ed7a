"""A run passes only on what it has really checked."""

import pytest

from harness.cli import run_skillway
from harness.files import write_files
from lab_support import assert_check, report_of

SHORT_CHAOS = ["--fault", "disk", "--duration", "2s", "--workers", "1"]
GREET = """
    from skillway import skill

    @skill(version="1.0.0", effect="read")
    def greet() -> str:
        return "hello"
"""
GREETS = {"name": "greets", "skill": "greet", "expect": {"result": "hello"}}

# It takes its memory as it loads, so no allocation fails once the limit is set.
HOARD = """
    from skillway import skill

    TABLE = b"x" * (200 << 20)

    @skill(effect="read")
    def hoard() -> int:
        return len(TABLE)
"""


def test_a_skill_that_already_holds_more_than_the_memory_limit_fails(tmp_path):
    flags = ["--fault", "memory", "--memory-mb", "128", "--duration", "2s", "--workers", "1"]
    report = report_of("chaos", write_files(tmp_path, {"hoard.py": HOARD}), *flags, status=1)
    assert_check(report.check("memory", kind="memory"), "failed", "over the limit of 128 MB")
    assert report.check("availability", kind="calm")["outcome"] != "failed"


def slow_skill(seconds, p95_ms):
    return f"""
        import asyncio
        from skillway import skill

        @skill(effect="read", qos={{"p95_latency_ms": {p95_ms}}})
        async def ponder() -> int:
            await asyncio.sleep({seconds})
            return 42
    """


def test_a_slow_skill_whose_promise_leaves_no_room_for_the_delay_fails(tmp_path):
    folder = write_files(tmp_path, {"ponder.py": slow_skill(seconds=1, p95_ms=1300)})
    flags = ["--fault", "delay", "--delay-ms", "500", "--duration", "4s", "--workers", "1"]
    report = report_of("chaos", folder, *flags, status=1)
    assert_check(report.check("p95_latency_ms", kind="delay"), "failed")


def test_calls_that_outlast_a_fault_cannot_show_that_a_promise_holds(tmp_path):
    folder = write_files(tmp_path, {"ponder.py": slow_skill(seconds=1.5, p95_ms=60_000)})
    flags = ["--fault", "delay", "--delay-ms", "500", "--duration", "2s", "--workers", "1"]
    report = report_of("chaos", folder, *flags, status=2)
    check = report.check("p95_latency_ms", kind="delay")
    assert_check(check, "unchecked", "not enough calls to say")
    assert check["too_few_calls"]


def test_a_skill_that_promises_nothing_must_still_answer_half_of_its_calls(tmp_path):
    code = """
        import itertools
        from skillway import skill

        turns = itertools.count()

        @skill(effect="write")
        def fickle() -> int:
            if next(turns) % 10:
                raise RuntimeError("not now")
            return 1
    """
    files = {"fickle.py": code, "fickle.scenario.json": {"scenarios": [{"name": "answers", "skill": "fickle"}]}}
    report = report_of("chaos", write_files(tmp_path, files), *SHORT_CHAOS, status=1)
    for phase in ["calm", "disk"]:
        assert_check(report.check("availability", kind=phase), "failed", "half must be")


@pytest.mark.parametrize(
    "command",
    [["test"], ["test", "--skill", "greet"], ["chaos", "--skill", "greet", *SHORT_CHAOS]],
    ids=["test", "test of one skill", "chaos of one skill"],
)
def test_a_scenario_for_an_unknown_skill_fails_the_run(tmp_path, command):
    scenarios = [GREETS, {"name": "is misspelt", "skill": "greeet"}]
    folder = write_files(tmp_path, {"greet.py": GREET, "greet.scenario.json": {"scenarios": scenarios}})
    report = report_of(*command, folder, status=1)
    assert report.failed() == [("semantic", "is misspelt")]
    assert_check(report.check("is misspelt", subject="setup"), "failed", "greeet")


@pytest.mark.parametrize(
    ("command", "words"),
    [(["test"], "nothing was checked"), (["chaos", *SHORT_CHAOS], "no skill has a scenario")],
    ids=["test", "chaos"],
)
def test_a_run_with_no_call_to_make_does_not_pass_and_leaves_no_report(tmp_path, command, words):
    # No call is made up for a write.
    write_files(tmp_path, {"greet.py": GREET.replace('"read"', '"write"')})
    assert words in run_skillway(*command, "--report", "report.json", cwd=tmp_path, status=2).stderr
    assert not (tmp_path / "report.json").exists()
