"""How a router's CPU time and peak memory grow when a call's input is ten times as large. Linux only.

    PYTHONPATH=tests .venv/bin/python tests/bench/growth.py [--seconds 2]

It needs the binary that SKILLWAY_BIN names (target/release/skillway by default) with examples/lab_worker
beside it. It exits with 1 if either grows clearly more than the input does.
"""

import argparse
import json
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

from harness.contracts import contract
from harness.paths import default_to_release_build
from harness.processes import Process, Processes
from harness.router import Router
from harness.workers import start_lab_worker

# Ten, with room for noise and for buffers that grow by doubling.
MOST = 15
# Less than this is the allocator's noise, so a smaller rise counts as this much.
MEMORY_FLOOR_KB = 256
TEXT = {"type": "string"}


class Shape(NamedTuple):
    usual: int
    # Each takes a size, and gives the schema or the value of one argument.
    schema: Callable[[int], object]
    value: Callable[[int], object]
    status: int = 200


def fields(count: int, each: object) -> dict[str, object]:
    return {f"field_{number}": each for number in range(count)}


def record(count: int) -> object:
    return {"type": "object", "properties": fields(count, TEXT)}


SHAPES = {
    "long string": Shape(100_000, lambda _: TEXT | {"pattern": "^[a-z]*$"}, lambda size: "x" * size),
    "many keys": Shape(2000, lambda _: {"additionalProperties": TEXT}, lambda size: fields(size, "x")),
    "long array": Shape(
        2000, lambda _: {"items": record(1), "uniqueItems": True}, lambda size: [fields(1, str(n)) for n in range(size)]
    ),
    "many errors": Shape(2000, lambda _: {"items": TEXT}, lambda size: [[]] * size, 400),
    "many repairs": Shape(1000, lambda _: {"items": {"type": "integer"}}, lambda size: ["5"] * size),
    "many unknown keys": Shape(500, lambda _: record(20), lambda size: fields(size, "x"), 400),
    "big schema": Shape(500, record, lambda size: fields(size, "x")),
}


def heap_peak_kb(process: Process) -> int:
    """The peak, less the pages of the program's own file, which come in as its code first runs."""
    return process.memory_kb("VmHWM") - process.memory_kb("RssFile")


def measure(shape: Shape, size: int, seconds: float) -> tuple[float, int]:
    """CPU ms for a call, and the rise of peak memory in kB, on a new router. The latter includes compiling."""
    schema = {"type": "object", "properties": {"value": shape.schema(size)}}
    contracts = [
        contract("default.warm_up", effect="read"),
        contract("default.measured", effect="read", input_schema=schema),
    ]
    body = json.dumps({"value": shape.value(size)}, separators=(",", ":")).encode()
    with Processes() as processes:
        router = Router(processes, workers=[start_lab_worker(processes, contracts, bare=True)])
        router.wait_until_callable("warm_up")

        memory_before = heap_peak_kb(router.process)
        statuses = [router.post_call("measured", body).status_code]
        memory = heap_peak_kb(router.process) - memory_before

        cpu_before = router.process.cpu_seconds()
        deadline = time.monotonic() + seconds
        while len(statuses) <= 3 or time.monotonic() < deadline:
            statuses.append(router.post_call("measured", body).status_code)
        cpu_ms = (router.process.cpu_seconds() - cpu_before) * 1000
    if set(statuses) != {shape.status}:
        sys.exit(f"expected the status {shape.status}, got {set(statuses)}")
    return cpu_ms / (len(statuses) - 1), max(memory, MEMORY_FLOOR_KB)


def main() -> int:
    default_to_release_build()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seconds", type=float, default=2, help="how long to call at each size")
    seconds = parser.parse_args().seconds
    ratios = []
    print(
        f"{'input':18}{'usual size':>11}{'CPU ms':>9}{'at 10x':>9}{'ratio':>7}{'peak kB':>10}{'at 10x':>9}{'ratio':>7}"
    )
    for name, shape in SHAPES.items():
        cpu, memory = measure(shape, shape.usual, seconds)
        cpu10, memory10 = measure(shape, shape.usual * 10, seconds)
        ratios += [cpu10 / cpu, memory10 / memory]
        print(
            f"{name:18}{shape.usual:11}{cpu:9.2f}{cpu10:9.2f}{ratios[-2]:7.1f}{memory:10}{memory10:9}{ratios[-1]:7.1f}"
        )
    is_in_proportion = max(ratios) <= MOST
    print("all grow in proportion, or less" if is_in_proportion else f"A RATIO IS OVER {MOST}")
    return 0 if is_in_proportion else 1


if __name__ == "__main__":
    sys.exit(main())
