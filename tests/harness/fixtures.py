"""A pytest plugin, which pytest.ini loads."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from .processes import Processes


def _processes_in(folder: Path) -> Iterator[Processes]:
    with Processes(folder) as processes:
        yield processes
    # Pytest shows this only beside a failure.
    for process in processes.started:
        print(process.log_tail())


@pytest.fixture
def processes(tmp_path: Path) -> Iterator[Processes]:
    """Those that end with the test. They work in `tmp_path`."""
    yield from _processes_in(tmp_path)


@pytest.fixture(scope="module")
def module_processes(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Processes]:
    """Those that the tests of a file share."""
    yield from _processes_in(tmp_path_factory.mktemp(request.path.stem))


@pytest.fixture(scope="session")
def session_processes(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Processes]:
    """Those that the tests of several files share."""
    yield from _processes_in(tmp_path_factory.mktemp("session"))
