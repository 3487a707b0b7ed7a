"""A refund that lasts until the test lets it end, with and without a key. Its files are in the working folder."""

import asyncio
import json
import uuid
from pathlib import Path

from pydantic import BaseModel

from skillway import skill


class Refund(BaseModel):
    refund_id: str
    order_id: str


async def pay_back(order_id: str) -> Refund:
    made = Refund(refund_id=f"refund-{uuid.uuid4().hex}", order_id=order_id)
    with open(f"{order_id}.refunds", "a") as ledger:
        print(json.dumps(made.refund_id), file=ledger)
    while not Path(f"{order_id}.go").exists():
        await asyncio.sleep(0.01)
    return made


@skill(domain="shop", idempotency={"key": ["$.input.order_id"]})
async def refund(order_id: str) -> Refund:
    """Pays an order back."""
    return await pay_back(order_id)


@skill(domain="shop")
async def refund_with_no_key(order_id: str) -> Refund:
    """Pays an order back, and does not say what makes two calls the same."""
    return await pay_back(order_id)
