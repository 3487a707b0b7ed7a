"""Skills that between them give every panel of the dashboard something to show."""

import time

from skillway import Fault, Health, SkillError, skill

KEYS = {"domain": "t", "version": "1", "effect": "read"}


@skill(**KEYS)
def steady() -> None:
    pass


@skill(**KEYS, retry_policy={"max_attempts": 1})
def failing() -> None:
    raise Fault("the backend is away")


@skill(**KEYS, retry_policy={"max_attempts": 1}, fallback=[{"value": "a default"}])
def rescued() -> str:
    raise Fault("the backend is away")


@skill(**KEYS, health=lambda: Health.degraded("feed_down"))
def degraded() -> None:
    pass


@skill(**KEYS)
def declining() -> None:
    raise SkillError("sold_out")


@skill(**KEYS, result_check="report")
def mismatched() -> int:
    return "not a number"


@skill(**KEYS, qos={"p95_latency_ms": 1})
def slow() -> None:
    time.sleep(0.02)


@skill(**KEYS)
def crowded() -> None:
    time.sleep(0.5)


@skill(**KEYS)
def capped() -> None:
    time.sleep(0.5)


@skill(**KEYS)
def metered() -> None:
    pass


@skill(domain="t", approval={})
def refund() -> None:
    pass
