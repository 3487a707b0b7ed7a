"""A router dies while workers run its keyed writes, and the repeats go to another."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.contracts import contract
from harness.etcd import Etcd
from harness.files import write_files
from harness.paths import skillway_binary
from harness.postgres import Postgres
from harness.router import Router
from harness.waiting import until
from harness.workers import start_folder_worker, start_python_worker
from store_support import Ledger, until_answered, wait_until_storing

SKILL = """
import time
from pathlib import Path

from skillway import skill


@skill(domain="{domain}", version="1.0.0")
def append(entry: str, waits: bool = True) -> dict[str, str]:
    "Notes the entry, and answers when the test lets it."
    with Path("{folder}/ledger.txt").open("a") as ledger:
        ledger.write(entry + "\\n")
    while waits and not Path("{folder}/go-on").exists():
        time.sleep(0.02)
    return {{"noted": entry}}
"""
STEPS = [
    {"id": "before", "skill": "folder.append", "arguments": {"entry": "step 1", "waits": False}},
    {"id": "during", "skill": "python.append", "arguments": {"entry": "step 2"}},
    {"id": "after", "skill": "folder.append", "arguments": {"entry": "step 3"}},
]
FLOW = contract("flow.append", flow={"steps": STEPS, "result": {"first": "$.steps.before", "last": "$.steps.after"}})
ONE_AT_A_TIME = '[skills."ledger.append"]\nmax_concurrency = 1'
RUST_ARGUMENTS = {"entry": "rust", "sleep_ms": 3000}
# Each skill's arguments and result.
CALLS = {
    "ledger.append": (RUST_ARGUMENTS, {"temperature": 21, "uv": 3, "echo": RUST_ARGUMENTS}),
    "python.append": ({"entry": "python"}, {"noted": "python"}),
    "folder.append": ({"entry": "folder"}, {"noted": "folder"}),
    "flow.append": ({}, {"first": {"noted": "step 1"}, "last": {"noted": "step 3"}}),
}


def start_python_workers(processes, etcd):
    files = {
        "sdk/skills.py": SKILL.format(domain="python", folder=processes.folder),
        "folder/skills.py": SKILL.format(domain="folder", folder=processes.folder),
        "folder/flow.contract.json": FLOW,
    }
    write_files(processes.folder, files)
    start_folder_worker(processes, processes.folder / "folder", *etcd.flags)
    return start_python_worker(processes, processes.folder / "sdk/skills.py")


def call(router, skill):
    return router.call(skill, CALLS[skill][0], headers={"idempotency-key": "order-1"})


@pytest.mark.parametrize("store", ["postgres", "etcd"])
def test_the_repeat_gets_the_real_answer_from_each_kind_of_worker(processes, store):
    etcd = Etcd(processes)
    flags = etcd.flags + (Postgres(processes).flags if store == "postgres" else [])
    ledger = Ledger(processes, *etcd.flags, contracts=[contract("ledger.append", capabilities=["uv_index"])])
    python_worker = start_python_workers(processes, etcd)
    doomed = Router(processes, *flags, workers=[python_worker])
    survivor = Router(processes, *flags, workers=[python_worker], log_calls=True, config=ONE_AT_A_TIME)
    for router in (doomed, survivor):
        wait_until_storing(router)
        router.wait_until_healthy("python.append")
        router.wait_until_healthy("folder.append")
        until(lambda router=router: router.instances("flow.append"), "the flow")

    with ThreadPoolExecutor(len(CALLS)) as pool:
        first_calls = [pool.submit(call, doomed, skill) for skill in CALLS]
        until(lambda: len(ledger.entries()) == 5, "every write to begin")
        doomed.process.kill_and_wait()
        assert all(first.exception() for first in first_calls)
    (processes.folder / "go-on").touch()

    # A limit that is reached keeps calls from a skill, but no answer from its caller.
    slow_call = ["ledger.append", '{"entry": "slow", "sleep_ms": 29000}']
    processes.start("slow-call", skillway_binary(), "call", *slow_call, "--router", survivor.url)
    until(lambda: "slow" in ledger.entries(), "the limit to be reached")

    for skill, (_, result) in CALLS.items():
        repeat = until_answered(lambda skill=skill: call(survivor, skill))
        assert (repeat.get("result"), repeat["meta"].get("replayed")) == (result, True), repeat
        assert call(survivor, skill)["result"] == result
        (line,) = survivor.get_json("/v1/calls", id=repeat["meta"]["call_id"])["calls"]
        assert (line["skill"], line["ok"]) == (skill, True)
    assert sorted(ledger.entries()) == ["folder", "python", "rust", "slow", "step 1", "step 2", "step 3"]
