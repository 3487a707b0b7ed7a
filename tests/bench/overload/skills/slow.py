"""Two reads and two writes of 150 ms each, for bursts."""

import time

from skillway import skill


def work() -> bool:
    """Holds a thread for 150 ms."""
    time.sleep(0.15)
    return True


skill(domain="bench", name="read_a", effect="read")(work)
skill(domain="bench", name="read_b", effect="read")(work)
skill(domain="bench", name="write_a", effect="write")(work)
skill(domain="bench", name="write_b", effect="write")(work)
