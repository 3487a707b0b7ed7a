import os
import subprocess
from types import SimpleNamespace

import pytest
from sdk_support import address_of


@pytest.fixture
def start(tmp_path):
    """Starts a worker or a router, and waits until it listens."""
    started = []

    def start(*command, **variables):
        process = subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True, env=os.environ | variables)
        started.append(process)
        return SimpleNamespace(process=process, address=address_of(process).rpartition("://")[2])

    yield start
    for process in started:
        process.kill()
        process.wait()
