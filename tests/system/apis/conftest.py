import pytest

from apis_support import Api


@pytest.fixture(scope="module")
def api():
    with Api() as server:
        yield server


@pytest.fixture
def send(router, api):
    """Calls a skill of the domain `shop` at the file's router, and gives the one request that `api` got for it."""

    def call(name, arguments=None):
        earlier = len(api.requests)
        reply = router.call(f"shop.{name}", arguments)
        assert reply["ok"], reply
        (request,) = api.requests[earlier:]
        return request

    return call
