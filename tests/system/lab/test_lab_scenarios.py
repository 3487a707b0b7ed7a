"""`skillway test`: what a scenario can expect, and how it is reported."""

import itertools
import json
from xml.etree import ElementTree

import pytest

from harness.cli import run_skillway
from harness.files import replace_in_file, write_files
from lab_support import assert_check, report_of

SKILLS = """
    import itertools
    from typing import Any
    from skillway import SkillError, skill

    turns = itertools.count(1)

    @skill(effect="read")
    def echo(value: Any) -> Any:
        return value

    @skill(effect="read")
    def right_three_times_in_four() -> bool:
        return next(turns) % 4 != 0

    @skill(effect="read", errors={"closed": {"hint": "Wait."}})
    def refuse() -> int:
        raise SkillError("closed", "the shop is shut")

    @skill(effect="read", fallback=[{"value": 1}])
    def covered() -> int:
        raise RuntimeError("down")

    @skill(effect="read", injected=["tenant"], permissions={"scopes": ["books:read"]})
    def whose(tenant: str) -> str:
        return tenant
"""
CHECKER = """
    import json, sys
    reply = json.load(sys.stdin)
    assert reply["arguments"]["value"] == reply["result"] and reply["meta"]["path"] == "healthy"
    if reply["result"] % 2:
        print("looking")
        sys.exit(f"{reply['result']} is odd")
"""


def echo(value, **expect):
    return {"arguments": {"value": value}, "expect": expect}


