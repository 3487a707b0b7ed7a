"""Holds the arguments in `permissions.paths` to their roots."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path, PurePath
from typing import Any

from ._call import SkillError
from ._origin import Refusal

MAX_PATH_CHARS = 4096
MAX_LINKS = 40


class Root:
    def __init__(self, given: str) -> None:
        self._real = Path(os.path.realpath(given))
        self._spellings = (self._real, Path(os.path.abspath(given)))

    def resolve(self, path: PurePath) -> Path | None:
        """Where `path` leads, with no link left in it, or None if any step on the way is outside the root.

        `os.path.realpath` will not do: it looks at files outside, and a loop makes it leave later links unresolved.
        """
        place, links = self._real, 0
        ahead: list[str] = []
        following: PurePath | None = path
        while following is not None or ahead:
            if following is not None:
                if following.is_absolute():
                    start = next((root for root in self._spellings if following.is_relative_to(root)), None)
                    if start is None:
                        return None
                    place, following = self._real, following.relative_to(start)
                ahead.extend(reversed(following.parts))
                following = None
            elif (name := ahead.pop()) == "..":
                if place == self._real:
                    return None
                place = place.parent
            else:
                try:
                    following = PurePath(os.readlink(place / name))
                    links += 1
                except OSError:
                    place /= name
                # Past the system's limit, a link could no longer be seen.
                if links > MAX_LINKS or len(os.fsencode(place)) >= MAX_PATH_CHARS:
                    return None
        return place

    def hide(self, text: str) -> str:
        for spelling in sorted(map(str, self._spellings), key=len, reverse=True):
            if spelling != os.sep:
                text = text.replace(spelling, "[root]")
        return text


class Confinement:
    """The path arguments of one skill."""

    def __init__(self, contract: Mapping[str, Any], parameters: Collection[str]) -> None:
        self.root_names: dict[str, str] = dict(contract.get("permissions", {}).get("paths", {}))
        for argument, root in self.root_names.items():
            if argument not in parameters:
                raise Refusal(f"{contract['name']}: permissions.paths names {argument}, which it does not take")
            if root not in contract.get("injected", ()):
                raise Refusal(f"{contract['name']}: {argument} takes its root from {root}; list that under injected")

    def roots(self, sent: Mapping[str, Any]) -> dict[str, Root]:
        """Each path argument's root. They come from what was sent, since the function need not take them."""
        roots = {}
        for argument, name in self.root_names.items():
            root = sent.get(name)
            if not isinstance(root, str) or not root or "\0" in root:
                raise SkillError("permission_denied", f"no folder is allowed for {argument}", not_started=True)
            roots[argument] = Root(root)
        return roots


def confine(argument: str, value: Any, root: Root) -> list[Path]:
    """The places that an argument names: none, one or several."""
    values = [] if value is None else value if isinstance(value, list | tuple | set | frozenset) else [value]
    places = []
    for each in values:
        if not isinstance(each, str | PurePath) or "\0" in str(each) or len(str(each)) > MAX_PATH_CHARS:
            raise SkillError("invalid_parameters", f"{argument} is not a path", not_started=True)
        place = root.resolve(PurePath(each))
        if place is None:
            hint = "Give a path relative to the allowed folder, and stay inside it."
            raise SkillError("permission_denied", f"{argument} leaves the allowed folder", hint=hint, not_started=True)
        places.append(place)
    return places
