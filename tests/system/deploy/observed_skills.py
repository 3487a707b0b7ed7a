import time

from skillway import Fault, skill

KEYS = {"domain": "t", "version": "1", "effect": "read"}


@skill(**KEYS, retry_policy={"max_attempts": 2}, fallback=[{"skill": "t.backup"}])
def broken() -> str:
    raise Fault("the backend is away")


@skill(**KEYS)
def backup() -> str:
    return "from the backup"


@skill(**KEYS, qos={"p95_latency_ms": 1})
def slow() -> None:
    time.sleep(0.02)
