"""Finds the value in a result that JSON cannot hold, and says where it is and what to return instead."""

import inspect
import math
import sys
from collections.abc import Iterator
from typing import Any

from pydantic_core import to_json

from . import _foreign
from ._call import Fault
from ._content import Attachment

Keys = tuple[Any, ...]

_CONTAINERS = (dict, list, tuple, set, frozenset)
_DIGITS_TO_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
# The largest float has this many digits.
_LONG_NUMBER = b"0" * 309


def may_have_odd_numbers(encoded: bytes) -> bool:
    """A quick look at JSON text, which spares most results the slow search of `refuse_odd_numbers`."""
    # A regular expression for the digits would take many times as long as writing the JSON did.
    return b"NaN" in encoded or b"Infinity" in encoded or _LONG_NUMBER in encoded.translate(_DIGITS_TO_ZEROS)


def may_hide_odd_numbers(dumped: Any) -> bool:
    """The same for Python values, whose NaN and infinity have not yet become null."""
    try:
        encoded = to_json(dumped, bytes_mode="hex", fallback=lambda unknown: None)
    except Exception:
        return True
    return b"NaN" in encoded or b"Infinity" in encoded


def refuse_odd_numbers(dumped: Any, as_json: Any) -> None:
    """In a model, pydantic silently writes NaN and infinity as null. `dumped` has the numbers as they were."""
    for keys, value in _leaves(dumped, (), ()):
        if isinstance(value, int) and abs(value) > sys.float_info.max and not isinstance(_at(as_json, keys), str):
            raise _fault(keys, "an integer past 1.8e308", "return it as a string")
        # The author's own serializer may have made text of it.
        if isinstance(value, float) and not math.isfinite(value) and not isinstance(_at(as_json, keys), str):
            name = "NaN" if math.isnan(value) else f"{'-' if value < 0 else ''}Infinity"
            raise _fault(keys, name, "return None or a string in its place")


def refuse_unknown(dumped: Any) -> None:
    """For a result that pydantic could not write. Its own error names no place."""
    for keys, value in _leaves(dumped, (), ()):
        if isinstance(value, Attachment | Iterator):
            continue
        try:
            to_json(value)
        except Exception:
            if not isinstance(value, str):
                raise _fault(keys, *_name_and_advice(value)) from None


def _name_and_advice(value: Any) -> tuple[str, str]:
    if isinstance(value, bytes | bytearray):
        return "bytes that are not UTF-8 text", "return skillway.File(...) or skillway.Image(...), or base64 text"
    if inspect.isawaitable(value):
        return f"a {type(value).__name__}", "await it first"
    if type(value).__name__ == "NaTType":
        return "NaT", "return None in its place"
    # Its repr could show a secret.
    name = f"an object of type {type(value).__qualname__}"
    return name, "return plain values, a dataclass, a pydantic model, or skillway.Image(...) for a picture"


def _leaves(value: Any, keys: Keys, ancestors: tuple[int, ...]) -> Iterator[tuple[Keys, Any]]:
    if not isinstance(value, _CONTAINERS):
        yield keys, value
        return
    if id(value) in ancestors:
        raise _fault(keys, "a reference to something that contains it", "leave the reference out")
    ancestors = (*ancestors, id(value))
    for key, member in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(key, str) and not key.isascii() and key != key.encode(errors="replace").decode():
            raise _fault(keys, f"an object with a lone surrogate in the key {key!a}", "use another key")
        # Most of a large result is these, and they are always sound.
        if not (isinstance(member, str) or (isinstance(member, int) and member.bit_length() <= 64)):
            yield from _leaves(member, (*keys, key), ancestors)


def plainer(value: Any) -> Any:
    """A fallback for pydantic that leaves in place what cannot be converted, for the search to find."""
    converted = _foreign.convert(value)
    return value if converted is NotImplemented else converted


def _at(value: Any, keys: Keys) -> Any:
    try:
        for key in keys:
            value = value[str(key)] if isinstance(value, dict) else value[key]
    except (LookupError, TypeError):
        return None
    return value


def _fault(keys: Keys, name: str, advice: str) -> Fault:
    place = "result" + "".join(f"[{key!r}]" for key in keys)
    return Fault(f"{place} is {name}, which JSON cannot hold; {advice}")
