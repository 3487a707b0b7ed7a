import re
import subprocess

import pytest
from deploy_support import BASE_ENVIRONMENT, until


class Process(subprocess.Popen):
    def __init__(self, log, command, variables):
        self.log = log
        with log.open("w") as output:
            super().__init__(command, cwd=log.parent, env=BASE_ENVIRONMENT | variables, stdout=output, stderr=output)

    def address(self):
        def listening():
            assert self.poll() is None
            return re.search(r"listening on\D*(127\.0\.0\.1:\d+)\s", self.log.read_text(), re.IGNORECASE)

        return until(listening)[1]


@pytest.fixture
def start(tmp_path):
    """Starts processes that end with the test. A failed test shows their logs."""
    started = []

    def start(name, *command, **variables):
        started.append(Process(tmp_path / f"{name}.log", command, variables))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()
        print(f"--- {process.log.name}\n{process.log.read_text()[-3000:]}")
