"""The requests of an imported Swagger 2 operation are those that its document describes."""

import json

import pytest

from apis_support import (
    CLIENT_SECRET,
    Vendor,
    form_of,
    import_document,
    object_of,
    operation,
    parts_of,
    query_of,
    serve_document,
)
from harness.files import write_files
from harness.servers import Response

ALERT = object_of(["name"], name={"type": "string"}, note={"type": "string", "x-nullable": True})
ALERT_REFERENCE = {"$ref": "#/definitions/Alert"}
ENVIRONMENT = {
    "SHOP_BASIC": "dXNlcjpwYXNz",
    "SHOP_HEADER_KEY": "a-header-key",
    "SHOP_QUERY_KEY": "a-query-key",
    "SHOP_CLIENT_ID": "shop",
    "SHOP_CLIENT_SECRET": CLIENT_SECRET,
}


def swagger(paths, **keys):
    return {"swagger": "2.0", "info": {"title": "Shop", "version": "1.0.0"}, "paths": paths, **keys}


def text(name, place, **keys):
    return {"name": name, "in": place, "type": "string", **keys}


def texts(name, place, **keys):
    return text(name, place, type="array", items={"type": "string"}, **keys)


def body(schema):
    return {"name": "payload", "in": "body", "required": True, "schema": schema}


def answer(schema):
    return {"200": {"description": "It", "schema": schema}}


LISTS = [texts(name, "query", collectionFormat=name) for name in ["csv", "ssv", "tsv", "pipes", "multi"]]
FORM_FIELDS = [
    text("name", "formData", required=True),
    texts("joined", "formData"),
    texts("repeated", "formData", collectionFormat="multi"),
]
PATHS = {
    "/alerts": {
        "get": operation("list", parameters=[*LISTS, texts("unstated", "query"), {"$ref": "#/parameters/limit"}]),
        "post": operation("addMany", parameters=[body({"type": "array", "items": ALERT_REFERENCE})]),
    },
    "/alerts/{id}": {
        "parameters": [text("id", "path", required=True)],
        "get": operation("get", responses=answer(ALERT_REFERENCE)),
        "put": operation("replace", parameters=[body(ALERT_REFERENCE), text("reason", "query")]),
        "delete": operation("remove", parameters=[body(ALERT_REFERENCE)]),
    },
    "/form": {"post": operation("fill", consumes=["application/x-www-form-urlencoded"], parameters=FORM_FIELDS)},
    "/upload": {
        "post": operation(
            "upload",
            consumes=["multipart/form-data"],
            parameters=[text("file", "formData", type="file"), text("title", "formData")],
        )
    },
    "/export": {"get": operation("export", produces=["text/csv"], responses=answer({"type": "file"}))},
    "/basic": {"get": operation("withBasic", security=[{"basic": []}])},
    "/keys": {"get": operation("withKeys", security=[{"headerKey": [], "queryKey": []}])},
    "/token": {"get": operation("withToken", security=[{"machine": ["rates"]}])},
}


@pytest.fixture(scope="module")
def issuer():
    with Vendor() as server:
        yield server


@pytest.fixture(scope="module")
def router(module_processes, api, issuer):
    document = swagger(
        PATHS,
        host=api.url.removeprefix("http://"),
        basePath="/api/v2/",
        schemes=["http"],
        consumes=["application/json"],
        produces=["application/json"],
        definitions={"Alert": ALERT},
        parameters={"limit": text("limit", "query", type="integer", maximum=10, exclusiveMaximum=True)},
        securityDefinitions={
            "basic": {"type": "basic"},
            "headerKey": {"type": "apiKey", "in": "header", "name": "X-Key"},
            "queryKey": {"type": "apiKey", "in": "query", "name": "key"},
            "machine": {"type": "oauth2", "flow": "application", "tokenUrl": f"{issuer.url}/token", "scopes": {}},
        },
    )
    return serve_document(module_processes, document, env=ENVIRONMENT)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("unstated", ["a,b"]),
        ("csv", ["a,b"]),
        ("ssv", ["a b"]),
        ("tsv", ["a\tb"]),
        ("pipes", ["a|b"]),
        ("multi", ["a", "b"]),
    ],
)
def test_a_list_is_written_in_its_collection_format(send, name, values):
    assert query_of(send("list", {name: ["a", "b"]})) == [(name, value) for value in values]


