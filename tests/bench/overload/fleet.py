"""A router and a folder worker, both on default settings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.callers import callers, key_of
from harness.files import write_files
from harness.processes import Process, Processes, Word
from harness.router import Router
from harness.workers import start_folder_worker

SKILLS = Path(__file__).parent / "skills"


@dataclass(frozen=True)
class Fleet:
    router: Router
    worker: Process

    @property
    def port(self) -> int:
        return int(self.router.address.partition(":")[2])


def skill_files(*names: str) -> dict[str, object]:
    return {name: (SKILLS / name).read_text() for name in names}


def start_fleet(
    processes: Processes,
    files: Mapping[str, object],
    skills: Sequence[str],
    *,
    caller_names: Sequence[str] = (),
    launcher: Sequence[Word] = (),
) -> Fleet:
    """Waits until `skills` are healthy, but calls none, so that the router has learnt nothing about them."""
    folder = write_files(processes.folder / "skills", files)
    worker = start_folder_worker(processes, folder, launcher=launcher)
    config = callers(**dict.fromkeys(caller_names, "")) or None
    token = key_of(caller_names[0]) if caller_names else None
    router = Router(processes, workers=[worker], config=config, token=token, launcher=launcher)
    for skill in skills:
        router.wait_until_healthy(skill)
    return Fleet(router, worker)
