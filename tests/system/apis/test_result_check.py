"""What becomes of a result that does not fit its schema, under `result_check: report` and by default."""

import pytest

from apis_support import ONE_ATTEMPT, import_document, object_of, openapi, operation, serve_folder, write_contracts
from harness.client import DOORS
from harness.contracts import contract
from harness.files import write_files
from harness.servers import Response

PERSON = object_of(["id"], id={"type": "integer"}, nickname={"type": "string"})
SOUND = {"id": 2, "nickname": "Bo"}
WITH_NULL = {"id": 1, "nickname": None}


@pytest.fixture(scope="module")
def router(module_processes, api):
    """The `shop` skills are imported, and the `own` ones are written by hand."""
    api.replies = {"/people/1": Response(WITH_NULL), "/people/2": Response(SOUND), "/people": Response(WITH_NULL, 201)}
    person = {"description": "A person", "content": {"application/json": {"schema": PERSON}}}
    paths = {
        "/people/{id}": {"get": operation("getPerson", responses={"200": person})},
        "/people": {"post": operation("addPerson", responses={"201": person})},
    }
    write_files(module_processes.folder, {"shop.json": openapi(paths, servers=[{"url": api.url}])})
    folder = module_processes.folder / "skills"
    import_document(module_processes.folder / "shop.json", folder)

    odd_source = {"url": f"{api.url}/people/1"}
    both_sources = [odd_source, {"url": f"{api.url}/people/2"}]
    own = [
        contract("own.strict", output_schema=PERSON, endpoints=[odd_source], **ONE_ATTEMPT),
        contract("own.strict_pair", output_schema=PERSON, endpoints=both_sources),
        contract("own.lenient_pair", output_schema=PERSON, endpoints=both_sources, result_check="report"),
    ]
    return serve_folder(module_processes, write_contracts(folder, own))


def test_the_record_comes_back_with_its_mismatch(router):
    reply = router.call("shop.get_person", {"id": "1"})
    assert reply["result"] == WITH_NULL
    (mismatch,) = reply["meta"]["mismatches"]
    assert "nickname" in mismatch["path"]
    assert "must be a string" in mismatch["message"]


@pytest.mark.parametrize("door", DOORS)
def test_every_door_passes_the_record_on(router, door):
    assert router.call("shop.get_person", {"id": "1"}, door)["result"] == WITH_NULL


def test_mismatches_are_counted_and_open_no_breaker(router, api):
    series = r'result_mismatches_total\{[^}]*skill="shop.get_person"[^}]*\}'
    counted_before = router.metric(series)
    requests_before = len(api.requests)

    assert {router.outcome("shop.get_person", {"id": "1"}) for _ in range(40)} == {"ok"}
    sound = router.call("shop.get_person", {"id": "2"})

    assert (sound["result"], sound["meta"]["path"]) == (SOUND, "healthy")
    assert "mismatches" not in sound["meta"]
    assert router.metric(series) == counted_before + 40
    assert len(api.requests) == requests_before + 41


def test_a_write_that_succeeded_is_not_reported_as_failed(router):
    reply = router.call("shop.add_person")
    assert (reply["ok"], reply["result"]) == (True, WITH_NULL)
    assert len(reply["meta"]["mismatches"]) == 1


def test_by_default_a_mismatch_fails_the_call(router):
    reply = router.call("own.strict")
    assert reply["error"] == "invalid_result"
    assert "nickname must be a string" in reply["detail"]


def test_only_an_enforced_mismatch_moves_the_call_to_a_backup(router):
    assert router.call("own.strict_pair")["result"] == SOUND
    assert router.call("own.lenient_pair")["result"] == WITH_NULL
