from collections.abc import AsyncIterator
from typing import Annotated, Literal

import aiosqlite
from pydantic import Field

from skillway import Image, lifespan, skill


@lifespan
async def database() -> AsyncIterator[aiosqlite.Connection]:
    async with aiosqlite.connect(":memory:") as connection:
        await connection.executescript("create table books (title); insert into books values ('Emma'), ('Ulysses')")
        yield connection


@skill(effect="read")
def postage(grams: Annotated[int, Field(gt=0)], speed: Literal["slow", "fast"] = "slow") -> float:
    """The price of sending a parcel, in EUR."""
    return grams / (100 if speed == "fast" else 250)


@skill(effect="read")
async def find(words: str) -> list[str]:
    """The books whose titles have these words."""
    rows = await database.value.execute_fetchall("select title from books where instr(title, ?)", [words])
    return [row[0] for row in rows]


@skill(effect="read")
def cover() -> Image:
    """The cover of this month's book."""
    return Image("cover.png")
