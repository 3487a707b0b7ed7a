import pytest
from rig import Processes


@pytest.fixture
def start(tmp_path):
    with Processes(tmp_path) as processes:
        yield processes
