"""What a vendor sees of two routers under a quota of 10 calls a second, when they are offered 50.

    PYTHONPATH=tests .venv/bin/python tests/bench/quota.py

It needs etcd and PostgreSQL. It exits with 1 if the vendor sees over 12 in any second, or under 8 on average.
"""

import sys
import time
from bisect import bisect_left
from concurrent.futures import ThreadPoolExecutor

from harness.contracts import contract
from harness.etcd import Etcd
from harness.files import write_files
from harness.paths import default_to_release_build
from harness.postgres import Postgres
from harness.processes import Processes
from harness.router import Router
from harness.servers import Request, Response, WebServer
from harness.workers import start_folder_worker

OFFERED_PER_SECOND = 50
SECONDS = 20
MOST_IN_A_SECOND = 12
LEAST_ON_AVERAGE = 8
CONFIG = """
[quotas.vendor]
skills = ["ship.*"]
per_second = 10
"""


def offer(routers: list[Router]) -> None:
    """Each call leaves when it is due, whether or not the earlier ones have been answered."""
    start = time.monotonic()
    with ThreadPoolExecutor(100) as pool:
        for number in range(OFFERED_PER_SECOND * SECONDS):
            time.sleep(max(0, start + number / OFFERED_PER_SECOND - time.monotonic()))
            pool.submit(routers[number % len(routers)].call, "ship.book")


def most_in_any_second(arrivals: list[float]) -> int:
    return max(bisect_left(arrivals, arrival + 1) - index for index, arrival in enumerate(arrivals))


def meets_targets(processes: Processes, store: str) -> bool:
    arrivals: list[float] = []

    def note_arrival(_: Request) -> Response:
        arrivals.append(time.monotonic())
        return Response({})

    vendor = processes.enter_context(WebServer(note_arrival))
    book = contract("ship.book", endpoints=[{"url": vendor.url, "method": "POST"}])
    etcd = Etcd(processes)
    start_folder_worker(processes, write_files(processes.folder / "skills", {"book.contract.json": book}), *etcd.flags)
    flags = etcd.flags + (Postgres(processes).flags if store == "PostgreSQL" else [])
    first, second = [Router(processes, *flags, config=CONFIG) for _ in range(2)]
    for router in (first, second):
        router.wait_until_healthy("ship.book")

    averages = []
    for title, routers in {"both routers": [first, second], "the first": [first], "the second": [second]}.items():
        start = time.monotonic()
        offer(routers)
        averages.append(sum(start <= arrival < start + SECONDS for arrival in arrivals) / SECONDS)
        print(f"{store}, offered to {title}: {averages[-1]:.1f} a second")
    most = most_in_any_second(sorted(arrivals))
    print(f"{store}: at most {most} in any second")
    return most <= MOST_IN_A_SECOND and min(averages) >= LEAST_ON_AVERAGE


def main() -> None:
    default_to_release_build()
    verdicts = []
    for store in ["PostgreSQL", "etcd"]:
        with Processes() as processes:
            verdicts.append(meets_targets(processes, store))
    sys.exit(0 if all(verdicts) else 1)


main()
