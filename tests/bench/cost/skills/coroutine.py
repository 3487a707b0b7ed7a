"""The echo as an async function, which runs on the event loop."""

from typing import Any

from skillway import skill


@skill(domain="bench", name="echo", version="1.0.0", effect="read")
async def echo(city: str, date: str, days: int, units: str, note: str) -> dict[str, Any]:
    """Returns its arguments."""
    return {"city": city, "date": date, "days": days, "units": units, "note": note}
