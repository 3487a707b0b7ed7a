"""Time and peak memory of `skillway failures` on generated call logs of two sizes.

    PYTHONPATH=tests .venv/bin/python tests/bench/big_log.py [SMALL_MB LARGE_MB]

The sizes default to 100 and 1000. The logs go in a temporary folder, one at a time. It exits with 1 if a planted
cluster is miscounted, or if the large log takes more than 1.5 times the memory of the small one. Under about
50 MB the miner's bounded tables are still filling, so the ratio says little.
"""

import json
import random
import string
import sys
import time
from collections import Counter
from datetime import datetime, timedelta, timezone
from pathlib import Path

from harness.paths import default_to_release_build, skillway_binary
from harness.processes import Processes

MAX_RATIO = 1.5
PLANTED = [
    ("order.look_up", "execution_failed", "the database refused connection {} after 3 tries"),
    ("weather.get", "invalid_parameters", 'date must be YYYY-MM-DD; got "in {} days"'),
    ("orders.find", "skill_not_found", "there is no skill orders.find"),
]


def generate(path: Path, size: int) -> Counter[str]:
    """Of 100 calls, 6 fail for a planted cause and 2 with a message that no other call has. Counts the former."""
    rng = random.Random(1)
    planted = Counter[str]()
    written = 0
    began = datetime.now(timezone.utc) - timedelta(hours=48)
    with path.open("w") as log:
        while written < size:
            skill = f"team.skill{rng.randrange(200)}"
            error = None
            detail = None
            number = rng.randrange(10**6)
            if (draw := rng.randrange(100)) < 6:
                skill, error, message = PLANTED[draw % 3]
                detail = message.format(number)
                planted[skill] += 1
            elif draw < 8:
                error = "execution_failed"
                detail = "no such table " + "".join(rng.choices(string.ascii_letters, k=12))
            arguments = {"order_number": f"A{number}", "with_items": True}
            call_id = f"{rng.getrandbits(128):032x}"
            attempt = {"skill": skill, "version": "1.0.0", "instance": "10.0.0.7:7500", "duration_ms": 4.1}
            line = {
                "format": 1,
                "time": (began + timedelta(hours=48 * written / size)).isoformat(),
                "call_id": call_id,
                "door": "http",
                "caller": "support-bot",
                "session": call_id[:16],
                "intent": f"Where is my order A{number}? It should have come last week.",
                "skill": skill,
                "version": "1.0.0",
                "raw_arguments": json.dumps(arguments),
                "arguments": arguments,
                "ok": error is None,
                "error": error,
                "detail": detail,
                "attempts": [attempt | {"outcome": "fault" if error else "ok"}],
            }
            written += log.write(json.dumps(line, separators=(",", ":")) + "\n")
    return planted


def measure(megabytes: int) -> float:
    """Prints the figures, and returns the peak memory in MB."""
    with Processes() as processes:
        log = processes.folder / "calls.log"
        report = processes.folder / "report.json"
        planted = generate(log, megabytes * 10**6)
        peak = 0
        began = time.monotonic()
        miner = processes.start("failures", skillway_binary(), "failures", log, "--report", report)
        while miner.poll() is None:
            # Not from rusage, whose peak includes what this interpreter held when it started the process.
            peak = max(peak, miner.memory_kb("VmHWM"))
            time.sleep(0.01)
        seconds = time.monotonic() - began
        if not report.exists():
            sys.exit(miner.log_tail())
        details = json.loads(report.read_text())["details"]
    found = {cluster["skill"]: cluster["count"] for cluster in details["clusters"][: len(PLANTED)]}
    if found != planted:
        sys.exit(f"planted {dict(planted)}, but found {found}")
    print(f"{megabytes} MB, {details['calls']} calls: {seconds:.1f} s, peak memory {peak / 1024:.1f} MB", flush=True)
    return peak / 1024


def main() -> int:
    default_to_release_build()
    small, large = (measure(int(size)) for size in sys.argv[1:] or ["100", "1000"])
    print(f"memory, large to small: {large / small:.2f} (at most {MAX_RATIO})")
    return int(large / small > MAX_RATIO)


if __name__ == "__main__":
    sys.exit(main())
