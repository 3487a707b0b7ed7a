"""Time and peak memory of `skillway failures` on generated call logs of two sizes.

    SKILLWAY_BIN=target/release/skillway python3 tests/bench/big_log.py [SMALL_MB LARGE_MB]

The sizes default to 100 and 1000. The logs go in a temporary folder, one at a time. It exits with 1 if a planted
cluster is miscounted, or if the large log takes more than 1.5 times the memory of the small one. Under about
50 MB the miner's bounded tables are still filling, so the ratio says little.
"""

import json
import os
import random
import string
import subprocess
import sys
import tempfile
import time
from collections import Counter
from datetime import datetime, timedelta, timezone
from pathlib import Path

BINARY = os.environ.get("SKILLWAY_BIN", str(Path(__file__).resolve().parents[2] / "target/debug/skillway"))
MAX_RATIO = 1.5
PLANTED = [
    ("order.look_up", "execution_failed", "the database refused connection {} after 3 tries"),
    ("weather.get", "invalid_parameters", 'date must be YYYY-MM-DD; got "in {} days"'),
    ("orders.find", "skill_not_found", "there is no skill orders.find"),
]


def generate(path: Path, size: int) -> Counter[str]:
    """Of 100 calls, 6 fail for a planted cause and 2 with a message that no other call has. Counts the former."""
    rng, planted, written = random.Random(1), Counter[str](), 0
    began = datetime.now(timezone.utc) - timedelta(hours=48)
    with path.open("w") as log:
        while written < size:
            skill, error, detail, number = f"team.skill{rng.randrange(200)}", None, None, rng.randrange(10**6)
            if (draw := rng.randrange(100)) < 6:
                skill, error, message = PLANTED[draw % 3]
                detail = message.format(number)
                planted[skill] += 1
            elif draw < 8:
                error, detail = "execution_failed", "no such table " + "".join(rng.choices(string.ascii_letters, k=12))
            arguments, call_id = {"order_number": f"A{number}", "with_items": True}, f"{rng.getrandbits(128):032x}"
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


def peak_kb(pid: int) -> int:
    """Not from rusage, whose peak includes what this interpreter held when it started the process."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next((int(line.split()[1]) for line in lines if line.startswith("VmHWM")), 0)


def measure(megabytes: int) -> float:
    """Prints the figures, and returns the peak memory in MB."""
    with tempfile.TemporaryDirectory() as work:
        log, report = Path(work, "calls.log"), Path(work, "report.json")
        planted, peak = generate(log, megabytes * 10**6), 0
        began = time.monotonic()
        with subprocess.Popen([BINARY, "failures", log, "--report", report], stdout=subprocess.DEVNULL) as miner:
            while miner.poll() is None:
                peak = max(peak, peak_kb(miner.pid))
                time.sleep(0.01)
        seconds, details = time.monotonic() - began, json.loads(report.read_text())["details"]
    found = {cluster["skill"]: cluster["count"] for cluster in details["clusters"][: len(PLANTED)]}
    if found != planted:
        sys.exit(f"planted {dict(planted)}, but found {found}")
    print(f"{megabytes} MB, {details['calls']} calls: {seconds:.1f} s, peak memory {peak / 1024:.1f} MB", flush=True)
    return peak / 1024


def main() -> int:
    small, large = (measure(int(size)) for size in sys.argv[1:] or ["100", "1000"])
    print(f"memory, large to small: {large / small:.2f} (at most {MAX_RATIO})")
    return int(large / small > MAX_RATIO)


if __name__ == "__main__":
    sys.exit(main())
