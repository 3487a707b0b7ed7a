"""Skills for the tests to call. Files in the working folder carry signals both ways."""

import asyncio
import datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from skillway import Call, Health, SkillError, skill


class Weather(BaseModel):
    temperature: int
    uv_index: int


@skill(domain="weather", version="1.2.0", effect="read", when_to_use="The user asks whether it will rain.")
def get(city: str) -> Weather:
    """The weather in a city now."""
    if city == "Atlantis":
        raise SkillError("unknown_city", "Atlantis has no station", hint="Ask for a city on land.")
    return Weather(temperature=4, uv_index=1)


@skill(
    domain="weather",
    effect="read",
    capabilities=["uv_index"],
    health=lambda: Health.degraded("uv_feed_down", "uv_index"),
)
def coast() -> Weather:
    """Conditions at the seaside."""
    return Weather(temperature=9, uv_index=0)


@skill(
    domain="weather",
    effect="read",
    health=lambda: Health.unavailable("station_down"),
    fallback=[{"value": {"temperature": -3, "uv_index": 0}}],
)
def summit() -> Weather:
    """Conditions on the mountain."""
    raise AssertionError("an unavailable skill was called")


@skill(domain="hotel")
def book(
    nights: int,
    day: datetime.date = datetime.date(2026, 1, 1),
    room: Literal["single", "double"] = "single",
    breakfast: bool = False,
    guests: list[str] = [],  # noqa: B006
    note: str = "",
) -> dict[str, Any]:
    """Reserves a room. 预订酒店房间。"""
    return {"nights": nights, "day": str(day), "room": room, "breakfast": breakfast, "guests": guests, "note": note}


@skill(domain="lab", effect="idempotent")
def echo(id: int) -> dict[str, Any]:
    """Gives an id back, and its digits."""
    return {"id": id, "digits": str(id)}


@skill(domain="lab")
def whoami(call: Call) -> dict[str, Any]:
    """Tells what the worker knows of this call."""
    return {"call_id": call.id, "traceparent": call.traceparent}


@skill(domain="lab", effect="read")
async def hold(mark: str, call: Call) -> str:
    """Reports progress, and answers once the file MARK.go exists."""
    with open(f"{mark}.begun", "a") as starts:
        starts.write("begun\n")
    call.progress(1, 2, mark)
    try:
        while not Path(f"{mark}.go").exists():
            await asyncio.sleep(0.01)
    except asyncio.CancelledError:
        Path(f"{mark}.cancelled").touch()
        raise
    return mark


@skill(domain="lab", effect="read")
def count(call: Call) -> str:
    """Reports three steps and answers at once."""
    for step in (1, 2, 3):
        call.progress(step, 3, f"step {step}")
    return "counted"