def test_a_shared_parameter_keeps_its_bounds(router, send):
    assert send("list", {"limit": 9}).path == "/api/v2/alerts?limit=9"
    assert router.outcome("shop.list", {"limit": 10}) == "invalid_parameters"


def test_the_fields_of_a_body_are_arguments_beside_the_parameters(send):
    request = send("replace", {"id": "7", "reason": "typo", "name": "Disk", "note": None})
    assert (request.method, request.path) == ("PUT", "/api/v2/alerts/7?reason=typo")
    assert request.json() == {"name": "Disk", "note": None}


def test_a_list_and_the_body_of_a_delete_stay_whole(send):
    assert send("add_many", {"body": [{"name": "Disk"}]}).json() == [{"name": "Disk"}]
    removal = send("remove", {"id": "7", "body": {"name": "Disk"}})
    assert (removal.method, removal.json()) == ("DELETE", {"name": "Disk"})


def test_form_data_is_a_form(router, send):
    request = send("fill", {"name": "A & B", "joined": ["a", "b"], "repeated": ["c", "d"]})
    assert form_of(request) == [("name", "A & B"), ("joined", "a,b"), ("repeated", "c"), ("repeated", "d")]
    assert router.outcome("shop.fill") == "invalid_parameters"


def test_form_data_with_a_file_is_multipart(send):
    request = send("upload", {"file": {"text": "a,b", "filename": "a.csv", "media_type": "text/csv"}, "title": "A"})
    assert parts_of(request) == [("file", "a.csv", "text/csv", b"a,b"), ("title", None, "text/plain", b"A")]


def test_a_result_is_compared_with_its_definition(router, api):
    api.replies["/api/v2/alerts/7"] = Response({"name": 5, "note": None})
    (mismatch,) = router.call("shop.get", {"id": "7"})["meta"]["mismatches"]
    assert "name" in mismatch["path"]


def test_what_an_operation_produces_is_asked_for(router, api):
    api.replies["/api/v2/export"] = Response(b"a,b", headers={"content-type": "text/csv"})
    assert router.call("shop.export")["result"] == "a,b"
    assert api.requests[-1].headers["accept"] == "text/csv"


def test_security_definitions_become_credentials(send, issuer):
    assert send("with_basic").headers["authorization"] == "Basic dXNlcjpwYXNz"
    with_keys = send("with_keys")
    assert (with_keys.headers["x-key"], with_keys.query()) == ("a-header-key", {"key": "a-query-key"})
    assert send("with_token").headers["authorization"] == f"Bearer {issuer.issued[0]}"


def imported_url(source, out):
    import_document(source, out)
    return json.loads((out / "shop.list.contract.json").read_text())["endpoints"][0]["url"]


@pytest.mark.parametrize(
    ("keys", "url"),
    [
        ({"host": "shop.example", "schemes": ["http", "https"]}, "https://shop.example/alerts"),
        ({"host": "shop.example", "basePath": "/v2"}, "https://shop.example/v2/alerts"),
        ({"basePath": "/v2"}, "${SHOP_BASE_URL}/v2/alerts"),
        ({}, "${SHOP_BASE_URL}/alerts"),
    ],
)
def test_the_url_is_made_of_scheme_host_and_base_path(tmp_path, keys, url):
    write_files(tmp_path, {"shop.json": swagger({"/alerts": {"get": operation("list")}}, **keys)})
    assert imported_url(tmp_path / "shop.json", tmp_path / "out") == url


@pytest.mark.parametrize("names_its_host", [False, True])
def test_a_missing_scheme_or_host_is_that_of_the_documents_own_url(tmp_path, api, names_its_host):
    keys = {"host": api.url.removeprefix("http://")} if names_its_host else {}
    api.replies["/docs/shop.json"] = Response(swagger({"/alerts": {"get": operation("list")}}, basePath="/v2", **keys))
    assert imported_url(f"{api.url}/docs/shop.json", tmp_path) == f"{api.url}/v2/alerts"
