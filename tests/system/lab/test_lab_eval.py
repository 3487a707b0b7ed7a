"""`skillway eval`, offline and against a scripted model on loopback."""

import json
from xml.etree import ElementTree

import pytest

from harness.cli import run_skillway
from harness.files import replace_in_file, write_files
from harness.ports import free_port
from harness.servers import Response, WebServer
from lab_support import assert_check, report_of, serve_folder

DAY = {"type": "object", "required": ["day"], "properties": {"day": {"type": "string", "format": "date"}}}
FLIGHTS = "Finds flights, planes and airline seats."
TRAINS = "Finds trains, sleepers and railway carriages."
COLLIDING = "Finds flights, planes and airline seats for a trip by other means."


def contracts(trains=TRAINS):
    """No skill is ever called, so nothing listens at their address."""
    shared = {"version": "1.0.0", "input_schema": DAY, "endpoints": [{"url": f"http://127.0.0.1:{free_port()}/"}]}
    described = {"sky": FLIGHTS, "land": trains}
    return {f"{name}.contract.json": shared | {"name": name, "description": it} for name, it in described.items()}


def case(say, past_failure=False, **expect):
    return {"say": say, "expect": expect, "past_failure": past_failure}


def cases(folder, *selection):
    return write_files(folder, {"all.scenario.json": {"selection": selection}})


TRAVEL = [
    *[case(f"{word} {place}", skill="sky") for word in ["flights", "planes"] for place in ["north", "south"]],
    *[case(f"finds {word} {place}", skill="land") for word in ["trains", "sleepers"] for place in ["a", "b", "c", "d"]],
]


def test_colliding_descriptions_fail_until_mended(tmp_path):
    cases(write_files(tmp_path, contracts(COLLIDING)), *TRAVEL, case("thanks", no_call=True))
    colliding = report_of("eval", tmp_path, "--compare", f"land={TRAINS}", status=1)
    details = colliding["details"]
    assert details["confused"] == [{"expected": "default.land", "got": "default.sky", "count": 8}]
    assert details["offline"] and details["accuracy"] == 4 / 12
    assert_check(colliding.check("accuracy"), "failed", "offline")
    assert_check(colliding.check("thanks"), "unchecked")
    # Agresti and Min for 8 gained and none lost of 12: 8/14 ± 1.96 × √(9 − 64/14) / 14.
    assert details["comparison"]["interval"] == pytest.approx([0.2768, 0.8660], abs=1e-4)
    assert details["comparison"]["verdict"] == "better" and len(details["comparison"]["gained"]) == 8

    replace_in_file(tmp_path / "land.contract.json", COLLIDING, TRAINS)
    assert report_of("eval", tmp_path)["details"]["accuracy"] == 1


@pytest.fixture(scope="module")
def fleet(module_processes):
    """The URL of a router."""
    return serve_folder(module_processes, write_files(module_processes.folder, contracts()), skills=2).url


def test_a_worse_description_fails_and_one_case_proves_nothing(fleet, tmp_path):
    write_files(tmp_path, {"worse.json": contracts(COLLIDING)["land.contract.json"]})
    command = ["eval", tmp_path, "--router", fleet, "--compare", tmp_path / "worse.json"]
    cases(tmp_path, *TRAVEL)
    assert_check(report_of(*command, status=1).check("the other description"), "failed", "it is worse")
    cases(tmp_path, *TRAVEL[:5])
    low, high = report_of(*command)["details"]["comparison"]["interval"]
    assert low < -0.2 < 0 < high


def call(name, arguments='{"day": "2027-01-05"}'):
    function = {"name": name, "arguments": arguments}
    return {"role": "assistant", "tool_calls": [{"id": "call-1", "type": "function", "function": function}]}


def words(text):
    return {"role": "assistant", "content": text}


