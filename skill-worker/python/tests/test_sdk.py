"""The SDK, serving the protocol directly to a real router."""

import asyncio
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import resources
from pathlib import Path
from types import SimpleNamespace

import pytest

from harness.etcd import Etcd
from harness.paths import ROOT, skillway_binary
from harness.processes import run
from harness.router import Router
from harness.waiting import PATIENCE, until
from harness.workers import PYTHON_WORKER, start_python_worker
from sdk_support import failure
from skillway import AsyncClient, Client

SKILLS = Path(__file__).with_name("skills_under_test.py")


@pytest.fixture
def fleet(processes):
    variables = {"SKILLWAY_WORKER_TOKEN": "shared"}
    worker = start_python_worker(processes, SKILLS, env=variables)
    router = Router(processes, workers=[worker], env=variables)
    with Client(router.url) as client:
        until(client.skills)
        yield SimpleNamespace(client=client, router=router, worker=worker, folder=processes.folder)


def folder_with(processes, source):
    folder = processes.folder / "skills"
    folder.mkdir()
    (folder / "functions.py").write_text(f"from skillway import skill\n{source}")
    return folder


def test_hints_and_the_docstring_make_the_contract(fleet):
    contract = fleet.router.get_json("/v1/skills/t.forecast")["versions"][0]["contract"]
    assert (contract["version"], contract["description"]) == ("2.0.0", "The day after.")
    assert list(contract["input_schema"]["properties"]) == ["day", "units"]
    day = {"type": "string", "format": "date", "description": "The day before."}
    assert contract["input_schema"]["properties"]["day"] == day
    reply = fleet.client.call("t.forecast", {"day": "2026-12-31", "units": "imperial"}, version="v2", intent="天气")
    assert reply.result == {"day": "2027-01-01", "units": "imperial", "uv": 3}
    assert "YYYY-MM-DD" in failure(fleet.client, "t.forecast", {"day": "soon"}).detail


def test_the_async_client_keeps_long_integers_and_awkward_names(fleet):
    async def call():
        async with AsyncClient(fleet.router.url) as client:
            return await client.call("echo", {"json": 10**30 + 1, "_id": "007"})

    assert asyncio.run(call()).result == [10**30 + 1, "007"]


def test_a_health_check_takes_a_capability_away(fleet):
    (fleet.folder / "feed-down").touch()
    day = {"day": "2026-12-25"}
    until(lambda: fleet.client.call("t.forecast", day).meta["missing_capabilities"] == ["uv"])
    assert failure(fleet.client, "t.forecast", day, require=["uv"]).error == "unavailable"


def test_each_kind_of_failure_says_whether_the_write_ran(fleet):
    expected = {
        "own": ("sold_out", "yes"),
        "guarded": ("not_allowed", "no"),
        "unstarted": ("execution_failed", "no"),
        "shape": ("invalid_result", "yes"),
        "exit": ("outcome_unknown", "unknown"),
        "stop": ("outcome_unknown", "unknown"),
        "url": ("outcome_unknown", "unknown"),
        "crash": ("outcome_unknown", "unknown"),
    }
    for how, outcome in expected.items():
        error = failure(fleet.client, "t.fail", {"how": how})
        assert (error.error, error.executed) == outcome
        assert not any(word in str(error) for word in ("Traceback", "hunter2", "ana:pw"))
        assert failure(fleet.client, "t.fail", {"how": "own"}).hint == "Offer another."


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_failed_call_logs_only_the_authors_frames(processes, kind):
    source = f"""
def look_up():
    return dict()["tea"]

@skill
{kind} price() -> int:
    try:
        return look_up()
    except KeyError as error:
        raise ValueError("no price") from error
"""
    worker = start_python_worker(processes, folder_with(processes, source) / "functions.py")
    with Client(Router(processes, workers=[worker]).url) as client:
        until(client.skills)
        failure(client, "price", {})
    logged = worker.wait_for_log(r"(?s)failed in call.*\nValueError: no price")[0]
    assert re.findall(r'File ".*", line \d+, in (.+)', logged) == ["price", "look_up", "price"]


