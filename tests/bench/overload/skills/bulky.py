"""Skills that take or give large values."""

from typing import Any

from skillway import skill


@skill(domain="bench", effect="read")
def count(items: list[Any] | dict[str, int]) -> int:
    """Counts the items."""
    return len(items)


@skill(domain="bench", effect="read")
def text(length: int) -> str:
    """Gives a text of that length."""
    return "x" * length
