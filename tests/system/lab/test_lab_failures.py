"""`skillway failures`, on the log of a real router and on logs with chosen times."""

import json
import shutil
from datetime import datetime, timedelta, timezone
from urllib.parse import quote
from xml.etree import ElementTree

import pytest

from harness.cli import run_skillway, skillway_json
from harness.files import replace_in_file, write_files
from harness.waiting import until
from lab_support import assert_check, report_of, serve_folder

SKILLS = '''
    import datetime
    from typing import Annotated
    from pydantic import Field
    from skillway import skill

    @skill(effect="read", retry_policy={"max_attempts": 1})
    def split_bill(total: int, guests: int, email: str, password: str,
                   card: Annotated[str, Field(json_schema_extra={"x-sensitive": True})]) -> float:
        """Splits a bill."""
        if guests == 0:
            raise RuntimeError(f"cannot split {total} for {email}")
        return total / max(guests, 1)

    @skill(effect="read")
    def book_table(day: datetime.date) -> bool:
        """Books a table."""
        return True

    @skill(effect="read")
    def show_menu() -> str:
        """Shows the dishes on the menu."""
        return "soup"

    @skill(effect="read", fallback=[{"value": 0}], retry_policy={"max_attempts": 1})
    def queue_length() -> int:
        raise RuntimeError("the door sensor is off")
'''
PRIVATE = {"email": "guest@mail.test", "password": "open-sesame", "card": "four-one-one-one"}


@pytest.fixture(scope="module")
def field(module_processes):
    """A folder whose calls.log has three causes mixed with good calls, and the id of one failed call."""
    folder = write_files(module_processes.folder, {"skills.py": SKILLS})
    log = folder / "calls.log"
    config = folder / "router.toml"
    config.write_text('[skills."*"]\nbreaker.consecutive_faults = 1000\n')
    router = serve_folder(module_processes, folder, "--call-log", log, "--config", config, skills=4)

    def call(skill, arguments, intent="", session=None):
        headers = {"x-skill-intent": quote(intent)}
        if session:
            headers["x-session-id"] = session
        return router.call(skill, arguments, headers=headers)

    for turn in range(6):
        assert call("book_table", {"day": "2027-01-05"})["ok"]
        failed = call("split_bill", {"total": 100 + turn, "guests": 0} | PRIVATE)
        if turn < 5:
            call("book_table", {"day": f"in {turn} days"}, "Book a table for guest@mail.test soon")
        if turn < 4:
            wrong = call("book_table", {"day": "2027-01-05"}, "Which dishes are on the menu?")
            router.post("/v1/feedback", {"call_id": wrong["meta"]["call_id"], "right_skill": False})
    until(lambda: log.read_text().count("\n") == 25)
    shutil.copy(log, folder / "three.log")

    for turn in range(2):
        call("queue_length", {})
        call("order_taxi", {}, "Get me a taxi")
        call("book_table", {"dish": "soup"}, session=f"s{turn}")
        call("show_menu", {}, session=f"s{turn}")
    until(lambda: log.read_text().count("\n") == 33)
    router.process.kill_and_wait()
    return folder, failed["meta"]["call_id"]


def ranked(report):
    return [(it["skill"], it["error"], it["cause"], it["count"]) for it in report["details"]["clusters"]]


def test_three_mixed_causes_are_told_apart(field, tmp_path):
    report = report_of("failures", field[0] / "three.log", "--junit", tmp_path / "junit.xml", status=1)
    assert ranked(report) == [
        ("default.split_bill", "execution_failed", "skill_fault", 6),
        ("default.book_table", "invalid_parameters", "wrong_arguments", 5),
        ("default.book_table", "wrong_skill", "wrong_skill", 4),
    ]
    first = report["details"]["clusters"][0]
    assert first["pattern"].endswith("cannot split * for *") and first["example"]["call_id"] == field[1]
    assert ElementTree.parse(tmp_path / "junit.xml").getroot().get("failures") == "3"
    shown = run_skillway("failures", field[0] / "three.log", "--top", "1", status=1).stdout
    assert "the skill's own fault" in shown and field[1] in shown and "book_table" not in shown


def test_a_missing_skill_and_one_that_the_session_turned_from_are_wrong_skills(field):
    clusters = ranked(report_of("failures", field[0] / "calls.log", status=1))
    assert ("order_taxi", "skill_not_found", "wrong_skill", 2) in clusters
    assert ("default.book_table", "invalid_parameters", "wrong_skill", 2) in clusters


