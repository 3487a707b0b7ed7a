import asyncio
import datetime
import enum
import time
from pathlib import Path

from pydantic import BaseModel

from skillway import Call, Fault, Health, SkillError, skill


class Units(enum.Enum):
    METRIC = "metric"
    IMPERIAL = "imperial"


class Forecast(BaseModel):
    day: datetime.date
    units: Units
    uv: int | None = None


def feed():
    return Health.degraded("uv_feed_down", lost=["uv"]) if Path("feed-down").exists() else Health.healthy()


@skill(domain="t", effect="read", capabilities=["uv"], health=feed, version="v2")
def forecast(day: datetime.date, call: Call, units: Units = Units.METRIC) -> Forecast:
    """The day after.

    Args:
        day: The day before.
    """
    return Forecast(day=day + datetime.timedelta(days=1), units=units, uv=3 if call.has("uv") else None)


@skill
async def echo(json: int, _id: str = "") -> list:
    return [json, _id]


def only_known(how):
    if how == "guarded":
        raise SkillError("not_allowed")


@skill(domain="t", guard=only_known)
def fail(how: str) -> int:
    match how:
        case "own":
            raise SkillError("sold_out", "none left", hint="Offer another.")
        case "unstarted":
            raise Fault("no connection", not_started=True)
        case "shape":
            return "many"
        case "stop":
            next(iter(list[int]()))
        case "url":
            raise OSError("GET https://ana:pw@example.com/?key=hunter2 failed")
        case "exit":
            raise SystemExit(3)
    return 1 // 0


@skill(domain="t", effect="read")
async def wait_async(mark: str) -> None:
    try:
        await asyncio.sleep(60)
    finally:
        Path(mark).touch()


@skill(domain="t", effect="read")
def wait_sync(mark: str, call: Call) -> None:
    if call.cancelled.wait(60):
        Path(mark).touch()


@skill(domain="t")
def write(mark: str) -> str:
    Path(f"{mark}.begun").touch()
    while not Path(f"{mark}.go").exists():
        time.sleep(0.01)
    Path(mark).touch()
    return "done"
