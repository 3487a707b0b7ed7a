"""Weather from a station, with a backup skill. The figures are made up.

Create a file named `station-down` in this folder to see the backup answer.
"""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from skillway import Health, skill

City = Literal["Oslo", "Lima"]


class Weather(BaseModel):
    temperature: int
    uv_index: int


def station() -> Health:
    return Health.unavailable("the station is down") if Path("station-down").exists() else Health.healthy()


# The backup has other names for things and no UV index, so the entry maps both ways.
BACKUP = {"skill": "weather.seasonal", "arguments": {"place": "$.input.city"}, "result": {"temperature": "$.result"}}


@skill(domain="weather", effect="read", health=station, capabilities=["uv_index"], fallback=[BACKUP])
def get(city: City) -> Weather:
    """The weather in a city now, in degrees Celsius."""
    return Weather(temperature=4, uv_index=1) if city == "Oslo" else Weather(temperature=24, uv_index=9)


@skill(domain="weather", effect="read")
def seasonal(place: City) -> int:
    """The usual temperature in a city at this time of year, in degrees Celsius."""
    return -2 if place == "Oslo" else 22
