"""Where in the author's code something was declared or went wrong."""

import inspect
import os
from dataclasses import dataclass
from types import FrameType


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

    @classmethod
    def here(cls) -> "Origin":
        """Looks in the module that is being imported, since the decorator may be applied by another's helper."""
        frames = _frames()
        importing = next((frame for frame in frames if frame.f_code.co_name == "<module>"), frames[-1])
        nearest = next(frame for frame in frames if frame.f_globals is importing.f_globals)
        return cls(nearest.f_globals.get("__name__", ""), Place(nearest.f_code.co_filename, nearest.f_lineno))


def _frames() -> list[FrameType]:
    """The running frames, innermost first."""
    frames = []
    frame = inspect.currentframe()
    while frame:
        frames.append(frame)
        frame = frame.f_back
    return frames