@pytest.mark.parametrize("skill", ["t.wait_async", "t.wait_sync"])
def test_cancellation_reaches_the_function(fleet, skill):
    assert failure(fleet.client, skill, {"mark": "told"}, timeout_ms=1000).error == "timeout"
    until((fleet.folder / "told").exists)


def test_a_drain_finishes_the_running_write_and_refuses_the_next(fleet):
    with ThreadPoolExecutor() as threads:
        running = threads.submit(fleet.client.call, "t.write", {"mark": "a"})
        until((fleet.folder / "a.begun").exists)
        fleet.worker.terminate()
        until(lambda: failure(fleet.client, "t.fail", {"how": "own"}).error == "unavailable")
        (fleet.folder / "a.go").touch()
        assert running.result().result == "done"
    assert fleet.worker.wait(PATIENCE) == 0


def test_both_clients_pin_a_build_and_name_the_one_that_answered(processes):
    etcd = Etcd(processes)
    router = Router(processes, *etcd.flags)
    folder = folder_with(processes, "@skill\ndef ping() -> str:\n    return 'pong'\n")
    for build in ("old", "new"):
        flags = ["--deployment", "crm", "--build", build, *etcd.flags]
        processes.start(build, skillway_binary(), "worker", folder, *flags)
        router.wait_until_callable("ping", headers={"x-skill-build": build})

    async def call_pinned():
        async with AsyncClient(router.url) as client:
            return await client.call("ping", build="new")

    with Client(router.url) as client:
        assert client.call("ping").meta["build"] == "old"
        assert client.call("ping", build="new").meta["build"] == "new"
    assert asyncio.run(call_pinned()).meta["build"] == "new"


def test_a_function_can_be_internal_or_have_former_ids(processes):
    source = """
@skill(internal=True)
def step() -> str:
    return "done"

@skill(domain="crm", formerly=["crm.find"])
def search() -> str:
    return "found"
"""
    router = Router(processes, dev=folder_with(processes, source))
    router.wait_until_callable("crm.search")
    with Client(router.url) as client:
        assert [skill["id"] for skill in client.skills()] == ["crm.search"]
        assert failure(client, "step").error == "skill_not_found"
        assert "crm.find is now crm.search" in client.call("crm.find").meta["notice"]


def test_a_result_that_does_not_fit_is_passed_on_only_if_the_skill_says_report(processes):
    source = """
from pydantic import BaseModel

class Stock(BaseModel):
    count: int

@skill(effect="read", result_check="report")
def lenient(count: int | str) -> Stock:
    return Stock.model_construct(count=count)

@skill(effect="read", result_check="enforce")
def strict(count: int | str) -> Stock:
    return Stock.model_construct(count=count)
"""
    router = Router(processes, dev=folder_with(processes, source))
    router.wait_until_callable("lenient", {"count": 1})
    with Client(router.url) as client:
        assert "mismatches" not in client.call("lenient", {"count": 1}).meta
        reply = client.call("lenient", {"count": "many"})
        assert reply.result == {"count": "many"}
        assert [mismatch["path"] for mismatch in reply.meta["mismatches"]] == ["/count"]
        assert failure(client, "strict", {"count": "many"}).error == "invalid_result"


def test_an_unreachable_router_ran_nothing():
    error = failure(Client("127.0.0.1:1"), "echo")
    assert (error.error, error.executed, error.retryable) == ("unavailable", "no", True)


def test_it_does_not_serve_everyone_unasked():
    assert "SKILLWAY_WORKER_TOKEN" in run(*PYTHON_WORKER, SKILLS, "--listen", "0.0.0.0:0", status=2).stderr


def test_the_packaged_protocol_is_current(tmp_path):
    fresh = tmp_path / "protocol.binpb"
    command = ["-m", "grpc_tools.protoc", f"-I{ROOT}/proto/protos", f"-o{fresh}", "skillway/v1/skillway.proto"]
    run(sys.executable, *command)
    assert fresh.read_bytes() == (resources.files("skillway") / "protocol.binpb").read_bytes(), f"copy {fresh}"
