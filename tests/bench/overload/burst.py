"""Many calls arrive at once, and there is time to serve them all before their deadline."""

from cost.markdown import section
from harness.processes import Processes

from .client import call_request
from .fleet import skill_files, start_fleet
from .load import all_at_once
from .outcomes import examples, tally

BURSTS = {
    "one": ["bench.read_a"],
    "four": ["bench.read_a", "bench.read_b", "bench.write_a", "bench.write_b"],
}
COLUMNS = ["Burst", "Calls", "Outcomes", "Sent in s", "Last reply s"]


def table(names: list[str], calls: int) -> str:
    rows = []
    notes = []
    for name in names:
        skills = BURSTS[name]
        requests = [call_request(skill) for skill in skills] * (calls // len(skills))
        with Processes() as processes:
            fleet = start_fleet(processes, skill_files("slow.py"), skills)
            replies = all_at_once(fleet.port, requests)

        start = min(reply.sent for reply in replies)
        for position, skill in enumerate(skills):
            own = replies[position :: len(skills)]
            title = f"To {name}: `{skill}`"
            last_sent = max(reply.sent for reply in own) - start
            last_ended = max(reply.ended for reply in own) - start
            rows.append([title, f"{len(own):,}", tally(own), f"{last_sent:.2f}", f"{last_ended:.1f}"])
            notes += examples(title, own)
    return section("Bursts of calls that take 150 ms", COLUMNS, rows, notes)
