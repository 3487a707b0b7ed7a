"""The SDK, serving the protocol directly to a real router."""

import asyncio
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import resources
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from sdk_support import ROOT, SKILLWAY, address_of, failure, until

from skillway import AsyncClient, Client

SKILLS = Path(__file__).with_name("skills_under_test.py")


@pytest.fixture
def fleet(tmp_path):
    options = {"stderr": subprocess.PIPE, "text": True, "env": os.environ | {"SKILLWAY_WORKER_TOKEN": "shared"}}
    started = [subprocess.Popen([sys.executable, "-m", "skillway", SKILLS], cwd=tmp_path, **options)]
    try:
        command = [SKILLWAY, "router", "--listen", "127.0.0.1:0", "--worker", address_of(started[0])]
        started.append(subprocess.Popen(command, **options))
        url = address_of(started[1])
        with Client(url) as client:
            until(client.skills)
            yield SimpleNamespace(client=client, url=url, worker=started[0], folder=tmp_path)
    finally:
        for process in started:
            process.kill()
            process.wait()


def test_hints_and_the_docstring_make_the_contract(fleet):
    contract = httpx.get(f"{fleet.url}/v1/skills/t.forecast", trust_env=False).json()["versions"][0]["contract"]
    assert (contract["version"], contract["description"]) == ("2.0.0", "The day after.")
    assert list(contract["input_schema"]["properties"]) == ["day", "units"]
    day = {"type": "string", "format": "date", "description": "The day before."}
    assert contract["input_schema"]["properties"]["day"] == day
    reply = fleet.client.call("t.forecast", {"day": "2026-12-31", "units": "imperial"}, version="v2", intent="天气")
    assert reply.result == {"day": "2027-01-01", "units": "imperial", "uv": 3}
    assert "YYYY-MM-DD" in failure(fleet.client, "t.forecast", {"day": "soon"}).detail


def test_the_async_client_keeps_long_integers_and_awkward_names(fleet):
    async def call():
        async with AsyncClient(fleet.url) as client:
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
    assert fleet.worker.wait(45) == 0


def test_an_unreachable_router_ran_nothing():
    error = failure(Client("127.0.0.1:1"), "echo")
    assert (error.error, error.executed, error.retryable) == ("unavailable", "no", True)


def test_it_does_not_serve_everyone_unasked():
    ran = subprocess.run([sys.executable, "-m", "skillway", SKILLS, "--listen", "0.0.0.0:0"], capture_output=True)
    assert ran.returncode == 2 and b"SKILLWAY_WORKER_TOKEN" in ran.stderr


def test_the_packaged_protocol_is_current(tmp_path):
    fresh = tmp_path / "protocol.binpb"
    command = ["-m", "grpc_tools.protoc", f"-I{ROOT}/proto/protos", f"-o{fresh}", "skillway/v1/skillway.proto"]
    subprocess.run([sys.executable, *command], check=True)
    assert fresh.read_bytes() == (resources.files("skillway") / "protocol.binpb").read_bytes(), f"copy {fresh}"
