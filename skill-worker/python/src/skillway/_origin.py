"""Where in the author's code something was declared or went wrong."""

import inspect
import os
from dataclasses import dataclass
from types import FrameType
from typing import Any


class Refusal(TypeError):
    """The author wrote something that cannot be served. The message says what to write instead."""


@dataclass(frozen=True)
class Place:
    file: str
    line: int

    def __str__(self) -> str:
        return f"{os.path.relpath(self.file)}:{self.line}"


@dataclass(frozen=True)
class Origin:
    """Where a decorator was applied."""

    module: str
    place: Place
    frames: list[FrameType]

    @classmethod
    def here(cls) -> "Origin":
        """Looks in the module that is being imported, since the decorator may be applied by another's helper."""
        frames = _frames()
        importing = next((frame for frame in frames if frame.f_code.co_name == "<module>"), frames[-1])
        nearest = next(frame for frame in frames if frame.f_globals is importing.f_globals)
        place = Place(nearest.f_code.co_filename, nearest.f_lineno)
        return cls(nearest.f_globals.get("__name__", ""), place, frames[: frames.index(importing)])

    def names_around(self, function: Any) -> dict[str, Any]:
        """The local names of the functions and classes that `function` is defined in. Its hints may use them."""
        enclosing = getattr(function, "__qualname__", "").split(".")[:-1]
        names: dict[str, Any] = {}
        for frame in reversed(self.frames):
            if frame.f_code.co_name in enclosing:
                names.update(frame.f_locals)
        # A method named `list` or `date` must not hide the type.
        return {name: value for name, value in names.items() if not inspect.isroutine(value)}


def _frames() -> list[FrameType]:
    """The running frames, innermost first."""
    frames = []
    frame = inspect.currentframe()
    while frame:
        frames.append(frame)
        frame = frame.f_back
    return frames
