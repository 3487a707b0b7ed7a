"""Where an import reads a document and its other files from, and which operations it takes."""

import json

import pytest

from apis_support import Api, import_document, object_of, openapi, operation
from harness.cli import run_skillway
from harness.files import write_files
from harness.servers import Response

PET = object_of(["name"], name={"type": "string"})
PRIVATE = object_of(private_field={"type": "string"})


def posting(name, reference):
    return {"post": operation(name, requestBody={"content": {"application/json": {"schema": {"$ref": reference}}}})}


def written(folder, name):
    return json.loads((folder / f"shop.{name}.contract.json").read_text())


def reasons_for_skipping(report):
    return {it["operation"]: it["skipped"] for it in report["operations"] if it["skipped"]}


def test_references_lead_into_other_files_and_from_there_onwards(tmp_path):
    files = {
        "shop.json": openapi({"/pets": {"$ref": "paths/pets.json"}}, components={"schemas": {"Age": {"minimum": 0}}}),
        "paths/pets.json": posting("addPet", "../models/all pets.yaml#/Pet"),
        "models/all pets.yaml": """
            Pet:
              type: object
              required: [name]
              properties:
                name: {$ref: '#/Name'}
                age: {$ref: '../shop.json#/components/schemas/Age'}
                mother: {$ref: '#/Pet'}
            Name: {type: string, maxLength: 20}
            """,
    }
    import_document(write_files(tmp_path, files) / "shop.json", tmp_path / "out")

    schema = written(tmp_path / "out", "add_pet")["input_schema"]
    assert schema["required"] == ["name"]
    assert schema["properties"]["mother"] == {"$ref": "#/$defs/Pet"}
    assert (schema["$defs"]["Name"], schema["$defs"]["Age"]) == ({"type": "string", "maxLength": 20}, {"minimum": 0})


def test_a_reference_cannot_leave_the_documents_folder_unless_a_root_is_named(tmp_path, api):
    api.replies["/private.json"] = Response(PRIVATE)
    earlier = len(api.requests)
    paths = {
        "/inside": posting("inside", "pet.json"),
        "/above": posting("above", "../private.json"),
        "/absolute": posting("absolute", str(tmp_path / "private.json")),
        "/linked": posting("linked", "link.json"),
        "/remote": posting("remote", f"{api.url}/private.json"),
        "/missing": posting("missing", "missing.json"),
    }
    write_files(tmp_path, {"api/shop.json": openapi(paths), "api/pet.json": PET, "private.json": PRIVATE})
    (tmp_path / "api/link.json").symlink_to(tmp_path / "private.json")

    skipped = reasons_for_skipping(import_document(tmp_path / "api/shop.json", tmp_path / "out"))
    assert [file.name for file in (tmp_path / "out").iterdir()] == ["shop.inside.contract.json"]
    assert all("--ref-root" in skipped[f"POST /{name}"] for name in ["above", "absolute", "linked"])
    assert "missing.json" in skipped["POST /missing"]

    widened = import_document(tmp_path / "api/shop.json", tmp_path / "out", "--ref-root", tmp_path)
    assert list(reasons_for_skipping(widened)) == ["POST /remote", "POST /missing"]
    assert api.requests[earlier:] == []


@pytest.mark.parametrize("path", ["/v2/docs/shop.json", "/latest"])
def test_a_document_at_a_url_has_its_files_and_its_server_beside_it(tmp_path, api, path):
    api.replies = {
        "/latest": Response(status=302, headers={"location": "/v2/docs/shop.json"}),
        "/v2/docs/shop.json": Response(openapi({"/pets": posting("addPet", "pet.json")}, servers=[{"url": ".."}])),
        "/v2/docs/pet.json": Response(PET),
    }
    import_document(api.url + path, tmp_path)

    add_pet = written(tmp_path, "add_pet")
    assert add_pet["endpoints"][0]["url"] == f"{api.url}/v2/pets"
    assert add_pet["input_schema"]["required"] == ["name"]


def test_a_document_at_a_url_reaches_neither_the_disk_nor_another_server(tmp_path, api):
    write_files(tmp_path, {"private.json": PRIVATE})
    with Api() as elsewhere:
        paths = {
            "/disk": posting("disk", (tmp_path / "private.json").as_uri()),
            "/other": posting("other", f"{elsewhere.url}/pet.json"),
            "/moved": posting("moved", "moved.json"),
        }
        api.replies = {
            "/shop.json": Response(openapi(paths)),
            "/moved.json": Response(status=302, headers={"location": f"{elsewhere.url}/pet.json"}),
        }
        report = import_document(f"{api.url}/shop.json", tmp_path / "out", status=1)
    assert len(reasons_for_skipping(report)) == 3
    assert elsewhere.requests == []


def test_a_url_that_fails_is_reported_without_its_key(tmp_path, api):
    api.replies["/gone.json"] = Response(status=404)
    ran = run_skillway("import", "openapi", f"{api.url}/gone.json?key=hush", "--out", tmp_path, status=2)
    assert "404" in ran.stderr
    assert "hush" not in ran.stdout + ran.stderr


@pytest.fixture
def tagged(tmp_path):
    paths = {
        "/pets": {"get": operation("listPets", tags=["Pets"]), "post": operation("addPet", tags=["Pets", "Admin"])},
        "/orders": {"get": operation("listOrders", tags=["Orders"])},
    }
    return write_files(tmp_path, {"shop.json": openapi(paths)}) / "shop.json"


@pytest.mark.parametrize(
    ("only", "names"),
    [
        ("pets", ["add_pet", "list_pets"]),
        ("listOrders", ["list_orders"]),
        ("list_pets", ["list_pets"]),
        ("POST /pets", ["add_pet"]),
        ("Admin,listOrders", ["add_pet", "list_orders"]),
    ],
)
def test_only_chooses_by_tag_or_operation(tmp_path, tagged, only, names):
    import_document(tagged, tmp_path / "out", "--only", only)
    assert sorted(file.name.split(".")[1] for file in (tmp_path / "out").iterdir()) == names


def test_a_slip_in_only_is_named_and_nothing_is_written(tmp_path, tagged):
    ran = run_skillway("import", "openapi", tagged, "--out", tmp_path / "out", "--only", "Pets,Ordres", status=2)
    assert "did you mean Orders?" in ran.stderr
    assert not (tmp_path / "out").exists()
