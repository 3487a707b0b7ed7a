"""What the first release stored in etcd still replays, before and after a switch to PostgreSQL."""

import json
from pathlib import Path

import pytest

from harness.callers import callers, key_of
from harness.cli import run_skillway
from harness.contracts import contract
from harness.etcd import Etcd, to_base64
from harness.files import write_files
from harness.postgres import Postgres
from harness.router import Router
from harness.waiting import until
from harness.workers import start_folder_worker
from store_support import Ledger, append, status_text, until_answered, wait_until_storing

# The records that commit 445ce4d left in etcd for the calls below, and its replies. Add to it; never edit it.
RELEASED = Path(__file__).with_name("keys_of_format_1.json")
CONFIG = callers(admin="admin = true", agent='skills = ["*"]')
CONTRACTS = [contract("ledger.append", errors={"order_not_found": {"description": "No such order."}})]
KEYED_CALLS = {
    "small": {"entry": "small"},
    "large": {"entry": "large", "padding": "x" * 4200},
    "refused": {"entry": "refused", "order": "missing"},
}
STEPS = [
    {"id": "first", "skill": "ledger.append", "arguments": {"entry": "first step"}},
    {"id": "second", "skill": "mail.send"},
]
FLOW = contract("order.place", flow={"steps": STEPS, "result": {"first": "$.steps.first", "second": "$.steps.second"}})
MAIL = """
from pathlib import Path

from skillway import skill


@skill(domain="mail", version="1.0.0", effect="idempotent")
def send() -> str:
    "Fails while its server is down."
    assert not Path("mail-down").exists()
    return "sent"
"""


def start_workers(processes, etcd):
    folder = write_files(processes.folder / "skills", {"mail.py": MAIL, "place.contract.json": FLOW})
    start_folder_worker(processes, folder, *etcd.flags)
    return Ledger(processes, *etcd.flags, contracts=CONTRACTS)


def start_router(processes, *flags):
    router = Router(processes, *flags, config=CONFIG, token=key_of("admin"))
    router.wait_until_healthy("ledger.append")
    router.wait_until_healthy("mail.send")
    until(lambda: router.instances("order.place"), "the flow")
    return router


def call_with_key(router, key):
    return router.call("ledger.append", KEYED_CALLS[key], token=key_of("agent"), headers={"idempotency-key": key})


def switch(router, status=0):
    return run_skillway("store", "switch", "--router", router.url, "--token", key_of("admin"), status=status)


@pytest.mark.parametrize("store", ["etcd", "postgres"])
def test_keys_answers_and_resume_tokens_of_the_first_release_still_work(processes, store):
    released = json.loads(RELEASED.read_text())
    etcd = Etcd(processes)
    for key, value in released["records"].items():
        etcd.request("kv/put", key=to_base64(key), value=to_base64(value))
    ledger = start_workers(processes, etcd)
    router = start_router(processes, *etcd.flags, *(Postgres(processes).flags if store == "postgres" else []))
    if store == "postgres":
        until(lambda: "skillway store switch" in status_text(router, key_of("admin")), "status to ask for a switch")
        assert call_with_key(router, "small")["error"] == "unavailable"
        assert "The fleet now keeps its calls in PostgreSQL" in switch(router).stdout
    wait_until_storing(router)

    for key, first in released["replies"].items():
        assert call_with_key(router, key) == {**first, "meta": {**first["meta"], "replayed": True}}
    resume = {"x-skill-resume": released["resume_token"]}
    resumed = router.call("order.place", token=key_of("agent"), headers=resume)
    assert resumed["result"]["first"]["echo"] == {"entry": "first step"}
    assert resumed["result"]["second"] == "sent"
    assert ledger.entries() == []


def test_a_switch_waits_for_released_routers_and_leaves_no_key_free_in_two_stores(processes):
    etcd = Etcd(processes)
    ledger = start_workers(processes, etcd)
    old = start_router(processes, *etcd.flags)
    wait_until_storing(old)
    assert append(old, "before")["ok"]
    new = start_router(processes, *etcd.flags, *Postgres(processes).flags)

    released_router = to_base64("/skillway/v1/routers/0123abcd")
    etcd.request("kv/put", key=released_router, value=to_base64('{"format": 1}'))
    assert "0123abcd" in switch(new, status=1).stderr
    etcd.request("kv/deleterange", key=released_router)
    switch(new)

    assert until_answered(lambda: append(new, "after"))["ok"]
    assert append(old, "after")["executed"] == "no"
    assert append(new, "before")["meta"]["replayed"]
    assert ledger.entries() == ["before", "after"]

    etcd.request("kv/put", key=released_router, value=to_base64('{"format": 1}'))
    until(lambda: "0123abcd" in status_text(new, key_of("admin")), "status to name the router that was rolled back")
