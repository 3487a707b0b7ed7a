"""What people return. Each value is a skill of its own, so that one's failure opens no breaker for the next."""

import asyncio
import collections
import io
import itertools
import math
import sqlite3
import threading
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy
import numpy.typing
import pandas
import PIL.Image
from pydantic import BaseModel, field_serializer

from skillway import File, Image, skill


class Stats(BaseModel):
    mean: float
    extra: Any = None


class Masked(BaseModel):
    card: str
    ratio: float
    extra: Any = None

    @field_serializer("card", "ratio", when_used="json")
    def mask(self, value) -> str:
        return str(value)[-3:]


class Tag(BaseModel, frozen=True):
    name: str | None = None


class Report(BaseModel):
    title: str
    chart: Image


@dataclass
class Samples:
    values: numpy.ndarray


def picture():
    return PIL.Image.new("RGB", (2, 2), "red")


def png():
    encoded = io.BytesIO()
    picture().save(encoded, "PNG")
    return encoded.getvalue()


def saved(name, data):
    Path(name).write_bytes(data)
    return Path(name).resolve()


def cursor():
    connection = sqlite3.connect(":memory:")
    connection.row_factory = sqlite3.Row
    return connection.execute("select 1 as a")


def circle():
    items = []
    items.append(items)
    return items


def sales():
    return pandas.DataFrame({"city": ["a", "a", "b"], "sum": [1, 2, None]})


def returns(name, hint, make):
    def function():
        return make()

    function.__annotations__["return"] = hint
    skill(domain="r", name=name, effect="read")(function)


@skill(domain="r", effect="read")
def unhinted():
    return Image(png())


returns("numpy_scalars", dict, lambda: {numpy.int64(1): [numpy.int64(2), numpy.float32(0.5), numpy.True_]})
returns("numpy_as_int", int, lambda: numpy.int64(3))
returns("numpy_hint", numpy.float64, lambda: numpy.float64(1.5))
returns("numpy_array", numpy.typing.NDArray[numpy.int64], lambda: numpy.eye(2, dtype=int))
returns("numpy_in_dataclass", Samples, lambda: Samples(numpy.arange(2)))
returns("numpy_in_model", Stats, lambda: Stats(mean=1, extra=numpy.arange(2)))
returns("numpy_time", Any, lambda: numpy.datetime64("2026-01-02T03:04:05", "ns"))
returns("table", pandas.DataFrame, sales)
returns("grouped", pandas.DataFrame, lambda: sales().groupby("city").sum())
returns("series", pandas.Series, lambda: sales()["city"].value_counts())
returns("times", Any, lambda: pandas.DataFrame({"at": pandas.to_datetime(["2026-01-02", None])}))
returns("two_levels", Any, lambda: sales().groupby("city").agg({"sum": ["count"]}))
returns("by_month", Any, lambda: pandas.Series([pandas.Interval(0, 2)], [pandas.Period("2026-01")]))
returns("buffer", str, lambda: io.StringIO("a\nb"))
returns("views", list, lambda: [range(2), {"a": 1}.keys(), collections.deque([1]), {3}, map(str, [1])])
returns("rows", list[dict], cursor)
returns("naive", datetime, lambda: datetime(2026, 1, 2, 3, 4, 5))
returns("surrogate", dict[str, str], lambda: {"text": "a snippet \ud83d"})
returns("huge", int, lambda: 10**300 + 1)
returns("serializers", Masked, lambda: Masked(card="1234567", ratio=math.nan, extra=[None, numpy.int64(1)]))
returns("frozen_set", set[Tag], lambda: {Tag()})
returns("words_like_nan", dict, lambda: {"NaN": None, "text": "Infinity"})

returns("nan", float, lambda: math.nan)
returns("nan_in_dict", dict, lambda: {"mean": math.nan})
returns("nan_in_model", list[Stats], lambda: [Stats(mean=1), Stats(mean=-math.inf)])
returns("nan_in_array", Any, lambda: {"a": numpy.array([1, math.nan], dtype="float32")})
returns("nan_in_generator", dict, lambda: {"a": map(float, ["1", "nan"])})
returns("nan_in_any_field", Stats, lambda: Stats(mean=1, extra=[math.nan]))
returns("too_huge", dict, lambda: {"a": 10**5000})
returns("repeated_index", Any, lambda: sales().set_index("city")["sum"])
returns("repeated_column", Any, lambda: sales()[["sum", "sum"]])
returns("nat", Any, lambda: {"at": pandas.NaT})
returns("binary", bytes, png)
returns("object", Any, lambda: {"a": [1, threading.Event()]})
returns("object_in_model", Stats, lambda: Stats(mean=1, extra=object()))
returns("not_awaited", Any, lambda: [asyncio.sleep(0)])
returns("circle", Any, circle)
returns("surrogate_key", Any, lambda: {"a": {"\udcff": 1}})
returns("endless", Any, itertools.count)

returns("image", Image, lambda: Image(png()))
returns("image_from_path", Image | None, lambda: Image(saved("picture.bin", png())))
returns("image_from_buffer", Image, lambda: Image(io.BytesIO(png())))
returns("pillow", PIL.Image.Image, picture)
returns("images", list[Image], lambda: [Image(png()), Image(png())])
returns("no_images", list[Image], list)
returns("mixed", tuple[str, Image, dict], lambda: ("A chart:", Image(png()), {"points": 4}))
returns("report", Report, lambda: Report(title="Sales", chart=Image(png())))
returns("plain_list", list, lambda: ["A chart:", Image(png())])
returns("plain_dict", dict[str, Any], lambda: {"title": "Sales", "chart": Image(png())})
returns("files", list[File], lambda: [File(saved("städte 1.csv", b"a,b\n")), File(b"\xff", name="a.pdf"), File(b"")])
returns("not_an_image", Image, lambda: Image(b"text"))
