"""How soon a second router knows of an off switch, and of a write whose caller hung up.

    PYTHONPATH=tests .venv/bin/python tests/bench/spread.py

It needs etcd. It exits with 1 if an off switch takes over a second to hold.
"""

import statistics
import sys
import time
from pathlib import Path

from harness.contracts import contract
from harness.etcd import Etcd
from harness.paths import default_to_release_build
from harness.processes import Processes
from harness.router import Router
from harness.waiting import until
from harness.workers import start_lab_worker

TRIES = 50
PAUSES_MS = [0, 2, 5, 10, 20, 50]
SKILL = "shop.refund"


def seconds_until_disabled(first: Router, second: Router) -> float:
    start = time.monotonic()
    first.post_json("/v1/admin/disabled", {"pattern": SKILL, "reason": "a benchmark"})
    while second.outcome(SKILL) != "skill_disabled":
        pass
    took = time.monotonic() - start
    first.http.delete(f"/v1/admin/disabled/{SKILL}").raise_for_status()
    until(lambda: second.outcome(SKILL) == "ok", "the skill to be enabled")
    return took


def runs_twice(first: Router, second: Router, ledger: Path, entry: str, pause_ms: int) -> bool:
    body = f'{{"entry": "{entry}", "sleep_ms": 200}}'
    head = f"POST /v1/skills/{SKILL}/call HTTP/1.1\r\nhost: localhost\r\ncontent-length: {len(body)}\r\n\r\n"
    with first.connect() as connection:
        connection.sendall((head + body).encode())
        until(lambda: entry in ledger.read_text().splitlines(), "the write")
    time.sleep(pause_ms / 1000)
    second.call(SKILL, {"entry": entry, "sleep_ms": 200})
    return ledger.read_text().splitlines().count(entry) > 1


def main() -> None:
    default_to_release_build()
    with Processes() as processes:
        etcd = Etcd(processes)
        ledger = processes.folder / "ledger.txt"
        ledger.touch()
        start_lab_worker(processes, [contract(SKILL)], *etcd.flags, env={"LAB_LEDGER": str(ledger)})
        first, second = [Router(processes, *etcd.flags) for _ in range(2)]
        for router in (first, second):
            router.wait_until_healthy(SKILL)

        times = [seconds_until_disabled(first, second) for _ in range(TRIES)]
        print(f"The off switch held after {1000 * statistics.median(times):.0f} ms, at worst {1000 * max(times):.0f}")
        for pause_ms in PAUSES_MS:
            twice = sum(runs_twice(first, second, ledger, f"{pause_ms}-{it}", pause_ms) for it in range(TRIES))
            print(f"Repeated {pause_ms} ms after hanging up: {twice} of {TRIES} ran twice")
    sys.exit(0 if max(times) <= 1 else 1)


main()
