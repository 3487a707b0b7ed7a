"""The router's OpenAPI document, held against the specification and against the router's real answers."""

import json

import pytest
from jsonschema import Draft202012Validator
from openapi_spec_validator import validate

from harness.cli import skillway_json
from harness.contracts import contract
from harness.etcd import Etcd
from harness.router import Router
from harness.workers import start_lab_worker

SKILL = "shop.look"
RESULT = "/v1/calls/{id}/result"
# In this order they leave a held rollout, a review, a rating and a failed call for the later routes to show.
CHANGES = [
    ("/v1/skills/{id}/call", {}, {}),
    ("/v1/admin/consumers/{name}", {"name": "web"}, {"skills": ["shop.*"]}),
    ("/v1/admin/contracts", {}, {"contract": contract(SKILL, "1.2.0", effect="read")}),
    ("/v1/admin/contracts/{id}/{version}", {"version": "1.2.0"}, {"state": "deprecated", "until": "2999-01-01"}),
    ("/v1/admin/overrides/{id}", {}, {"overrides": {"timeout_ms": 5000}}),
    ("/v1/admin/rollouts/{id}/{action}", {"action": "shadow"}, {"to": "1.1.0", "percent": 50}),
    ("/v1/admin/rollouts/{id}/{action}", {"action": "start"}, {"to": "1.1.0", "auto": True, "ask": True}),
    ("/v1/reviews/{id}", {}, {"answer": "reject", "consumer": "web"}),
    ("/v1/admin/deployments/{name}/{action}", {"name": "crm", "action": "start"}, {"to": "b2", "percent": 5}),
    ("/v1/feedback", {}, {"session": "s", "right_skill": True}),
    ("/v1/market/skills/{id}/{action}", {"action": "rate"}, {"stars": 5}),
]


@pytest.fixture(scope="module")
def router(module_processes):
    versions = [contract(SKILL, version, effect="read") for version in ("1.0.0", "1.1.0")]
    etcd = Etcd(module_processes)
    start_lab_worker(module_processes, versions, *etcd.flags)
    router = Router(module_processes, *etcd.flags, log_calls=True)
    for build in ["b1", "b2"]:
        flags = ["--deployment", "crm", "--build", build]
        start_lab_worker(module_processes, [contract("crm.find")], *etcd.flags, *flags, bare=True)
        router.wait_until_callable("crm.find", headers={"x-skill-build": build})
    router.wait_until_callable(SKILL)
    return router


@pytest.fixture(scope="module")
def document(router):
    return router.get_json("/v1/openapi.json")


def assert_fits(document, body, value):
    schema = body["content"]["application/json"]["schema"]
    Draft202012Validator({**schema, "components": document["components"]}).validate(value)


def test_it_is_valid_and_has_every_http_route(router, document):
    validate(document)
    routes = router.get_json("/v1/admin/routes")["routes"]
    listed = {(route["method"].lower(), route["path"].replace("*", "")) for route in routes}
    documented = {(method, path) for path, methods in document["paths"].items() for method in methods}
    assert listed - documented == {("post", f"/skillway.v1.SkillRouter/{it}") for it in ["Call", "GetResult", "Cancel"]}


def test_real_requests_and_answers_fit_it(router, document):
    for path, variables, body in CHANGES:
        operation = document["paths"][path]["post"]
        assert_fits(document, operation["requestBody"], body)
        assert_fits(document, operation["responses"]["200"], router.post_json(path.format(id=SKILL, **variables), body))

    failure = router.call(SKILL, {"order": "missing"})
    assert_fits(document, document["paths"]["/v1/skills/{id}/call"]["post"]["responses"]["default"], failure)

    reads = {path: item["get"] for path, item in document["paths"].items() if path.startswith("/v1/") and "get" in item}
    assert len(reads) > 15
    job = router.call(SKILL, {}, headers={"prefer": "respond-async"})["meta"]["call_id"]
    queries = {"/v1/search": {"q": "look"}, "/v1/tools": {"format": "mcp"}, RESULT: {"wait_ms": 30_000}}
    for path, operation in reads.items():
        reply = router.get_json(path.format(id=job if path == RESULT else SKILL, name="crm"), **queries.get(path, {}))
        assert_fits(document, operation["responses"]["200"], reply)


def test_skillway_can_import_it(router, document, tmp_path):
    file = tmp_path / "openapi.json"
    file.write_text(json.dumps(document))
    report = skillway_json("import", "openapi", file, "--base-url", router.url, "--out", tmp_path / "skills")
    assert {entry["operation"] for entry in report["operations"] if entry["id"]} >= {"GET /v1/admin/status"}
