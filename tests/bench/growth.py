"""How a router's CPU time and peak memory grow when a call's input is ten times as large. Linux only.

    .venv/bin/python tests/bench/growth.py [--seconds 2]

It needs the binary that SKILLWAY_BIN names (target/release/skillway by default) with examples/lab_worker
beside it. It exits with 1 if either grows clearly more than the input does.
"""

import argparse
import http.client
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

SKILLWAY = Path(os.environ.get("SKILLWAY_BIN", Path(__file__).parents[2] / "target/release/skillway")).resolve()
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


@contextmanager
def serving(folder: Path, *command: str | Path) -> Iterator[tuple[int, str]]:
    """A process's id and address."""
    log, variables = folder / f"{Path(command[0]).name}.log", {"LAB_CONTRACTS": "contracts.json", "LAB_BARE": "1"}
    with log.open("w") as output, subprocess.Popen(command, cwd=folder, env=variables, stderr=output) as process:
        try:
            while not (found := re.search(r"listening on\D*(127\.0\.0\.1:\d+)\s", log.read_text(), re.IGNORECASE)):
                if process.poll() is not None:
                    sys.exit(log.read_text())
                time.sleep(0.05)
            yield process.pid, found[1]
        finally:
            process.kill()


def cpu_ms(pid: int) -> float:
    # The id that clock_getcpuclockid gives, which Python does not wrap.
    return time.clock_gettime(~pid << 3 | 2) * 1000


def heap_peak_kb(pid: int) -> int:
    """The peak, less the pages of the program's own file, which come in as its code first runs."""
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) - int(status["RssFile"].split()[0])


def post(connection: http.client.HTTPConnection, skill: str, body: str) -> int:
    connection.request("POST", f"/v1/skills/{skill}/call", body)
    reply = connection.getresponse()
    reply.read()
    return reply.status


def measure(folder: Path, shape: Shape, size: int, seconds: float) -> tuple[float, int]:
    """CPU ms for a call, and the rise of peak memory in kB, on a new router. The latter includes compiling."""
    common = {"version": "1.0.0", "effect": "read"}
    schema = {"type": "object", "properties": {"value": shape.schema(size)}}
    contracts = [common | {"name": "warm_up"}, {**common, "name": "measured", "input_schema": schema}]
    (folder / "contracts.json").write_text(json.dumps([contracts]))
    body = json.dumps({"value": shape.value(size)}, separators=(",", ":"))
    with (
        serving(folder, SKILLWAY.parent / "examples/lab_worker") as (_, worker),
        serving(folder, SKILLWAY, "router", "--listen", "127.0.0.1:0", "--worker", worker) as (router, address),
        closing(http.client.HTTPConnection(address, timeout=120)) as connection,
    ):
        for _ in range(600):
            if post(connection, "warm_up", "{}") == 200:
                break
            time.sleep(0.1)
        memory, statuses = heap_peak_kb(router), [post(connection, "measured", body)]
        memory = heap_peak_kb(router) - memory
        began, deadline = cpu_ms(router), time.monotonic() + seconds
        while len(statuses) <= 3 or time.monotonic() < deadline:
            statuses.append(post(connection, "measured", body))
        if set(statuses) != {shape.status}:
            sys.exit(f"expected the status {shape.status}, got {set(statuses)}")
        return (cpu_ms(router) - began) / (len(statuses) - 1), max(memory, MEMORY_FLOOR_KB)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seconds", type=float, default=2, help="how long to call at each size")
    seconds, ratios = parser.parse_args().seconds, []
    print(
        f"{'input':18}{'usual size':>11}{'CPU ms':>9}{'at 10x':>9}{'ratio':>7}{'peak kB':>10}{'at 10x':>9}{'ratio':>7}"
    )
    with tempfile.TemporaryDirectory() as folder:
        for name, shape in SHAPES.items():
            (cpu, memory), (cpu10, memory10) = (measure(Path(folder), shape, shape.usual * n, seconds) for n in (1, 10))
            ratios += [cpu10 / cpu, memory10 / memory]
            print(
                f"{name:18}{shape.usual:11}{cpu:9.2f}{cpu10:9.2f}{ratios[-2]:7.1f}{memory:10}{memory10:9}{ratios[-1]:7.1f}"
            )
    is_in_proportion = max(ratios) <= MOST
    print("all grow in proportion, or less" if is_in_proportion else f"A RATIO IS OVER {MOST}")
    return 0 if is_in_proportion else 1


if __name__ == "__main__":
    sys.exit(main())