def test_a_fault_that_a_fallback_hid_is_found(field):
    clusters = ranked(report_of("failures", field[0] / "calls.log", status=1))
    assert [it[2:] for it in clusters if it[0] == "default.queue_length"] == [("skill_fault", 2)]


def test_a_fault_becomes_a_redacted_scenario_that_fails_until_mended(field, tmp_path):
    command = ["failures", field[0] / "three.log", "--to-scenario"]
    scenario = tmp_path / "a.scenario.json"
    run_skillway(*command, "1", "--out", scenario)
    assert not any(value in scenario.read_text() for value in PRIVATE.values())
    (by_rank,) = json.loads(scenario.read_text())["scenarios"]
    (by_call,) = json.loads(run_skillway(*command, field[1]).stdout)["scenarios"]
    assert by_rank["arguments"] == by_call["arguments"] and by_rank["arguments"]["total"] == 105
    assert "a.scenario.json" in run_skillway(*command, "2", "--out", scenario, status=2).stderr

    test = ["test", write_files(tmp_path, {"skills.py": SKILLS}), "--skill", "split_bill"]
    assert_check(report_of(*test, status=1).check(by_rank["name"]), "failed", "cannot split 105")
    replace_in_file(tmp_path / "skills.py", "guests == 0", "guests < 0")
    assert_check(report_of(*test).check(by_rank["name"]), "passed")


def test_a_models_mistakes_become_selection_cases_that_eval_runs(field, tmp_path):
    for rank in "23":
        run_skillway(
            "failures", field[0] / "three.log", "--to-scenario", rank, "--out", tmp_path / f"{rank}.scenario.json"
        )
    wrong_arguments, wrong_skill = (json.loads((tmp_path / f"{rank}.scenario.json").read_text()) for rank in "23")
    assert wrong_arguments["scenarios"][0]["expect"] == {"error": "invalid_parameters"}
    assert wrong_arguments["selection"] == [{"say": "Book a table for user@example.com soon", "past_failure": True}]
    assert wrong_skill["selection"][0]["expect"] == {"not_skill": "default.book_table"}
    cases = report_of("eval", write_files(tmp_path, {"skills.py": SKILLS}))["details"]["cases"]
    assert [case["got"] for case in cases] == ["default.book_table", "default.show_menu"]


def line(hours_ago, skill, error=None):
    time = (datetime.now(timezone.utc) - timedelta(hours=hours_ago)).isoformat()
    return json.dumps({"format": 1, "time": time, "skill": skill, "ok": not error, "error": error}) + "\n"


def test_trends_are_of_the_time_asked_for_across_rotated_files(tmp_path):
    counts = {"new": (0, 9), "rising": (2, 12), "steady": (6, 6), "falling": (12, 2), "gone": (9, 0)}
    early, late = (
        "".join(line(hours, trend, "timeout") * pair[half] for trend, pair in counts.items())
        for half, hours in enumerate([70, 1])
    )
    write_files(tmp_path, {"calls.log.2": line(80, "ancient", "timeout"), "calls.log.1": early, "calls.log": late})
    clusters = report_of("failures", tmp_path / "calls.log", "--since", "72h", status=1)["details"]["clusters"]
    assert {it["skill"]: (it["trend"], it["count"]) for it in clusters} == {k: (k, sum(v)) for k, v in counts.items()}


def test_only_the_top_ten_are_shown_and_damaged_lines_are_counted():
    lines = [line(1, f"skill{size}", "timeout") * size for size in range(1, 13)]
    lines[5:5] = ['{"format": 1, "time": "20\n', "x" * (2 << 20) + "\n"]
    details = skillway_json("failures", "-", input="".join(lines), status=None)["details"]
    assert [it["count"] for it in details["clusters"]] == list(range(12, 2, -1))
    assert (details["failures"], details["unreadable_lines"]) == (78, 2)


def test_a_log_without_failures_passes_and_another_kind_of_file_is_refused(tmp_path):
    write_files(tmp_path, {"good.log": line(1, "fine"), "other.log": "GET / 200\n"})
    assert report_of("failures", tmp_path / "good.log")["details"]["calls"] == 1
    assert "not a call log" in run_skillway("failures", tmp_path / "other.log", status=2).stderr
