"""The pace at which calls from the host are started."""

import asyncio
from collections import Counter
from itertools import count

import pytest

from skillway import _intake


@pytest.mark.parametrize("kept_waiting_s, batches", [(0, [1, 2, 4, 8]), (2 * _intake.CROWDED_S, [1] * 15)])
def test_batches_grow_only_while_the_event_loop_is_not_kept_waiting(monkeypatch, kept_waiting_s, batches):
    # The clock is read between any two batches.
    readings = []
    clock = count(step=kept_waiting_s)

    def read_clock():
        readings.append(next(clock))
        return readings[-1]

    monkeypatch.setattr(_intake, "_time_not_running", read_clock)
    started = {}

    async def take_in():
        intake = _intake.Intake(asyncio.get_running_loop())
        for call_id in range(16):
            intake.add(call_id, lambda call_id=call_id: started.update({call_id: len(readings)}))
        intake.withdraw(0)
        intake.start_waiting()
        while 15 not in started:
            await asyncio.sleep(0)

    asyncio.run(take_in())
    assert list(started) == list(range(1, 16))
    assert list(Counter(started.values()).values()) == batches
