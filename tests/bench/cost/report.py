"""The figures as Markdown."""

from dataclasses import dataclass, field
from statistics import median

from .contenders import CONTENDERS
from .load import Burst, Latency
from .markdown import section

BASELINES = {"envoy": "Envoy", "grpc": "gRPC", "rust": "Rust path", "fastmcp-direct": "FastMCP"}
# A paced run that falls further behind than this measured a queue, not the proxy.
HELD = 0.9


@dataclass
class Figures:
    """One entry of each list for each round."""

    bursts: list[Burst] = field(default_factory=list)
    latencies: list[Latency] = field(default_factory=list)
    fixed_rate: float = 0
    peak_megabytes: float = 0
    shortfall: str = ""

    def cpu_beside(self, other: "Figures", *, is_paced: bool = False) -> str:
        """Compared round by round, since the machine's speed drifts."""
        own_runs = self.latencies if is_paced else self.bursts
        other_runs = other.latencies if is_paced else other.bursts
        ratios = [own_runs[n].cpu_microseconds / other_runs[n].cpu_microseconds for n in range(len(own_runs))]
        spread = f" ({min(ratios):.2f}–{max(ratios):.2f})" if len(ratios) > 1 and self is not other else ""
        return f"{median(ratios):.2f}{spread}"

    def notes(self) -> list[str]:
        held = median(latency.calls_per_second for latency in self.latencies)
        missed = f"held only {held:,.0f} calls/s of the fixed rate" if held < HELD * self.fixed_rate else ""
        return [note for note in (missed, self.shortfall) if note]


def table(heading: str, results: dict[str, Figures]) -> str:
    baselines = [name for name in BASELINES if name in results]
    columns = ["Contender", "CPU µs/call", *(f"× {BASELINES[name]}" for name in baselines)]
    columns += ["Calls/s", "Core busy", "Fixed rate", *(f"CPU × {BASELINES[name]} at it" for name in baselines)]
    columns += ["p50 µs", "p99 µs", "Peak MB"]
    rows = []
    for name, figures in results.items():
        rows.append(
            [
                CONTENDERS[name].title,
                f"{median(burst.cpu_microseconds for burst in figures.bursts):,.1f}",
                *(figures.cpu_beside(results[baseline]) for baseline in baselines),
                f"{median(burst.calls_per_second for burst in figures.bursts):,.0f}",
                f"{median(burst.busy for burst in figures.bursts):.0%}",
                f"{figures.fixed_rate:,.0f}",
                *(figures.cpu_beside(results[baseline], is_paced=True) for baseline in baselines),
                f"{median(latency.p50_microseconds for latency in figures.latencies):,.0f}",
                f"{median(latency.p99_microseconds for latency in figures.latencies):,.0f}",
                f"{figures.peak_megabytes:.1f}",
            ]
        )
    notes = [f"{CONTENDERS[name].title} {note}." for name, figures in results.items() for note in figures.notes()]
    return section(heading, columns, rows, notes)
