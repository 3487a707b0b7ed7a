"""What only the tests of the SDK's own client need."""

import pytest

from skillway import CallError


def failure(client, *arguments, **options):
    with pytest.raises(CallError) as caught:
        client.call(*arguments, **options)
    return caught.value
