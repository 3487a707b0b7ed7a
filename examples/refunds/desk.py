"""A refund desk with made-up orders. Each write adds a line to `ledger.txt`, so you can see what really ran."""

import asyncio
from typing import Annotated

from pydantic import BaseModel, Field

from skillway import SkillError, skill

ORDER_TOTALS = {"A1": 40, "A2": 900, "A3": 120, "A4": 60}

Euros = Annotated[int, Field(ge=1, description="In whole euros.")]


class PastRefund(BaseModel):
    order_id: str
    amount: int


def record(line: str) -> None:
    with open("ledger.txt", "a", encoding="utf-8") as ledger:
        ledger.write(f"{line}\n")


@skill(
    domain="refund",
    when_to_use="The user is owed money for an order, and sends nothing back.",
    # One refund for an order, however often an agent asks and whichever agent it is.
    idempotency={"key": "$.input.order_id", "per": "skill"},
    approval={"when": "input.amount > 200", "scope": "refunds:approve"},
    errors={"more_than_paid": {"hint": "Check the order's id and the amount with the user."}},
)
def pay(order_id: str, amount: Euros) -> str:
    """Refunds money to the customer."""
    total = ORDER_TOTALS.get(order_id, 0)
    if amount > total:
        raise SkillError("more_than_paid", f"only {total} EUR was paid for order {order_id}")
    record(f"refunded {order_id} {amount}")
    return f"{amount} EUR refunded for order {order_id}"


@skill(domain="refund", idempotency={"key": "$.input.order_id"})
def book_pickup(order_id: str) -> None:
    """Books a courier to collect a parcel."""
    record(f"booked pickup {order_id}")


@skill(domain="refund", effect="idempotent")
def cancel_pickup(order_id: str) -> None:
    """Calls the courier off."""
    record(f"cancelled pickup {order_id}")


@skill(
    domain="refund",
    effect="read",
    # The caller is told after a second that the call is pending. The work goes on for up to ten minutes.
    job={"wait_ms": 1000},
    timeout_ms=600_000,
    # Over MCP, a model gets this much, and reads the rest in parts.
    max_result_bytes=4000,
)
async def export(count: Annotated[int, Field(ge=1, le=10_000)]) -> list[PastRefund]:
    """Exports past refunds from the archive, which takes a second for every 3,000."""
    await asyncio.sleep(count / 3000)
    return [PastRefund(order_id=f"Z{number}", amount=10 + number % 90) for number in range(count)]
