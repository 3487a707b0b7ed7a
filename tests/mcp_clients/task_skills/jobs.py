"""The tools that the conformance suite's `tasks-*` scenarios ask for by name."""

import asyncio

from skillway import SkillError, skill

AT_ONCE = {"wait_ms": 0}


@skill(effect="read")
def greet(name: str) -> str:
    """Is never a task."""
    return f"Hello, {name}!"


@skill(effect="read", job=AT_ONCE, timeout_ms=120_000)
async def slow_compute(seconds: float, label: str = "") -> str:
    """Answers after so many seconds."""
    await asyncio.sleep(seconds)
    return f"computed {label}"


@skill(effect="read", job=AT_ONCE)
def failing_job() -> str:
    """Ends with an error of its own."""
    raise SkillError("failed_on_purpose", "this job always fails")
