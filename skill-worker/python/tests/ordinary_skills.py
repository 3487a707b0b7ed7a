"""What people write in signatures, and the things that they make skills of."""

from __future__ import annotations

import asyncio
import enum
import functools
import math
import sys
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Generic, Literal, NamedTuple, Optional, TypeVar
from uuid import UUID

import anyio
from pydantic import AwareDatetime, BaseModel, Field, NaiveDatetime, SecretStr, computed_field
from typing_extensions import TypeAliasType, TypedDict

from skillway import Call, SkillError, skill

Item = TypeVar("Item")
# What `type Numbers = list[int]` makes from Python 3.12 on.
Numbers = TypeAliasType("Numbers", list[int])
UNSET = object()


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Paper(enum.Enum):
    A4 = (210, 297)
    A5 = (148, 210)


class Red(BaseModel):
    colour: Literal[Colour.RED]
    paper: Paper


class Blue(BaseModel):
    colour: Literal[Colour.BLUE]


@dataclass
class Point:
    x: int
    y: int = 0


class Span(NamedTuple):
    start: int
    end: int


class Options(TypedDict, total=False):
    depth: int


class Tree(BaseModel):
    name: str
    children: list[Tree] = []


class Page(BaseModel, Generic[Item]):
    items: list[Item]


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int


class Dog(BaseModel):
    kind: Literal["dog"]
    tricks: int


class Person(BaseModel):
    first_name: str = Field(alias="firstName")
    wakes: time = time(7)

    @computed_field
    def initial(self) -> str:
        return self.first_name[0]


@skill
def choices(a: Optional[int], b: int | str, c: Literal["x", 1], d: Colour = Colour.RED) -> str:  # noqa: UP045
    return repr((a, b, c, d))


@skill
def members(paper: Paper, card: Annotated[Red | Blue, Field(discriminator="colour")]) -> list[str]:
    return [paper.name, card.colour.name, card.paper.name]


@skill
def secret_defaults(key: SecretStr = "hunter2", spare: SecretStr | None = "hunter2") -> int:
    return len(key)


@skill
def fields(
    a: Annotated[int, Field(ge=1)],
    from_: Annotated[str, Field(alias="from")],
    c: Annotated[int, Field(default=4)],
    b: int = Field(description="Needed."),
    to_: str = Field("here", alias="to"),
    d: list[int] = Field(default_factory=list),  # noqa: B008
) -> list:
    return [a, b, c, d, from_, to_]


@skill
def records(point: Point, span: Span, options: Options, numbers: Numbers) -> str:
    return repr((point, span, options, numbers))


@skill
def tree(root: Tree) -> Tree:
    return root


@skill
def page(page: Page[Point]) -> Page[int]:
    return Page[int](items=[point.x for point in page.items])


@skill
def pet(pet: Annotated[Cat | Dog, Field(discriminator="kind")]) -> Cat | Dog:
    return pet


@skill
def person(person: Person) -> Person:
    return person


@skill
def later(value: DefinedLater) -> int:
    return value.number


class DefinedLater(BaseModel):
    number: int


@skill
def scalars(price: Decimal, key: UUID, path: Path, data: bytes) -> tuple[Decimal, UUID, Path, bytes]:
    return price * 2, key, path / "b", data.upper()


@skill
def clock(at: time) -> time:
    return at


@skill
def moments(day: date, local: NaiveDatetime, exact: AwareDatetime, plain: datetime, wait: timedelta) -> list:
    return [day, local + wait, exact, plain, wait]


@skill
def collections(tags: set[str], pair: tuple[int, str], by_number: dict[int, str]) -> dict[int, str]:
    return by_number | {pair[0]: pair[1] + "".join(sorted(tags))}


@skill
def positional(a: int, call: Call, b: int = 2, /, c: int = 3, *, d: int = 4) -> list[int]:
    return [a, b, c, d]


@skill
def awkward_names(self: int, schema: int, model_config: int, model_x: int, _x: int, func: int, copy: int) -> int:
    return self + schema + model_config + model_x + _x + func + copy


@skill
def defaults(
    text: str = None,
    seen: list[int] = [],  # noqa: B006
    marker: int = UNSET,
    limit: float = math.inf,
    most: int = 10**30,
    since: datetime = datetime(2020, 1, 1),
    tags: frozenset[str] = frozenset("dcba"),
) -> list:
    seen.append(1)
    return [text, seen, marker is UNSET, limit > 1e300, since.year, len(tags)]


@skill
def bare(a, b=2):
    return {"a": a, "b": b}


@skill
def odd_docstring() -> None:
    """In no known style.

    :param:
    """


def make_local_skill():
    class Local(BaseModel):
        number: int

    @skill
    def local(value: Local) -> Local:
        return value


make_local_skill()


class Shop:
    def __init__(self, stock: int) -> None:
        self.stock = stock

    def method(self, taken: int) -> int:
        return self.stock - taken

    @classmethod
    def class_method(cls, text: str) -> str:
        return cls.__name__ + text

    @staticmethod
    @skill
    def static_outside(number: int) -> int:
        return number

    @skill
    @staticmethod
    def static_inside(number: int) -> int:
        return number

    async def __call__(self, at: date) -> int:
        """Counts the stock."""
        return self.stock + at.day


def search(shop: Shop, words: str, key: str) -> str:
    """Searches the shop."""
    return f"{shop.stock} {words} {len(key)}"


skill(Shop(5).method)
skill(Shop.class_method)
skill(name="callable_object")(Shop(5))
skill(functools.partial(search, Shop(5), key="hunter2"))
skill(name="cached_search")(functools.cache(functools.partial(search, Shop(5), key="hunter2")))
skill(name="double")(lambda number: number * 2)


def logged(function):
    @functools.wraps(function)
    def wrapper(*arguments, **keywords):
        return function(*arguments, **keywords)

    return wrapper


@skill
@logged
async def wrapped(day: date) -> int:
    return day.year


@skill
@functools.lru_cache
def cached(day: date) -> int:
    return day.month


@skill
def generator(count: int) -> Iterator[Point]:
    for number in range(count):
        yield Point(number)


@skill
def optional_generator() -> Annotated[Iterator[int], Field(description="Digits.")] | None:
    return iter([1, 2])


@skill
async def in_task_group(codes: list[str]) -> None:
    async def fail(code):
        raise SkillError(code) if code else OSError("no disk; secret_key=hunter2; Authorization: Basic aHVudGVyMg==")

    async with anyio.create_task_group() as tasks:
        for code in codes:
            tasks.start_soon(fail, code)


@skill
async def async_generator(count: int) -> AsyncIterator[int]:
    for number in range(count):
        yield number


@skill
def prints() -> str:
    print("a line from print")
    return "printed"


async def exit_now():
    sys.exit(3)


@skill
async def ends_async(how: str) -> None:
    if how == "exit in a task":
        await asyncio.gather(exit_now())
    raise {"exit": SystemExit, "cancel": asyncio.CancelledError, "interrupt": KeyboardInterrupt}[how]


@skill
def ends_sync(how: str) -> None:
    raise {"exit": SystemExit, "cancel": asyncio.CancelledError, "interrupt": KeyboardInterrupt}[how]
