"""Files that a test gives to a process, or reads from it."""

import json
from collections.abc import Mapping
from pathlib import Path
from textwrap import dedent
from typing import Any


def write_files(folder: Path, files: Mapping[str, object]) -> Path:
    """Text is dedented, and anything else is written as JSON."""
    for name, content in files.items():
        file = folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(dedent(content) if isinstance(content, str) else json.dumps(content))
    return folder


def write_atomically(file: Path, text: str) -> None:
    """For a file that a process is watching, which must never see half of it."""
    draft = file.with_suffix(".draft")
    draft.write_text(text)
    draft.replace(file)


def replace_in_file(file: Path, old: str, new: str) -> None:
    text = file.read_text()
    assert old in text, f"{file} does not contain {old!r}"
    file.write_text(text.replace(old, new))


def json_lines(file: Path) -> list[Any]:
    """The lines that are whole so far."""
    if not file.exists():
        return []
    *whole, _unfinished = file.read_text().split("\n")
    return [json.loads(line) for line in whole]