ROWS = {"rows": [{"id": 1, "at": "noon"}]}
OTHER_ROWS = {"rows": [{"id": 1, "at": "dusk"}]}
SAMPLE = {"value": {"$sample": "text"}}
FLAKY = {"skill": "right_three_times_in_four", "repeat": 8, "expect": {"result": True}}
# By name: the scenario, and the words of its failure, or None if it must pass.
SCENARIOS = {
    "result may be a part": (echo({"a": 1, "b": 2}, result={"a": 1}), None),
    "result misses a key": (echo({"b": 2}, result={"a": 1}), "result.a is missing"),
    "a list must be whole": (echo([1, 2], result=[1, 2, 3]), "has 2 items, not 3"),
    "null is null": (echo(None, result=None), None),
    "null is not anything": (echo(5, result=None), "is 5, not null"),
    "one equals one point zero": (echo(1.0, result=1), None),
    "large integers keep their digits": (echo(2**60 + 1, result=2**60), str(2**60 + 1)),
    "at the edge of a tolerance": (echo(1.1, result=1, tolerance=0.1), None),
    "past a tolerance": (echo(1.11, result=1, tolerance=0.1), "is 1.11, not 1"),
    "within a percentage": (echo([-202], result=[-200], tolerance="1%"), None),
    "past a percentage": (echo([203], result=[200], tolerance="1%"), "result[0] is 203"),
    "golden is equal": (echo(ROWS, golden="rows.json"), None),
    "golden allows no more": (echo(ROWS | {"more": 1}, golden="rows.json"), "result.more is not expected"),
    "golden differs": (echo(OTHER_ROWS, golden="rows.json"), "result.rows[0].at"),
    "a difference is ignored": (echo(OTHER_ROWS, golden="rows.json", ignore=["rows[].at"]), None),
    "contains": (echo("a long text", contains="long"), None),
    "does not contain": (echo("a text", contains="long"), "does not contain"),
    "the checker agrees": (echo(2, check=["python3", "even.py"]), None),
    "the checker objects": (echo(3, check=["python3", "even.py"]), "the checker said: 3 is odd"),
    "the checker is not there": (echo(2, check=["./absent"]), "cannot run the checker"),
    "no time at all": (echo(1, max_ms=0), "may take 0"),
    "a file as text": (echo({"$file": "good/a.txt"}, result="one"), None),
    "a file as base64": (echo({"$file": "good/a.txt", "as": "base64"}, result="b25l"), None),
    "a file as JSON": (echo({"$file": "rows.json", "as": "json"}, result=ROWS), None),
    "a file as a path": (echo({"$file": "rows.json", "as": "path"}, contains="/rows.json"), None),
    "samples meet their goldens": ({"samples": "good", "arguments": SAMPLE}, None),
    "one sample does not": ({"samples": "bad", "arguments": SAMPLE}, "1 of 2 passed (50%); b.txt: "),
    "cases share an expectation": (
        {"expect": {"contains": "x"}, "cases": [echo("x"), echo("y"), {"arguments": {}, "expect": {"ok": False}}]},
        "2 of 3 passed (66%); case 2: ",
    ),
    "the pass rate is met": (FLAKY | {"pass_rate": "75%"}, None),
    "the pass rate is missed": (FLAKY | {"pass_rate": 0.8}, "6 of 8 passed (75%), and 80% must"),
    "the expected error": ({"skill": "refuse", "expect": {"error": "closed", "contains": "shut"}}, None),
    "another error": ({"skill": "refuse", "expect": {"error": "sold_out"}}, "it gave closed"),
    "an error unlooked for": ({"skill": "refuse"}, "it gave closed"),
    "no error": (echo(1, error="closed"), "it succeeded"),
    "a fallback hides a fault": ({"skill": "covered", "expect": {"result": 1}}, "a fallback answered"),
    "a fallback is asked for": ({"skill": "covered", "expect": {"result": 1, "path": "fallback"}}, None),
    "the caller is as described": ({"skill": "whose", "expect": {"result": "north"}}, None),
    "no such skill": ({"skill": "ecko"}, "ecko"),
    "no such version": (echo(1) | {"version": "9.0.0"}, "9.0.0"),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    scenarios = [{"name": name} | scenario for name, (scenario, _) in SCENARIOS.items()]
    caller = {"scopes": ["books:read"], "inject": {"tenant": "north"}}
    files = {"skills.py": SKILLS, "even.py": CHECKER, "rows.json": ROWS}
    files["all.scenario.json"] = {"skill": "echo", "caller": caller, "scenarios": scenarios}
    for place, (name, text) in itertools.product(["good", "bad"], [("a", "one"), ("b", "two")]):
        files |= {f"{place}/{name}.txt": text, f"{place}/{name}.golden.json": json.dumps(text)}
    return write_files(tmp_path_factory.mktemp("scenarios"), files | {"bad/b.txt": "three"})


@pytest.fixture(scope="module")
def report(folder):
    return report_of("test", folder, "--report", folder / "report.json", "--junit", folder / "junit.xml", status=1)


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_scenario_comes_out_as_it_should(report, name):
    words = SCENARIOS[name][1]
    assert_check(report.check(name), "failed" if words else "passed", words or "")


def test_the_report_gives_each_pass_rate(report):
    assert report.check("the pass rate is met")["rate"] == {"passed": 6, "runs": 8, "required": 0.75}


def test_json_and_junit_files_hold_the_same_checks(folder, report):
    assert json.loads((folder / "report.json").read_text()) == report
    outcomes = {None: "passed", "failure": "failed", "skipped": "unchecked"}
    cases = ElementTree.parse(folder / "junit.xml").iter("testcase")
    seen = [(case.get("name"), outcomes[next((part.tag for part in case), None)]) for case in cases]
    assert seen == [(check["name"], check["outcome"]) for check in report.checks()]
    assert {outcome for _, outcome in seen} == set(outcomes.values())


def test_a_created_skill_passes_until_its_code_raises(tmp_path):
    run_skillway("create", "--name", "get_user", "--input", "user_id: str", "--output", "dict", cwd=tmp_path)
    assert "answers a typical call" in run_skillway("test", cwd=tmp_path).stdout
    replace_in_file(tmp_path / "get_user.py", 'return {"user_id": user_id}', 'raise ValueError("no database")')
    assert "no database" in run_skillway("test", cwd=tmp_path, status=1).stdout


def test_a_result_that_fits_its_schema_but_is_wrong_fails_until_mended(tmp_path):
    code = """
        from skillway import skill

        @skill(effect="read")
        def to_celsius(fahrenheit: float) -> float:
            return fahrenheit - 32 * 5 / 9
    """
    scenario = """
        skill: to_celsius
        scenarios:
          - {name: boiling, arguments: {fahrenheit: 212}, expect: {result: 100, tolerance: 0.01}}
    """
    write_files(tmp_path, {"heat.py": code, "heat.scenario.yaml": scenario})
    wrong = report_of("test", tmp_path, status=1)
    assert wrong.failed() == [("semantic", "boiling")]
    assert_check(wrong.check("output_schema"), "passed")
    replace_in_file(tmp_path / "heat.py", "fahrenheit - 32", "(fahrenheit - 32)")
    assert_check(report_of("test", tmp_path).check("boiling"), "passed")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("format: 2", "format 1"),
        ("scenarios: [{name: a, skill: s, expect: {reslt: 1}}]", "reslt"),
        ("scenarios: [{name: a}]", "names no skill"),
        ("scenarios: [{name: a, skill: s, pass_rate: 90}]", "pass_rate"),
        ("scenarios: [{name: a, skill: s, repeat: 0}]", "1 to 10000 runs"),
        ("scenarios: [{name: a, skill: s, expect: {tolerance: -1}}]", "tolerance"),
        ("scenarios: [{name: a, skill: s, expect: {error: e, result: 1}}]", "both an error and a result"),
        ("scenarios: [{name: a, skill: s, expect: {golden: absent.json}}]", "absent.json"),
        ("scenarios: [{name: a, skill: s, arguments: {a: {$sample: text}}}]", "needs samples"),
        ("selection: [{say: hi, expect: {skill: s, no_call: true}}]", "selection[0]"),
        ("scenarios: [", "line"),
    ],
)
def test_an_unsound_file_is_refused_with_its_name_and_the_cause(tmp_path, text, words):
    said = run_skillway("test", write_files(tmp_path, {"bad.scenario.yaml": text}), status=2).stderr
    assert "bad.scenario.yaml" in said and words in said
