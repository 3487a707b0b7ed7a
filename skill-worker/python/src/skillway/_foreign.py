"""Results of the types that pydantic does not know: those of numpy, pandas and Pillow, and other collections."""

import io
import sys
from collections.abc import Collection
from typing import Any

from ._call import Fault
from ._content import Image

# Each class, by its module and name, with the schema of what `convert` makes of it. The first that fits counts.
_SCHEMAS: dict[tuple[str, str], dict[str, Any]] = {
    ("numpy", "bool_"): {"type": "boolean"},
    ("numpy", "integer"): {"type": "integer"},
    ("numpy", "floating"): {"type": "number"},
    ("numpy", "generic"): {},
    ("numpy", "ndarray"): {"type": "array"},
    ("pandas", "DataFrame"): {"type": "array", "items": {"type": "object"}},
    ("pandas", "Series"): {"type": "object"},
    ("pandas", "Timestamp"): {"type": "string"},
}
_MODES_OF_PNG = ("1", "L", "LA", "I;16", "P", "RGB", "RGBA")


def _descends_from(kind: type, module: str, name: str) -> bool:
    """Imports nothing: if a library is not loaded, no class comes from it."""
    return issubclass(kind, getattr(sys.modules.get(module), name, ()))


def is_picture(kind: type) -> bool:
    return _descends_from(kind, "PIL.Image", "Image")


def schema_of(kind: type) -> dict[str, Any] | None:
    return next((dict(schema) for base, schema in _SCHEMAS.items() if _descends_from(kind, *base)), None)


def convert(value: Any) -> Any:
    """The same in plainer types, or `NotImplemented`."""
    kind = type(value)
    if _descends_from(kind, "numpy", "generic") or _descends_from(kind, "numpy", "ndarray"):
        return _from_numpy(value)
    if _descends_from(kind, "pandas", "DataFrame"):
        return _rows(value)
    if _descends_from(kind, "pandas", "Series"):
        _refuse_repeats(value.index, "a Series", "return series.reset_index() or series.tolist()")
        return _with_none_for_missing(value).to_dict()
    if _descends_from(kind, "pandas", "Period") or _descends_from(kind, "pandas", "Interval"):
        return str(value)
    if value is getattr(sys.modules.get("pandas"), "NA", None):
        return None
    if is_picture(kind):
        return _as_png(value)
    if isinstance(value, memoryview):
        return bytes(value)
    if isinstance(value, Collection):
        # A database row, such as sqlite3's, has keys without being a Mapping.
        return dict(value) if hasattr(value, "keys") else list(value)
    return NotImplemented


def _from_numpy(value: Any) -> Any:
    # At nanosecond precision, `tolist` would give bare integers.
    if value.dtype.name in ("datetime64[ns]", "timedelta64[ns]"):
        return value.astype(value.dtype.name.replace("ns", "us")).tolist()
    # Python has no float as wide as a longdouble, so `tolist` would leave one as it is.
    return value.astype(float).tolist() if value.dtype.kind == "f" else value.tolist()


def _rows(table: Any) -> Any:
    # An index that only numbers the rows says nothing, but that of `groupby` or `describe` is part of the data.
    only_numbers_rows = table.index.names == [None] and table.index.dtype.kind == "i"
    repeats_columns = all(name in table.columns for name in table.index.names)
    whole = table if only_numbers_rows or repeats_columns else table.reset_index()
    if whole.columns.nlevels > 1:
        # `reset_index` pads the names of its new columns with empty levels.
        names = [",".join(str(level) for level in column if level != "") for column in whole.columns]
        whole = whole.set_axis(names, axis="columns")
    _refuse_repeats(whole.columns, "a DataFrame", "give each column its own name")
    return _with_none_for_missing(whole).to_dict("records")


def _refuse_repeats(labels: Any, owner: str, advice: str) -> None:
    """Labels become the keys of an object, where a repeat would silently replace a value."""
    if not labels.is_unique:
        raise Fault(f"{owner} in the result has the label {labels[labels.duplicated()][0]} twice; {advice}")


def _with_none_for_missing(values: Any) -> Any:
    """In pandas, NaN and NaT are the usual marks of a missing value."""
    return values.astype(object).where(values.notna(), None)


def _as_png(picture: Any) -> Image:
    encoded = io.BytesIO()
    writable = picture if picture.mode in _MODES_OF_PNG else picture.convert("RGBA")
    writable.save(encoded, "PNG")
    return Image(encoded.getvalue())
