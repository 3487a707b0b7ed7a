"""Scenarios with several calls in a row, and with stubs in place of skills and HTTP endpoints."""

import pytest

from harness.cli import run_skillway
from harness.files import write_files
from harness.ports import free_address
from lab_support import assert_check, report_of

SKILLS = """
    from skillway import skill

    def reach_backend(name):
        with open("backend.txt", "a") as backend:
            backend.write(name + "\\n")

    @skill(effect="read")
    def find(name: str) -> dict:
        return {"id": 2**70 + 1, "name": name}

    @skill(effect="read")
    def show(id: int) -> str:
        return str(id)

    @skill(idempotency={"key": "$.input.order"})
    def refund(order: str) -> str:
        reach_backend("refund")
        return "real"

    @skill
    def book(order: str) -> str:
        reach_backend("book")
        return "real"

    @skill(effect="idempotent")
    def cancel(order: str) -> None:
        reach_backend("cancel")

    @skill(effect="read", timeout_ms=300, fallback=[{"value": 7}])
    def stock() -> int:
        reach_backend("stock")
        return 1

    @skill(approval={"when": "input.amount > 200", "scope": "pay:approve"})
    def pay(amount: int) -> int:
        return amount

    @skill(effect="read", internal=True)
    def inner() -> int:
        return 1

    @skill(effect="read")
    def without_a_scenario() -> None:
        reach_backend("without_a_scenario")
"""
ORDER = {"order": "$.input.order"}
TAKE_BACK = {
    "name": "take_back",
    "version": "1.0.0",
    "flow": {
        "steps": [
            {"id": "book", "skill": "book", "arguments": ORDER, "undo": {"skill": "cancel", "arguments": ORDER}},
            {"id": "pay", "skill": "bank.pay", "arguments": ORDER},
        ]
    },
}
RATE = {
    "name": "rate",
    "version": "1.0.0",
    "effect": "read",
    "input_schema": {"properties": {"base": {"type": "string"}, "day": {"type": "string"}}},
    "endpoints": [
        {"url": f"http://{free_address()}/rates/{{base}}", "headers": {"X-Key": "${UNSET_KEY}"}},
        {"url": "${UNSET_URL}/latest", "result": {"rate": "$.result.value"}},
    ],
}
A1 = {"order": "A1"}
FIND = {"id": "find", "skill": "find", "arguments": {"name": "Ana"}}


def show(path, **expect):
    return {"skill": "show", "arguments": {"id": path}, "expect": expect}


def pay(amount, approval, **expect):
    return {"steps": [{"skill": "pay", "arguments": {"amount": amount}, "approval": approval, "expect": expect}]}


def stock_falls_back(**answer):
    return {"skill": "stock", "stubs": [{"skill": "stock", "answer": answer}], "expect": {"path": "fallback"}}


def rate_fails_over(**answer):
    stubs = [
        {"skill": "rate", "endpoint": 1, "answer": answer},
        {"skill": "rate", "endpoint": 2, "answer": {"body": {"value": 2}}, "expect": {"calls": 1}},
    ]
    return {"skill": "rate", "arguments": {"base": "EUR"}, "stubs": stubs, "expect": {"result": {"rate": 2}}}


def refund_twice(calls):
    return {
        "skill": "refund",
        "stubs": [{"skill": "refund", "answers": [{"result": "one"}, {"result": "two"}], "expect": {"calls": calls}}],
        "steps": [
            {"id": "first", "arguments": A1, "expect": {"result": "one"}},
            {"arguments": A1, "expect": {"result": "$.steps.first", "reply": {"meta": {"replayed": True}}}},
        ],
    }


