"""The echo as a plain function, which runs on a thread."""

from typing import Any

from skillway import skill


@skill(domain="bench", name="echo", version="1.0.0", effect="read")
def echo(city: str, date: str, days: int, units: str, note: str) -> dict[str, Any]:
    """Returns its arguments."""
    return {"city": city, "date": date, "days": days, "units": units, "note": note}
