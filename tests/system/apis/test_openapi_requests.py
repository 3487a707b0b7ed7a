"""The requests of an imported OpenAPI 3 operation are those that its document describes."""

import base64
import json

import pytest

from apis_support import form_of, object_of, openapi, operation, parts_of, query_of, serve_document

TEXT = {"type": "string"}
TEXTS = {"type": "array", "items": TEXT}
FILE = {"type": "string", "format": "binary"}
RANGE = object_of(min={"type": "integer"}, max={"type": "integer"})
# An id is written, and the record is read.
ID_OR_RECORD = {"oneOf": [TEXT, {"type": "object", "readOnly": True}]}
NOT_TEXT = bytes(range(256))
WORKERS_SECRET = "for-another-skill"

SCHEMAS = {
    "Entity": object_of(["id"], id={"type": "integer", "readOnly": True}),
    "Pet": object_of(["id", "name"], id={"type": "integer", "readOnly": True}, name=TEXT),
    "Owner": {
        "allOf": [
            {"$ref": "#/components/schemas/Entity"},
            object_of(["id", "pet"], pet={"$ref": "#/components/schemas/Pet"}),
        ]
    },
}


def parameter(name, place, schema, **keys):
    return {"name": name, "in": place, "schema": schema, **keys}


def body(schema, media_type="application/json", *, required=True, **media):
    return {"required": required, "content": {media_type: {"schema": schema, **media}}}


def as_json(name, place):
    return {"name": name, "in": place, "content": {"application/json": {"schema": RANGE}}}


STYLED_PARAMETERS = [
    parameter("tag", "query", TEXTS),
    parameter("ids", "query", TEXTS, explode=False),
    parameter("piped", "query", TEXTS, style="pipeDelimited", explode=False),
    parameter("spaced", "query", TEXTS, style="spaceDelimited", explode=False),
    parameter("filter", "query", {"type": "object"}, style="deepObject", explode=True),
    parameter("price", "query", RANGE),
    parameter("size", "query", RANGE, explode=False),
    parameter("X-Tags", "header", TEXTS),
    parameter("theme", "cookie", TEXT),
    parameter("lang", "cookie", TEXT),
]
PATH_PARAMETERS = [
    parameter("simple", "path", TEXTS),
    parameter("label", "path", TEXTS, style="label", explode=True),
    parameter("matrix", "path", TEXTS, style="matrix", explode=True),
]
UPLOAD = object_of(["file"], file=FILE, extras={"type": "array", "items": FILE}, title=TEXT, tags=TEXTS, crop=RANGE)
CUSTOMER = object_of(name=TEXT, metadata={"type": "object"}, expand=TEXTS, tags=TEXTS)
FORM = "application/x-www-form-urlencoded"

PATHS = {
    "/items": {"get": operation("list", parameters=STYLED_PARAMETERS)},
    "/at/{simple}/{label}/{matrix}": {"get": operation("locate", parameters=PATH_PARAMETERS)},
    "/by-content": {
        "get": operation("byContent", parameters=[as_json("range", "query"), as_json("X-Range", "header")])
    },
    "/roles/{who}": {
        "get": operation("byRole", parameters=[parameter("who", "path", {"type": "object"}, explode=True)])
    },
    "/leases": {"post": operation("addLease", requestBody=body(object_of(owner=ID_OR_RECORD)))},
    "/search": {
        "get": operation(
            "search", parameters=[parameter("page", "query", {"type": "integer"})], requestBody=body(object_of(q=TEXT))
        )
    },
    "/pets": {"post": operation("addPet", requestBody=body({"$ref": "#/components/schemas/Pet"}))},
    "/owners": {"post": operation("addOwner", requestBody=body({"$ref": "#/components/schemas/Owner"}))},
    "/pets/{name}": {
        "patch": operation("renamePet", requestBody=body(object_of(name=TEXT), "application/merge-patch+json"))
    },
    "/restart": {"post": operation("restart", parameters=[parameter("force", "query", {"type": "boolean"})])},
    "/flush": {"post": operation("flush", requestBody=body(TEXTS, required=False))},
    "/photos": {"post": operation("upload", requestBody=body(UPLOAD, "multipart/form-data"))},
    "/archive": {"put": operation("putArchive", requestBody=body(FILE, "application/zip"))},
    "/notes": {"post": operation("addNote", requestBody=body(TEXT, "text/markdown"))},
    "/customers": {
        "post": operation(
            "addCustomer", requestBody=body(CUSTOMER, FORM, encoding={"expand": {"style": "deepObject"}})
        ),
        # Some generators give every operation a body, with nothing in it.
        "get": operation(
            "listCustomers", requestBody=body({**object_of(), "additionalProperties": False}, FORM, required=False)
        ),
    },
    "/prices/${AMOUNT}": {"get": operation("byPrice", parameters=[parameter("AMOUNT", "path", TEXT)])},
}


@pytest.fixture(scope="module")
def router(module_processes, api):
    document = openapi(PATHS, servers=[{"url": api.url}], components={"schemas": SCHEMAS})
    return serve_document(module_processes, document, env={"AMOUNT": WORKERS_SECRET})


def arguments_of(router, name):
    file = router.processes.folder / f"imported/shop.{name}.contract.json"
    return list(json.loads(file.read_text())["input_schema"]["properties"])


