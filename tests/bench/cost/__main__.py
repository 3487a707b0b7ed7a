"""Puts proxies in turn before the same worker, and prints what a call costs through each."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path

from harness.processes import Processes, memory_kb
from harness.waiting import GaveUp

from . import backends
from .calls import arguments_of
from .command import run_benchmark
from .contenders import CONTENDERS, Backend
from .cores import move_to_load_core
from .failure import Failure
from .load import Load
from .report import Figures, table

# The fixed rate, as a share of the slowest contender's top rate.
PACE = 0.5


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "scripts/bench-cost", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS), metavar="NAME", help="what to run")
    add("--sizes", nargs="+", type=positive, default=[245, 65536], metavar="BYTES", help="of the arguments")
    add("--concurrency", nargs="+", type=positive, default=[1, 64], metavar="N", help="calls in flight")
    add("--rounds", type=positive, default=3, metavar="N", help="turns for each contender")
    add("--seconds", type=float, default=1, metavar="S", help="a turn is this long flat out, and again at a fixed rate")
    add("--rate", type=positive, metavar="N", help="the fixed rate in calls/s, in place of half of the slowest one's")
    add("--instances", type=positive, default=1000, metavar="N", help="the size of the fleet, with 10 skills on each")
    add("--perf", type=Path, metavar="FILE", help="perf record the first contender in the last round, slowing it")
    return parser.parse_args()


@contextmanager
def blaming(name: str) -> Iterator[None]:
    try:
        yield
    except (Failure, GaveUp) as failure:
        raise Failure(f"{name}: {failure}") from failure


def compare(
    names: list[str], backend: Backend, size: int, in_flight: int, flags: argparse.Namespace
) -> dict[str, Figures]:
    # New processes for each size and concurrency, so that peak memory belongs to that case.
    with Processes() as processes:
        loads = {}
        results = {name: Figures() for name in names}
        for name in names:
            with blaming(name):
                proxy = CONTENDERS[name].start(processes, name, backend)
                call = CONTENDERS[name].call(arguments_of(size))
                loads[name] = Load(proxy, call, in_flight, processes.folder / f"{name}.body")
                loads[name].warm_up()

        def turns(round: int) -> list[str]:
            return names[::-1] if round % 2 else names

        for round in range(flags.rounds):
            for name in turns(round):
                is_profiled = name == flags.contenders[0] and round == flags.rounds - 1
                with blaming(name):
                    results[name].bursts.append(
                        loads[name].flat_out(flags.seconds, flags.perf if is_profiled else None)
                    )

        slowest = {name: min(burst.calls_per_second for burst in results[name].bursts) for name in names}
        shared = [slowest[name] for name in names if CONTENDERS[name].shares_rate]
        for name, figures in results.items():
            own = PACE * slowest[name]
            figures.fixed_rate = flags.rate or PACE * min(shared) if CONTENDERS[name].shares_rate else own
        for round in range(flags.rounds):
            for name in turns(round):
                with blaming(name):
                    results[name].latencies.append(loads[name].paced(flags.seconds, results[name].fixed_rate))

        for name, load in loads.items():
            with blaming(name):
                router = load.proxy.router
                if name == "fleet" and not (router and backends.is_whole(router, flags.instances)):
                    raise Failure("part of the fleet left during the run")
                results[name].peak_megabytes = sum(memory_kb(pid, "VmHWM") for pid in load.proxy.measured()) / 1024
                results[name].shortfall = load.proxy.shortfall()
        return results


def series(names: list[str], backend: Backend, setting: str, flags: argparse.Namespace) -> None:
    for size, in_flight in product(flags.sizes, flags.concurrency):
        heading = f"{len(arguments_of(size)):,} bytes, {in_flight} in flight{setting}"
        print(table(heading, compare(names, backend, size, in_flight, flags)), flush=True)


def main() -> None:
    flags = parse_flags()
    move_to_load_core()

    # A fleet takes CPU just to keep its leases, so it runs apart, with a baseline of its own under the same noise.
    alone = [name for name in dict.fromkeys(flags.contenders) if name != "fleet"]
    has_fleet = "fleet" in flags.contenders
    if alone and not (has_fleet and alone == ["grpc"]):
        with Processes() as processes:
            series(alone, backends.lone_worker(processes), "", flags)
    if has_fleet:
        with Processes() as processes:
            setting = f", {flags.instances * backends.SKILLS_PER_INSTANCE:,} skills on {flags.instances:,} instances"
            series(["grpc", "fleet"], backends.fleet(processes, flags.instances), setting, flags)


run_benchmark(main)
