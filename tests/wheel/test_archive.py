"""The archive that scripts/package writes beside the wheels."""

import os
from pathlib import Path

import pytest

from harness.links import dead_links
from harness.paths import ROOT
from harness.processes import run


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    (archive,) = Path(os.environ["SKILLWAY_DIST"]).glob("skillway-*.tar.gz")
    folder = tmp_path_factory.mktemp("archive")
    run("tar", "--extract", "--file", archive, "--directory", folder, "--strip-components", 1)
    return folder


def files_under(root, folder):
    return {str(path.relative_to(root)) for path in (root / folder).rglob("*") if path.is_file()}


def test_no_link_is_dead(unpacked):
    assert dead_links(unpacked.rglob("*.md")) == []


@pytest.mark.parametrize("folder", ["docs", "deploy", "examples"])
def test_a_folder_has_all_of_its_tracked_files_and_no_others(unpacked, folder):
    tracked = run("git", "ls-files", folder, cwd=ROOT).stdout.splitlines()
    assert files_under(unpacked, folder) == set(tracked)
