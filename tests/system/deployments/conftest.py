from contextlib import closing

import pytest

from deployments_support import Deployment, Fleet

STRICT = """
[skills."strict.*"]
release = "strict"
"""


@pytest.fixture(scope="module")
def fleet(module_processes):
    return Fleet(module_processes, STRICT)


@pytest.fixture
def crm(fleet):
    with closing(Deployment(fleet)) as deployment:
        yield deployment
