"""Overloads a router and a worker on default settings, and prints what that costs each caller."""

import argparse

from cost.command import run_benchmark

from . import burst, capacity, large
from .contenders import CONTENDERS
from .large_cases import CASES

PARTS = ["capacity", "burst", "large"]


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/bench-overload", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)} (default: all)")

    add = parser.add_argument_group("capacity").add_argument
    add("--bounds", nargs="+", choices=capacity.BOUNDS, default=list(capacity.BOUNDS), help="what limits the skill")
    add("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS), help="what stands before it")
    add("--loads", nargs="+", type=float, default=[3, 10], metavar="N", help="times capacity (default: 3 10)")
    add("--seconds", type=float, default=11, metavar="S", help="of each overload (default: %(default)s)")

    add = parser.add_argument_group("burst").add_argument
    add("--bursts", nargs="+", choices=burst.BURSTS, default=list(burst.BURSTS), help="how many skills share it")
    add("--calls", type=int, default=2000, metavar="N", help="in each burst (default: %(default)s)")

    add = parser.add_argument_group("large").add_argument
    add("--cases", nargs="+", choices=CASES, default=list(CASES), help="what is large")
    add("--scale", type=float, default=1, metavar="SHARE", help="of each size (default: %(default)s)")
    add("--quiet-seconds", type=float, default=2, metavar="S", help="before the large calls (default: %(default)s)")
    add("--memory-mib", type=int, default=4096, metavar="N", help="the cap on each process (default: %(default)s)")

    flags = parser.parse_args()
    # With `choices`, argparse before Python 3.12 refuses an empty list.
    if unknown := set(flags.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    if flags.seconds < capacity.SHORTEST_RUN_SECONDS:
        parser.error(f"--seconds must be at least {capacity.SHORTEST_RUN_SECONDS}")
    return flags


def main() -> None:
    flags = parse_flags()
    parts = flags.parts or PARTS

    if "capacity" in parts:
        for bound in flags.bounds:
            print(capacity.table(capacity.BOUNDS[bound], flags.contenders, flags.loads, flags.seconds), flush=True)
    if "burst" in parts:
        print(burst.table(flags.bursts, flags.calls), flush=True)
    if "large" in parts:
        print(large.tables(flags.cases, flags.scale, flags.quiet_seconds, flags.memory_mib), flush=True)


run_benchmark(main)
