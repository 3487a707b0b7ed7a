"""This tree beside the last release. `scripts/test-mixed-fleet` runs these tests."""

import pytest

from releases import last_release, this_tree


@pytest.fixture(scope="session")
def old(tmp_path_factory):
    return last_release(tmp_path_factory.mktemp("released-sdk"))


@pytest.fixture(scope="session")
def new():
    return this_tree()
