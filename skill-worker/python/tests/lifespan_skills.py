"""Each step of a set-up or a tear-down adds a line to the file `events`."""

import asyncio
import atexit
import sqlite3
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import aiosqlite
import anyio

from skillway import Health, lifespan, skill


def note(event: str) -> None:
    with open("events", "a") as events:
        print(event, file=events)


atexit.register(note, "exit handler")


@lifespan
def plain() -> Iterator[sqlite3.Connection]:
    # It can be closed only on the thread that opened it.
    connection = sqlite3.connect(":memory:")
    note("plain up")
    yield connection
    connection.close()
    note("plain down")


@lifespan
async def database() -> AsyncIterator[aiosqlite.Connection]:
    if Path("database-down").exists():
        raise OSError("no route to postgres://ana:p@ss@db with password=hunter2")
    # A task group can be left only by the task that entered it.
    async with aiosqlite.connect(":memory:") as connection, anyio.create_task_group():
        note("database up")
        yield connection
    note("database down")


@lifespan
@asynccontextmanager
async def loop() -> AsyncIterator[asyncio.AbstractEventLoop]:
    await database.value.execute("create table notes (text)")
    yield asyncio.get_running_loop()
    raise OSError("a tear-down that fails")


@lifespan
@contextmanager
def stray_thread() -> Iterator[None]:
    threading.Thread(target=threading.Event().wait, daemon=False).start()
    yield


async def check() -> Health:
    Path("checked").touch()
    await database.value.execute("select 1")
    return Health.healthy()


@skill(health=check)
async def add(text: str) -> int:
    assert loop.value is asyncio.get_running_loop()
    # Entering a lifespan that the worker holds must neither open nor close anything.
    with plain:
        async with database as connection:
            cursor = await connection.execute("insert into notes values (?)", [text])
    return cursor.lastrowid or 0


@skill
async def slow() -> int:
    note("call begun")
    while not Path("go").exists():
        await asyncio.sleep(0.01)
    number = await add("slow")
    note("call ended")
    return number
