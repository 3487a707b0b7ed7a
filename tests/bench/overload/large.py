"""What large calls cost the small ones beside them, and how their own cost grows with their size."""

from cost.markdown import section

from .client import Reply
from .large_cases import CASES
from .large_run import Memory, Run, SmallCalls, run_large_calls
from .outcomes import examples, tally

# A smaller rise is the allocator's noise, and would make a ratio meaningless.
SMALLEST_RISE_MIB = 1

BESIDE_COLUMNS = [
    "Case",
    "Outcomes",
    "Small call p99 ms",
    "`/healthz` p99 ms",
    "Small calls failed",
    "`/healthz` failed",
    "Router peak MiB",
    "Worker peak MiB",
]
GROWTH_COLUMNS = ["Case", "Outcomes at a tenth", "Time ms", "Router MiB over idle", "Worker MiB over idle"]


def p99_ms(replies: list[Reply]) -> float:
    return sorted(reply.seconds for reply in replies)[len(replies) * 99 // 100] * 1000


def change(before: float, after: float) -> str:
    return f"{before:,.1f} → {after:,.1f} ({after / before:,.1f}×)"


def failures(calls: SmallCalls) -> str:
    return f"{sum(not reply.is_ok for reply in calls.beside)} of {len(calls.beside):,}"


def rise_mib(memory: Memory) -> float:
    return max(memory.peak_mib - memory.idle_mib, SMALLEST_RISE_MIB)


def beside_row(title: str, run: Run) -> list[str]:
    return [
        title,
        tally(run.large),
        change(p99_ms(run.skill.quiet), p99_ms(run.skill.beside)),
        change(p99_ms(run.healthz.quiet), p99_ms(run.healthz.beside)),
        failures(run.skill),
        failures(run.healthz),
        f"{run.router.peak_mib:,.0f}",
        f"{run.worker.peak_mib:,.0f}",
    ]


def growth_row(title: str, tenth: Run, full: Run) -> list[str]:
    return [
        title,
        tally(tenth.large),
        change(tenth.seconds * 1000, full.seconds * 1000),
        change(rise_mib(tenth.router), rise_mib(full.router)),
        change(rise_mib(tenth.worker), rise_mib(full.worker)),
    ]


def notes(title: str, run: Run) -> list[str]:
    deaths = [f"{title}: the {name} died, with status {status}." for name, status in run.deaths.items()]
    return deaths + examples(title, run.large) + examples(f"{title}, small calls", run.skill.beside)


def tables(names: list[str], scale: float, quiet_seconds: float, memory_mib: int) -> str:
    beside_rows = []
    beside_notes = []
    growth_rows = []
    growth_notes = []
    for name in names:
        case = CASES[name]
        title = case.title if scale == 1 else f"{case.title}, scaled by {scale:g}"
        tenth = run_large_calls(case.build(scale / 10), quiet_seconds, memory_mib)
        full = run_large_calls(case.build(scale), quiet_seconds, memory_mib)
        beside_rows.append(beside_row(title, full))
        beside_notes += notes(title, full)
        growth_rows.append(growth_row(title, tenth, full))
        growth_notes += notes(f"{title}, at a tenth", tenth)
    beside = section("Small calls, when quiet → beside large ones", BESIDE_COLUMNS, beside_rows, beside_notes)
    growth = section("Large calls, at a tenth of their size → at full size", GROWTH_COLUMNS, growth_rows, growth_notes)
    return f"{beside}\n{growth}"
