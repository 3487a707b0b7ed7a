"""What only the tests of the SDK's own client need."""

import asyncio

import pytest

from skillway import AsyncClient, CallError


class BlockingAsyncClient:
    """Lets one test cover both clients."""

    def __init__(self, url, **settings):
        self._loop = asyncio.new_event_loop()
        self._client = AsyncClient(url, **settings)

    def __getattr__(self, name):
        method = getattr(self._client, name)
        return lambda *arguments, **options: self._loop.run_until_complete(method(*arguments, **options))

    def close(self):
        self._loop.run_until_complete(self._client.close())
        self._loop.close()


def raised(method, *arguments, **options):
    with pytest.raises(CallError) as caught:
        method(*arguments, **options)
    return caught.value


def failure(client, *arguments, **options):
    return raised(client.call, *arguments, **options)