class Model:
    """`script` has the answers to each utterance, turn by turn."""

    def __init__(self):
        self.script = {}
        self.requests = []
        self.refusals = []

    def __call__(self, request):
        body = request.json()
        self.requests.append(body | {"path": request.path, "authorization": request.headers.get("authorization")})
        if self.refusals:
            return self.refusals.pop()
        answer = self.script[body["messages"][1]["content"]][len(body["messages"]) // 2 - 1]
        if not answer:
            return Response({"error": {"message": "Failed to parse"}}, status=500)
        return Response({"choices": [{"message": answer}]})


@pytest.fixture
def model(fleet, tmp_path):
    model = Model()
    with WebServer(model) as server:
        model.command = ["eval", tmp_path, "--router", fleet, "--endpoint", f"{server.url}/v1", "--model", "scripted"]
        yield model


def test_a_model_is_held_to_the_skill_the_arguments_a_question_or_no_call(model, tmp_path):
    table = {
        "right": ({"skill": "sky", "arguments": {"day": "2027-01-05"}}, call("sky"), None),
        "repaired": ({"skill": "sky", "arguments": {"day": "2027-01-05"}}, call("sky", '{"day": "2027/01/05"}'), None),
        "other day": ({"skill": "sky", "arguments": {"day": "2027-02-06"}}, call("sky"), "arguments.day"),
        "cut off": ({"skill": "sky"}, call("sky", '{"day": "20'), "would be refused"),
        "other skill": ({"skill": "sky"}, call("land"), "it picked default.land"),
        "invented": ({"skill": "sky"}, call("sea"), "no skill"),
        "chatty": ({"skill": "sky"}, words("Sure."), "picked no skill"),
        "asks": ({"clarify": True}, words("Which day?"), None),
        "guesses": ({"clarify": True}, call("sky"), "it picked"),
        "does not ask": ({"clarify": True}, words("No."), "no question"),
        "stays quiet": ({"no_call": True}, words("You are welcome."), None),
        "eager": ({"no_call": True}, call("sky"), "it picked"),
        "avoids": ({"not_skill": "sky"}, call("land"), None),
        "does not avoid": ({"not_skill": "sky"}, call("sky"), "it picked"),
    }
    model.script = {say: [answer] for say, (_, answer, _) in table.items()}
    cases(tmp_path, *[case(say, **expect) for say, (expect, _, _) in table.items()])
    report = report_of(
        *model.command, "--junit", tmp_path / "junit.xml", status=1, env={"SKILLWAY_MODEL_KEY": "a-test-key"}
    )
    for say, (_, _, miss) in table.items():
        assert_check(report.check(say), "tolerated" if miss else "passed", miss or "")
    assert report["details"]["accuracy"] == 5 / 14 and not report["details"]["offline"]
    assert ElementTree.parse(tmp_path / "junit.xml").getroot().get("failures") == "1"
    sent = model.requests[0]
    assert (sent["path"], sent["authorization"]) == ("/v1/chat/completions", "Bearer a-test-key")
    assert {tool["function"]["name"] for tool in sent["tools"]} == {"sky", "land"}


def test_a_regression_or_a_past_failure_fails_whatever_the_accuracy(model, tmp_path):
    command = [*model.command, "--min-accuracy", "0"]
    baseline = tmp_path / "baseline.json"
    cases(tmp_path, case("one", skill="sky"), case("two", skill="sky"))
    model.script = {"one": [call("sky")], "two": [call("land")]}
    report_of(*command, "--report", baseline)
    report_of(*command, "--baseline", baseline)

    model.script = {"one": [call("land")], "two": [call("sky")]}
    regressed = report_of(*command, "--baseline", baseline, status=1)
    assert regressed["details"]["regressions"] == ["one"] and regressed.failed() == [("selection", "one")]
    assert "baseline" in run_skillway(*command[:4], "--baseline", baseline, status=2).stderr

    cases(tmp_path, case("one", past_failure=True, skill="sky"), case("two", past_failure=True, skill="sky"))
    assert report_of(*command, status=1).failed() == [("selection", "one")]


def test_self_correction_feeds_the_error_back_and_is_counted_apart(model, tmp_path):
    bad = call("sky", '{"day": "tomorrow"}')
    model.script = {"learns": [bad, call("sky")], "insists": [bad, bad], "knows": [call("sky")]}
    cases(tmp_path, *[case(say, skill="sky") for say in model.script])
    details = report_of(*model.command, "--self-correct", status=1)["details"]
    assert details["self_correction"] == {"refused": 2, "corrected": 1} and details["accuracy"] == 1 / 3
    fed_back = max(model.requests, key=lambda it: len(it["messages"]))["messages"][-1]
    error = json.loads(fed_back["content"])
    assert (fed_back["role"], fed_back["tool_call_id"]) == ("tool", "call-1")
    assert error["error"] == "invalid_parameters" and "YYYY-MM-DD" in error["detail"]


def test_a_large_catalog_is_narrowed_by_search(model, tmp_path):
    model.script = {"trains": [call("land")]}
    cases(tmp_path, case("trains", skill="land"))
    report_of(*model.command, "--max-tools", "1")
    assert [tool["function"]["name"] for tool in model.requests[0]["tools"]] == ["land"]


def test_a_busy_endpoint_is_tried_again_and_a_refusal_never_shows_the_key(model, tmp_path):
    model.script = {"one": [call("sky")]}
    model.refusals = [Response({}, status=429), Response({"error": "temperature is fixed"}, status=400)]
    cases(tmp_path, case("one", skill="sky"))
    report_of(*model.command)
    assert ["temperature" in it for it in model.requests] == [True, False, False]

    model.refusals = [Response({"error": "a-test-key is not known"}, status=401)]
    said = run_skillway(*model.command, status=2, env={"SKILLWAY_MODEL_KEY": "a-test-key"}).stderr
    assert "401" in said and "a-test-key" not in said


def test_a_case_for_no_known_skill_is_refused(fleet, tmp_path):
    said = run_skillway("eval", cases(tmp_path, case("boats", skill="sea")), "--router", fleet, status=2).stderr
    assert "expects sea" in said


def test_an_answer_that_the_endpoint_cannot_parse_is_one_miss(model, tmp_path):
    """llama.cpp answers 500 when the model calls a tool that it was not offered."""
    model.script = {"one": [call("sky")], "two": [None]}
    cases(tmp_path, case("one", skill="sky"), case("two", no_call=True))
    report = report_of(*model.command, status=1)
    assert report["details"]["accuracy"] == 0.5
    assert_check(report.check("two"), "tolerated", "Failed to parse")
