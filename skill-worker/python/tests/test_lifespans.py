"""Set-up and tear-down."""

import asyncio
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness.router import Router
from harness.waiting import PATIENCE, until
from harness.workers import start_python_worker
from skillway import lifespan

SKILLS = Path(__file__).with_name("lifespan_skills.py")
NOTE = {"text": "a"}
SET_UP = ["plain up", "database up"]
TEAR_DOWN = ["database down", "plain down", "exit handler"]


def events(folder):
    file = folder / "events"
    return file.read_text().splitlines() if file.exists() else []


def test_a_failed_set_up_is_the_reason_until_a_later_try_succeeds(processes):
    folder = processes.folder / "skills"
    folder.mkdir()
    shutil.copy(SKILLS, folder)
    (folder / "database-down").touch()
    router = Router(processes, dev=folder)
    reason = "the set-up of database failed: OSError: no route to postgres://[hidden]@db with password=[hidden]"
    until(lambda: reason in router.call("add", NOTE)["detail"], "the reason")
    assert router.call("slow")["error"] == "unavailable"
    assert not (folder / "checked").exists()

    (folder / "database-down").unlink()
    router.wait_until_callable("add", NOTE)
    assert router.call("add", NOTE)["result"] == 2
    contract = router.get_json("/v1/skills/default.add")["versions"][0]["contract"]
    assert list(contract["input_schema"]["properties"]) == ["text"]

    # A child that had to be killed would run no exit handler, or would be waited for until it had been.
    assert router.process.stop() == 0
    assert events(folder) == SET_UP + TEAR_DOWN
    assert "hunter2" not in router.process.log.read_text()


def test_the_tear_down_follows_the_drain_and_no_stray_thread_holds_the_process(processes):
    worker = start_python_worker(processes, SKILLS)
    router = Router(processes, workers=[worker])
    router.wait_until_callable("add", NOTE)
    with ThreadPoolExecutor() as threads:
        running = threads.submit(router.call, "slow")
        until(lambda: "call begun" in events(processes.folder))
        worker.terminate()
        until(lambda: router.call("add", NOTE).get("error") == "unavailable")
        (processes.folder / "go").touch()
        assert running.result()["ok"]
    assert worker.wait(PATIENCE) == 0
    assert events(processes.folder) == [*SET_UP, "call begun", "call ended", *TEAR_DOWN]
    assert "the tear-down of loop failed" in worker.log.read_text()


def test_a_worker_stops_during_a_set_up_that_hangs(processes):
    file = processes.folder / "hanging.py"
    file.write_text(
        "import threading\nfrom skillway import lifespan, skill\n"
        "@lifespan\ndef db():\n  print('connecting', flush=True)\n  threading.Event().wait()\n  yield\n"
        "@skill\ndef f(): ...\n"
    )
    worker = start_python_worker(processes, file)
    worker.wait_for_log("connecting")
    assert worker.stop() == 0


def test_nothing_is_set_up_or_checked_when_only_the_contracts_are_wanted(processes):
    worker = start_python_worker(processes, SKILLS, env={"SKILLWAY_ONLY_DESCRIBE": "1"})
    router = Router(processes, workers=[worker])
    until(lambda: router.instances("default.add"), "the contract")
    assert worker.stop() == 0
    assert events(processes.folder) == ["exit handler"]
    assert not (processes.folder / "checked").exists()


def test_a_unit_test_can_enter_a_lifespan():
    @lifespan
    def number():
        yield 1

    @lifespan
    async def successor():
        yield number.value + 1

    async def read():
        async with successor:
            return successor.value

    with number:
        assert asyncio.run(read()) == 2
    with pytest.raises(RuntimeError, match="number is not set up"):
        asyncio.run(read())
