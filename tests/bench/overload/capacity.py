"""A greedy caller offers a skill several times its capacity, beside a modest caller and a trivial skill."""

import asyncio
import time
from bisect import bisect_right
from dataclasses import dataclass
from statistics import median

from cost.failure import Failure
from cost.markdown import section
from harness.processes import Processes

from .client import Reply, call_request
from .contenders import BYSTANDER, CONTENDERS, GREEDY, MODEST, Contender
from .load import closed_loop, open_loop, random_schedule
from .outcomes import Fate, tally
from .plain_server import THREADS
from .skills.bounded import POOL_SIZE

MODEST_RATE = 5
TRIVIAL_RATE = 10
SETTLING_SECONDS = 3
WINDOW_SECONDS = 2
SHORTEST_RUN_SECONDS = SETTLING_SECONDS + WINDOW_SECONDS
CLOSED_LOOP_SECONDS = 4
CLOSED_LOOP_WARM_UP_SECONDS = 2

COLUMNS = [
    "Contender",
    "Capacity/s",
    "Offered/s",
    f"Worst {WINDOW_SECONDS} s",
    "Mean",
    "Unknown",
    "Modest answered",
    "Modest ms",
    "Trivial lost",
    "Trivial ms",
    "Refusal ms",
]


@dataclass(frozen=True)
class Bound:
    title: str
    skill: str
    # Calls in flight that keep the skill busy, with hardly any queue.
    saturating_calls: int


BOUNDS = {
    "threads": Bound(f"Bound by {THREADS} threads, 400 ms a call", "bench.threads", THREADS),
    "pool": Bound(f"Bound by a pool of {POOL_SIZE}, 100 ms a call", "bench.pool", POOL_SIZE + 2),
    "cpu": Bound("Bound by CPU, 10 ms a call", "bench.cpu", 4),
}


@dataclass(frozen=True)
class Run:
    start: float
    seconds: float
    greedy: list[Reply]
    modest: list[Reply]
    trivial: list[Reply]

    @property
    def writes(self) -> list[Reply]:
        return self.greedy + self.modest

    def offered_rate(self) -> float:
        """It is below the rate that was asked for if the generator fell behind."""
        return sum(reply.sent <= self.start + self.seconds for reply in self.greedy) / self.seconds

    def completion_times(self) -> list[float]:
        """Of the writes that succeeded after the settling time, and while the load lasted."""
        times = sorted(reply.ended - self.start for reply in self.writes if reply.is_ok)
        return [ended for ended in times if SETTLING_SECONDS < ended <= self.seconds]

    def mean_rate(self) -> float:
        return len(self.completion_times()) / (self.seconds - SETTLING_SECONDS)

    def worst_rate(self) -> float:
        times = self.completion_times()
        # A sliding window's count falls only when a completion leaves it, so these starts include the worst.
        starts = [SETTLING_SECONDS, *(ended for ended in times if ended + WINDOW_SECONDS <= self.seconds)]
        counts = [bisect_right(times, start + WINDOW_SECONDS) - bisect_right(times, start) for start in starts]
        return min(counts) / WINDOW_SECONDS


async def measure_capacity(port: int, bound: Bound) -> float:
    request = call_request(bound.skill, caller=GREEDY)
    warm = time.monotonic() + CLOSED_LOOP_WARM_UP_SECONDS
    loops = [closed_loop(port, request, CLOSED_LOOP_SECONDS) for _ in range(bound.saturating_calls)]
    capacity = 0.0
    # Each loop's rate is taken over whole calls, since a fixed window would cut through many of them.
    for replies in await asyncio.gather(*loops):
        measured = [reply for reply in replies if reply.ended > warm]
        if not any(reply.is_ok for reply in measured):
            raise Failure(f"{bound.skill} failed at its capacity: {tally(replies)}")
        capacity += sum(reply.is_ok for reply in measured) / (measured[-1].ended - measured[0].sent)
    return capacity


async def overload(port: int, bound: Bound, rate: float, seconds: float) -> Run:
    loops = [
        open_loop(port, call_request(bound.skill, caller=GREEDY), random_schedule(rate, seconds, seed=1)),
        open_loop(port, call_request(bound.skill, caller=MODEST), random_schedule(MODEST_RATE, seconds, seed=2)),
        open_loop(
            port, call_request("bench.trivial", caller=BYSTANDER), random_schedule(TRIVIAL_RATE, seconds, seed=3)
        ),
    ]
    start = time.monotonic()
    greedy, modest, trivial = await asyncio.gather(*loops)
    return Run(start, seconds, greedy, modest, trivial)


def median_ms(replies: list[Reply]) -> str:
    return f"{median(reply.seconds for reply in replies) * 1000:,.1f}" if replies else "–"


def row(contender: Contender, load: float, capacity: float, run: Run) -> list[str]:
    refused = [reply for reply in run.writes if contender.fate(reply) is Fate.REFUSED]
    unknown = sum(contender.fate(reply) is Fate.UNKNOWN for reply in run.writes)
    sent = len(run.writes) - len(refused)
    modest_answered = [reply for reply in run.modest if reply.is_ok]
    trivial_answered = [reply for reply in run.trivial if reply.is_ok]
    return [
        f"{contender.title}, {load:g}×",
        f"{capacity:,.0f}",
        f"{run.offered_rate():,.0f}",
        f"{run.worst_rate() / capacity:.0%}",
        f"{run.mean_rate() / capacity:.0%}",
        f"{unknown / max(sent, 1):.1%} of {sent:,}",
        f"{len(modest_answered) / len(run.modest):.0%}",
        median_ms(modest_answered),
        f"{len(run.trivial) - len(trivial_answered)} of {len(run.trivial)}",
        median_ms(trivial_answered),
        median_ms(refused),
    ]


def table(bound: Bound, names: list[str], loads: list[float], seconds: float) -> str:
    contenders = [CONTENDERS[name] for name in names]
    capacities = {}
    for name in dict.fromkeys(contender.capacity_from for contender in contenders):
        with Processes() as processes:
            capacities[name] = asyncio.run(measure_capacity(CONTENDERS[name].start(processes), bound))

    rows = []
    for load in loads:
        for contender in contenders:
            capacity = capacities[contender.capacity_from]
            with Processes() as processes:
                run = asyncio.run(overload(contender.start(processes), bound, load * capacity, seconds))
            rows.append(row(contender, load, capacity, run))
    return section(bound.title, COLUMNS, rows)