# By name: the scenario, and the words of its failure, or None if it must pass.
SCENARIOS = {
    "a long integer passes between steps": ({"steps": [FIND, show("$.steps.find.id", result=str(2**70 + 1))]}, None),
    "an expression reads a step": ({"steps": [FIND, show({"$expr": "size(steps.find.name)"}, result="3")]}, None),
    "a path that matches nothing": ({"steps": [FIND, show("$.steps.find.di")]}, 'step 2: "$.steps.find.di" matches'),
    "a step that misses": ({"steps": [FIND | {"expect": {"result": {"name": "Bo"}}}]}, "step find: result.name"),
    "a repeated write runs once": (refund_twice(calls=1), None),
    "a stub counts its calls": (refund_twice(calls=2), "got 1 calls, not 2"),
    "a given key holds": (
        {
            "skill": "book",
            "stubs": [{"skill": "book", "answer": {"result": "stub"}, "expect": {"calls": 1}}],
            "steps": [{"arguments": A1, "idempotency_key": "k"}] * 2,
        },
        None,
    ),
    "a flow undoes its step": (
        {
            "skill": "take_back",
            "arguments": A1,
            "stubs": [
                {"skill": "book", "answer": {"result": "booked"}},
                {"skill": "bank.pay", "effect": "write", "answer": {"error": "card_expired"}},
                {"skill": "cancel", "answer": {"result": None}, "expect": {"calls": 1, "received": A1}},
            ],
            "expect": {"ok": False},
        },
        None,
    ),
    "an approved call": (pay(900, "approve", result=900), None),
    "a denied call": (pay(900, "deny", error="call_denied"), None),
    "an approval that is not asked for": (pay(5, "approve"), "it did not wait for an approval"),
    "one skill under two names": (
        {"skill": "stock", "stubs": [{"skill": it, "answer": {"result": 1}} for it in ["stock", "default.stock"]]},
        "another stub already stands in for it",
    ),
    "a misspelt skill from elsewhere": (
        {"steps": [FIND], "stubs": [{"skill": "bank.pya", "effect": "write", "answer": {"result": 1}}]},
        "got no call; check its name",
    ),
    "a skill that is down": (stock_falls_back(fail="down"), None),
    "a skill that breaks": (stock_falls_back(fail="fault"), None),
    "a skill that hangs": (stock_falls_back(fail="hang"), None),
    "a misspelt stub": (
        {"skill": "stock", "stubs": [{"skill": "stokc", "answer": {"result": 1}}]},
        "the folder has no such skill",
    ),
    "an endpoint gets the request": (
        {
            "skill": "rate",
            "arguments": {"base": "EUR", "day": "today"},
            "stubs": [
                {
                    "skill": "rate",
                    "endpoint": 1,
                    "answer": {"body": {"rate": 1}},
                    "expect": {"received": {"method": "GET", "path": "/rates/EUR", "query": {"day": "today"}}},
                }
            ],
            "expect": {"result": {"rate": 1}},
        },
        None,
    ),
    "an endpoint that is down": (rate_fails_over(fail="down"), None),
    "an endpoint that breaks": (rate_fails_over(fail="fault"), None),
    "an endpoint that answers 503": (rate_fails_over(status=503), None),
    "an endpoint that it lacks": (
        {"skill": "rate", "stubs": [{"skill": "rate", "endpoint": 3, "answer": {}}]},
        "its endpoints are 1 to 2",
    ),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    scenarios = [{"name": name, **scenario} for name, (scenario, _) in SCENARIOS.items()]
    files = {
        "skills.py": SKILLS,
        "take_back.contract.json": TAKE_BACK,
        "rate.contract.json": RATE,
        "all.scenario.json": {"scenarios": scenarios},
    }
    return write_files(tmp_path_factory.mktemp("stubs"), files)


@pytest.fixture(scope="module")
def report(folder):
    return report_of("test", folder, status=1)


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_scenario_gets_its_verdict(report, name):
    _, failure = SCENARIOS[name]
    assert_check(report.check(name), "failed" if failure else "passed", failure or "")


def test_nothing_else_fails_and_no_stubbed_skill_reaches_its_backend(report, folder):
    assert sorted(name for _, name in report.failed()) == sorted(name for name, it in SCENARIOS.items() if it[1])
    assert not (folder / "backend.txt").exists()


@pytest.mark.parametrize(
    ("scenario", "words"),
    [
        ({"steps": [FIND, FIND]}, "steps[1]: an earlier step has that id"),
        ({"steps": [FIND], "arguments": {}}, "beside steps there can be no arguments"),
        ({"stubs": [{"skill": "a"}]}, "it needs either answer or answers"),
        ({"stubs": [{"skill": "a", "answer": {"status": 500}}]}, "give its number under endpoint"),
        ({"stubs": [{"skill": "a", "answer": {"result": 1}}] * 2}, "another stub already stands in for it"),
    ],
)
def test_an_unsound_scenario_is_refused_with_its_file(tmp_path, scenario, words):
    write_files(tmp_path, {"a.scenario.json": {"skill": "find", "scenarios": [{"name": "unsound", **scenario}]}})
    error = run_skillway("test", tmp_path, status=2).stderr
    assert "a.scenario.json" in error and words in error, error