@pytest.mark.parametrize(
    ("arguments", "query"),
    [
        ({"tag": ["a", "b"]}, [("tag", "a"), ("tag", "b")]),
        ({"ids": ["a", "b"]}, [("ids", "a,b")]),
        ({"piped": ["a", "b"]}, [("piped", "a|b")]),
        ({"spaced": ["a", "b"]}, [("spaced", "a b")]),
        ({"filter": {"state": "a&b", "age": {"gt": 3}}}, [("filter[state]", "a&b"), ("filter[age][gt]", "3")]),
        ({"price": {"min": 1, "max": 5}}, [("min", "1"), ("max", "5")]),
        ({"size": {"min": 1, "max": 5}}, [("size", "min,1,max,5")]),
    ],
)
def test_a_query_parameter_is_written_in_its_style(send, arguments, query):
    assert query_of(send("list", arguments)) == query


def test_a_path_parameter_is_written_in_its_style(send):
    request = send("locate", {"simple": ["a", "b/c"], "label": ["d", "e"], "matrix": ["f", "g"]})
    assert request.path == "/at/a,b%2Fc/.d.e/;matrix=f;matrix=g"


def test_an_object_in_a_path_has_its_keys_and_values_escaped_apart(send):
    assert send("by_role", {"who": {"role": "admin", "a=b": "c,d"}}).path == "/roles/role=admin,a%3Db=c%2Cd"


def test_headers_and_cookies_are_sent_and_a_value_cannot_add_another(send):
    request = send("list", {"X-Tags": ["a", "b"], "theme": "dark; admin=1", "lang": "nb"})
    assert request.headers["x-tags"] == "a,b"
    assert request.headers["cookie"] == "theme=dark%3B%20admin%3D1; lang=nb"
    assert request.path == "/items"


def test_a_parameter_described_by_content_is_json(send):
    request = send("by_content", {"range": {"min": 1}, "X-Range": {"max": 2}})
    assert json.loads(request.query()["range"]) == {"min": 1}
    assert json.loads(request.headers["x-range"]) == {"max": 2}


def test_a_get_may_have_a_body(send):
    request = send("search", {"page": 2, "body": {"q": "lamp"}})
    assert (request.method, request.path, request.json()) == ("GET", "/search?page=2", {"q": "lamp"})


def test_a_body_that_can_hold_nothing_is_no_argument(router):
    assert arguments_of(router, "list_customers") == []


def test_read_only_properties_are_not_asked_of_the_caller(router, send):
    assert arguments_of(router, "add_pet") == ["name"]
    assert send("add_pet", {"name": "Rex"}).json() == {"name": "Rex"}
    assert send("add_owner", {"body": {"pet": {"name": "Rex"}}}).json() == {"pet": {"name": "Rex"}}
    assert router.outcome("shop.add_owner", {"body": {"pet": {}}}) == "invalid_parameters"


def test_a_property_with_one_writable_alternative_is_an_argument(send):
    assert send("add_lease", {"owner": "ana"}).json() == {"owner": "ana"}


def test_a_body_keeps_its_media_type_and_stays_apart_from_a_parameter_of_the_same_name(send):
    request = send("rename_pet", {"name": "Rex", "body": {"name": "Max"}})
    assert (request.method, request.path, request.json()) == ("PATCH", "/pets/Rex", {"name": "Max"})
    assert request.headers["content-type"] == "application/merge-patch+json"


@pytest.mark.parametrize(("name", "arguments"), [("restart", {"force": True}), ("flush", {})])
def test_a_post_with_no_body_says_that_its_length_is_zero(send, name, arguments):
    request = send(name, arguments)
    assert (request.body, request.headers.get("content-length")) == (b"", "0")
    assert "content-type" not in request.headers


def test_a_multipart_body_has_files_fields_and_json(send):
    photo = {"base64": base64.b64encode(NOT_TEXT).decode(), "filename": "cat.png", "media_type": "image/png"}
    arguments = {"file": photo, "extras": ["/a/path"], "title": "Café", "tags": ["a", "b"], "crop": {"min": 1}}
    *parts, (crop_name, _, crop_type, crop) = parts_of(send("upload", arguments))
    assert parts == [
        ("file", "cat.png", "image/png", NOT_TEXT),
        ("extras", "extras", "application/octet-stream", b"/a/path"),
        ("title", None, "text/plain", "Café".encode()),
        ("tags", None, "text/plain", b"a"),
        ("tags", None, "text/plain", b"b"),
    ]
    assert (crop_name, crop_type, json.loads(crop)) == ("crop", "application/json", {"min": 1})


@pytest.mark.parametrize(
    "file",
    [
        {"base64": "not base64!"},
        {"filename": "a.txt"},
        {"text": "a", "media_type": "\n"},
        {"text": "a", "filename": "a\nContent-Type: text/html"},
    ],
)
def test_a_file_that_cannot_be_sent_is_the_callers_fault(router, api, file):
    earlier = len(api.requests)
    assert router.outcome("shop.upload", {"file": file}) == "invalid_parameters"
    assert api.requests[earlier:] == []


def test_a_body_may_be_bytes_or_text(send):
    archive = send("put_archive", {"body": {"base64": base64.b64encode(NOT_TEXT).decode()}})
    assert (archive.headers["content-type"], archive.body) == ("application/zip", NOT_TEXT)
    note = send("add_note", {"body": "# Café"})
    assert (note.headers["content-type"], note.body.decode()) == ("text/markdown", "# Café")


def test_a_form_has_brackets_for_what_is_nested(send):
    request = send("add_customer", {"name": "A & B", "metadata": {"tier": "gold"}, "expand": ["x"], "tags": ["a", "b"]})
    assert form_of(request) == [
        ("name", "A & B"),
        ("metadata[tier]", "gold"),
        ("expand[0]", "x"),
        ("tags", "a"),
        ("tags", "b"),
    ]


def test_a_documents_text_never_reads_the_workers_environment(send):
    assert send("by_price", {"AMOUNT": "5"}).path in ["/prices/$5", "/prices/%245"]
