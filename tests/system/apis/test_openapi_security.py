"""An imported operation's credentials come from the worker's environment, and only if it needs them."""

import json

import pytest

from apis_support import CLIENT_SECRET, Vendor, form_of, import_document, openapi, operation, serve_document, token_of
from harness.files import write_files

SCHEMES = {
    "bearer": {"type": "http", "scheme": "bearer"},
    "session": {"type": "apiKey", "in": "cookie", "name": "sid"},
    "queryKey": {"type": "apiKey", "in": "query", "name": "api_key"},
    "unsetHeader": {"type": "apiKey", "in": "header", "name": "X-Key"},
    "unsetQuery": {"type": "apiKey", "in": "query", "name": "key"},
    "kerberos": {"type": "http", "scheme": "negotiate"},
    "machine": {"type": "oauth2", "flows": {"clientCredentials": {"tokenUrl": "/token", "scopes": {"rates": ""}}}},
}
ENVIRONMENT = {
    "SHOP_BEARER": "a-bearer-token",
    "SHOP_SESSION": "a-session",
    "SHOP_QUERY_KEY": "a&key",
    "SHOP_CLIENT_ID": "shop",
    "SHOP_CLIENT_SECRET": CLIENT_SECRET,
}
THEME = {"name": "theme", "in": "cookie", "schema": {"type": "string"}}
# The caller chooses the names of these.
MORE_COOKIES = {"name": "cookies", "in": "cookie", "schema": {"type": "object"}}
MORE_QUERY = {"name": "query", "in": "query", "schema": {"type": "object"}}


def document_of(*operations, **keys):
    paths = {f"/{it['operationId']}": {"get": it} for it in operations}
    return openapi(paths, components={"securitySchemes": SCHEMES}, security=[{"bearer": []}], **keys)


@pytest.fixture(scope="module")
def vendor():
    with Vendor() as server:
        yield server


@pytest.fixture(scope="module")
def router(module_processes, api, vendor):
    document = document_of(
        operation("inherited"),
        operation("public", security=[]),
        operation("optional_set", security=[{}, {"bearer": []}]),
        operation("optional_unset", security=[{"unsetHeader": [], "unsetQuery": []}, {}]),
        operation("needed_unset", security=[{"unsetHeader": []}]),
        operation("second_choice", security=[{"kerberos": []}, {"bearer": []}]),
        operation("two_keys", security=[{"session": [], "queryKey": []}], parameters=[THEME, MORE_COOKIES, MORE_QUERY]),
        operation("machine", security=[{"machine": ["rates"]}], servers=[{"url": vendor.url}]),
        servers=[{"url": api.url}],
    )
    return serve_document(module_processes, document, env=ENVIRONMENT)


@pytest.mark.parametrize("name", ["inherited", "optional_set", "second_choice"])
def test_a_credential_that_is_set_is_sent(send, name):
    assert send(name).headers["authorization"] == "Bearer a-bearer-token"


@pytest.mark.parametrize("name", ["public", "optional_unset"])
def test_an_operation_that_needs_no_credential_runs_without_one(send, name):
    request = send(name)
    assert request.path == f"/{name}"
    assert not {"authorization", "x-key"} & set(request.headers)


def test_a_missing_credential_is_named(router):
    assert "SHOP_UNSET_HEADER is not set" in router.call("shop.needed_unset")["detail"]


def test_keys_go_in_a_cookie_and_the_query_beside_the_callers_own(send):
    request = send("two_keys", {"theme": "dark"})
    assert request.query() == {"api_key": "a&key"}
    assert request.headers["cookie"] == "sid=a-session; theme=dark"


@pytest.mark.parametrize("arguments", [{"query": {"api_key": "mine"}}, {"cookies": {"sid": "mine"}}])
def test_a_caller_cannot_repeat_the_name_of_a_key(router, arguments):
    assert router.outcome("shop.two_keys", arguments) == "invalid_parameters"


def test_the_client_credentials_flow_gets_its_own_tokens(router, vendor):
    assert router.outcome("shop.machine") == "ok"
    assert ("scope", "rates") in form_of(vendor.token_requests()[0])
    assert [token_of(request) for request in vendor.api_requests()] == vendor.issued


def test_the_report_tells_needed_variables_from_optional_ones(tmp_path):
    document = document_of(operation("needed"), operation("optional", security=[{}, {"session": []}]))
    write_files(tmp_path, {"shop.json": document})
    report = import_document(tmp_path / "shop.json", tmp_path / "out")
    assert report["variables"] == ["SHOP_BASE_URL", "SHOP_BEARER"]
    assert report["optional_variables"] == ["SHOP_SESSION"]


def test_a_header_on_the_command_line_stands_in_for_a_scheme_that_cannot_be_expressed(tmp_path):
    write_files(tmp_path, {"shop.json": document_of(operation("list", security=[{"kerberos": []}]))})
    without = import_document(tmp_path / "shop.json", tmp_path / "out", status=1)
    assert "kerberos" in without["operations"][0]["skipped"]
    report = import_document(tmp_path / "shop.json", tmp_path / "out", "--header", "Authorization: Token ${SHOP_KEY}")
    assert (report["written"], report["variables"]) == (1, ["SHOP_BASE_URL", "SHOP_KEY"])


def test_an_operation_whose_scheme_is_not_defined_is_written_without_it(tmp_path):
    write_files(tmp_path, {"shop.json": document_of(operation("health", security=[{"forgotten": []}]))})
    (health,) = import_document(tmp_path / "shop.json", tmp_path / "out")["operations"]
    (omission,) = health["omissions"]
    assert "forgotten" in omission


def test_an_authorization_header_on_the_command_line_leaves_a_key_that_is_needed_too(tmp_path):
    both = operation("list", security=[{"unsetHeader": [], "bearer": []}])
    write_files(tmp_path, {"shop.json": document_of(both)})
    import_document(tmp_path / "shop.json", tmp_path, "--header", "Authorization: Bearer ${MINE}")
    (endpoint,) = json.loads((tmp_path / "shop.list.contract.json").read_text())["endpoints"]
    assert endpoint["headers"] == {"X-Key": "${SHOP_UNSET_HEADER}", "Authorization": "Bearer ${MINE}"}


def test_a_document_cannot_name_the_workers_other_variables(tmp_path):
    in_server = operation("in_server", servers=[{"url": "https://shop.example/${OTHER_SECRET}"}])
    in_accept = operation("in_accept", responses={"200": {"content": {"text/${OTHER_SECRET}": {}}}})
    write_files(tmp_path, {"shop.json": document_of(in_server, in_accept)})
    report = import_document(tmp_path / "shop.json", tmp_path / "out")
    assert report["variables"] == ["SHOP_BASE_URL", "SHOP_BEARER"]
    assert [it["skipped"] for it in report["operations"]] == [None, "it would read the worker's variable OTHER_SECRET"]
