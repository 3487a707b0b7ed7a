"""Running a `skillway` command."""

import json
from pathlib import Path
from subprocess import CompletedProcess
from typing import Any, TypedDict

from typing_extensions import Unpack

from .paths import skillway_binary
from .processes import Variables, Word, run


class RunOptions(TypedDict, total=False):
    """Those of `processes.run`."""

    status: int | None
    cwd: Path | None
    env: Variables | None
    input: str | None
    timeout: float | None
    capture_output: bool


def run_skillway(*arguments: Word, **options: Unpack[RunOptions]) -> CompletedProcess[str]:
    return run(skillway_binary(), *arguments, **options)


def skillway_json(*arguments: Word, **options: Unpack[RunOptions]) -> Any:
    """What the command prints under `--json`."""
    return json.loads(run_skillway(*arguments, "--json", **options).stdout)
