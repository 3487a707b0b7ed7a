"""Ordinary functions work as skills, or are refused with a line that says what to write."""

import shutil
from pathlib import Path

import pytest

from harness.router import Router

UUID = "12345678-1234-5678-1234-567812345678"
TREE = {"name": "a", "children": [{"name": "b", "children": []}]}
MOMENTS = {
    "day": "2026-01-02",
    "local": "2026-01-02T03:00:00",
    "exact": "2026-01-02T03:00:00Z",
    "plain": "2026-01-02T03:00:00+02:00",
    "wait": "PT1H",
}
NAMES = ["self", "schema", "model_config", "model_x", "_x", "func", "copy"]
# A skill, its arguments, and its result.
CALLS = [
    ("choices", {"a": None, "b": "2", "c": 1}, "(None, '2', 1, <Colour.RED: 'red'>)"),
    ("fields", {"a": 1, "b": 2, "from": "there"}, [1, 2, 4, [], "there", "here"]),
    ("fields", {"a": 1, "b": 2, "c": 3, "from": "x", "to": "y"}, [1, 2, 3, [], "x", "y"]),
    (
        "records",
        {"point": {"x": 1}, "span": [2, 3], "options": {"depth": 4}, "numbers": [5]},
        "(Point(x=1, y=0), Span(start=2, end=3), {'depth': 4}, [5])",
    ),
    ("members", {"paper": [210, 297], "card": {"colour": "red", "paper": [148, 210]}}, ["A4", "RED", "A5"]),
    ("secret_defaults", {}, 7),
    ("cached_search", {"words": "tea"}, "5 tea 7"),
    ("optional_generator", {}, [1, 2]),
    ("tree", {"root": TREE}, TREE),
    ("page", {"page": {"items": [{"x": 7}]}}, {"items": [7]}),
    ("pet", {"pet": {"kind": "dog", "tricks": 2}}, {"kind": "dog", "tricks": 2}),
    (
        "person",
        {"person": {"firstName": "Ana", "wakes": "06:15"}},
        {"firstName": "Ana", "wakes": "06:15:00", "initial": "A"},
    ),
    ("later", {"value": {"number": 1}}, 1),
    ("local", {"value": {"number": 1}}, {"number": 1}),
    ("scalars", {"price": "0.10", "key": UUID, "path": "a", "data": "x"}, ["0.20", UUID, "a/b", "X"]),
    ("clock", {"at": "09:30"}, "09:30:00"),
    ("clock", {"at": "09:30:15+02:00"}, "09:30:15+02:00"),
    ("moments", MOMENTS, list((MOMENTS | {"local": "2026-01-02T04:00:00"}).values())),
    ("collections", {"tags": ["b", "a"], "pair": [1, "x"], "by_number": {"2": "y"}}, {"1": "xab", "2": "y"}),
    ("positional", {"a": 1, "d": 9}, [1, 2, 3, 9]),
    ("awkward_names", dict.fromkeys(NAMES, 1), len(NAMES)),
    ("defaults", {}, [None, [1], True, True, 2020, 4]),
    ("defaults", {"text": None}, [None, [1], True, True, 2020, 4]),
    ("bare", {"a": [None]}, {"a": [None], "b": 2}),
    ("odd_docstring", {}, None),
    ("method", {"taken": 2}, 3),
    ("class_method", {"text": "!"}, "Shop!"),
    ("static_outside", {"number": 1}, 1),
    ("static_inside", {"number": 1}, 1),
    ("callable_object", {"at": "2026-01-02"}, 7),
    ("search", {"words": "tea"}, "5 tea 7"),
    ("double", {"number": 2}, 4),
    ("wrapped", {"day": "2026-01-02"}, 2026),
    ("cached", {"day": "2026-01-02"}, 1),
    ("generator", {"count": 2}, [{"x": 0, "y": 0}, {"x": 1, "y": 0}]),
    ("async_generator", {"count": 2}, [0, 1]),
]


@pytest.fixture(scope="module")
def router(module_processes):
    folder = module_processes.folder / "skills"
    folder.mkdir()
    shutil.copy(Path(__file__).with_name("ordinary_skills.py"), folder)
    router = Router(module_processes, dev=folder)
    router.wait_until_callable("prints")
    return router


def contract_of(router, name):
    return router.get_json(f"/v1/skills/default.{name}")["versions"][0]["contract"]


@pytest.mark.parametrize(("name", "arguments", "result"), CALLS, ids=[call[0] for call in CALLS])
def test_a_call_gives_its_result(router, name, arguments, result):
    reply = router.call(name, arguments)
    assert reply["ok"], reply
    assert reply["result"] == result


@pytest.mark.parametrize(
    ("name", "arguments", "said"),
    [
        ("clock", {"at": "teatime"}, "at: Input should be in a valid time format"),
        ("moments", MOMENTS | {"local": MOMENTS["exact"]}, "local: Input should not have timezone"),
        ("moments", MOMENTS | {"plain": MOMENTS["local"]}, "with an offset"),
        ("fields", {"a": 1, "from": "x"}, "b "),
        ("search", {"words": "tea", "key": "mine"}, "key is not a known field"),
        ("cached_search", {"words": "tea", "key": "mine"}, "key is not a known field"),
    ],
)
def test_a_wrong_argument_is_named(router, name, arguments, said):
    reply = router.call(name, arguments)
    assert reply["error"] == "invalid_parameters"
    assert said in reply["detail"]


def test_a_partial_and_an_object_are_described_by_what_they_call(router):
    assert contract_of(router, "search")["description"] == "Searches the shop."
    assert contract_of(router, "cached_search")["description"] == "Searches the shop."
    assert contract_of(router, "callable_object")["description"] == "Counts the stock."


@pytest.mark.parametrize("name", ["search", "cached_search", "secret_defaults"])
def test_a_secret_is_not_in_the_contract(router, name):
    assert "hunter2" not in str(contract_of(router, name))


def test_an_error_in_a_task_group_is_reported_as_itself(router):
    assert router.call("in_task_group", {"codes": ["sold_out"]})["error"] == "sold_out"
    detail = router.call("in_task_group", {"codes": ["sold_out", ""]})["detail"]
    assert "OSError: no disk; secret_key=[hidden]; Authorization: Basic [hidden]" in detail


def test_defaults_are_listed_only_if_they_are_json_and_always_in_one_order(router):
    properties = contract_of(router, "defaults")["input_schema"]["properties"]
    assert (properties["marker"], properties["limit"]) == ({"type": "integer"}, {"type": "number"})
    assert properties["tags"]["default"] == ["a", "b", "c", "d"]


def test_what_a_skill_prints_is_in_the_log(router):
    assert router.process.wait_for_log("ordinary_skills.py: a line from print")


@pytest.mark.parametrize(
    ("name", "how", "kind"),
    [
        ("ends_sync", "exit", "SystemExit"),
        ("ends_sync", "cancel", "CancelledError"),
        ("ends_sync", "interrupt", "KeyboardInterrupt"),
        ("ends_async", "exit in a task", "SystemExit"),
        ("ends_async", "cancel", "CancelledError"),
        ("ends_async", "interrupt", "KeyboardInterrupt"),
    ],
)
def test_an_exception_that_would_end_a_program_fails_only_its_call(router, name, how, kind):
    assert kind in router.call(name, {"how": how})["detail"]
    assert router.call("prints")["ok"]
