import asyncio
import time
from pathlib import Path

from skillway import Call, Fault, skill

AT_ONCE = {"wait_ms": 0}


def note(entry):
    with open("ledger.txt", "a") as ledger:
        ledger.write(f"{entry}\n")


@skill(
    domain="g",
    version="1",
    idempotency={"key": ["$.input.order"], "window_ms": 600_000},
    approval={"when": "input.amount > 200", "scope": "approve"},
    max_result_bytes=4000,
)
def pay(order: str, amount: int) -> int:
    note(order)
    return amount


@skill(domain="g", version="1", approval={}, job={})
def always_asks() -> None:
    note("always_asks")


@skill(domain="g", version="1", job=AT_ONCE, timeout_ms=120_000)
def slow_write(mark: str) -> str:
    note(mark)
    while not Path(f"{mark}.go").exists():
        time.sleep(0.01)
    return "written"


@skill(domain="g", version="1", job=AT_ONCE)
def broken() -> None:
    raise Fault("no connection", not_started=True)


@skill(domain="g", version="1", effect="read", job=AT_ONCE, timeout_ms=120_000)
async def read_async(mark: str) -> None:
    note(mark)
    try:
        await asyncio.sleep(120)
    except asyncio.CancelledError:
        note(f"{mark} stopped")
        raise


@skill(domain="g", version="1", effect="read", job=AT_ONCE, timeout_ms=120_000)
def read_sync(mark: str, call: Call) -> None:
    note(mark)
    if call.cancelled.wait(120):
        note(f"{mark} stopped")
