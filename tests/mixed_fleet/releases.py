"""The two releases under test, each as a command and a Python with its SDK."""

import json
import os
import shutil
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from harness.paths import ROOT, skillway_binary
from harness.processes import run

LAST_RELEASE_COMMIT = (Path(__file__).parent / "last-release").read_text().strip()
SKILLS = Path(__file__).parent / "skills"
SDK_SOURCE = "skill-worker/python/src"


@dataclass(frozen=True)
class Release:
    name: str
    binary: Path
    python: Path

    def with_sdk_of(self, other):
        return Release(f"{self.name}-with-{other.name}-sdk", self.binary, other.python)

    def run(self, *words, env=None, **options):
        """A command of this release, which runs Python files on this release's SDK."""
        return run(self.binary, *words, env={"SKILLWAY_PYTHON": str(self.python), **(env or {})}, **options)

    def json(self, *words, **options):
        return json.loads(self.run(*words, "--json", **options).stdout)


def copy_skills(folder):
    """Workers write into the folder that they serve."""
    return shutil.copytree(SKILLS, folder / "skills")


def sdk_folder_of(python):
    return Path(run(python, "-c", "import skillway; print(skillway.__path__[0])").stdout.strip())


def this_tree():
    python = Path(sys.executable)
    assert sdk_folder_of(python) == ROOT / SDK_SOURCE / "skillway", "the tests' Python has another tree's SDK"
    return Release("new", skillway_binary(), python)


def last_release(folder):
    """Makes a Python environment in `folder`, with the released SDK from Git.

    It borrows the SDK's dependencies from the tests' own environment, so nothing is downloaded.
    """
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    (site_packages,) = folder.glob("lib/python*/site-packages")
    (site_packages / "dependencies.pth").write_text(sysconfig.get_path("purelib") + "\n")

    archive = folder / "sdk.tar"
    run("git", "archive", "--output", archive, f"{LAST_RELEASE_COMMIT}:{SDK_SOURCE}", cwd=ROOT)
    run("tar", "--extract", "--file", archive, "--directory", site_packages)

    python = folder / "bin/python"
    assert sdk_folder_of(python) == site_packages / "skillway"
    return Release("old", Path(os.environ["SKILLWAY_RELEASED_BIN"]).resolve(), python)
